"""PopEF's programs on a TorchScript module. docs/internals/fpef-programs.md has the rules."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Collection, Mapping, Sequence, cast

import torch

from ferrule._base.errors import Error, Status, listing
from ferrule._engines.attributes import copy_state
from ferrule._engines.torch_base import Method
from ferrule._engines.torchscript import TorchScriptEngine
from ferrule._graphcore.engines.ports import anchors_of
from ferrule._torch import jit
from ferrule._values.arrays import Value, copy, to_torch
from ferrule._values.binding import Parameter, ParameterKind, Signature
from ferrule._values.flat import Inputs, Results
from ferrule.popef import Anchor, Metadata, TensorType


@dataclass
class Program:
    #: The method that it calls, or "" if it only copies.
    method: str
    inputs: list[str]
    outputs: list[Anchor]
    #: The anchors that it passes to the method, each with its key or None.
    arguments: list[tuple[str | None, str]] = field(default_factory=list)
    #: The anchors that it copies into attributes, each with the attribute's path.
    attributes: list[tuple[str, str]] = field(default_factory=list)
    #: The anchors that it leaves on the device for later programs' parameters.
    kept: list[Anchor] = field(default_factory=list)


def _spellings(anchor: Anchor) -> tuple[str, str]:
    return anchor.name(), anchor.handle()


def signature_of(engine: TorchScriptEngine, method: str) -> Signature:
    return cast(Signature, engine.method(method).signature)


def number_parameters(signature: Signature, keys: Sequence[str | None]) -> list[Parameter]:
    """The parameters that inputs with these keys fill with numbers instead of tensors."""

    def has_numbers(parameter: Parameter) -> bool:
        members = parameter.members
        return (
            any(map(has_numbers, members))
            if members
            else parameter.kind is not ParameterKind.TENSOR
        )

    given = dict(signature.name_inputs(keys))
    return [
        p for p in signature.parameters if has_numbers(p) and (p.name in given or not p.is_flat)
    ]


class Replica(TorchScriptEngine):
    """One copy of a model's module, with what its programs have put on the device."""

    def __init__(
        self, module: Any, device: str, metadata: Metadata, fed: Collection[str], seed: str
    ) -> None:
        """`fed` names the anchors that the caller does not fill, and `seed` the seed's anchor."""
        super().__init__(module, device)
        self._metadata, self._fed, self._seed = metadata, fed, seed
        self._kept: list[Anchor] = []
        self.variables: dict[str, torch.Tensor] = {}
        flow = metadata.programFlow()
        self.load = [self._program([index], is_load=True) for index in flow.load()]
        self._kept = [anchor for program in self.load for anchor in program.kept]
        self.main = [self._program([index]) for index in flow.main() if self._method_of(index)]
        copying = [index for index in flow.main() if not self._method_of(index)]
        if copying:
            self.main.append(self._program(copying, "" if self.main else "forward"))
        self.save = [self._program([index]) for index in flow.save()]
        passed = {name for program in self.main + self.save for _, name in program.arguments}
        for anchor in self._kept:
            if anchor.name() not in passed:
                raise self._unbound(anchor)

    def _method_of(self, index: int) -> str:
        name = self._metadata.programsMap().get(index, "")
        return name if name and jit.has_method(self.module, name) else ""

    def _unbound(self, anchor: Anchor) -> Error:
        return Error(
            Status.FILE,
            f'the anchor "{anchor.name()}" names no tensor of its module and no parameter of its '
            "programs. Give the anchor the name or handle of one.",
        )

    def _program(self, indices: list[int], method: str = "", is_load: bool = False) -> Program:
        method = method or self._method_of(indices[0])
        parameters = signature_of(self, method).parameters if method else ()
        inputs = anchors_of(self._metadata, TensorType.INPUT, indices)
        outputs = anchors_of(self._metadata, TensorType.OUTPUT, indices)
        program = Program(method, [anchor.name() for anchor in inputs], outputs)

        def key_of(anchor: Anchor) -> str | None:
            for spelling in _spellings(anchor):
                for parameter in parameters:
                    member = "" if parameter.is_flat else r"(_\d+)+"
                    if parameter.kind is not ParameterKind.DICT and re.fullmatch(
                        re.escape(parameter.name) + member, spelling
                    ):
                        return spelling
            return None

        has_dict = any(parameter.kind is ParameterKind.DICT for parameter in parameters)
        for anchor in inputs:
            name, key = anchor.name(), key_of(anchor)
            path = self._path_of(anchor) if name in self._fed else None
            if key is not None:
                program.arguments.append((key, name))
            elif path:
                program.attributes.append((path, name))
            elif name == self._seed:
                continue
            elif parameters:
                program.arguments.append((name if has_dict else None, name))
            elif is_load:
                program.kept.append(anchor)
            else:
                raise self._unbound(anchor)
        for anchor in self._kept:
            is_entry = any(anchor.name() in parameter.keys for parameter in parameters)
            key = anchor.name() if is_entry else key_of(anchor)
            if key is not None and anchor.name() not in program.inputs:
                program.arguments.append((key, anchor.name()))
        return program

    def tensor_at(self, path: str) -> torch.Tensor | None:
        try:
            value = self.attribute(path)
        except Error:
            return None
        return value if isinstance(value, torch.Tensor) else None

    def _path_of(self, anchor: Anchor) -> str | None:
        return next((p for p in _spellings(anchor) if self.tensor_at(p) is not None), None)

    def assign(self, program: Program, values: Mapping[str, Value]) -> None:
        """Copy a program's inputs into the module's tensors, whose aliases stay aliases."""
        for path, name in program.attributes:
            target, value = self.attribute(path), to_torch(copy(values[name]))
            if target.numel() and target.shape != value.shape:
                raise Error(
                    Status.FILE,
                    f'"{name}" has shape {list(value.shape)}, but the module\'s "{path}" has '
                    f"{list(target.shape)}. Write the blob again.",
                )
            target.data = value.to(target.device, target.dtype)
        for anchor in program.kept:
            self.variables[anchor.name()] = copy_state(values[anchor.name()], self.device)

    def program_inputs(self, program: Program, values: Mapping[str, Value]) -> Inputs:
        return [
            (key, values[name] if name in program.inputs else self.variables[name])
            for key, name in program.arguments
        ]

    def call(self, program: Program, values: Mapping[str, Value]) -> Results:
        """A program's outputs by the names of their anchors. Its `assign` comes first."""
        if not program.method:
            return self.name_results(program, {})
        results = self.run(program.method, self.program_inputs(program, values), None)
        outputs = self.name_results(program, results)
        written = {a.name() for each in (program, *self.save) for a in each.outputs}
        for name, value in {**results, **outputs}.items():
            if name in self.variables and name in written:
                self.variables[name] = copy_state(value, self.device)
        return outputs

    def name_results(self, program: Program, results: Results) -> Results:
        """By key; else by position if that is complete; else from the device, then by position."""
        unclaimed, named = dict(results), {}
        for anchor in program.outputs:
            key = next((key for key in _spellings(anchor) if key in results), None)
            if key is not None:
                named[anchor.name()] = results[key]
                unclaimed.pop(key, None)
        rest = [anchor for anchor in program.outputs if anchor.name() not in named]
        if len(rest) != len(unclaimed):
            for anchor in rest:
                path = self._path_of(anchor)
                held = self.attribute(path) if path else self.variables.get(anchor.name())
                if held is not None:
                    named[anchor.name()] = copy(held)
        names = [anchor.name() for anchor in rest if anchor.name() not in named]
        if names and len(names) != len(unclaimed):
            raise Error(
                Status.MODEL,
                f"its anchors {listing(names)} do not match its program's results, which are "
                f"{listing(unclaimed)}. Give it one anchor for each, or name them alike.",
            )
        return {**named, **dict(zip(names, unclaimed.values()))}

    def _prepare(self, value: Value, target: Method, conversion: str, index: int) -> torch.Tensor:
        # What a method writes to a value on the device stays there.
        if any(value is variable for variable in self.variables.values()):
            return value
        return super()._prepare(value, target, conversion, index)

    def number_parameters(self, program: Program) -> list[Parameter]:
        keys = [key for key, _ in program.arguments]
        return number_parameters(signature_of(self, program.method), keys)

    def has_state(self) -> bool:
        saved = {anchor.name() for program in self.save for anchor in program.outputs}
        for program in filter(lambda program: program.method, self.main + self.save):
            method = self.method(program.method)
            held = {anchor.name() for anchor in self._kept}
            returns = jit.method(self.module, program.method).schema.returns[0].type.kind()
            may_replace = returns == "DictType" and held & saved
            if method.keeps_state or may_replace or (held and method.touches_inputs):
                return True
        return False
