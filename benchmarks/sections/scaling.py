"""Time a row and scratch memory, at ten times the largest batch."""

from __future__ import annotations

from harness import programs
from harness.callers import Caller, race
from harness.report import Report, Table, at_most, figure
from harness.settings import Settings


def prepare(settings: Settings) -> None:
    for workload in settings.dense:
        programs.ferrule_program(), workload.torchscript()


def measure(settings: Settings) -> Report:
    rows = []
    with Caller(programs.ferrule_program()) as caller:
        for workload in settings.dense:
            model, batch = workload.torchscript(), max(workload.batches)
            usual = caller.open(model).bind(*workload.arrays(batch))
            tenfold = caller.open(model).bind(*workload.arrays(10 * batch))
            usual.time()
            caller.reset_peak()
            before = caller.megabytes()
            tenfold.time()
            growth = caller.megabytes("VmHWM") - before
            best = race({"usual": usual, "tenfold": tenfold}, settings.rounds)
            rows.append(
                [
                    f"{workload.name} {10 * batch:,}",
                    figure(1e6 * best["tenfold"]),
                    at_most(best["tenfold"] / best["usual"] / 10, 1.1),
                    at_most(max(growth, 0), 0.5, " MB"),
                ]
            )
    return Report(
        [Table(["Workload", "µs a call", "Time a row, against a tenth", "More scratch"], rows)]
    )
