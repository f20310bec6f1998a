"""The device's copy of a model's parameters and buffers.

The model itself is never copied, since its code may reach its tensors through closures and plain
lists. While it runs, its tensors point at the device's memory instead of their own.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Iterator, Mapping

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ferrule._base.errors import Status
from ferrule._torch import modules
from ferrule.poptorch._calls import to_device
from ferrule.poptorch._errors import Error
from ferrule.poptorch._groups import Grouping
from ferrule.poptorch._unread import Unread

#: Executors may share a model, or part of one, so they take turns.
turn = threading.RLock()
#: For a host tensor: how often a training model has written to it.
_revisions: Any = WeakIdKeyDictionary()


def same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.equal(first, second) or torch.equal(first.nan_to_num(), second.nan_to_num())


class Weights:
    def __init__(
        self, model: torch.nn.Module, device: str, replicas: int, groups: Mapping[str, Grouping]
    ) -> None:
        self.device, self.groups, self._replicas = device, dict(groups), replicas
        #: By the first of each tensor's names: the table and key of each place that holds it.
        self._slots: dict[str, list[tuple[Any, str]]] = {}
        self.buffers: list[str] = []
        #: The buffers that are running statistics, which each replica keeps for itself.
        self.statistics: set[str] = set()
        self._find_slots(model)
        self._requires_grad = {name: tensor.requires_grad for name, tensor in self.host().items()}
        #: A buffer has a value for each replica, and a parameter has one for all.
        self.values = {
            name: [
                to_device(tensor, device, f'"{name}"')
                for _ in range(replicas if name in self.buffers else 1)
            ]
            for name, tensor in self.host().items()
        }
        self._seen = {name: _revisions.get(tensor, 0) for name, tensor in self.host().items()}
        self._installed: dict[str, torch.Tensor] = {}
        self.unread = Unread(model)

    def _find_slots(self, model: torch.nn.Module) -> None:
        names: dict[int, str] = {}
        list(model.parameters()), list(model.buffers())  # This ends another executor's `Unread`.
        for prefix, module in model.named_modules():
            parameters, buffers = modules.tensor_tables(module)
            for table in (parameters, buffers):
                for key, tensor in table.items():
                    if tensor is None:
                        continue
                    name = names.setdefault(id(tensor), f"{prefix}.{key}".lstrip("."))
                    if torch.nn.parameter.is_lazy(tensor):
                        raise Error(f'"{name}" has no shape yet. Call the plain model once first.')
                    if table is buffers and name not in self._slots:
                        self.buffers.append(name)
                        if modules.keeps_statistics(module):
                            self.statistics.add(name)
                    self._slots.setdefault(name, []).append((table, key))

    def host(self) -> dict[str, torch.Tensor]:
        """The model's tensors as they are now, for the user may have replaced some."""
        return {name: self._held(name, *slots[0]) for name, slots in self._slots.items()}

    @staticmethod
    def _held(name: str, table: Any, key: str) -> torch.Tensor:
        if key not in table or table[key] is None:
            raise Error(
                f'"{name}" has been removed from the compiled model. Keep it.', Status.MODEL
            )
        return table[key]

    def trainable(self) -> list[str]:
        return [name for name, wanted in self._requires_grad.items() if wanted]

    def _check_shape(self, name: str, found: torch.Tensor, compiled: torch.Tensor) -> None:
        if found.shape != compiled.shape:
            raise Error(
                f'"{name}" has shape {list(found.shape)}, but it was compiled with '
                f"{list(compiled.shape)}. Keep its shape, or wrap the model again.",
                Status.SHAPE,
            )

    def upload(self, only_trained: bool = False) -> None:
        """Copy from the host: everything, or what a training model has changed since."""
        with turn:
            for name, tensor in self.host().items():
                revision = _revisions.get(tensor, 0)
                if not only_trained or revision != self._seen[name]:
                    self._check_shape(name, tensor, self.values[name][0])
                    for value in self.values[name]:
                        value.copy_(to_device(tensor, self.device, f'"{name}"'))
                    self._seen[name] = revision

    def download(self, trained: list[str] | None = None) -> None:
        """Copy to the host: everything, or what training changes, for others to pick up."""
        with turn:
            host = self.host()
            for name in host if trained is None else {*trained, *self.buffers}:
                self._check_shape(name, host[name], self.values[name][0])
                host[name].data.copy_(self.values[name][0])
                if trained is not None:
                    _revisions[host[name]] = self._seen[name] = _revisions.get(host[name], 0) + 1

    def publish(self, trained: list[str], earlier: dict[str, torch.Tensor]) -> None:
        """Download after training. `earlier` is what `unread` held before it."""
        host = self.host()
        earlier = earlier or {name: host[name].detach().clone() for name in trained + self.buffers}
        self.download(trained)
        self.unread.keep(earlier, host.values())

    def undo_unread_training(self) -> None:
        """Give the host what PopTorch's would hold."""
        earlier, host = self.unread.take(), self.host()
        # A tensor may have been replaced, or written through a view, without being used.
        if all(same(host[name].to(self.values[name][0]), self.values[name][0]) for name in earlier):
            for name, value in earlier.items():
                host[name].data.copy_(value)

    def copy_from(self, other: Weights) -> None:
        for name, values in self.values.items():
            for value in values:
                value.copy_(other.values[name][0])

    def on(self, name: str, replica: int) -> torch.Tensor:
        if name in self.groups:
            return self.values[name][0][self.groups[name].group_of[replica]]
        return self.values[name][replica % len(self.values[name])]

    @contextlib.contextmanager
    def installed(self) -> Iterator[dict[str, torch.Tensor]]:
        """Lend the model's tensors, which hold the first replica's values until `select`."""
        with turn:
            host = self._installed = self.host()
            saved = {name: (tensor.data, tensor.requires_grad) for name, tensor in host.items()}
            try:
                for name, tensor in host.items():
                    tensor.data = self.on(name, 0)
                    tensor.requires_grad_(self._requires_grad[name])
                yield host
            finally:
                for name, tensor in host.items():
                    self._put_back(name)
                    tensor.data = saved[name][0]
                    tensor.requires_grad_(saved[name][1])

    def _put_back(self, name: str) -> None:
        tensor = self._installed[name]
        if tensor.grad_fn is not None:  # A buffer that was written to from the autograd graph.
            tensor.detach_()
        for table, key in self._slots[name]:
            table[key] = tensor

    def select(self, replica: int) -> None:
        if self._replicas > 1:
            for name in (*self.buffers, *self.groups):
                self._installed[name].data = self.on(name, replica)

    def keep_assignments(self, replica: int) -> None:
        """Make `self.buffer = value` in `forward` mean `self.buffer.copy_(value)`."""
        for name in self.buffers:
            own, value = self._installed[name], self.on(name, replica)
            for found in [self._held(name, *slot) for slot in self._slots[name]]:
                if found is not own or own.data_ptr() != value.data_ptr():
                    self._check_shape(name, found, value)
                    new = found.detach()
                    own.data = value
                    own.copy_(new)
            self._put_back(name)
