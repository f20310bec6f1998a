"""Batches, whose rows lie along the model's first axis, and joining those of several ranks."""

from __future__ import annotations

from typing import Any, List, Optional, Sequence, Tuple

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._training.updater import UNCHANGED
from ferrule._values.arrays import Value, is_real, to_numpy, to_torch
from ferrule._values.flat import Inputs


class Targets(List[Tuple[Optional[str], Value]]):
    """Each with its key. What a mask leaves out has been replaced by 0."""

    def __init__(self, pairs: Inputs, masks: Sequence[Value] = ()) -> None:
        super().__init__(pairs)
        self.masks = masks
        for index, ((key, target), mask) in enumerate(zip(pairs, masks)):
            if not is_real(mask) or tuple(mask.shape) != tuple(target.shape):
                raise Error(
                    Status.SHAPE if is_real(mask) else Status.DTYPE,
                    f"mask {index + 1} must be real, with a factor for each element of its target.",
                )
            self[index] = key, to_torch(target).masked_fill(to_torch(mask) == 0, 0)


#: One rank's inputs and targets, or None if it has no rows.
Part = Optional[Tuple[Inputs, Inputs]]


def is_empty(inputs: Inputs, targets: Inputs) -> bool:
    """If only one side is empty, the shapes are wrong, and the loss will say how."""
    if not targets:
        raise Error(Status.ARGUMENT, "a step got no target. Pass one for each result to train.")
    has_no_input = any(0 in value.shape for _, value in inputs)
    return has_no_input and all(0 in target.shape for _, target in targets)


def no_samples() -> Error:
    return Error(
        Status.SHAPE, f"the batch has no samples, so it has no loss. {UNCHANGED} Skip this step."
    )


def rows_of(inputs: Inputs, targets: Inputs) -> list[bool]:
    """For each input, whether it has the targets' rows. Empty if the batch is not made of rows.

    An array of integers without rows may index the others, as a graph's edges do.
    """
    leading = {tuple(target.shape[:1]) for _, target in targets}
    if len(leading) > 1 or () in leading:
        return []
    per_row = [tuple(value.shape[:1]) in leading for _, value in inputs]
    others = (value for (_, value), has_rows in zip(inputs, per_row) if not has_rows)
    return per_row if any(per_row) and all(is_real(v) or not v.ndim for v in others) else []


def portable(inputs: Inputs, targets: Targets) -> Part:
    """The masks follow the targets."""
    others = [*targets, *((None, mask) for mask in targets.masks)]
    return [(k, to_numpy(v)) for k, v in inputs], [(k, to_numpy(v)) for k, v in others]


def join(parts: Sequence[Part], reason: str) -> tuple[Inputs, Inputs]:
    """The ranks' batches, one after the other. `reason` is why they must be joined."""

    def refusal(problem: str) -> Error:
        return Error(
            Status.SHAPE,
            f"the ranks' batches must be joined because {reason}, but {problem}. Correct that, or "
            'pass batching="local" to let each rank run the model on its own batch.',
        )

    given = {rank: part for rank, part in enumerate(parts) if part}
    first_rank, (first_inputs, first_targets) = next(iter(given.items()))
    if len(given) == 1:
        return first_inputs, first_targets
    layouts = {rank: rows_of(*part) for rank, part in given.items()}
    for rank, (inputs, targets) in given.items():
        if not layouts[rank]:
            raise refusal(f"the inputs and targets of rank {rank} do not have the same rows")
        if [key for key, _ in inputs + targets] != [key for key, _ in first_inputs + first_targets]:
            raise refusal(f"rank {rank} has other inputs or keys than rank {first_rank}")

    def column(side: int, index: int, has_rows: bool) -> tuple[str | None, Any]:
        key, first = given[first_rank][side][index]
        arrays = {rank: part[side][index][1] for rank, part in given.items()}
        name = f"{('input', 'target')[side]} {index + 1}"
        for rank, array in arrays.items():
            if has_rows and array.shape[1:] != first.shape[1:]:
                raise refusal(
                    f"in torch's axis order {name} has shape {list(array.shape)} on rank {rank} "
                    f"and {list(first.shape)} on rank {first_rank}"
                )
            if not has_rows and not np.array_equal(array, first):
                raise refusal(f"{name} has no rows and differs on ranks {first_rank} and {rank}")
        return key, np.concatenate(list(arrays.values())) if has_rows else first

    per_row = map(all, zip(*layouts.values()))
    return (
        [column(0, index, has_rows) for index, has_rows in enumerate(per_row)],
        [column(1, index, True) for index in range(len(first_targets))],
    )
