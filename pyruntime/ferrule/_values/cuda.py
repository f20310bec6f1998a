"""The caller's CUDA memory and streams, through torch."""

from __future__ import annotations

import contextlib
import threading
from typing import TYPE_CHECKING, Any, Iterator

from ferrule._base.errors import Error, Status
from ferrule._host import imports

if TYPE_CHECKING:
    import torch

_call = threading.local()
_copies_unless_named = threading.Event()


class _DeviceMemory:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__cuda_array_interface__ = interface
        self.owner = owner


def _require_device(index: int, what: str) -> Any:
    torch = imports.require_torch()
    if not 0 <= index < torch.cuda.device_count():
        raise Error(
            Status.DEVICE,
            f"{what} is on CUDA device {index}, but torch sees {torch.cuda.device_count()}. Use "
            "host memory, or a CUDA build of torch on a machine with that GPU.",
        )
    return torch


def view(interface: dict[str, Any], index: int, owner: object) -> torch.Tensor:
    """A tensor over the device memory that an array interface describes."""
    torch = _require_device(index, "an array")
    if any(stride < 0 for stride in interface["strides"]):
        raise Error(Status.ARGUMENT, "a device array has a negative stride. Pass a forward copy.")
    memory, address = _DeviceMemory(interface, owner), interface["data"][0]
    if 0 in interface["shape"]:
        return torch.as_tensor(memory, device=f"cuda:{index}")
    # torch takes a named device on trust, and finds the true one if none is named. Before 2.5 it
    # copies instead: to the CPU if none is named, and to a device that is the wrong one.
    if not _copies_unless_named.is_set():
        tensor = torch.as_tensor(memory)
        if tensor.data_ptr() != address:
            _copies_unless_named.set()
    if _copies_unless_named.is_set():
        tensor = torch.as_tensor(memory, device=f"cuda:{index}")
    if (tensor.data_ptr(), tensor.get_device()) != (address, index):
        raise Error(
            Status.DEVICE,
            f"an array is said to be on CUDA device {index}, but is not. Correct its device index.",
        )
    wait_for_caller(tensor)
    return tensor


def wait_for_caller(tensor: torch.Tensor) -> None:
    """One who has named no stream may have kernels at work on any, as after `!$acc ... async`."""
    torch, index = imports.require_torch(), tensor.get_device()
    if getattr(_call, "queued_on", None) != index and torch.cuda.is_initialized():
        torch.cuda.synchronize(index)


@contextlib.contextmanager
def on_stream(index: int, stream: int) -> Iterator[None]:
    """Queue torch's work in the block on the caller's stream."""
    torch = _require_device(index, "the stream")
    _call.queued_on = index
    try:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream, device=index)):
            yield
    finally:
        _call.queued_on = None


def wait_unless_queued(output: torch.Tensor) -> None:
    """A caller who has named no stream on this device cannot order its own work after ours."""
    if getattr(_call, "queued_on", None) != output.get_device():
        imports.require_torch().cuda.current_stream(output.get_device()).synchronize()
