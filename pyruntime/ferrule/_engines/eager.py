"""The torch engine for an `nn.Module` that runs as plain Python."""

from __future__ import annotations

from typing import Any, Collection, Sequence

import numpy as np
import torch

from ferrule._base.errors import Error, Status
from ferrule._engines import Undo, attributes
from ferrule._engines.attributes import Slot
from ferrule._engines.function import PythonSignature, find_attribute, require_results
from ferrule._engines.torch_base import Method, TorchEngine
from ferrule._torch import modules


class EagerEngine(TorchEngine):
    """Its code cannot be analysed, so it is taken to write to inputs, keep state and draw."""

    def __init__(self, module: torch.nn.Module, device: str) -> None:
        super().__init__(module.eval(), device)
        self._first_paths = {path for path, _, _ in self._slots()}

    def find_method(self, name: str) -> Method:
        method = getattr(self.module, name, None)
        if not callable(method):
            raise Error(Status.KEY, f'it has no method "{name}". Check the name.')
        function = self.module if name == "forward" else method  # so that its hooks run

        def call(arguments: Any, keywords: Any) -> Any:
            return require_results(function(*arguments, **keywords))

        return Method(call, PythonSignature(method), touches_inputs=True, keeps_state=True)

    def attribute(self, key: str) -> Any:
        return find_attribute(self.module, key)

    def draws(self, is_seeded: bool) -> bool:
        return True

    def generators(self, is_seeded: bool) -> Sequence[str]:
        return ["torch", "python"] if is_seeded else ["torch"]

    def _slots(self) -> list[Slot]:
        """Each buffer, and each attribute that holds plain data or a generator."""
        return [
            (f"{path}.{name}".lstrip("."), _Owner(module), name)
            for path, module in self.module.named_modules()
            for name, value in modules.own_attributes(module).items()
            if _is_data(value) or isinstance(value, _GENERATORS)
        ]

    def _remove_new(self, paths: Collection[str]) -> None:
        """Remove the attributes that calls have made, unless they are among `paths`."""
        for path, _, name in self._slots():
            if path not in paths and path not in self._first_paths:
                delattr(self.module.get_submodule(path.rpartition(".")[0]), name)

    def snapshot(self, method: str) -> Undo:
        slots = self._slots()
        put_back = attributes.snapshot(slots)

        def undo() -> None:
            self._remove_new({path for path, _, _ in slots})
            put_back()

        return undo

    def detach_state(self) -> None:
        attributes.detach(self._slots())

    def get_state(self) -> dict[str, Any]:
        return attributes.read(self._slots())

    def takes_state(self, state: dict[str, Any]) -> bool:
        """Calls may make attributes."""
        known = dict(self.module.named_modules())
        return all(path.rpartition(".")[0] in known for path in state)

    def set_state(self, state: dict[str, Any]) -> None:
        self._remove_new(state)
        places = ((path, *path.rpartition(".")[::2]) for path in state)
        slots = [(path, _Owner(self.module.get_submodule(at)), name) for path, at, name in places]
        attributes.assign(slots, state, self.device)


_GENERATORS: Any = (torch.Generator, np.random.Generator, np.random.RandomState)


class _Owner:
    """A module's attributes, with each generator standing for the state that it is in."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module

    def getattr(self, name: str) -> Any:
        value: Any = getattr(self._module, name, None)
        if isinstance(value, np.random.Generator):
            return value.bit_generator.state
        # In a list, so that nothing is copied into a tensor that is only a copy.
        return [value.get_state()] if isinstance(value, _GENERATORS) else value

    def setattr(self, name: str, value: Any) -> None:
        held: Any = getattr(self._module, name, None)
        if isinstance(held, np.random.Generator):
            held.bit_generator.state = value
        elif isinstance(held, _GENERATORS):
            held.set_state(value[0].cpu() if isinstance(held, torch.Generator) else value[0])
        else:
            setattr(self._module, name, value)


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "biufc"
    return value is None or type(value) in (torch.Tensor, int, float, bool, str)
