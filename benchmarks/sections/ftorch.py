"""What the drop-in for FTorch adds to a call of one row, against the `ferrule` module."""

from __future__ import annotations

from harness import programs
from harness.callers import Caller, race, require_agreement
from harness.report import Report, Table, at_most, figure
from harness.settings import Settings

GOAL = 0.1
STYLES = {
    "once": "Wrapped once",
    "rewrap": "Wrapped and deleted each call",
    "local": "In local variables",
}


def prepare(settings: Settings) -> None:
    for workload in settings.dense:
        programs.ferrule_program(), programs.ferrule_program("ftorch_caller.f90")
        workload.torchscript()


def measure(settings: Settings) -> Report:
    rows = []
    env = {"FERRULE_ENGINE": "native"}
    program = programs.ferrule_program("ftorch_caller.f90")
    with Caller(programs.ferrule_program()) as own, Caller(program, env=env) as drop_in:
        for workload in settings.dense:
            model, arrays = workload.torchscript(), workload.arrays(1)
            if [a.dtype.name for side in arrays for a in side.values()] != ["float32"] * 2:
                continue
            contenders = {"ferrule": own.open(model, style="same").bind(*arrays)}
            for style in STYLES:
                contender = drop_in.open(model, style=style)
                contender.order = "F"
                contenders[style] = contender.bind(*arrays)
            best = race(contenders, settings.rounds)
            require_agreement(workload.name, contenders)
            extra = [
                at_most(1e6 * (best[style] - best["ferrule"]), GOAL, " µs") for style in STYLES
            ]
            rows.append([f"{workload.name} 1", figure(1e6 * best["ferrule"]), *extra])
    return Report(
        [Table(["Workload", "`ferrule`, µs", *(f"{s}: more" for s in STYLES.values())], rows)]
    )
