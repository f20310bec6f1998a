"""The torch engine for TorchScript modules."""

from __future__ import annotations

import io
from typing import Any, Collection, Iterator

import torch

from ferrule._base.errors import Error, Status, listing
from ferrule._engines.torch_base import Method, TorchEngine, copy_state
from ferrule._native import lower_torchscript
from ferrule._native.lowering import Lowering
from ferrule._torch import jit
from ferrule._torch.effects import ANY_ATTRIBUTE, find_effects
from ferrule._values.binding import Parameter, ParameterKind, Signature
from ferrule._values.flat import Examples

_KINDS = {
    "TensorType": ParameterKind.TENSOR,
    "AnyType": ParameterKind.TENSOR,
    "IntType": ParameterKind.INT,
    "FloatType": ParameterKind.FLOAT,
    "BoolType": ParameterKind.BOOL,
    "NumberType": ParameterKind.NUMBER,
    "ComplexType": ParameterKind.NUMBER,
    "ListType": ParameterKind.LIST,
    "TupleType": ParameterKind.TUPLE,
    "DictType": ParameterKind.DICT,
}


class TorchScriptEngine(TorchEngine):
    module: Any

    def __init__(self, module: torch.jit.ScriptModule, device: str) -> None:
        super().__init__(module.eval(), device)
        self._state_names: set[str] = set()
        self._frozen_methods: set[str] = set()
        # A model from another machine's GPU is of no use as it is. "cpu" may be meant, so it stays.
        jit.remap_devices(module, device, only_cuda=True)
        if jit.has_method(self.module, "forward"):
            self.returns_dict = self.module.forward.schema.returns[0].type.kind() == "DictType"

    def find_method(self, name: str) -> Method:
        if not jit.has_method(self.module, name):
            known = listing(jit.method_names(self.module))
            raise Error(Status.KEY, f'it has no method "{name}". Call one of: {known}.')
        function = jit.method(self.module, name)
        graph = function.inlined_graph
        effects = find_effects(graph)
        self._state_names |= effects.state
        parameters = [
            _parameter(formal.name, formal.type, keys=keys, **_default(formal))
            for formal, keys in zip(function.schema.arguments[1:], effects.keys)
        ]
        return Method(
            function,
            Signature(parameters),
            effects.touches_inputs,
            bool(effects.state),
            marks_inputs=graph.findNode("aten::requires_grad_") is not None,
        )

    def keeps_state(self, method: str = "forward") -> bool:
        # A method that only reads the state must not see it half changed either.
        return self.method(method).keeps_state or bool(self._state_names)

    def _analyse_all(self) -> None:
        for name in jit.method_names(self.module):
            self.method(name)

    def _state_slots(self) -> Iterator[tuple[str, Any, str]]:
        """The path, owner and name of each attribute that some method may change."""
        self._analyse_all()
        return self.attribute_slots(self._state_names)

    def attribute_slots(self, state: Collection[str]) -> Iterator[tuple[str, Any, str]]:
        """The same for the names in an `Effects.state`."""
        for path, submodule in self.module.named_modules():
            names = jit.attribute_types(submodule) if ANY_ATTRIBUTE in state else state
            for name in sorted(names):
                if jit.compiled(submodule).hasattr(name):
                    yield f"{path}.{name}".lstrip("."), jit.compiled(submodule), name

    def get_state(self) -> dict[str, Any]:
        return {path: copy_state(owner.getattr(name)) for path, owner, name in self._state_slots()}

    def set_state(self, state: dict[str, Any]) -> None:
        for path, owner, name in self._state_slots():
            owner.setattr(name, copy_state(state[path], self.device))

    def start_lowering(self, examples: Examples | None) -> Lowering:
        return lower_torchscript(self.module, examples)

    def attribute(self, key: str) -> Any:
        value: Any = jit.compiled(self.module)
        for name in key.split("."):
            if not hasattr(value, "hasattr") or not value.hasattr(name):
                raise Error(
                    Status.KEY,
                    f'there is no attribute "{key}". Those of the top module are: '
                    f"{listing(jit.attribute_types(self.module))}.",
                )
            value = value.getattr(name)
        return value

    def freeze(self, method: str) -> None:
        """Methods move to a frozen copy. The module itself stays, for its attributes."""
        names = {name for name in ("forward", method) if jit.has_method(self.module, name)}
        if method != "forward":
            self.method(method)
        if names <= self._frozen_methods or not jit.compiled(self.module).hasattr("training"):
            return  # A module without that attribute was saved frozen.
        for name in names:
            self.method(name)
        if self._state_names:
            return  # A frozen copy would have a state of its own.
        self._frozen_methods |= names
        for name, function in jit.frozen_methods(self.module, self._frozen_methods).items():
            self.method(name).function = function

    def weights_changed(self) -> None:
        """Undoes `freeze`, whose copy does not see changes to the weights."""
        super().weights_changed()
        for name in self._frozen_methods:
            self.method(name).function = jit.method(self.module, name)
        self._frozen_methods = set()

    def remap_devices(self) -> None:
        if not jit.remap_devices(self.module, self.device, only_cuda=False):
            return
        # torch keeps optimised copies of the graphs, and only loading again drops them.
        saved = io.BytesIO()
        jit.save(self.module, saved)
        saved.seek(0)
        self.module = jit.load(saved, map_location=self.device)
        self._methods, self._lowering = {}, None
        self._frozen_methods = set()


def _default(formal: Any) -> dict[str, Any]:
    return {"default": formal.default_value} if formal.has_default_value() else {}


def _parameter(name: str, declared: Any, **details: Any) -> Parameter:
    if declared.kind() == "OptionalType":
        return _parameter(name, declared.getElementType(), optional=True, **details)
    kind = _KINDS.get(declared.kind(), ParameterKind.OTHER)
    members: tuple[Parameter, ...] = ()
    if kind is ParameterKind.TUPLE:
        members = tuple(_parameter(f"{name}_{i}", t) for i, t in enumerate(declared.elements()))
    elif kind in (ParameterKind.LIST, ParameterKind.DICT):
        members = (_parameter(name, declared.containedTypes()[-1]),)
    return Parameter(name, kind, members, **details)
