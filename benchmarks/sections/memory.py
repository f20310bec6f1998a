"""Growth of resident memory in a long time loop."""

from __future__ import annotations

from harness import programs
from harness.callers import Caller
from harness.report import Report, Table, at_most
from harness.settings import Settings

MODULES = {"ferrule": "ferrule_caller.f90", "torch_api": "torch_api_caller.f90"}
CALLS = {"native": 1_000_000, "torch": 100_000}


def prepare(settings: Settings) -> None:
    for workload in settings.dense[:1]:
        list(map(programs.ferrule_program, MODULES.values())), workload.torchscript()


def measure(settings: Settings) -> Report:
    rows = []
    for workload in [workload for workload in settings.dense if workload.name == "eddy"]:
        for module, source in MODULES.items():
            for engine, calls in CALLS.items():
                calls //= 100 if settings.quick else 1
                env = {"FERRULE_ENGINE": engine}
                with Caller(programs.ferrule_program(source), env=env) as caller:
                    contender = caller.open(workload.torchscript(), engine=engine)
                    contender.bind(*workload.arrays(1)).time(1000)
                    before = caller.megabytes()
                    contender.time(calls)
                    growth = caller.megabytes() - before
                rows.append([f"`{module}`", engine, f"{calls:,}", at_most(growth, 0.5, " MB")])
    return Report([Table(["Module", "Engine", "Calls of eddy 1", "Growth"], rows)])
