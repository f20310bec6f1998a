"""Finds the loss of a training model: the one marked tensor that no other one depends on."""

from __future__ import annotations

from typing import Any, Iterable, NamedTuple

import torch

from ferrule._base.errors import Status
from ferrule.poptorch._errors import Error

_NAMES = {name for name in dir(torch.nn.functional) if name.endswith("_loss")} | {
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "kl_div",
}
#: What torch.nn's loss modules call, too.
FUNCTIONS = {
    getattr(owner, name)
    for owner in (torch, torch.nn.functional)
    for name in _NAMES
    if hasattr(owner, name)
}


class Loss(NamedTuple):
    #: As the model has it.
    tensor: torch.Tensor
    #: Its node in the autograd graph, and its sum, from before the model could change it in place.
    node: Any
    total: torch.Tensor


class Losses:
    def __init__(self) -> None:
        self._marked: list[Loss] = []

    def mark(self, tensor: torch.Tensor) -> None:
        if tensor.grad_fn is not None:
            self._marked.append(Loss(tensor, tensor.grad_fn, tensor.sum()))

    def final(self, outputs: Iterable[torch.Tensor]) -> Loss:
        found = self._marked
        if not found:
            raise Error(
                "the training model computed no loss that depends on its parameters. Return one "
                "from a torch loss function or from poptorch.identity_loss, and check that the "
                "model is in training mode.",
                Status.MODEL,
            )
        if len(found) > 1:
            # A compiler would drop the losses that lead to no output.
            live = _reachable(output.grad_fn for output in outputs)
            found = [loss for loss in found if loss.node in live] or found
            inner = _reachable(node for loss in found for node, _ in loss.node.next_functions)
            found = [loss for loss in found if loss.node not in inner]
        if len(found) > 1:
            raise Error(
                f"the training model has {len(found)} independent losses, but it needs one. "
                "Combine them, and pass the result through poptorch.identity_loss.",
                Status.MODEL,
            )
        return found[0]


def _reachable(roots: Iterable[Any]) -> set[Any]:
    seen, pending = set(), list(roots)
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
    return seen
