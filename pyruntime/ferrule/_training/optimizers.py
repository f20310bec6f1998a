"""The optimisers by name: torch's own, and LAMB, which torch lacks."""

from __future__ import annotations

from typing import Any, Callable, Iterable

import torch


class LAMB(torch.optim.Optimizer):
    """Adam's step, rescaled for each tensor to the norm of that tensor (You et al., 2020).

    `max_weight_norm` caps the norm that a step is rescaled to.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        bias_correction: bool = True,
        max_weight_norm: float | None = None,
    ) -> None:
        sizes = {"lr": lr, "eps": eps, "weight_decay": weight_decay}
        for name, value in {**sizes, "max_weight_norm": max_weight_norm or 0}.items():
            if not value >= 0:
                raise ValueError(f"{name} is {value}, but it must not be negative")
        if not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas are {betas}, but each must be at least 0 and below 1")
        others = dict(betas=betas, bias_correction=bias_correction, max_weight_norm=max_weight_norm)
        super().__init__(params, {**sizes, **others})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        self._update(weight, weight.grad.to_dense(), group)
        return loss

    def _update(self, weight: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]) -> None:
        if weight.is_complex():
            weight_parts, gradient = torch.view_as_real(weight), torch.view_as_real(gradient)
        else:
            weight_parts = weight
        state = self.state[weight]
        if not state:
            zeros = torch.zeros_like(weight_parts)
            state.update(step=0, exp_avg=zeros, exp_avg_sq=zeros.clone())
        state["step"] += 1
        beta1, beta2 = group["betas"]
        mean = state["exp_avg"].lerp_(gradient, 1 - beta1)
        square = state["exp_avg_sq"].mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        if group["bias_correction"]:
            mean = mean / (1 - beta1 ** state["step"])
            square = square / (1 - beta2 ** state["step"])
        update = mean / square.sqrt().add_(group["eps"])
        if group["weight_decay"]:
            update.add_(weight_parts, alpha=group["weight_decay"])
        weight_norm, update_norm = weight_parts.norm(), update.norm()
        if group["max_weight_norm"]:
            weight_norm = weight_norm.clamp(max=group["max_weight_norm"])
        trust = torch.where((weight_norm > 0) & (update_norm > 0), weight_norm / update_norm, 1.0)
        weight_parts.sub_(update.mul_(trust), alpha=group["lr"])


OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "rmsprop": torch.optim.RMSprop,
    "lamb": LAMB,
}
