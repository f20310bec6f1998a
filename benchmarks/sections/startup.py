"""From the start of the process to its first result, and its peak memory."""

from __future__ import annotations

import time
from pathlib import Path

from harness import programs
from harness.callers import Caller
from harness.report import at_most, figure, table
from harness.settings import Settings
from harness.workloads import Dense

GOAL_MILLISECONDS = 20
GOAL_MEGABYTES = 15


def _starts(settings: Settings) -> list[tuple[str, Dense, Path, Path]]:
    return [
        (label, workload, program, model)
        for workload in settings.dense
        if workload.name == "convection"
        for label, program, model in (
            ("Ferrule, compiled bundle", programs.ferrule_program(), workload.bundle()),
            ("Ferrule, TorchScript file", programs.ferrule_program(), workload.torchscript()),
            ("libtorch", programs.libtorch_program(), workload.torchscript()),
            ("ONNX Runtime", programs.onnxruntime_program(), workload.onnx()),
        )
    ]


def prepare(settings: Settings) -> None:
    _starts(settings)


def measure(settings: Settings) -> str:
    rows = []
    for label, workload, program, model in _starts(settings):
        runs = [_start(workload, program, model) for _ in range(min(settings.rounds, 5))]
        milliseconds, megabytes = map(min, zip(*runs))
        if model.suffix == ".fpef":
            cells = [at_most(milliseconds, GOAL_MILLISECONDS), at_most(megabytes, GOAL_MEGABYTES)]
        else:
            cells = [figure(milliseconds), figure(megabytes)]
        rows.append([label, *cells])
    return table(["convection 1", "Start to first result, ms", "Peak memory, MB"], rows)


def _start(workload: Dense, program: Path, model: Path) -> tuple[float, float]:
    arrays = workload.arrays(1)
    start = time.perf_counter()
    with Caller(program) as caller:
        caller.open(model).bind(*arrays).time()
        return 1e3 * (time.perf_counter() - start), caller.megabytes("VmHWM")
