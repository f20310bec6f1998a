"""The torch engine for TorchScript modules."""

from __future__ import annotations

import functools
import io
from typing import TYPE_CHECKING, Any, Collection

import torch

from ferrule._base.errors import Error, Status, listing
from ferrule._engines import Undo, attributes
from ferrule._engines.attributes import Slot
from ferrule._engines.torch_base import Method, TorchEngine
from ferrule._torch import graphs, jit, literals, modes
from ferrule._torch.effects import ANY_ATTRIBUTE, Effects, find_effects
from ferrule._torch.signatures import parameters_of
from ferrule._values.binding import Signature
from ferrule._values.random_streams import NOISE_KEY

if TYPE_CHECKING:
    from ferrule._engines import Readable


class TorchScriptEngine(TorchEngine):
    module: Any

    def __init__(self, module: torch.jit.ScriptModule, device: str) -> None:
        modes.free_trace(module)
        super().__init__(module.eval(), device)
        self._effects: dict[str, Effects] = {}
        self._known_slots: dict[str, list[Slot]] = {}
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
        self._effects[name] = effects = find_effects(graph)
        method = Method(
            function,
            Signature(parameters_of(function, effects.keys)),
            effects.touches_inputs,
            keeps_state=bool(effects.state),
            draws=effects.draws or (effects.hides_code and ANY_ATTRIBUTE in effects.state),
            returns_attributes=effects.returns_attributes,
            marks_inputs=graph.findNode("aten::requires_grad_") is not None,
        )
        self._use(method, function, graph)
        return method

    def _use(self, method: Method, function: Any, graph: Any = None) -> None:
        """Have `method` run this script method, with the same bits from its first call on."""
        graph = graph or function.inlined_graph
        method.function, method.unoptimised = function, graphs.private_copy(function.owner, graph)
        # A GPU gains much from fused kernels, and its sums seldom repeat anyway.
        is_safe = self.device != "cpu" or graphs.optimising_keeps_bits(graph)
        method.may_optimise = is_safe and not (method.keeps_state or method.draws)

    @functools.cached_property
    def _callable(self) -> dict[str, Method]:
        """All methods, but for such as `__setstate__`, which only loading runs."""
        methods = {name: self.method(name) for name in jit.method_names(self.module)}
        return {name: method for name, method in methods.items() if not name.startswith("__")}

    @functools.cached_property
    def _literals(self) -> list[Any] | None:
        return literals.in_script(self.module)

    def _would_ignore_noise_key(self, method: str) -> bool:
        if not self.method(method).draws:
            return False
        function = jit.method(self.module, method)
        names = [formal.name for formal in function.schema.arguments]
        return NOISE_KEY not in names and f'"{NOISE_KEY}"' not in str(function.inlined_graph)

    def writes_inputs(self) -> bool:
        return "forward" in self._callable and self._effects["forward"].writes_inputs

    def is_stateful(self) -> bool:
        return self._is_stateful

    @functools.cached_property
    def _is_stateful(self) -> bool:
        return any(method.keeps_state for method in self._callable.values())

    def draws(self, is_seeded: bool) -> bool:
        return any(
            method.draws or (is_seeded and self._effects[name].hides_code)
            for name, method in self._callable.items()
        )

    def attribute_slots(self, effects: Collection[Effects]) -> list[Slot]:
        """The attributes that methods with these effects may change."""
        state = set().union(*(each.state for each in effects))
        modules = dict(self.module.named_modules())
        slots: list[Slot] = []
        for path, submodule in modules.items():
            owner = jit.compiled(submodule)
            names = jit.attribute_types(submodule) if ANY_ATTRIBUTE in state else state
            slots += (
                (f"{path}.{n}".lstrip("."), owner, n) for n in sorted(names) if owner.hasattr(n)
            )
        used = {path: steps for each in effects for path, steps in each.attributes.items()}
        for path, (*way, (name, kind)) in sorted(used.items()):
            is_data = name in state and "__torch__" not in str(kind)
            if is_data and path.rpartition(".")[0] not in modules:
                nested = graphs.NestedObject(jit.compiled(self.module), way, {name: kind})
                slots.append((path, nested, name))
        return slots

    def _slots(self, method: str = "") -> list[Slot]:
        """Those that this method, or else any, may change."""
        if method not in self._known_slots:
            names = [method] if method else jit.method_names(self.module)
            self._known_slots[method] = self.attribute_slots(list(map(self._effects_of, names)))
        return self._known_slots[method]

    def _trained_slots(self) -> list[Slot]:
        slots = super()._trained_slots()
        if jit.has_method(self.module, "forward"):
            graph = jit.method(self.module).inlined_graph
            slots += self.attribute_slots([find_effects(graph, training=True)])
        return list({slot[0]: slot for slot in slots}.values())

    def _effects_of(self, method: str) -> Effects:
        self.method(method)
        return self._effects[method]

    def snapshot(self, method: str) -> Undo:
        effects = self._effects_of(method)
        overwritten = None if ANY_ATTRIBUTE in effects.state else effects.overwritten
        return attributes.snapshot(self._slots(method), overwritten)

    def detach_state(self) -> None:
        attributes.detach(self._slots())

    def get_state(self) -> dict[str, Any]:
        return attributes.read(self._slots())

    def set_state(self, state: dict[str, Any]) -> None:
        slots = self._slots()
        rebound = set().union(*(effects.rebound for effects in self._effects.values()))
        attributes.assign(slots, state, self.device, rebound)

    def readable(self) -> Readable:
        from ferrule._native.frontends.torch.torchscript import ScriptSource

        slots = self._slots()
        rebound = set().union(*(effects.rebound for effects in self._effects.values()))
        return ScriptSource(self.module, dials=[path for path, _, name in slots if name in rebound])

    def attribute_names(self) -> list[str]:
        return list(jit.attribute_types(self.module))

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
        if self.is_stateful():
            return  # A frozen copy would have a state of its own.
        self._frozen_methods |= names
        for name, function in jit.frozen_methods(self.module, self._frozen_methods).items():
            self._use(self.method(name), function)

    def outdate(self, weights: bool) -> None:
        """Undoes `freeze`, whose copy sees no change."""
        super().outdate(weights)
        for name in self._frozen_methods:
            self._use(self.method(name), jit.method(self.module, name))
        self._frozen_methods = set()

    def remap_devices(self) -> bool:
        if not jit.remap_devices(self.module, self.device, only_cuda=False):
            return False
        # torch keeps optimised copies of the graphs, and only loading again drops them.
        saved = io.BytesIO()
        jit.save(self.module, saved)
        saved.seek(0)
        self.module = jit.load(saved, map_location=self.device)
        self._methods, self._known_slots = {}, {}
        self._frozen_methods = set()
        vars(self).pop("_callable", None)
        return True
