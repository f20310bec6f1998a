"""A loaded model as it is during a step: in training mode, with gradients on its weights.

It is the very module that inference uses, so all of this needs the model's `WeightLock`.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterator

import torch

from ferrule._base.errors import Error, Status, listing
from ferrule._engines import Trainable
from ferrule._engines.attributes import can_hold, copy_state
from ferrule._torch import graphs, jit, modes
from ferrule._torch.effects import find_effects
from ferrule._values.flat import Inputs, Results


def _choose_weights(trainable: Trainable, prefixes: str | None) -> dict[str, torch.Tensor]:
    engine = trainable.engine
    weights = {
        name: weight
        for name, weight in engine.module.named_parameters()
        if weight.is_floating_point() or weight.is_complex()
    }
    if prefixes is None:
        # Scripts that export for inference often turn all gradients off.
        return {k: v for k, v in weights.items() if k not in engine.fixed_weights} or weights
    chosen = set()
    for prefix in map(str.strip, prefixes.split(",")):
        found = {name for name in weights if f"{name}.".startswith(f"{prefix}.")}
        if not found:
            raise Error(
                Status.KEY, f'it has no parameter or layer "{prefix}". It has: {listing(weights)}.'
            )
        chosen |= found
    return {name: weight for name, weight in weights.items() if name in chosen}


class Learner:
    def __init__(self, trainable: Trainable, prefixes: str | None) -> None:
        self._engine: Any = trainable.engine
        self._run = trainable.run
        self.module: Any = trainable.engine.module
        #: The `torch.export` program that the module was made from, if it was.
        self.program: Any = getattr(trainable.engine, "program", None)
        self.device = trainable.engine.device
        self.weights = _choose_weights(trainable, prefixes)
        self._method = trainable.engine.method("forward")
        self._function = self._method.function
        self.may_draw = self._touches_inputs = True
        #: The owner and name of each attribute that a step may change, by its path, if code shows.
        self._slots: dict[str, tuple[Any, str]] | None = None
        self._switches = [functools.partial(setattr, part) for part in self.module.modules()]
        if jit.is_script(self.module):
            self._study_script()
        elif self.program:
            self._function, slots = self._engine.in_training()
            self._slots, self._switches = {path: (owner, name) for path, owner, name in slots}, []
        self.has_state = bool(self.get_state())
        #: It has no mode to switch, state to protect or noise to draw.
        self.is_the_same_in_training = not (self._switches or self.has_state or self.may_draw)

    def _study_script(self) -> None:
        graph = jit.method(self.module).inlined_graph
        modes.free_graph(graph, jit.compiled(self.module), training=True)
        self._function = graphs.private_copy(jit.compiled(self.module), graph)
        effects = find_effects(graph, training=True)
        self.may_draw, self._touches_inputs = effects.may_draw, effects.touches_inputs
        slots = self._engine.attribute_slots([effects])
        self._slots = {path: (owner, name) for path, owner, name in slots}
        has_modes = 'name="training"' in str(graph) or graph.findNode("prim::CallMethod")
        parts = [jit.compiled(part) for part in self.module.modules() if has_modes]
        self._switches = [part.setattr for part in parts if part.hasattr("training")]

    def check_current(self) -> None:
        if self._engine.module is not self.module:
            raise Error(
                Status.MODEL, "its devices were remapped after this trainer was made. Make another."
            )

    def run(self, inputs: Inputs, start_again: Callable[[], None]) -> Results:
        """Forward in training mode. The engine may try several real kinds: see `TorchEngine.run`.

        `start_again` is called before each try but the first.
        """
        tries = 0

        def forward(*arguments: Any) -> Any:
            nonlocal tries
            if tries:
                start_again()
            tries += 1
            return self._function(*arguments)

        method = self._method
        for_inference = vars(method).copy()
        method.function, method.unoptimised = forward, None
        method.touches_inputs, method.keeps_state = self._touches_inputs, False
        try:
            return self._run(inputs)
        finally:
            vars(method).update(for_inference)

    @contextlib.contextmanager
    def training(self, keep_tracking: bool = False) -> Iterator[None]:
        """With `keep_tracking`, the weights and autograd are the caller's to turn on and off."""
        self._switch(True, keep_tracking)
        try:
            with contextlib.nullcontext() if keep_tracking else torch.enable_grad():
                yield
        finally:
            self._switch(False, keep_tracking)
            if self.has_state:
                self.set_state(self.get_state())  # State must not keep a graph alive.

    def _switch(self, is_on: bool, keep_tracking: bool) -> None:
        for set_attribute in self._switches:
            set_attribute("training", is_on)
        if not keep_tracking:
            self.track_weights(is_on)

    def track_weights(self, is_on: bool = True) -> None:
        for weight in self.weights.values():
            if weight.requires_grad != is_on:
                weight.requires_grad_(is_on)

    def get_state(self, device: str | None = None) -> dict[str, Any]:
        """A copy of what a forward in training mode changes, such as batch norm's statistics."""
        if self._slots is None:
            return copy_state(self._engine.get_state(), device)
        return {
            path: copy_state(owner.getattr(name), device)
            for path, (owner, name) in self._slots.items()
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if self._slots is None:
            self._engine.set_state(state)
        for path, (owner, name) in (self._slots or {}).items():
            held, value = owner.getattr(name), state[path]
            if can_hold(held, value) and not held.requires_grad:
                held.data.copy_(value)  # Unseen by autograd: `backward` may still be to come.
            else:
                owner.setattr(name, copy_state(value, self.device))

    def tensors(self) -> dict[str, torch.Tensor]:
        """The live parameters and buffers, trained or not, that are not in `get_state`."""
        named = (*self.module.named_parameters(), *self.module.named_buffers())
        state = self.get_state()
        return {path: tensor for path, tensor in named if path not in state}
