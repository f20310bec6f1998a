"""From gradients to new weights: accumulation, clipping, the schedule and the optimiser."""

from __future__ import annotations

import cmath
from typing import Any, Iterable, List, Optional

import torch

from ferrule._base.errors import Error, Status
from ferrule._training.optimizers import OPTIMIZERS
from ferrule._training.settings import OF_OPTIMIZERS, Settings

#: One for each weight. None where the loss does not depend on it, so that the optimiser skips it.
Gradients = List[Optional[torch.Tensor]]

UNCHANGED = "The weights and the optimiser are unchanged."


def make_optimizer(weights: list[torch.Tensor], settings: Settings) -> torch.optim.Optimizer:
    options = {key: settings.get(key) for key in OF_OPTIMIZERS if settings.get(key) is not None}
    if "beta1" in options or "beta2" in options:
        options["betas"] = options.pop("beta1", 0.9), options.pop("beta2", 0.999)
    return OPTIMIZERS[settings.get("optimizer")](weights, lr=1.0, **options)


def _is_finite(tensor: torch.Tensor) -> bool:
    """A sum is the fastest test, but finite values can overflow in it."""
    return cmath.isfinite(tensor.sum().item()) or bool(tensor.isfinite().all())


def summed(names: Iterable[str], earlier: Gradients, gradients: Gradients) -> Gradients:
    total = [
        old if new is None else new if old is None else old + new
        for old, new in zip(earlier, gradients)
    ]
    for name, gradient in zip(names, total):
        if gradient is not None and not _is_finite(gradient):
            raise Error(
                Status.MODEL,
                f'the gradient of "{name}" is not finite. {UNCHANGED} Check the batch, or '
                "lower the learning rate.",
            )
    return total


class Updater:
    def __init__(self, weights: dict[str, torch.Tensor], settings: Settings) -> None:
        self._names, self._weights = list(weights), list(weights.values())
        self.settings = settings
        self._optimizer = make_optimizer(self._weights, settings)
        self._pending: Gradients = [None] * len(weights)
        self.steps = self.updates = 0

    @property
    def accumulate(self) -> int:
        return self.settings.get("accumulate", 1)

    @property
    def learning_rate(self) -> float:
        return self.settings.learning_rate(self.updates)

    @property
    def has_pending(self) -> bool:
        return any(each is not None for each in self._pending)

    def take(self, gradients: Gradients) -> None:
        """Count a step, and update the weights if that is due. A refusal changes nothing."""
        self.add(gradients, is_due=(self.steps + 1) % self.accumulate == 0)
        self.steps += 1

    def add(self, gradients: Gradients, is_due: bool) -> None:
        total = summed(self._names, self._pending, gradients)
        if is_due:
            self._update(total)
        # The next step may reuse the memory of this one's gradients.
        self._pending = [None if is_due or g is None else g.clone() for g in total]

    def _update(self, gradients: Gradients) -> None:
        settings, (group,) = self.settings, self._optimizer.param_groups
        group["lr"] = self.learning_rate
        group["weight_decay"] = settings.get("weight_decay", group["weight_decay"])
        try:
            for weight, gradient in zip(self._weights, gradients):
                weight.grad = gradient
            if settings.get("clip_norm") or settings.get("clip_value"):
                self._clip()
            self._optimizer.step()
            self.updates += 1
        finally:
            for weight in self._weights:
                weight.grad = None

    def _clip(self) -> None:
        for weight in self._weights:
            # Autograd may give several weights one tensor, and a refusal must keep what is pending.
            weight.grad = None if weight.grad is None else weight.grad.clone()
        value, norm = self.settings.get("clip_value"), self.settings.get("clip_norm")
        if value:
            torch.nn.utils.clip_grad_value_(self._weights, value)
        if norm and not torch.nn.utils.clip_grad_norm_(self._weights, norm).isfinite():
            raise Error(
                Status.MODEL,
                f"the norm of the gradient is not finite. {UNCHANGED} Rescale the data.",
            )

    def state(self) -> dict[str, Any]:
        """The tensors in it are the live ones."""
        moments = self._optimizer.state_dict()["state"]
        return {
            "settings": self.settings.for_checkpoint(),
            "steps": self.steps,
            "updates": self.updates,
            "optimizer": {name: moments.get(index) for index, name in enumerate(self._names)},
            "pending": dict(zip(self._names, self._pending)),
        }

    def restored(self, state: dict[str, Any]) -> Updater:
        """Another updater for the same weights, which continues from a result of `state`."""
        settings = self.settings.restored(state["settings"])
        found, own = settings.get("optimizer"), self.settings.get("optimizer")
        if found != own:
            raise Error(
                Status.FILE,
                f'it was saved with the optimizer "{found}", but this trainer has "{own}". Create '
                "the trainer with that one.",
            )
        differing = sorted(set(self._names) ^ state["optimizer"].keys())
        if differing:
            raise Error(
                Status.FILE,
                f'"{differing[0]}" is trained in only one of it and this trainer. Create the '
                "trainer with the same `parameters`.",
            )
        other = Updater(dict(zip(self._names, self._weights)), settings)
        other.steps, other.updates = state["steps"], state["updates"]
        moments = enumerate(state["optimizer"][name] for name in self._names)
        loaded = {index: entry for index, entry in moments if entry is not None}
        other._optimizer.load_state_dict({**other._optimizer.state_dict(), "state": loaded})
        pending = (state["pending"][name] for name in self._names)
        other._pending = [
            g if g is None else g.to(w.device) for g, w in zip(pending, self._weights)
        ]
        return other
