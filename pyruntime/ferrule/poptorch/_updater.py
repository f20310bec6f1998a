"""The device's optimiser: sums the gradients of micro-batches and processes, and takes a step."""

from __future__ import annotations

import copy
import inspect
import math
import os
from typing import Any, Mapping

import torch
import torch.distributed as dist

from ferrule._base.errors import Status
from ferrule._torch import modules
from ferrule._training import optimizers
from ferrule.poptorch import optim
from ferrule.poptorch._errors import Error, Invalid, logger
from ferrule.poptorch._weights import Weights
from ferrule.poptorch.enums import MeanReductionStrategy, ReductionType
from ferrule.poptorch.options import Options

#: AdamW comes before Adam, from which recent versions of torch derive it.
_KINDS: dict[type, type[optim.Optimizer]] = {
    optimizers.LAMB: optim.LAMB,
    torch.optim.AdamW: optim.AdamW,
    torch.optim.Adam: optim.Adam,
    torch.optim.RMSprop: optim.RMSprop,
    torch.optim.SGD: optim.SGD,
}


def _step(cls: Any) -> Any:
    return inspect.unwrap(cls.step)


def kind_of(optimizer: Any) -> type[optim.Optimizer]:
    """The class that does this optimiser's work."""
    for base, kind in _KINDS.items():
        if isinstance(optimizer, base) and _step(type(optimizer)) in (_step(base), _step(kind)):
            return kind
    raise Invalid(
        f"{type(optimizer).__name__} is no optimiser that an IPU has. Use SGD, Adam, AdamW or "
        "RMSprop from torch.optim or poptorch.optim, or poptorch.optim.LAMB."
    )


def hyperparameters(optimizer: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Those of the whole optimiser, and those of each group."""
    defaults = kind_of(optimizer)._ATTRIBUTES
    shared = {k: getattr(optimizer, k, optimizer.defaults.get(k, v)) for k, v in defaults.items()}
    groups = [
        {key: copy.deepcopy(value) for key, value in group.items() if key != "params"}
        for group in optimizer.param_groups
    ]
    return shared, groups


def parameter_names(optimizer: Any, host: Mapping[str, torch.Tensor]) -> list[list[str]]:
    """For each group."""
    names = {id(tensor): name for name, tensor in host.items()}
    for index, group in enumerate(optimizer.param_groups):
        if any(id(weight) not in names and weight.requires_grad for weight in group["params"]):
            raise Invalid(
                f"group {index} of the optimiser has a parameter that is not the model's. Make "
                "the optimiser from this model's parameters()."
            )
    return [[names[id(w)] for w in g["params"] if id(w) in names] for g in optimizer.param_groups]


class Updater:
    def __init__(self, optimizer: Any, weights: Weights, options: Options) -> None:
        self._weights, self._options = weights, options
        self._kind, self._layout = kind_of(optimizer), parameter_names(optimizer, weights.host())
        listed = {name for group in self._layout for name in group}
        self.trained = [name for name in weights.trainable() if name in listed]
        # float16 weights are stepped in float32, in which eps and the moments do not underflow.
        self._working = {name: _in_float32(weights.values[name][0]) for name in listed}
        marks = getattr(optimizer, "variable_attrs", None)
        self._constants = [a for a in marks._allowed if marks.isConstant(a)] if marks else []
        self._sums: dict[str, torch.Tensor] = {}
        self._has_joined = self._has_warned = False
        self._adopt(optimizer)

    def _adopt(self, optimizer: Any) -> None:
        shared, groups = settings = hyperparameters(optimizer)
        takes_norms = self._kind is optim.LAMB or shared.get("max_grad_norm", math.inf) != math.inf
        if self._weights.groups and (takes_norms or self._options.Distributed.numProcesses > 1):
            raise Error(
                "replicaGrouping is not implemented with LAMB, max_grad_norm or several processes. "
                "Leave one of them out."
            )
        members = [
            {**group, "params": [self._working[name] for name in names]}
            for group, names in zip(groups, self._layout)
        ]
        self._twin = self._kind(members, lr=0.0, **shared)  # type: ignore[call-arg]
        self._optimizer, self._settings = optimizer, settings

    def replace(self, optimizer: Any) -> None:
        """Take its hyperparameters. The moments carry on, unless it brings its own."""
        layout = parameter_names(optimizer, self._weights.host())
        if kind_of(optimizer) is not self._kind or layout != self._layout:
            raise Invalid(
                f"the model was compiled for {self._kind.__name__} with {len(self._layout)} groups "
                "of parameters. Keep that type and those groups, or destroy() the executor first."
            )
        (shared, groups), (old_shared, old_groups) = hyperparameters(optimizer), self._settings
        for new, old in zip([shared, *groups], [old_shared, *old_groups]):
            for name in self._constants:
                if name in new and name in old and new[name] != old[name]:
                    raise Invalid(
                        f"{name} is {new[name]}, but it was compiled as the constant {old[name]}. "
                        f'Call variable_attrs.markAsVariable("{name}") before compiling.'
                    )
        previous = self._optimizer
        self._adopt(optimizer)
        if not any(optimizer.state.values()):
            optimizer.state.update({w: copy.deepcopy(s) for w, s in previous.state.items()})

    def begin_call(self) -> None:
        if self._options.Distributed.numProcesses > 1 and not self._has_joined:
            _join_processes(self._options, self._weights.device)
            for values in self._weights.values.values():
                for value in values:
                    dist.broadcast(value, 0)
            self._has_joined = True
        if not self._has_warned and hyperparameters(self._optimizer) != self._settings:
            logger.warning("The optimiser has changed. As on an IPU, that needs setOptimizer().")
            self._has_warned = True
        self._sums = {}

    def _divisor(self) -> tuple[int, int]:
        """What the mean divides by before it sums, and after."""
        options, training = self._options, self._options.Training
        if training.accumulation_and_replication_reduction_type is ReductionType.Sum:
            return 1, 1
        count = training.gradient_accumulation * options.replication_factor
        count *= options.Distributed.numProcesses
        strategy = training.meanAccumulationAndReplicationReductionStrategy
        return (count, 1) if strategy is MeanReductionStrategy.Running else (1, count)

    def accumulate(
        self, loss: torch.Tensor, host: Mapping[str, torch.Tensor], replica: int
    ) -> dict[str, torch.Tensor]:
        """Add the gradients of one micro-batch, and return them."""
        scale, leaves = self._twin.loss_scaling, [host[name] for name in self.trained]
        found = torch.autograd.grad(loss * scale, leaves, allow_unused=True) if leaves else ()
        accumulates = self._options.Training.gradient_accumulation > 1
        dtype = self._settings[0]["accum_type"] if accumulates else torch.float32
        gradients, before = {}, self._divisor()[0]
        for name, gradient in zip(self.trained, found):
            if gradient is not None:
                gradient = gradient.to_dense()
                gradients[name] = gradient if scale == 1 else gradient / scale
                if name not in self._sums:
                    self._sums[name] = torch.zeros_like(self._working[name], dtype=dtype)
                total, grouping = self._sums[name], self._weights.groups.get(name)
                total = total[grouping.group_of[replica]] if grouping else total
                total.add_(gradient, alpha=1 / before)
        return gradients

    def step(self, host: Mapping[str, torch.Tensor]) -> None:
        sums, self._sums = {name: total.float() for name, total in self._sums.items()}, {}
        if self._options.Distributed.numProcesses > 1:
            sums = self._sum_over_processes(sums)
        for name, total in sums.items():
            working, value = self._working[name], self._weights.values[name][0]
            if working is not value:
                working.copy_(value)
            working.grad = total.div_(self._divisor()[1] * self._twin.loss_scaling)
            # The user's optimiser holds the state, so its state_dict is always current.
            state = self._twin.state[working] = self._optimizer.state.get(host[name], {})
            for key, moment in state.items():
                if isinstance(moment, torch.Tensor) and key != "step":
                    state[key] = moment.to(working)
        self._twin.step()
        modules.note_step(self._optimizer)
        for name in sums:
            working, value = self._working[name], self._weights.values[name][0]
            working.grad = None
            if self._twin.state[working]:
                self._optimizer.state[host[name]] = self._twin.state[working]
            if working is not value:
                value.copy_(working)

    def _sum_over_processes(self, sums: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """In one message, which also counts the processes that used each weight."""
        parts = [sums[n] if n in sums else torch.zeros_like(self._working[n]) for n in self.trained]
        used = torch.tensor([float(n in sums) for n in self.trained], device=self._weights.device)
        message = torch.cat([part.flatten() for part in (*parts, used)])
        dist.all_reduce(message)
        *totals, users = message.split([part.numel() for part in (*parts, used)])
        return {
            name: total.view(part.shape)
            for name, part, total, count in zip(self.trained, parts, totals, users.tolist())
            if count
        }


def _in_float32(value: torch.Tensor) -> torch.Tensor:
    if value.is_complex():
        raise Error("an IPU cannot train complex parameters. Split them into two real ones.")
    return value.float()


def _join_processes(options: Options, device: str) -> None:
    rank, size = options.Distributed.processId, options.Distributed.numProcesses
    if not (dist.is_available() and dist.is_initialized()):
        if not (dist.is_available() and {"MASTER_ADDR", "MASTER_PORT"} <= set(os.environ)):
            raise Error(
                f"the options ask for {size} processes, but torch.distributed is not set up. Call "
                "torch.distributed.init_process_group, set MASTER_ADDR and MASTER_PORT, or call "
                "options.Distributed.disable() to train alone.",
                Status.RUNTIME,
            )
        dist.init_process_group("gloo" if device == "cpu" else "nccl", rank=rank, world_size=size)
    if (dist.get_rank(), dist.get_world_size()) != (rank, size):
        raise Error(
            f"the options make this process {rank} of {size}, but in torch.distributed it is "
            f"{dist.get_rank()} of {dist.get_world_size()}. Correct configureProcessId.",
            Status.RUNTIME,
        )
