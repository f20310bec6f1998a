"""What the two torch front ends share as sources."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace
from typing import Any, Callable, Hashable, Iterable, Sequence

import numpy as np
import torch

from ferrule._base.errors import Error
from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import Disagreement, NotLowerable
from ferrule._native.frontends.call import Call
from ferrule._native.frontends.source import Outcome, Source, Trial
from ferrule._native.frontends.torch import containers, reference, scalars
from ferrule._native.frontends.torch.attributes import Attributes, Readings, state_as_array
from ferrule._native.frontends.torch.constants import (
    Foreign,
    as_array,
    as_result,
    identity_of,
    is_foreign,
)
from ferrule._native.frontends.torch.derivatives import by_autograd
from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.frontends.torch.walk import Lessons, Walk
from ferrule._native.ir import Program
from ferrule._native.requests import Request
from ferrule._torch.differentiation import saving_copies
from ferrule._values.arrays import dtype_code, dtype_name
from ferrule._values.flat import flatten


class _Result:
    """What `flatten` takes for an array."""

    shape = ()

    def __init__(self, walk: Walk, value: Any) -> None:
        if isinstance(value, Foreign):
            raise value.obstacle()
        if not isinstance(value, (Tensor, int, float)) and not scalars.is_symbolic(value):
            raise NotLowerable("it returns something other than tensors and numbers")
        self.node = value.node if isinstance(value, Tensor) else scalars.as_node(walk, value)
        narrow = value.narrow if isinstance(value, Tensor) else None
        self.is_float16, self.narrow = narrow == "float16", None if narrow in HALVES else narrow
        if self.narrow and not dtype_code(self.narrow):
            raise NotLowerable(f"it returns {self.narrow} values")


def kind_of(weights: Iterable[torch.Tensor]) -> str:
    kinds = {tensor.dtype for tensor in weights} & {torch.float32, torch.float64}
    return "float64" if kinds == {torch.float64} else "float32"


class TorchSource(Source):
    has_autograd = True

    def __init__(self, dials: Iterable[str] = ()) -> None:
        self._dials = frozenset(dials)
        self._readings = Readings()
        self.begin_verdict()

    def begin_verdict(self) -> None:
        self._lessons = Lessons(set(self.state), self._dials)
        self.state = self._lessons.state

    def walk(self, walk: Walk, attributes: Attributes) -> tuple[Any, Callable[[], Program]]:
        """What the model returns, and what then gives a program that has its inputs alone."""
        raise NotImplementedError

    def call(
        self, program: Program, trial: Trial, leaves: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """What torch returns, and the attributes that are state as it leaves them. `leaves`, if
        given, gets the leaves of autograd that stand for the parameters."""
        raise NotImplementedError

    def named_parameters(self) -> Iterable[tuple[str, torch.Tensor]]:
        return ()

    def _real_parameters(self) -> dict[str, torch.Tensor]:
        """One that has several names goes by its first."""
        first: dict[Hashable, tuple[str, torch.Tensor]] = {}
        for name, x in self.named_parameters():
            if x.is_floating_point() and not is_foreign(x):
                first.setdefault(identity_of(x) or name, (name, x))
        return dict(first.values())

    def weight_readers(self) -> dict[str, Callable[[], np.ndarray]]:
        parameters = self._real_parameters()
        if kinds := {dtype_name(x.dtype) for x in parameters.values()}.intersection(HALVES):
            raise NotLowerable(f"it has {min(kinds)} weights, which only torch can train")
        return {name: functools.partial(as_array, x) for name, x in parameters.items()}

    def pull_back(
        self,
        program: Program,
        trial: Trial,
        seeds: Sequence[tuple[str, np.ndarray]],
        by: Sequence[str],
        is_wide: bool,
    ) -> tuple[list[np.ndarray], dict[str, np.ndarray | None]]:
        inputs: Any = {key: reference.tensor_of(trial.inputs[key]).requires_grad_() for key in by}
        leaves: dict[str, Any] = {}
        with reference.running(program, trial, is_wide):
            with saving_copies() if program.slots else contextlib.nullcontext():
                given = replace(trial, inputs={**trial.inputs, **inputs})
                results = self.results_of(self.call(program, given, leaves)[0])
            total: Any = sum((results[key] * torch.tensor(seed)).sum() for key, seed in seeds)
            parameters = {name: leaves[name] for name in self._real_parameters()}
            variables = [*inputs.values(), *parameters.values()]
            found = torch.autograd.grad(total, variables, allow_unused=True)
        arrays = [None if x is None else as_array(x.to_dense()) for x in found]
        by_inputs = [np.zeros_like(trial.inputs[k]) if x is None else x for k, x in zip(by, arrays)]
        return by_inputs, dict(zip(parameters, arrays[len(by) :]))

    def results_of(self, returned: Any) -> dict[str, Any]:
        return flatten(returned)

    def interpret(self, call: Call) -> Program:
        self._lessons.unrolled.clear()
        if self.is_training:  # What only a step changes is no state of other calls.
            self._lessons.state = set(self._lessons.state)
        names = {identity_of(x): name for name, x in self._real_parameters().items() if x.numel()}
        while True:
            walk = Walk(call, self._lessons)
            walk.is_training, walk.is_fixed = self.is_training, self.is_fixed
            attributes = Attributes(walk, self._readings, names)
            try:
                returned, program = self.walk(walk, attributes)
                attributes.learn()
                if not walk.obstacles and not walk.is_learning:
                    return self._finished(walk, attributes, returned, program)
            except NotLowerable as obstacle:
                attributes.learn()
                if not walk.obstacles:
                    walk.obstacles.append(obstacle)
            if not walk.is_learning:
                first, *first.others = walk.obstacles
                raise first
            call.start_again()

    def _finished(
        self, walk: Walk, attributes: Attributes, returned: Any, program: Callable[[], Program]
    ) -> Program:
        def result(value: Any) -> Any:
            return value if value is None or isinstance(value, str) else _Result(walk, value)

        try:
            results = self.results_of(containers.mapped(result, returned))
        except Error as error:
            raise NotLowerable(str(error)) from error
        if not results:
            raise NotLowerable("it returns no tensor")
        updates = attributes.updates()
        return replace(
            program(),
            results={key: value.node for key, value in results.items()},
            narrow_results={key: value.narrow for key, value in results.items() if value.narrow},
            half_results=frozenset(key for key, value in results.items() if value.is_float16),
            updates=updates,
            slots=attributes.slots,
            checks=tuple(walk.checks),
            measures=dict(walk.graph.measures),
        )

    def run(self, program: Program, trial: Trial, is_wide: bool = False) -> Outcome:
        with reference.running(program, trial, is_wide):
            returned, state = self.call(program, trial)
        found = self.results_of(returned)
        halves = {key for key, x in found.items() if dtype_name(x.dtype) == "float16"}
        if halves != program.half_results and not is_wide:
            raise Disagreement("its results have other dtypes than those of torch")
        results = {k: as_result(x) if isinstance(x, torch.Tensor) else x for k, x in found.items()}
        return Outcome(
            results, {name: state_as_array(name, value) for name, value in state.items()}
        )

    def run_in_float64(self, program: Program, trial: Trial) -> Outcome:
        return self.run(program, trial.widened(), is_wide=True)

    def differentiate(
        self,
        program: Program,
        trial: Trial,
        request: Request,
        seeds: Sequence[np.ndarray],
        is_wide: bool,
    ) -> list[np.ndarray]:
        keys = {line.input for line in request.lines if line.word not in ("of", "y")}
        leaves: dict[str, Any] = {
            key: reference.tensor_of(trial.inputs[key]).requires_grad_() for key in keys
        }
        with reference.running(program, trial, is_wide):
            with saving_copies() if program.slots else contextlib.nullcontext():
                returned, _ = self.call(program, replace(trial, inputs={**trial.inputs, **leaves}))
            return by_autograd(request, leaves, self.results_of(returned), seeds)

    def read_state(self) -> dict[str, np.ndarray]:
        names = self._lessons.state & self._readings.readers.keys()
        return {name: self.state_reader(name)() for name in names}

    def state_reader(self, name: str) -> Callable[[], np.ndarray]:
        read = self._readings.readers[name]
        return lambda: state_as_array(name, read())

    def is_current(self) -> bool:
        return set(self._readings.changed()) <= self.state
