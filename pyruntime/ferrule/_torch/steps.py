"""The parts of a training step, without the Python that takes most of a small one's time.

The arithmetic is torch's own, and that of the optimisers is in the order of `torch.optim`.
"""

from __future__ import annotations

from typing import Any, Callable

import torch

_MOST_JOINED = 1 << 16
_REDUCTIONS: dict[str, Any] = {"none": 0, "mean": 1, "sum": 2}


def mse(estimate: torch.Tensor, target: torch.Tensor, reduction: str) -> torch.Tensor:
    """For operands of one shape."""
    return torch._C._nn.mse_loss(estimate, target, _REDUCTIONS[reduction])


def owns_packed_memory(tensor: torch.Tensor) -> bool:
    return tensor._base is None and tensor.is_contiguous()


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
        weights, count = group["params"], 3 if group["amsgrad"] else 2
        sizes = [weight.numel() for weight in weights]
        #: The moments of all weights and their scales, each as one tensor, if they are few.
        self._joined: list[torch.Tensor] = []
        if len({(w.dtype, w.device) for w in weights}) == 1 and sum(sizes) <= _MOST_JOINED:
            self._joined = [weights[0].new_zeros(sum(sizes)) for _ in range(count + 1)]
            *moments, self._scales = (
                [part.view(weight.shape) for part, weight in zip(whole.split(sizes), weights)]
                for whole in self._joined
            )
        else:
            moments = [list(map(torch.zeros_like, weights)) for _ in range(count)]
        #: For each weight: the mean gradient, its mean square and AMSGrad's peak of that.
        self._moments = dict(zip(weights, zip(*moments)))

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
        if self._joined and len(weights) == len(self._steps) and len(set(steps)) == 1:
            self._advance_joined(torch._C._nn.flatten_dense_tensors(gradients), steps[0])
            scales = self._scales
        else:
            torch._foreach_lerp_(means, gradients, 1 - beta1)
            torch._foreach_mul_(squares, beta2)
            torch._foreach_addcmul_(squares, gradients, gradients, 1 - beta2)
            if peaks:
                torch._foreach_maximum_(peaks[0], squares)
            scales = list(torch._foreach_sqrt(peaks[0] if peaks else squares))
            torch._foreach_div_(scales, [(1 - beta2**step) ** 0.5 for step in steps])
            torch._foreach_add_(scales, group["eps"])
        torch._foreach_addcdiv_(weights, means, scales, [-rate / (1 - beta1**n) for n in steps])

    def _advance_joined(self, gradient: torch.Tensor, step: int) -> None:
        mean, square, *peak, scale = self._joined
        beta1, beta2 = self._group["betas"]
        mean.lerp_(gradient, 1 - beta1)
        square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        if peak:
            square = torch.maximum(peak[0], square, out=peak[0])
        torch.sqrt(square, out=scale).div_((1 - beta2**step) ** 0.5).add_(self._group["eps"])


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
        reached, gradients = [], []
        for weight, memory in pairs:
            if (gradient := weight.grad) is not None:
                reached.append(memory)
                gradients.append(gradient.to_dense() if gradient.is_sparse else gradient)
        if reached:
            update(reached, gradients)

    return step
