"""The parts of a training step, without the Python that takes most of a small one's time.

The arithmetic is torch's own, and that of the optimisers is in the order of `torch.optim`.
"""

from __future__ import annotations

from typing import Any, Callable

import torch

_REDUCTIONS: dict[str, Any] = {"none": 0, "mean": 1, "sum": 2}


def mse(estimate: torch.Tensor, target: torch.Tensor, reduction: str) -> torch.Tensor:
    """For operands of one shape."""
    return torch._C._nn.mse_loss(estimate, target, _REDUCTIONS[reduction])


def backward(tensor: torch.Tensor, seed: torch.Tensor | None, retain_graph: bool) -> None:
    """`seed` has the shape of `tensor`, or is None for one element."""
    if tensor.is_cuda or tensor.is_complex() or not (seed is None or seed.dtype == tensor.dtype):
        tensor.backward(seed, retain_graph=retain_graph)
        return
    seeds = (torch.ones_like(tensor) if seed is None else seed,)
    torch.autograd.Variable._execution_engine.run_backward(
        (tensor,), seeds, retain_graph, False, (), allow_unreachable=True, accumulate_grad=True
    )


class _Sgd:
    def __init__(self, group: dict[str, Any]) -> None:
        self._group = group
        self._velocities: dict[torch.Tensor, torch.Tensor] = {}

    def __call__(self, weights: list[Any], gradients: list[Any]) -> None:
        group = self._group
        if group["weight_decay"]:
            gradients = list(torch._foreach_add(gradients, weights, alpha=group["weight_decay"]))
        if group["momentum"]:
            gradients = list(map(self._accelerated, weights, gradients))
        torch._foreach_add_(weights, gradients, alpha=-group["lr"])

    def _accelerated(self, weight: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        group, velocity = self._group, self._velocities.get(weight)
        if velocity is None:
            velocity = self._velocities[weight] = gradient.clone()
        else:
            velocity.mul_(group["momentum"]).add_(gradient, alpha=1 - group["dampening"])
        return gradient.add(velocity, alpha=group["momentum"]) if group["nesterov"] else velocity


class _Adam:
    def __init__(self, group: dict[str, Any], decays_weights: bool) -> None:
        self._group, self._decays_weights = group, decays_weights
        self._steps = dict.fromkeys(group["params"], 0)
        #: For each weight: the mean gradient, its mean square and AMSGrad's peak of that.
        self._moments = {
            weight: [torch.zeros_like(weight) for _ in range(3 if group["amsgrad"] else 2)]
            for weight in group["params"]
        }

    def __call__(self, weights: list[Any], gradients: list[Any]) -> None:
        group = self._group
        rate, decay, (beta1, beta2) = group["lr"], group["weight_decay"], group["betas"]
        if decay and self._decays_weights:
            torch._foreach_mul_(weights, 1 - rate * decay)
        elif decay:
            gradients = list(torch._foreach_add(gradients, weights, alpha=decay))
        for weight in weights:
            self._steps[weight] += 1
        steps = [self._steps[weight] for weight in weights]
        means, squares, *peaks = map(list, zip(*(self._moments[weight] for weight in weights)))
        torch._foreach_lerp_(means, gradients, 1 - beta1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - beta2)
        if peaks:
            torch._foreach_maximum_(peaks[0], squares)
        scales = torch._foreach_sqrt(peaks[0] if peaks else squares)
        torch._foreach_div_(scales, [(1 - beta2**step) ** 0.5 for step in steps])
        torch._foreach_add_(scales, group["eps"])
        torch._foreach_addcdiv_(weights, means, scales, [-rate / (1 - beta1**n) for n in steps])


def quick_step(optimizer: torch.optim.Optimizer) -> Callable[[], object]:
    """What to call in place of `step`, for a new optimiser whose state nobody else will read."""
    (group,) = optimizer.param_groups
    kind = type(optimizer)
    is_known = kind in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)
    if not is_known or not all(weight.is_floating_point() for weight in group["params"]):
        return optimizer.step
    # These share their memory and their count of writes with the weights, but need no `no_grad`.
    pairs = [(weight, weight.detach()) for weight in group["params"]]
    group = {**group, "params": [memory for _, memory in pairs]}
    update = _Sgd(group) if kind is torch.optim.SGD else _Adam(group, kind is torch.optim.AdamW)

    def step() -> None:
        reached = [(memory, weight.grad) for weight, memory in pairs if weight.grad is not None]
        if reached:
            update([memory for memory, _ in reached], [g.to_dense() for _, g in reached])

    return step
