"""The loss of one batch in this process, and its gradients."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Callable, Iterator, Sequence

import torch

from ferrule._base.errors import Error, Status
from ferrule._model.learner import Learner
from ferrule._training.batches import Targets
from ferrule._training.losses import Loss
from ferrule._training.updater import UNCHANGED, Gradients
from ferrule._values.flat import Inputs, Results
from ferrule._values.random_streams import RandomStream


class Objective:
    def __init__(self, learner: Learner, loss: Loss, seed: int) -> None:
        self.learner, self.loss = learner, loss
        self.random = RandomStream(learner.device, seed)
        self.may_draw = learner.may_draw or loss.may_draw

    def get_state(self, device: str | None = None) -> dict[str, Any]:
        """All that a step changes before the optimiser runs."""
        return {"model": self.learner.get_state(device), "random": self.random.states}

    def set_state(self, state: dict[str, Any]) -> None:
        self.learner.set_state(state["model"])
        self.random.states = {**self.random.states, **state["random"]}

    def draw_seed(self) -> int:
        with self.random.drawing():
            return int(torch.randint(2**31, ()))

    @contextlib.contextmanager
    def _forward(
        self, before: dict[str, Any], random: RandomStream
    ) -> Iterator[Callable[..., Any]]:
        def start_again() -> None:
            self.learner.set_state(before["model"])

        drawing = random.drawing() if self.may_draw else contextlib.nullcontext()
        with self.learner.training(), drawing:
            yield lambda inputs: self.learner.run(inputs, start_again)

    def predict(self, inputs: Inputs, before: dict[str, Any]) -> Results:
        """Results in training mode. `before` is the present `get_state`, here and below."""
        with self._forward(before, self.random) as forward:
            return forward(inputs)

    def differentiate(
        self,
        inputs: Inputs,
        targets: Targets,
        before: dict[str, Any],
        scale: float,
        shares: Sequence[float] | None = None,
        random: RandomStream | None = None,
    ) -> tuple[float, Gradients]:
        """The loss, and the gradients of `scale` times that."""
        with self._forward(before, random or self.random) as forward:
            loss = self.loss(forward(inputs), targets, shares or [1] * len(targets))
            value = loss.item()
            if not math.isfinite(value):
                raise Error(
                    Status.MODEL,
                    f"the loss is {value}, which is not finite. {UNCHANGED} Check the batch for "
                    "NaN and infinity, or lower the learning rate.",
                )
            if not loss.requires_grad:
                raise Error(
                    Status.MODEL,
                    "the loss does not depend on any trained parameter. Check that the model does "
                    "not detach its results, and that autograd.grad in it has create_graph=True.",
                )
            weights = list(self.learner.weights.values())
            found = torch.autograd.grad(
                loss if scale == 1 else loss * scale, weights, allow_unused=True
            )
        return value, [g if g is None else g.to_dense().contiguous() for g in found]
