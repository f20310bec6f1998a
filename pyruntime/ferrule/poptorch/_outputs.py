"""Collects the results and anchored tensors of a call's micro-batches."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Iterator, Mapping

import torch

from ferrule._values.batching import Schedule
from ferrule.poptorch import _trees
from ferrule.poptorch._calls import narrowed
from ferrule.poptorch._errors import Invalid, translated
from ferrule.poptorch.enums import OutputMode
from ferrule.poptorch.options import Options

GRADIENT, UPDATED = "Gradient___", "UpdatedVar___"
_MODES = {
    OutputMode.All: "all",
    OutputMode.Final: "final",
    OutputMode.Sum: "sum",
    OutputMode.EveryN: "every_n",
}


def schedule_of(options: Options) -> Schedule:
    """`options` are an executor's, which have no default mode left."""
    iterations = options.device_iterations * options.Training.gradient_accumulation
    mode, period = _MODES[options.output_mode], options.output_return_period
    with translated():
        return Schedule(iterations, options.replication_factor, mode, period)


def anchor_schedule(results: Schedule, mode: OutputMode, period: int) -> Schedule:
    """An anchor's period need not divide the iterations: its last one then never ends."""
    if mode is OutputMode.Default:
        return results
    iterations = results.iterations + -results.iterations % period
    return Schedule(iterations, results.replicas, _MODES[mode], period)


class Series:
    """One tensor, over the micro-batches of a call."""

    def __init__(self, schedule: Schedule, what: str) -> None:
        self._schedule, self._what = schedule, what
        self._values: list[list[Any]] = [[] for _ in range(schedule.iterations)]
        self._no_rows = torch.empty(0)

    def add(self, iteration: int, value: torch.Tensor) -> None:
        """The value of the next replica."""
        schedule = self._schedule
        period = schedule.iterations if schedule.output_mode == "final" else schedule.period
        if (iteration + 1) % period == 0:
            self._values[iteration].append(value.detach().clone())
        elif iteration == 0:
            self._no_rows = value.new_empty((0, *value.shape[1:]))

    def fold(self) -> torch.Tensor:
        folded: Any = self._schedule.fold(self._values) if any(self._values) else self._no_rows
        return narrowed(folded, self._what).cpu()


def resolve_anchors(options: Options, known: list[str]) -> dict[str, str]:
    """For each anchor's short name, one of the `known` names."""
    # Versions of PopTorch differ in whether the names of weights start with "model.".
    aliases = {name.replace("___", "___model.", 1): name for name in known}
    aliases.update({f"model.{name}": name for name in known}, **{name: name for name in known})
    for name, *_ in options.anchored_tensors.values():
        if name not in aliases:
            raise Invalid(f'there is no tensor "{name}" to anchor. Use one of these: {known}.')
    return {short: aliases[name] for short, (name, *_) in options.anchored_tensors.items()}


def input_names(inputs: Mapping[_trees.Path, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {f"input/{i}" if i else "input": value for i, value in enumerate(inputs.values())}


@contextlib.contextmanager
def watching_modules(model: torch.nn.Module, found: dict[str, torch.Tensor]) -> Iterator[None]:
    """Put what each submodule returns into `found`, as "path:0", "path:1" and so on."""

    def keep(path: str, module: Any, inputs: Any, result: Any) -> None:
        for index, tensor in enumerate(_trees.tensors(result).values()):
            found[f"{path}:{index}"] = tensor.detach().clone()

    with contextlib.ExitStack() as hooks:
        for path, module in model.named_modules():
            if path and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_hook(functools.partial(keep, path)))
        yield
