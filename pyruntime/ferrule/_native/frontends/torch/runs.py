"""Lists to which a scan has appended, so that only a call gives their length."""

from __future__ import annotations

from typing import Any

from ferrule._native.builders import shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch import scalars
from ferrule._native.frontends.torch.containers import Run
from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import Formula, Node


def _parts(items: list[Any]) -> list[Node]:
    """Each with the list's axis first."""
    parts = []
    for item in items:
        tensor = item.stacked if isinstance(item, Run) else item
        if not isinstance(tensor, Tensor) or tensor.narrow:
            raise NotLowerable("it reads a list in the loop that appends to it")
        parts.append(tensor.node if isinstance(item, Run) else shapes.unsqueeze(tensor.node, 0))
    return parts


def operate(walk: Walk, name: str, items: list[Any], *arguments: Any) -> Any:
    """None for an operator that does not take the list as a whole."""
    if name == "len":
        return sum(part.shape[0] for part in _parts(items))
    if name == "cat":
        axis = shapes.axis_of(_parts(items)[0], arguments[0], extra=-1)
        moved = (shapes.move_axes(part, 0, axis) for part in _parts(items))
        joined = shapes.concat([shapes.flatten(part, axis, axis + 1) for part in moved], axis)
        return walk.made(Tensor.of(joined, is_plain=False))
    is_reversal = name == "reverse" or (name, arguments) == ("slice", (None, None, -1))
    if name not in ("stack", "__getitem__") and not is_reversal:
        return None
    if name == "stack":
        moved = (shapes.move_axes(part, 0, arguments[0]) for part in _parts(items))
        return walk.made(Tensor.of(shapes.concat(list(moved), arguments[0]), is_plain=False))
    whole = shapes.concat(_parts(items), 0)
    if is_reversal:
        result = Tensor.of(shapes.flip(whole, 0), is_plain=False)
    else:
        index = scalars.as_size(walk, arguments[0])
        assert isinstance(index, (int, Formula))
        result = Tensor.of(shapes.select(whole, 0, index), is_plain=False)
    for item in items:
        source: Any = item.stacked if isinstance(item, Run) else item
        result.memory.relate(source.memory)
    if name == "reverse":
        walk.changed.append((items, name))
        items[:] = [Run(result)]
        return items
    return [Run(result)] if is_reversal else walk.made(result)
