"""From the start of the process to its first result, and its peak memory."""

from __future__ import annotations

import time
from pathlib import Path

from harness import programs
from harness.callers import Caller
from harness.peers import peer_programs
from harness.products import FOLDER
from harness.report import Headline, Report, Table, at_most, figure
from harness.settings import Settings
from harness.workloads import Dense

GOAL_MILLISECONDS = 20
GOAL_MEGABYTES = 15
BUNDLE, CACHED = "Ferrule, compiled bundle", "Ferrule, torch.export file, later runs"
PROGRAM, FILE = "Ferrule, torch.export file, first run", "Ferrule, TorchScript file, first run"
HEADLINES = {BUNDLE: "from a bundle", CACHED: "`.pt2`, later runs", PROGRAM: "`.pt2`, first run"}


def _starts(settings: Settings) -> list[tuple[str, Dense, Path, Path]]:
    return [
        (label, workload, program, model)
        for workload in settings.dense
        if workload.name == "convection"
        for label, program, model in (
            (BUNDLE, programs.ferrule_program(), workload.bundle()),
            (CACHED, programs.ferrule_program(), workload.program()),
            (PROGRAM, programs.ferrule_program(), workload.program()),
            (FILE, programs.ferrule_program(), workload.torchscript()),
            ("libtorch", programs.libtorch_program(), workload.torchscript()),
            *((name, program, workload.onnx()) for name, program in peer_programs().items()),
        )
    ]


def prepare(settings: Settings) -> None:
    _starts(settings)


def measure(settings: Settings) -> Report:
    rows, seconds = [], {}
    for label, workload, program, model in _starts(settings):
        is_cached = label == CACHED
        cache = {
            "FERRULE_CACHE": str(FOLDER / "cache"),
            "FERRULE_PLAN_CACHE": "" if is_cached else "off",
        }
        count = min(settings.rounds, 5) + is_cached
        runs = [_start(workload, program, model, cache) for _ in range(count)]
        milliseconds, megabytes = map(min, zip(*runs))
        seconds[label] = milliseconds / 1e3
        if label in (BUNDLE, CACHED):
            cells = [at_most(milliseconds, GOAL_MILLISECONDS), at_most(megabytes, GOAL_MEGABYTES)]
        else:
            cells = [figure(milliseconds), figure(megabytes)]
        rows.append([label, *cells])
    if not rows:
        return Report()
    peers = {name: seconds[name] for name in peer_programs()}
    headlines = [
        Headline(f"Start to first result, {words}", seconds[label], seconds["libtorch"], peers)
        for label, words in HEADLINES.items()
    ]
    header = ["convection 1", "Start to first result, ms", "Peak memory, MB"]
    return Report([Table(header, rows)], headlines)


def _start(workload: Dense, program: Path, model: Path, env: dict[str, str]) -> tuple[float, float]:
    arrays = workload.arrays(1)
    start = time.perf_counter()
    with Caller(program, env=env) as caller:
        caller.open(model).bind(*arrays).time()
        return 1e3 * (time.perf_counter() - start), caller.megabytes("VmHWM")
