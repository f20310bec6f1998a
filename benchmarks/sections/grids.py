"""Fields on two threads, and what grows with a grid of ten times the cells."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import programs
from harness.callers import Caller, race, require_agreement
from harness.products import ferrule_command
from harness.report import Report, Table, at_least, at_most, figure
from harness.settings import Settings
from harness.workloads import Layered

THREADS_GOAL = 1.8
NOISE = 0.1


def _fields(settings: Settings) -> list[Layered]:
    return [workload for workload in settings.layered if workload.axes]


def prepare(settings: Settings) -> None:
    for workload in _fields(settings):
        programs.ferrule_program(), workload.torchscript()


def measure(settings: Settings) -> Report:
    has_two_cores = len(os.sched_getaffinity(0)) > 1
    threads = [_threads(each, settings) for each in _fields(settings) if has_two_cores]
    growth = [_growth(each, settings) for each in _fields(settings)]
    ratios = ["Time a cell", "Scratch a cell", "Time to compile", "Size of the bundle"]
    return Report(
        [
            Table(["Workload", "One thread, µs", "Gain from threads=2"], threads),
            Table(["Against a tenth of the cells", "µs a call", "Scratch, MB", *ratios], growth),
        ]
    )


def _threads(workload: Layered, settings: Settings) -> list[str]:
    size = max(workload.batches)
    with Caller(programs.ferrule_program(), cores=2) as caller:
        one, two = (
            caller.open(workload.torchscript(), threads=count).bind(*workload.arrays(size))
            for count in (1, 2)
        )
        best = race({"one": one, "two": two}, settings.rounds, slice_seconds=0.03)
        require_agreement(workload.name, {"one": one, "two": two})
    gain = at_least(best["one"] / best["two"], THREADS_GOAL)
    return [workload.label(size), figure(1e6 * best["one"]), gain]


def _growth(workload: Layered, settings: Settings) -> list[str]:
    """Cells are those of the result, and the sides stay multiples of 4 for the U-Net's sake."""
    usual = max(workload.batches) - workload.margin
    tenfold = 4 * round(usual * 10 ** (1 / workload.axes) / 4)
    cells = (tenfold / usual) ** workload.axes
    with contextlib.ExitStack() as stack:
        small, large = (_Grid(workload, side + workload.margin, stack) for side in (usual, tenfold))
        # Turns of one length, since a short turn is more often undisturbed than a long one.
        turn = large.contender.time()
        best = race({"small": small.contender, "large": large.contender}, settings.rounds, turn)
        compiles = [(small.compile(), large.compile()) for _ in range(min(settings.rounds, 3))]
    small_compile, large_compile = np.min(compiles, axis=0)
    ratios = (
        best["large"] / best["small"] / cells,
        large.scratch_megabytes / small.scratch_megabytes / cells,
        large_compile / small_compile,
        large.bundle_bytes / small.bundle_bytes,
    )
    verdicts = [at_most(ratio, 1 + NOISE) for ratio in ratios]
    label = workload.label(tenfold + workload.margin)
    return [label, figure(1e6 * best["large"]), figure(large.scratch_megabytes), *verdicts]


class _Grid:
    """A field compiled with an example of one size, and called in a process of its own."""

    def __init__(self, workload: Layered, size: int, stack: contextlib.ExitStack) -> None:
        inputs, outputs = workload.arrays(size)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        example, bundle = Path(folder, "example.npz"), Path(folder, "field.fpef")
        np.savez(example, *inputs.values())
        self._arguments = (workload.torchscript(), "--inputs", example, "-o", bundle)
        self.compile()
        self.bundle_bytes = bundle.stat().st_size

        caller = stack.enter_context(Caller(programs.ferrule_program()))
        self.contender = caller.open(bundle).bind(inputs, outputs)
        caller.reset_peak()
        before = caller.megabytes()
        self.contender.time()
        self.scratch_megabytes = max(caller.megabytes("VmHWM") - before, 0.1)

    def compile(self) -> float:
        """Returns the seconds that it took."""
        start = time.perf_counter()
        ferrule_command("compile", *self._arguments)
        return time.perf_counter() - start
