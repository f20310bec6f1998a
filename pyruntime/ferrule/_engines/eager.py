"""The torch engine for an `nn.Module` that runs as plain Python."""

from __future__ import annotations

from typing import Any, Iterator

import torch

from ferrule._base.errors import Error, Status
from ferrule._engines.function import PythonSignature, find_attribute, require_results
from ferrule._engines.torch_base import Method, TorchEngine, copy_state
from ferrule._torch import modules


class EagerEngine(TorchEngine):
    """Its code cannot be analysed, so it is taken to write to its inputs and to keep state."""

    def __init__(self, module: torch.nn.Module, device: str) -> None:
        super().__init__(module.eval(), device)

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

    def _state_slots(self) -> Iterator[tuple[str, Any, str]]:
        """The path, owner and name of each buffer, and of each attribute that holds plain data."""
        for path, owner in self.module.named_modules():
            for name, value in modules.own_attributes(owner).items():
                if _is_data(value):
                    yield f"{path}.{name}".lstrip("."), owner, name

    def get_state(self) -> dict[str, Any]:
        return {path: copy_state(getattr(owner, name)) for path, owner, name in self._state_slots()}

    def set_state(self, state: dict[str, Any]) -> None:
        for path, owner, name in list(self._state_slots()):
            if path not in state:
                delattr(owner, name)
        for path, value in state.items():
            parent, _, name = path.rpartition(".")
            setattr(self.module.get_submodule(parent), name, copy_state(value, self.device))


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (torch.Tensor, int, float, bool, str)
