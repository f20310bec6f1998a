"""Speed-up from two threads on large batches: Ferrule's own, and the host's with OpenMP."""

from __future__ import annotations

import os

from harness import programs
from harness.callers import Caller, race, require_agreement
from harness.report import Report, Table, at_least, figure
from harness.settings import Settings

GOAL = 1.8


def prepare(settings: Settings) -> None:
    for workload in settings.dense:
        programs.ferrule_program(), workload.torchscript()


def measure(settings: Settings) -> Report:
    if not settings.dense or len(os.sched_getaffinity(0)) < 2:
        return Report()
    rows = []
    program = programs.ferrule_program()
    # Apart, since OpenMP's workers must be bound to cores for a fair figure and ours must not.
    bound = {"OMP_PROC_BIND": "true"}
    with Caller(program, cores=2) as ours, Caller(program, cores=2, env=bound) as host:
        for workload in settings.dense:
            model, batch = workload.torchscript(), max(workload.batches)
            arrays = workload.arrays(batch)
            contenders = {
                "one": ours.open(model).bind(*arrays),
                "ours": ours.open(model, threads=2).bind(*arrays),
                "host": host.open(model, style="host", threads=2).bind(*arrays),
            }
            best = race(contenders, settings.rounds, slice_seconds=0.03)
            require_agreement(workload.name, contenders)
            gains = [at_least(best["one"] / best[name], GOAL) for name in ("ours", "host")]
            rows.append([f"{workload.name} {batch:,}", figure(1e6 * best["one"]), *gains])
    return Report(
        [Table(["Workload", "One thread, µs", "Gain from threads=2", "From two of the host"], rows)]
    )
