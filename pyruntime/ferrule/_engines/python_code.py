"""The user's own Python code behind a model, as far as its names and constants lead."""

from __future__ import annotations

import inspect
import sys
import types
from typing import Any, Iterable, Iterator

from ferrule._engines.variables import Variable, is_code

_LIBRARIES = ("torch", "numpy", "scipy", "ferrule")


class PythonCode:
    """That of some functions and objects, such as the parts of a module."""

    def __init__(self, parts: Iterable[Any]) -> None:
        #: The names of the globals, attributes and parameters that it uses.
        self.names: set[str] = set()
        self.constants: list[Any] = []
        self._functions: list[types.FunctionType] = []
        self._classes: list[type] = []
        #: By their keys, with the module whose code names them.
        self._named: dict[tuple[int, str], tuple[Variable, str]] = {}
        for part in parts:
            for value in (part, type(part), *getattr(part, "__dict__", {}).values()):
                self._follow(value)
        for kind in list(self._classes):
            members = vars(kind).items()
            data = {name for name, member in members if not hasattr(member, "__get__")}
            for name in data & self.names:
                self._add(Variable(kind, name), kind.__module__)
        found = [pair for pair in self._named.values() if not is_code(pair[0].get())]
        #: The data that it can reach outside the objects' own attributes.
        self.variables = [variable for variable, _ in found]
        #: The same, without the caches and settings of installed packages.
        self.own_variables = [variable for variable, module in found if not _is_installed(module)]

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
            self._add(Variable(cell, name), function.__module__)
        for code in _blocks(function.__code__):
            self.names.update(code.co_names, code.co_varnames)
            self.constants += code.co_consts
            for name in function.__globals__.keys() & code.co_names:
                self._add(Variable(function.__globals__, name), function.__module__)

    def _add(self, variable: Variable, module: str) -> None:
        if variable.key not in self._named:
            self._named[variable.key] = variable, module
            self._follow(variable.get())


def _is_installed(module: str) -> bool:
    return "-packages/" in str(getattr(sys.modules.get(module), "__file__", ""))


def _is_users(definition: Any) -> bool:
    package = str(definition.__module__).partition(".")[0]
    return package not in (*_LIBRARIES, "builtins", *getattr(sys, "stdlib_module_names", ()))


def _blocks(code: types.CodeType) -> Iterator[types.CodeType]:
    """With those of its lambdas, comprehensions and inner functions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _blocks(constant)
