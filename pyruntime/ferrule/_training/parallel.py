"""One step on several ranks, with the result of one rank on their joined batch.

Each rank differentiates its own rows where that gives the same. Where it would not, as with batch
norm or dropout, rank 0 is sent the whole batch.
"""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch

from ferrule._base.errors import Error
from ferrule._engines import row_probe
from ferrule._engines.attributes import copy_state
from ferrule._parallel.communicator import Communicator
from ferrule._training import batches
from ferrule._training.objective import Objective
from ferrule._training.updater import Gradients, summed
from ferrule._values.arrays import Value, is_real, to_numpy
from ferrule._values.flat import Inputs
from ferrule._values.random_streams import RandomStream

_PROBE_ROWS = 4


def for_transport(tensor: torch.Tensor) -> Value:
    """Host memory goes through MPI, which takes arrays."""
    return tensor if tensor.is_cuda else tensor.numpy()


class DataParallel:
    def __init__(self, ranks: Communicator, objective: Objective, batching: str) -> None:
        self._ranks, self._objective = ranks, objective
        #: Why rank 0 must take the whole batch; "" if it need not; None until a batch has shown.
        self.coupling = {"local": "", "joined": 'batching is "joined"'}.get(batching)
        self._buffers: list[torch.Tensor] = []
        self._views: list[torch.Tensor] = []
        self._make_buffers(list(objective.learner.weights.values()))

    def _make_buffers(self, weights: list[torch.Tensor]) -> None:
        """One message carries all gradients of a type."""
        views = {}
        for dtype in dict.fromkeys(weight.dtype for weight in weights):
            members = {i: weight for i, weight in enumerate(weights) if weight.dtype == dtype}
            sizes = [weight.numel() for weight in members.values()]
            wide = torch.promote_types(dtype, torch.float32)
            self._buffers.append(torch.zeros(sum(sizes), dtype=wide, device=weights[0].device))
            for (index, weight), part in zip(members.items(), self._buffers[-1].split(sizes)):
                views[index] = part.view(weight.shape)
        self._views = [views[index] for index in range(len(weights))]

    def differentiate(
        self,
        call: str,
        inputs: Inputs,
        targets: batches.Targets,
        before: dict[str, Any],
        scale: float,
        unshared: Gradients,
    ) -> tuple[float, Gradients]:
        """As `Objective.differentiate`. All ranks return the same, or all raise.

        The gradients include each rank's `unshared` ones, if it has any.
        """
        ranks, objective = self._ranks, self._objective
        coupling = self.coupling
        with ranks.together(
            f"{call} with {len(targets)} targets{' and masks' if targets.masks else ''}"
        ) as ballot:
            objective.learner.check_current()
            is_empty = batches.is_empty(inputs, targets)
            counts = np.array(objective.loss.counts(targets), "float64")
            if coupling is None and not is_empty:
                coupling = self._find_coupling(inputs, targets, before)
            distance = ranks.size - ranks.rank
            ballot.votes = 0 if is_empty else distance, distance if coupling else 0
        first, first_coupled = (ranks.size - vote for vote in ballot.votes)
        if first == ranks.size:
            raise batches.no_samples()
        if self.coupling is None:
            coupling = ranks.share(coupling, first_coupled) if first_coupled < ranks.size else ""

        shares = random = None
        if coupling:
            parts = ranks.gather(None if is_empty else batches.portable(inputs, targets))
            first, is_empty = 0, ranks.rank != 0
        else:
            shares, random = self._shares(counts), self._own_stream()
        value = 0.0
        gradients: Gradients = [None] * len(self._views)
        with ranks.together(call):
            if coupling and not is_empty:
                inputs, joined = batches.join(parts, coupling)
                masks = [mask for _, mask in joined[len(targets) :]]
                targets = batches.Targets(joined[: len(targets)], masks)
            if not is_empty:
                arguments = inputs, targets, before, scale, shares, random
                value, gradients = objective.differentiate(*arguments)
            if unshared:
                gradients = summed(objective.learner.weights, unshared, gradients)
        self.coupling = coupling
        if objective.learner.has_state or (coupling and objective.may_draw):
            state = objective.get_state("cpu") if ranks.rank == first else None
            objective.set_state(copy_state(ranks.share(state, first)))
        return self.add_up(value, gradients)

    def _shares(self, counts: np.ndarray[Any, Any]) -> list[float] | None:
        if self._objective.loss.reduction == "sum":
            return None
        totals = counts.copy()
        self._ranks.reduce(totals, "sum")
        if not totals.all():
            raise batches.no_samples()
        return (counts / totals).tolist()

    def _own_stream(self) -> RandomStream | None:
        """Derived from the one that all ranks share, which is all that a checkpoint needs."""
        if not self._objective.may_draw:
            return None
        seed = self._objective.draw_seed() + self._ranks.rank
        return RandomStream(self._objective.learner.device, seed)

    def add_up(self, value: float, gradients: Gradients) -> tuple[float, Gradients]:
        summary = np.array([value, *(gradient is not None for gradient in gradients)], "float64")
        self._ranks.reduce(summary, "sum")
        for view, gradient in zip(self._views, gradients):
            if gradient is None:
                view.zero_()
            else:
                view.copy_(gradient)
        for buffer in self._buffers:
            self._ranks.reduce(for_transport(buffer), "sum")
        weights = self._objective.learner.weights.values()
        return float(summary[0]), [
            view.to(weight.dtype) if is_used else None
            for view, weight, is_used in zip(self._views, weights, summary[1:])
        ]

    def _find_coupling(self, inputs: Inputs, targets: Inputs, before: dict[str, Any]) -> str:
        objective = self._objective
        if objective.loss.coupling:
            return objective.loss.coupling
        per_row = batches.rows_of(inputs, targets)
        try:
            # Batch norm refuses a single row.
            is_single = per_row and len(targets[0][1]) == 1
            objective.predict(_with_rows(inputs, per_row, 2) if is_single else inputs, before)
            after = objective.get_state()
            if not _are_equal(before["model"], after["model"]):
                return "it keeps statistics or state, as batch norm does"
            if not _are_equal(before["random"], after["random"]):
                return "it draws random numbers, as dropout does"
            return self._find_mixing(inputs, per_row, before) if per_row else ""
        finally:
            objective.set_state(before)

    def _find_mixing(self, inputs: Inputs, per_row: list[bool], before: dict[str, Any]) -> str:
        def predict(values: Sequence[Value]) -> list[Value]:
            keyed = [(key, value) for (key, _), value in zip(inputs, values)]
            results = self._objective.predict(keyed, before).values()
            return [to_numpy(result) for result in results if result.ndim]

        sample = [value for _, value in _with_rows(inputs, per_row, _PROBE_ROWS)]
        poisoned = [value for _, value in _with_rows(inputs, per_row, _PROBE_ROWS + 1)]
        try:
            known = predict(sample)
            predict(poisoned)
        except Error:
            return ""  # It takes batches of one size, and so could not take the joined one.
        try:
            reason = row_probe.find_mixing(predict, sample, per_row)
            # NaN gets through weights that are still zero.
            for array, has_rows in zip(poisoned, per_row):
                if has_rows and is_real(array):
                    array[-1] = np.nan
            found = [result[:-1] for result in predict(poisoned)]
            if not reason and not row_probe.has_same_rows(found, known, predict, sample):
                return "a row's results change with the other rows or with their number"
        except Error as error:
            return f"it could not be tried on other batches ({error})"
        return reason


def _with_rows(inputs: Inputs, per_row: list[bool], count: int) -> Inputs:
    """A batch of the first rows, which repeat if there are too few."""
    return [
        (key, to_numpy(value).take(range(count), 0, mode="wrap") if has_rows else to_numpy(value))
        for (key, value), has_rows in zip(inputs, per_row)
    ]


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return torch.equal(first, second)
    if isinstance(first, dict) and isinstance(second, dict):
        return _are_equal(list(first.items()), list(second.items()))
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    return type(first) is type(second) and first == second
