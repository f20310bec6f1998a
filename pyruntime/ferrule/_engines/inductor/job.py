"""What the host and the compiler's process say to each other."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, NamedTuple, Sequence, Tuple

import torch

from ferrule._engines import Opener
from ferrule._engines.options import Options

Shapes = Tuple[Tuple[int, ...], ...]
#: The position of a tensor, and one of its axes.
Axis = Tuple[int, int]


class Refusal(Exception):
    """The model cannot be compiled. The message says why, and calls the model "it"."""


class Slot(NamedTuple):
    """Stands for a tensor among a method's arguments."""

    position: int
    dtype: torch.dtype
    rank: int


def substitute(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """A copy of nested containers, with each member of type `kind` replaced."""
    if isinstance(value, kind):
        return replace(value)
    if isinstance(value, dict):
        return {key: substitute(value[key], kind, replace) for key in value}
    if isinstance(value, (list, tuple)):
        members = [substitute(member, kind, replace) for member in value]
        return members if isinstance(value, list) else tuple(members)
    return value


def take_tensors(arguments: list[Any]) -> tuple[list[Any], list[torch.Tensor]]:
    """The arguments with a slot for each tensor, and those tensors."""
    tensors: list[torch.Tensor] = []

    def take(tensor: torch.Tensor) -> Slot:
        tensors.append(tensor)
        return Slot(len(tensors) - 1, tensor.dtype, tensor.ndim)

    return substitute(arguments, torch.Tensor, take), tensors


@dataclass(frozen=True)
class Job:
    name: str
    content: bytes
    #: Its format's `open_engine`, which is pickled by name.
    open_engine: Opener
    options: Options
    method: str
    #: With a `Slot` for each tensor. Other values become constants of the compiled code.
    arguments: list[Any]
    shapes: Shapes
    results: list[str]
    threaded: bool
    #: Known to change. Others that look as if they never do are fixed, which makes faster code.
    changing: set[Axis]
    #: The last argument is the model's parameters and buffers by path, which have changed.
    takes_weights: bool
    #: The model's state, if that is no longer the file's.
    state: dict[str, Any] | None = None


@dataclass(frozen=True)
class Manifest:
    """Describes one compiled library."""

    #: The keys of its results. It returns one more value: whether all indices were in range.
    results: list[str]
    #: When the code is right: a Python expression on the layouts of the inputs in `L`.
    guard: str
    traced_shapes: Sequence[Sequence[int]]
    #: That of the least precise real kind that it computes in.
    epsilon: float
    sha256: str

    def admits(self, shapes: Shapes) -> bool:
        layouts = {f"t{index}": _Layout(shape) for index, shape in enumerate(shapes)}
        try:
            return bool(eval(self.guard, {"L": layouts, "math": math, "torch": torch}))
        except ZeroDivisionError:
            return False


def library_files(library: Path) -> list[Path]:
    """With the list of operators that it leaves to torch, which the loader looks for beside it."""
    return [library, *filter(Path.exists, [library.with_suffix(".json")])]


def digest(library: Path) -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, library_files(library)))).hexdigest()


class _Layout(NamedTuple):
    """Of a contiguous tensor, whose own strides are arbitrary along axes of extent 1."""

    shape: tuple[int, ...]

    def size(self) -> tuple[int, ...]:
        return self.shape

    def stride(self) -> list[int]:
        return [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]

    def storage_offset(self) -> int:
        return 0
