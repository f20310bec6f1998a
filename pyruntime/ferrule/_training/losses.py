"""Losses: from a model's results and the caller's targets to one number."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any, Callable, Sequence

import torch
from torch.nn import functional

from ferrule._base.errors import Error, Status, describe, listing
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._formats import exported, torchscript
from ferrule._native import NotLowerable
from ferrule._native.frontends.torch.torchscript import ScriptSource
from ferrule._native.training.loss_files import KNOWN, LossFile
from ferrule._torch import graphs, jit, literals
from ferrule._torch.effects import find_effects
from ferrule._torch.script_archive import read_module
from ferrule._training.batches import Targets
from ferrule._training.settings import LOSSES, Settings
from ferrule._values.arrays import Value, cast_real, copy, dtype_name, is_real, to_torch
from ferrule._values.fills import Fills
from ferrule._values.flat import Inputs, Results, select

_IGNORED_CLASS = -100


def _kind(value: Value) -> str:
    return dtype_name(value.dtype).replace("float", "real")


def _like(target: Value, result: torch.Tensor, index: int) -> torch.Tensor:
    """The target as a tensor beside the result: reals in its kind, and integers as int64."""
    if is_real(target) and is_real(result):
        target = cast_real(target, dtype_name(result.dtype), f"target {index + 1}")
    tensor = to_torch(target).to(result.device).contiguous()
    return tensor.long() if "int" in dtype_name(tensor.dtype) else tensor


class Loss:
    """The sum of one term for each target.

    With several ranks, each weighs a mean over its own batch by its *share* of the `counts` of all.
    """

    #: Why the ranks' terms might not add up to the loss of the joined batch, or "".
    coupling = ""
    may_draw = False
    #: By which the compiler knows it, if it is a file.
    name = ""

    def __init__(self, settings: Settings, reversed_axes: bool) -> None:
        self._settings, self._reversed = settings, reversed_axes
        self.reduction = settings.get("reduction")

    def counts(self, targets: Targets) -> list[float]:
        """What each term is a mean over."""
        raise NotImplementedError

    def __call__(self, results: Results, targets: Targets, shares: Sequence[float]) -> torch.Tensor:
        raise NotImplementedError

    def _reduced(self, values: torch.Tensor, mask: Value, count: float) -> torch.Tensor:
        factors = to_torch(mask).to(values)
        total = (values.masked_fill(factors == 0, 0) * factors).sum()
        return total / count if self.reduction == "mean" and count else total

    def _add(self, terms: list[torch.Tensor], shares: Sequence[float]) -> torch.Tensor:
        weights = self._settings.get("loss_weights", [1] * len(terms))
        if len(weights) != len(terms):
            raise Error(
                Status.ARGUMENT,
                f"there are {len(weights)} loss_weights, but the loss has {len(terms)} terms. Pass "
                "one for each.",
            )
        factors = (weight * share for weight, share in zip(weights, shares))
        scaled = (term if factor == 1 else term * factor for term, factor in zip(terms, factors))
        return functools.reduce(torch.add, scaled)

    def _misfit(self, index: int, found: Sequence[int], expected: Sequence[int]) -> Error:
        def text(shape: Sequence[int]) -> str:
            return f"({', '.join(map(str, shape[::-1] if self._reversed else shape))})"

        hint = ": its axes are in the opposite order" if tuple(found) == expected[::-1] else ""
        return Error(
            Status.SHAPE,
            f"target {index + 1} has {'Fortran ' * self._reversed}shape {text(found)}, but the "
            f"model's result calls for {text(expected)}. Pass an array of that shape{hint}.",
        )


class BuiltInLoss(Loss):
    def __init__(self, settings: Settings, reversed_axes: bool) -> None:
        super().__init__(settings, reversed_axes)
        self._losses = settings.losses
        self._functions: dict[str, Callable[..., torch.Tensor]] = {
            "mse": functional.mse_loss,
            "l1": functional.l1_loss,
            "huber": functools.partial(functional.huber_loss, delta=settings.get("delta", 1.0)),
            "cross_entropy": functools.partial(
                functional.cross_entropy, label_smoothing=settings.get("label_smoothing", 0.0)
            ),
        }

    def _names(self, targets: Inputs) -> list[str]:
        if len(self._losses) not in (1, len(targets)):
            raise Error(
                Status.ARGUMENT,
                f"there are {len(targets)} targets, but the losses {listing(self._losses)}. Name "
                "one loss for all, or one for each.",
            )
        return self._losses * (len(targets) // len(self._losses))

    def counts(self, targets: Targets) -> list[float]:
        masks = targets.masks or [None] * len(targets)
        pairs = zip(self._names(targets), targets, masks)
        return [_count(name, target, mask) for name, (_, target), mask in pairs]

    def __call__(self, results: Results, targets: Targets, shares: Sequence[float]) -> torch.Tensor:
        terms = []
        matched = zip(self._names(targets), select(results, targets, "targets"), targets)
        for index, (name, value, (_, given)) in enumerate(matched):
            result = to_torch(value)
            self._check(name, result, given, index)
            target = _like(given, result, index)
            if targets.masks:
                mask, values = targets.masks[index], self._elements(name, result, target)
                terms.append(self._reduced(values, mask, _count(name, given, mask)))
            else:
                # A mean over nothing is NaN.
                reduction = self.reduction if shares[index] else "sum"
                terms.append(self._functions[name](result, target, reduction=reduction))
        return self._add(terms, shares)

    def _elements(self, name: str, result: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """In the target's shape."""
        if name != "cross_entropy" or not is_real(target):
            return self._functions[name](result, target, reduction="none")
        axis, smoothing = min(1, result.ndim - 1), self._settings.get("label_smoothing", 0.0)
        return -result.log_softmax(axis) * (
            target * (1 - smoothing) + smoothing / result.shape[axis]
        )

    def _check(self, name: str, result: torch.Tensor, target: Value, index: int) -> None:
        expected = tuple(result.shape)
        has_labels = name == "cross_entropy" and "int" in _kind(target) and result.ndim > 0
        if not is_real(result) or not (has_labels or is_real(target)):
            raise Error(
                Status.DTYPE,
                f"target {index + 1} is {_kind(target)} and its result is {_kind(result)}, but the "
                f'loss "{name}" compares reals. Pass a real target for a real result.',
            )
        axis = min(1, result.ndim - 1)
        if has_labels:
            expected = expected[:axis] + expected[axis + 1 :]
        if tuple(target.shape) != expected:
            raise self._misfit(index, target.shape, expected)
        if has_labels:
            labels, classes = to_torch(target).long(), result.shape[axis]
            wrong = labels[((labels < 0) | (labels >= classes)) & (labels != _IGNORED_CLASS)]
            if len(wrong):
                raise Error(
                    Status.ARGUMENT,
                    f"target {index + 1} holds the class {int(wrong[0])}, but classes count from 0 "
                    f"to {classes - 1}, as in torch. Subtract 1 from labels that count from 1.",
                )


def _count(name: str, target: Value, mask: Value | None) -> float:
    size = torch.Size(target.shape).numel()
    total = size if mask is None else float(to_torch(mask).sum(dtype=torch.float64))
    if name != "cross_entropy" or not size:
        return total
    if is_real(target):
        return total / target.shape[min(1, target.ndim - 1)] if target.ndim else total
    is_kept = to_torch(target).long() != _IGNORED_CLASS
    return float((is_kept if mask is None else is_kept * to_torch(mask)).sum(dtype=torch.float64))


def check_loss_file(path: str) -> None:
    if not os.path.exists(path):
        raise Error(
            Status.ARGUMENT,
            f'there is no loss "{path}". Use one of {listing(LOSSES)}, or the path of a '
            ".pt2 or TorchScript file.",
        )


class ScriptLoss(Loss):
    def __init__(
        self, source: Source, device: str, settings: Settings, reversed_axes: bool
    ) -> None:
        super().__init__(settings, reversed_axes)
        self._name = source.name
        self._fills: Fills | None = None
        if torchscript.recognises(source):
            self._open_script(source, device)
        elif exported.recognises(source):
            self._open_program(source, device)
        else:
            raise Error(
                Status.FILE,
                f"the loss {source.name} is not TorchScript, nor a program. Use torch.export.save.",
            )
        takes = {"TensorType TensorType": "pairs", "ListType ListType": "lists"}
        self._takes = takes.get(" ".join(self._kinds), "all")
        self.name = f"{self._takes}/{source.sha256()}"
        with contextlib.suppress(NotLowerable):
            readable = self._readable()
            readable.is_fixed = True
            #: The compiler can read it for as long as this holds it.
            self._file = KNOWN.setdefault(self.name, LossFile(readable, self._takes))
        if not settings.get("has_reduction"):
            self.coupling = "its loss is a file, and `reduction` does not say how that adds up"

    def _open_program(self, source: Source, device: str) -> None:
        engine: Any = exported.open_engine(source, Options(device=device))

        def call(*arguments: Any) -> Any:
            results = engine.run("forward", [(None, value) for value in arguments], None)
            return results.get("output")

        self._function: Callable[..., Any] = call
        self._fills, self._readable = engine.fills(), engine.readable
        self._kinds = ["TensorType"] * len(exported.tensor_inputs(source))
        self._defaults: list[Any] = []
        self.may_draw = True

    def _open_script(self, source: Source, device: str) -> None:
        self._module = read_module(source, device)
        method, self._readable = jit.method(self._module), lambda: ScriptSource(self._module)
        self._function = graphs.private_copy(jit.compiled(self._module), method.inlined_graph)
        self.may_draw = find_effects(method.inlined_graph, training=True).may_draw
        if (constants := literals.in_script(self._module)) is not None:
            self._fills = Fills(
                literals.numbers([*constants, *literals.in_attributes(self._module)])
            )
        required = [a for a in method.schema.arguments[1:] if not a.has_default_value()]
        self._kinds = [argument.type.kind() for argument in required]
        self._defaults = [a.default_value for a in method.schema.arguments[1 + len(required) :]]

    def counts(self, targets: Targets) -> list[float]:
        if targets.masks:
            return [_count("", target, mask) for (_, target), mask in zip(targets, targets.masks)]
        return [target.shape[0] if target.ndim else 1 for _, target in targets]

    def __call__(self, results: Results, targets: Targets, shares: Sequence[float]) -> torch.Tensor:
        is_by_pair = self._takes == "pairs"
        has_keys = any(key is not None for key, _ in targets)
        chosen = select(results, targets, "targets") if is_by_pair or has_keys else results.values()
        outputs = [to_torch(value) for value in chosen]
        # Copies, since the loss may write to them.
        given = [
            _like(copy(target), outputs[min(index, len(outputs) - 1)], index)
            for index, (_, target) in enumerate(targets)
        ]
        if self._fills:
            given = [self._fills.restored(x, wide, ()) for (_, x), wide in zip(targets, given)]
        for index, (output, target) in enumerate(zip(outputs, given) if is_by_pair else ()):
            if target.ndim and output.ndim and len(target) != len(output):
                raise self._misfit(index, target.shape, (len(output), *target.shape[1:]))
        calls: list[Sequence[Any]] = [outputs + given]
        if is_by_pair:
            calls = list(zip(outputs, given))
        elif self._takes == "lists":
            calls = [(outputs, given)]
        elif len(self._kinds) != len(calls[0]):
            raise Error(
                Status.ARGUMENT,
                f"the loss {self._name} takes {len(self._kinds)} arguments, but there are "
                f"{len(outputs)} results and {len(given)} targets. Give it one for each.",
            )
        values = [self._values(arguments) for arguments in calls]
        if not targets.masks:
            return self._add(
                [getattr(x, self.reduction)() if x.ndim else x for x in values], shares
            )
        if [x.shape for x in values] != [mask.shape for mask in targets.masks]:
            raise Error(
                Status.SHAPE,
                f"with a mask, the loss {self._name} must return a value for each element of a "
                "target. Leave the sum or mean out of it.",
            )
        return self._add([*map(self._reduced, values, targets.masks, self.counts(targets))], shares)

    def _values(self, arguments: Sequence[Any]) -> torch.Tensor:
        try:
            value = self._function(*arguments, *self._defaults)
        except Exception as error:
            cause = describe(error).splitlines()[-1].rstrip(".")
            raise Error(
                Status.MODEL, f"the loss {self._name} failed: {cause}. Check the targets."
            ) from error
        if not isinstance(value, torch.Tensor) or not is_real(value):
            raise Error(Status.DTYPE, f"the loss {self._name} must return one real tensor.")
        return value
