"""From the name of a device, as a caller gives it, to the one that is used."""

from __future__ import annotations

import re

from ferrule._base.errors import Error, Status
from ferrule._base.options import word
from ferrule._host import imports
from ferrule._host.launcher import gpu_of_this_rank


def check_device_name(device: str) -> None:
    if not re.fullmatch(r"|auto|cpu(:0)?|cuda(:\d+)?|ipu", device):
        raise Error(
            Status.DEVICE,
            f'there is no device "{device}". Set device or FERRULE_DEVICE to "cpu", "cuda", '
            '"cuda:N" or "ipu".',
        )


def cuda_index(device: str, count: int | None = None) -> int:
    """The GPU that `device` names, or else the one of this rank among `count`."""
    return int(device.partition(":")[2] or gpu_of_this_rank(count))


def torch_device(device: str) -> str:
    """The "cpu" or "cuda:N" that a requested device stands for. There is no fallback."""
    device = word(device)
    check_device_name(device)
    if device in ("", "cpu", "cpu:0"):
        return "cpu"
    if device == "ipu":
        raise Error(
            Status.DEVICE,
            "an IPU runs only PopEF files compiled for it. Make one with `ferrule export`, or use "
            'device="cpu".',
        )
    torch = imports.require_torch()
    count = torch.cuda.device_count()
    if device == "auto" and count == 0:
        return "cpu"
    index = cuda_index(device, count)
    if index >= count:
        raise Error(
            Status.DEVICE,
            f'device "{device}" was asked for, but torch {torch.__version__} sees {count} CUDA '
            'devices. Use device="cpu", or a CUDA build of torch on a machine with a GPU.',
        )
    return f"cuda:{index}"
