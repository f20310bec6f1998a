"""The user's own Python code behind a plain module, as far as its names and constants lead."""

from __future__ import annotations

import contextlib
import inspect
import sys
import types
from typing import Any, Iterator, MutableMapping, NamedTuple

import torch

_LIBRARIES = ("torch", "numpy", "scipy", "ferrule")
_CODE = (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType, torch.nn.Module)


class Variable(NamedTuple):
    #: A module's globals or a class's attributes, which all its instances share.
    scope: MutableMapping[str, Any]
    name: str


class PythonCode:
    def __init__(self, module: torch.nn.Module) -> None:
        #: The names of the globals, attributes and parameters that it uses.
        self.names: set[str] = set()
        self.constants: list[Any] = []
        self._functions: list[types.FunctionType] = []
        self._classes: list[type] = []
        self._enclosed: list[Variable] = []
        for part in module.modules():
            for value in (type(part), *vars(part).values()):
                self._follow(value)

    @property
    def variables(self) -> list[Variable]:
        """The data that it can reach outside the module's own attributes."""
        found = [
            Variable(function.__globals__, name)
            for function in self._functions
            for code in _blocks(function.__code__)
            for name in code.co_names
            if name in function.__globals__
        ]
        found += (
            Variable(vars(kind), name)  # type: ignore[arg-type]
            for kind in self._classes
            for name in vars(kind).keys() & self.names
        )
        found += self._enclosed
        return [each for each in found if not isinstance(each.scope[each.name], _CODE)]

    def _follow(self, value: Any) -> None:
        value = getattr(value, "__func__", value) if inspect.isroutine(value) else value
        if isinstance(value, type) and _is_users(value) and value not in self._classes:
            self._classes.append(value)
            members = (member for name, member in vars(value).items() if name != "__init__")
            for member in (*value.__bases__, *members):
                self._follow(member.fget if isinstance(member, property) else member)
        elif isinstance(value, types.FunctionType):
            value = inspect.unwrap(value)
            if inspect.isfunction(value) and _is_users(value) and value not in self._functions:
                self._functions.append(value)
                self._read(value)

    def _read(self, function: types.FunctionType) -> None:
        self.constants += function.__defaults__ or ()
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # It has no value yet.
                self._enclosed.append(Variable({name: cell.cell_contents}, name))
        for code in _blocks(function.__code__):
            self.names.update(code.co_names, code.co_varnames)
            self.constants += code.co_consts
            for name in code.co_names:
                self._follow(function.__globals__.get(name))


def _is_users(definition: Any) -> bool:
    package = str(definition.__module__).partition(".")[0]
    return package not in (*_LIBRARIES, "builtins", *getattr(sys, "stdlib_module_names", ()))


def _blocks(code: types.CodeType) -> Iterator[types.CodeType]:
    """With those of its lambdas, comprehensions and inner functions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _blocks(constant)
