"""Fields on two threads, and what grows with a grid of ten times the cells."""

from __future__ import annotations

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
    small, large = (_costs(workload, side + workload.margin, settings) for side in (usual, tenfold))
    cells = (tenfold / usual) ** workload.axes
    ratios = np.divide(large, small) / [cells, cells, 1, 1]
    verdicts = [at_most(ratio, 1 + NOISE) for ratio in ratios]
    label = workload.label(tenfold + workload.margin)
    return [label, figure(1e6 * large[0]), figure(large[1]), *verdicts]


def _costs(workload: Layered, size: int, settings: Settings) -> tuple[float, float, float, int]:
    """The seconds of a call, its scratch in MB, the seconds to compile with an example of this
    size, and the bytes that this gives."""
    inputs, outputs = workload.arrays(size)
    with tempfile.TemporaryDirectory() as folder, Caller(programs.ferrule_program()) as caller:
        example, bundle = Path(folder, "example.npz"), Path(folder, "field.fpef")
        np.savez(example, *inputs.values())
        start = time.perf_counter()
        ferrule_command("compile", workload.torchscript(), "--inputs", example, "-o", bundle)
        compiling = time.perf_counter() - start
        contender = caller.open(bundle).bind(inputs, outputs)
        caller.reset_peak()
        before = caller.megabytes()
        contender.time()
        scratch = max(caller.megabytes("VmHWM") - before, 0.1)
        seconds = race({"Ferrule": contender}, settings.rounds)["Ferrule"]
        return seconds, scratch, compiling, bundle.stat().st_size
