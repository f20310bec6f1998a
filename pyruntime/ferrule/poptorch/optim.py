"""PopTorch's optimisers: torch's own and Ferrule's LAMB, with the IPU's further arguments.

An argument that is left out, or None, has its usual default and counts as constant.
"""

from __future__ import annotations

import math
from typing import Any, Callable, ClassVar, Iterable, Iterator

import torch

from ferrule._training import optimizers
from ferrule.poptorch._errors import Invalid

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "VariableAttributes"]

_MOMENTS = {
    "accum_type": torch.float32,
    "first_order_momentum_accum_type": torch.float32,
    "second_order_momentum_accum_type": torch.float32,
}


class VariableAttributes:
    """Which hyperparameters `setOptimizer` may change once the model is compiled."""

    def __init__(self, variable_attributes: Iterable[str], allowed_attributes: Iterable[str]):
        self._variable, self._allowed = set(variable_attributes), list(allowed_attributes)

    def isConstant(self, attr: str) -> bool:
        return attr not in self._variable

    def markAsConstant(self, attr: str) -> None:
        self._variable.discard(self._known(attr))

    def markAsVariable(self, attr: str) -> None:
        self._variable.add(self._known(attr))

    def _known(self, attr: str) -> str:
        if attr not in self._allowed:
            raise Invalid(f'the optimiser has no attribute "{attr}". Use one of {self._allowed}.')
        return attr


class Optimizer(torch.optim.Optimizer):
    """The base of this module's optimisers. It comes before a torch optimiser in their bases."""

    #: The arguments that hold for all groups and become attributes, with their defaults.
    _ATTRIBUTES: ClassVar[dict[str, Any]]
    #: For each entry of a parameter's state, the attribute that gives its type.
    _STATE_TYPES: ClassVar[dict[str, str]] = {
        "exp_avg": "first_order_momentum_accum_type",
        "exp_avg_sq": "second_order_momentum_accum_type",
    }
    loss_scaling: float

    def _set_up(self, arguments: dict[str, Any], **defaults: Any) -> None:
        """`arguments` are a constructor's locals. `defaults` replace those of the torch class."""
        given = {k: v for k, v in arguments.items() if v is not None and k != "self"}
        params = given.pop("params")
        params = params if isinstance(params, torch.Tensor) else list(params)
        stated = {key for group in params if isinstance(group, dict) for key in group}
        variable = {*given, *stated}
        for name, default in self._ATTRIBUTES.items():
            setattr(self, name, given.pop(name, default))
        self._check()
        velocity_scaling = given.pop("velocity_scaling", None)
        super().__init__(params, **{**defaults, **given})
        if getattr(self, "use_combined_accum", False):
            self.defaults["velocity_scaling"] = velocity_scaling or 1.0
            for group in self.param_groups:
                group.setdefault("velocity_scaling", self.defaults["velocity_scaling"])
        self.variable_attrs = VariableAttributes(variable, [*self.defaults, "loss_scaling"])

    def _check(self) -> None:
        for name in self._ATTRIBUTES:
            value = getattr(self, name)
            if name.endswith("accum_type") and value not in (torch.float16, torch.float32):
                raise Invalid(f"{name} is {value!r}. Pass torch.float16 or torch.float32.")
            if name in ("loss_scaling", "max_grad_norm") and not value > 0:
                raise Invalid(f"{name} is {value!r}. Pass a positive number.")

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in (*self._ATTRIBUTES, "variable_attrs")}
        return {**super().__getstate__(), **own}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if any(name.startswith(("Accl", "Step")) for name in state_dict.get("ipu_state") or ()):
            raise Invalid(
                'this checkpoint has its moments under "ipu_state", in PopART\'s form, which is '
                "not implemented. Delete that key to go on with fresh moments."
            )
        super().load_state_dict(state_dict)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            limit = getattr(self, "max_grad_norm", math.inf)
            if limit != math.inf:
                torch.nn.utils.clip_grad_norm_([weight for weight, _ in self._weights()], limit)
            self._descend()
            for key, attribute in self._STATE_TYPES.items():
                if getattr(self, attribute) is torch.half:
                    for state in self.state.values():
                        if state.get(key) is not None:
                            state[key].copy_(state[key].half())
        return loss

    def _descend(self) -> None:
        super().step()

    def _weights(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Those that have a gradient, each with its group."""
        for group in self.param_groups:
            yield from ((weight, group) for weight in group["params"] if weight.grad is not None)


class SGD(Optimizer, torch.optim.SGD):
    _ATTRIBUTES: ClassVar = {
        "loss_scaling": 1.0,
        "use_combined_accum": False,
        "accum_type": torch.float32,
        "velocity_accum_type": torch.float32,
        "max_grad_norm": math.inf,
    }
    _STATE_TYPES: ClassVar = {"momentum_buffer": "velocity_accum_type"}

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        momentum: float | None = None,
        dampening: float | None = None,
        weight_decay: float | None = None,
        nesterov: bool | None = None,
        maximize: bool | None = None,
        foreach: bool | None = None,
        differentiable: bool | None = None,
        loss_scaling: float | None = None,
        velocity_scaling: float | None = None,
        use_combined_accum: bool | None = None,
        accum_type: torch.dtype | None = None,
        velocity_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._set_up(locals())


class Adam(Optimizer, torch.optim.Adam):
    _ATTRIBUTES: ClassVar = {"loss_scaling": 1.0, **_MOMENTS, "max_grad_norm": math.inf}

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        amsgrad: bool | None = None,
        foreach: bool | None = None,
        maximize: bool | None = None,
        capturable: bool | None = None,
        differentiable: bool | None = None,
        fused: bool | None = None,
        loss_scaling: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._set_up(locals())


class AdamW(Optimizer, torch.optim.AdamW):
    _ATTRIBUTES: ClassVar = {**Adam._ATTRIBUTES, "bias_correction": True}
    bias_correction: bool

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        amsgrad: bool | None = None,
        maximize: bool | None = None,
        foreach: bool | None = None,
        capturable: bool | None = None,
        differentiable: bool | None = None,
        fused: bool | None = None,
        loss_scaling: float | None = None,
        bias_correction: bool | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._set_up(locals())

    def _descend(self) -> None:
        if self.bias_correction:
            return super()._descend()
        for weight, group in self._weights():
            state, (beta1, beta2) = self.state[weight], group["betas"]
            gradient = -weight.grad if group["maximize"] else weight.grad
            if not state:
                keys = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * group["amsgrad"]
                state.update({key: torch.zeros_like(weight) for key in keys}, step=torch.zeros(()))
            state["step"] += 1
            mean = state["exp_avg"].lerp_(gradient, 1 - beta1)
            square = state["exp_avg_sq"].lerp_(gradient.square(), 1 - beta2)
            if group["amsgrad"]:
                square = state["max_exp_avg_sq"].clamp_(min=square)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.addcdiv_(mean, square.sqrt() + group["eps"], value=-group["lr"])


class RMSprop(Optimizer, torch.optim.RMSprop):
    _ATTRIBUTES: ClassVar = {"loss_scaling": 1.0, **_MOMENTS, "use_tf_variant": False}
    _STATE_TYPES: ClassVar = {
        "square_avg": "first_order_momentum_accum_type",
        "grad_avg": "second_order_momentum_accum_type",
    }
    use_tf_variant: bool

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | None = None,
        alpha: float | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        momentum: float | None = None,
        centered: bool | None = None,
        foreach: bool | None = None,
        maximize: bool | None = None,
        differentiable: bool | None = None,
        loss_scaling: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        use_tf_variant: bool | None = None,
    ) -> None:
        self._set_up(locals())

    def _descend(self) -> None:
        """TensorFlow starts the mean square at 1, has eps under the root and lr in the momentum."""
        for weight, group in self._weights():
            state = self.state.get(weight)
            # torch makes these at the first step only, but `setOptimizer` may turn them on later.
            for key, setting in (("momentum_buffer", "momentum"), ("grad_avg", "centered")):
                if state and group[setting] and key not in state:
                    state[key] = torch.zeros_like(weight)
        if not self.use_tf_variant:
            return super()._descend()
        for weight, group in self._weights():
            state, rate = self.state[weight], 1 - group["alpha"]
            gradient = -weight.grad if group["maximize"] else weight.grad
            gradient = gradient + group["weight_decay"] * weight
            if not state:
                zeros = {key: torch.zeros_like(weight) for key in ("grad_avg", "momentum_buffer")}
                state.update(zeros, step=torch.zeros(()), square_avg=torch.ones_like(weight))
            state["step"] += 1
            square = state["square_avg"].lerp_(gradient.square(), rate)
            if group["centered"]:
                square = square - state["grad_avg"].lerp_(gradient, rate).square()
            change = state["momentum_buffer"].mul_(group["momentum"])
            weight.sub_(
                change.addcdiv_(gradient, (square + group["eps"]).sqrt(), value=group["lr"])
            )


class LAMB(Optimizer, optimizers.LAMB):
    _ATTRIBUTES: ClassVar = {"loss_scaling": 1.0, "bias_correction": True, **_MOMENTS}
    bias_correction: bool

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        bias_correction: bool | None = None,
        loss_scaling: float | None = None,
        max_weight_norm: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
    ) -> None:
        self._set_up(locals(), eps=1e-8, weight_decay=1e-2, max_weight_norm=65500.0)

    def _descend(self) -> None:
        for weight, group in self._weights():
            rules = {**group, "bias_correction": self.bias_correction}
            self._update(weight, weight.grad.to_dense(), rules)
