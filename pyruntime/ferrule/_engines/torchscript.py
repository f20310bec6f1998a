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
        self._frozen: Any = None
        self._frozen_methods: set[str] = set()
        # A model from another machine's GPU is of no use as it is. "cpu" may be meant, so it stays.
        _remap_devices(module, device, only_cuda=True)
        if self.module._c._has_method("forward"):
            self.returns_dict = self.module.forward.schema.returns[0].type.kind() == "DictType"

    def find_method(self, name: str) -> Method:
        compiled = self.module._c
        if not compiled._has_method(name):
            raise Error(
                Status.KEY,
                f'it has no method "{name}". Call one of: {listing(compiled._method_names())}.',
            )
        function = compiled._get_method(name)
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
        for name in self.module._c._method_names():
            self.method(name)

    def _state_slots(self) -> Iterator[tuple[str, Any, str]]:
        """The path, owner and name of each attribute that some method may change."""
        self._analyse_all()
        return self.attribute_slots(self._state_names)

    def attribute_slots(self, state: Collection[str]) -> Iterator[tuple[str, Any, str]]:
        """The same for the names in an `Effects.state`."""
        for path, submodule in self.module.named_modules():
            names = attribute_types(submodule) if ANY_ATTRIBUTE in state else state
            for name in sorted(names):
                if submodule._c.hasattr(name):
                    yield f"{path}.{name}".lstrip("."), submodule._c, name

    def get_state(self) -> dict[str, Any]:
        return {path: copy_state(owner.getattr(name)) for path, owner, name in self._state_slots()}

    def set_state(self, state: dict[str, Any]) -> None:
        for path, owner, name in self._state_slots():
            owner.setattr(name, copy_state(state[path], self.device))

    def start_lowering(self, examples: Examples | None) -> Lowering:
        return lower_torchscript(self.module, examples)

    def attribute(self, key: str) -> Any:
        value: Any = self.module._c
        for name in key.split("."):
            if not hasattr(value, "hasattr") or not value.hasattr(name):
                raise Error(
                    Status.KEY,
                    f'there is no attribute "{key}". Those of the top module are: '
                    f"{listing(attribute_types(self.module))}.",
                )
            value = value.getattr(name)
        return value

    def freeze(self, method: str) -> None:
        """Methods move to a frozen copy. The module itself stays, for its attributes."""
        names = {name for name in ("forward", method) if self.module._c._has_method(name)}
        if method != "forward":
            self.method(method)
        if names <= self._frozen_methods or not self.module._c.hasattr("training"):
            return  # A module without that attribute was saved frozen.
        for name in names:
            self.method(name)
        if self._state_names:
            return  # A frozen copy would have a state of its own.
        self._frozen_methods |= names
        self._frozen = torch._C._freeze_module(self.module._c, sorted(self._frozen_methods))
        for name in self._frozen_methods:
            function = self._frozen._get_method(name)
            torch._C._jit_pass_optimize_frozen_graph(function.graph, True)
            self.method(name).function = function

    def weights_changed(self) -> None:
        """Undoes `freeze`, whose copy does not see changes to the weights."""
        super().weights_changed()
        for name in self._frozen_methods:
            self.method(name).function = self.module._c._get_method(name)
        self._frozen, self._frozen_methods = None, set()

    def remap_devices(self) -> None:
        if not _remap_devices(self.module, self.device, only_cuda=False):
            return
        # torch keeps optimised copies of the graphs, and only loading again drops them.
        saved = io.BytesIO()
        jit.save(self.module, saved)
        saved.seek(0)
        self.module = jit.load(saved, map_location=self.device)
        self._methods, self._lowering = {}, None
        self._frozen, self._frozen_methods = None, set()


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


def attribute_types(module: Any) -> dict[str, str]:
    """Of the attributes that hold data which Python can read: no objects, none of torch's own."""
    concrete: Any = torch._C.ConcreteModuleType.from_jit_type(module._c._type())
    return {
        name: str(declared)
        for name, (declared, _) in sorted(concrete.get_attributes().items())
        if name not in ("training", "_is_full_backward_hook") and "__torch__" not in str(declared)
    }


def _remap_devices(module: Any, device: str, only_cuda: bool) -> bool:
    """Rewrite devices in attributes and constants, and say whether any changed."""
    target = torch.device(device)

    def is_wrong(value: Any) -> bool:
        baked = isinstance(value, torch.device) and value != target
        return baked and (value.type == "cuda" or not only_cuda)

    changed = False
    for submodule in module.modules():
        compiled = submodule._c
        for name, declared in attribute_types(submodule).items():
            if "Device" in declared and is_wrong(compiled.getattr(name)):
                compiled.setattr(name, target)
                changed = True
        for name in compiled._method_names():
            for node in compiled._get_method(name).graph.findAllNodes("prim::Constant"):
                if node.output().type().kind() == "DeviceObjType" and is_wrong(
                    node.output().toIValue()
                ):
                    node.s_("value", device)
                    changed = True
    return changed
