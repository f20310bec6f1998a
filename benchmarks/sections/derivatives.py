"""Time gradients, tangents and Jacobians, in forward calls and beside libtorch's autograd."""

from __future__ import annotations

import contextlib
from pathlib import Path

import numpy as np
from harness import programs
from harness.callers import Caller, race, require_agreement
from harness.peers import LIBTORCH_AT_ITS_BEST
from harness.report import Headline, Report, Table, at_most, figure
from harness.settings import Settings
from harness.workloads import Arrays, Workload

#: The most forward calls that each may take.
GOALS = {
    "material": {
        1: {"gradient": 3, "tangent": 3, "jacobian": 7},
        512: {"gradient": 2.5, "tangent": 2.5, "jacobian": 7},
    },
    "convection": {1: {"gradient": 3, "tangent": 3}, 384: {"gradient": 2.3, "tangent": 2.3}},
    "lstm": {16: {"gradient": 3, "tangent": 3}},
    "stencil": {264: {"gradient": 3, "tangent": 3}},
}
#: Where a ReLU's input is within rounding of 0, its slope may be either.
AT_KINKS = 0.002
HEADLINES = {("material", 512, "jacobian"): "A material law's 6x6 Jacobian, float64, 512 points"}


def _programs() -> tuple[Path, Path]:
    return programs.ferrule_program("derivatives_caller.f90"), programs.autograd_program()


def _workloads(settings: Settings) -> list[Workload]:
    return [workload for workload in settings.workloads if workload.name in GOALS]


def prepare(settings: Settings) -> None:
    for workload in _workloads(settings):
        _programs(), workload.torchscript()


def _arrays(workload: Workload, size: int, verb: str) -> tuple[Arrays, Arrays]:
    inputs, outputs = workload.arrays(size)
    (x,), (y,) = inputs.values(), outputs.values()
    if verb == "jacobian":
        # In Fortran the result's index is the first, so here it is the last.
        return inputs, {verb: np.full((*x.shape, y.shape[1]), np.nan, x.dtype)}
    seed, found = (y, x) if verb == "gradient" else (x, y)
    values = np.random.default_rng(1).standard_normal(seed.shape, seed.dtype)
    return {**inputs, "seed": values}, {verb: np.full_like(found, np.nan)}


def measure(settings: Settings) -> Report:
    rows, headlines = [], []
    for workload in _workloads(settings):
        ours, theirs = _programs()
        with contextlib.ExitStack() as stack:
            ferrule = stack.enter_context(Caller(ours))
            libtorch = stack.enter_context(Caller(theirs, env=LIBTORCH_AT_ITS_BEST))
            model = workload.torchscript()
            forward = ferrule.open(model, "forward")
            for size, goals in GOALS[workload.name].items():
                label = getattr(workload, "label", f"{workload.name} {{}}".format)(size)
                forward.bind(*workload.arrays(size))
                for verb, goal in goals.items():
                    contenders = {
                        "libtorch": libtorch.open(model).bind(*_arrays(workload, size, verb)),
                        "Ferrule": ferrule.open(model, verb).bind(*_arrays(workload, size, verb)),
                    }
                    best = race({**contenders, "forward": forward}, settings.rounds)
                    require_agreement(f"{label}, {verb}", contenders, AT_KINKS)
                    times = [
                        figure(1e6 * best[name]) for name in ("forward", "Ferrule", "libtorch")
                    ]
                    cost, gain = (
                        best["Ferrule"] / best["forward"],
                        best["libtorch"] / best["Ferrule"],
                    )
                    rows.append([f"{label}, {verb}", *times, at_most(cost, goal), figure(gain)])
                    if case := HEADLINES.get((workload.name, size, verb)):
                        headlines.append(Headline(case, best["Ferrule"], best["libtorch"]))
    header = ["µs a call", "Forward", "Ferrule", "libtorch", "Forward calls", "Times faster"]
    return Report([Table(header, rows)], headlines)
