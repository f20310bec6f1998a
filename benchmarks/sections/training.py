"""A step of Adam on mean square error: against plain torch, and on two MPI ranks."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any, Iterator

import numpy as np
from harness import programs
from harness.callers import Caller, race
from harness.products import ferrule_command, product
from harness.report import Report, Table, at_most, figure
from harness.settings import Settings
from harness.workloads import Perceptron

from ferrule._cli import compilers

#: A step, in forward calls.
GOAL = 3.5
BATCH = 384
_SHARED_MEMORY_ONLY = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


class PlainTorch:
    """The loop that one would write in Python, in this process."""

    def __init__(self, workload: Perceptron, x: np.ndarray, truth: np.ndarray) -> None:
        import torch

        from ferrule._torch import jit

        layers = []
        for sizes in zip(workload.widths, workload.widths[1:]):
            layers += [torch.nn.Linear(*sizes), getattr(torch.nn, workload.activation)()]
        self.module = torch.nn.Sequential(*layers[:-1])
        self.module.load_state_dict(jit.load(workload.torchscript()).state_dict())
        self.optimizer = torch.optim.Adam(self.module.parameters())
        self.function = torch.nn.MSELoss()
        self.x, self.truth = torch.from_numpy(x), torch.from_numpy(truth)
        torch.set_num_threads(1)

    def time(self, calls: int = 1) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            self.optimizer.zero_grad()
            loss = self.function(self.module(self.x), self.truth)
            loss.backward()
            self.optimizer.step()
            self.loss = loss.item()
        return (time.perf_counter() - start) / calls


def _workloads(settings: Settings) -> list[Perceptron]:
    return [w for w in settings.dense if isinstance(w, Perceptron) and BATCH in settings.batches(w)]


def _can_run_two_ranks() -> bool:
    return bool(shutil.which("mpif90")) and len(os.sched_getaffinity(0)) > 1


def _ranks_program() -> Path:
    source = programs.CALLERS / "trainer_ranks.f90"
    shown = subprocess.run(["mpif90", "--showme"], capture_output=True, text=True, check=True)
    flags = ["-O2", source, *shown.stdout.split()[1:]]
    return product(
        "trainer_ranks",
        [*flags, *sorted(compilers.FORTRAN.rglob("*.*")), compilers.LINK_FLAGS],
        lambda path: ferrule_command("fc", *flags, "-o", path, cwd=path.parent),
    )


def prepare(settings: Settings) -> None:
    for workload in _workloads(settings):
        programs.ferrule_program("trainer_caller.f90"), workload.torchscript()
        if _can_run_two_ranks():
            _ranks_program()


@contextlib.contextmanager
def _on_the_callers_core() -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(allowed)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _one_rank(caller: Caller, workload: Perceptron, rounds: int) -> list[str]:
    inputs, _ = workload.arrays(BATCH)
    truth = np.random.default_rng(0).random((BATCH, workload.widths[-1]), "float32")
    outputs = {"truth": truth, "result": truth, "loss": np.zeros((1, 1))}
    contenders: dict[str, Any] = {
        style: caller.open(workload.torchscript(), style).bind(inputs, outputs)
        for style in ("step", "both", "forward")
    }
    plain = contenders["plain"] = PlainTorch(workload, *inputs.values(), truth)
    contenders["step"].time(2), plain.time(2)
    found = contenders["step"].outputs()["loss"].item()
    if not abs(found / plain.loss - 1) < 1e-4:
        raise SystemExit(f"{workload.name}: the loss is {found}, but {plain.loss} in plain torch")
    best = race(contenders, rounds, slice_seconds=0.1)
    return [
        f"{workload.name} {BATCH}",
        *(figure(1e3 * best[name]) for name in ("plain", "step")),
        *(figure(1e3 * best[name]) for name in ("forward", "both")),
        at_most(best["step"] / best["forward"], GOAL),
    ]


def _two_ranks(workload: Perceptron, rounds: int) -> list[str]:
    widths = workload.widths
    weights = workload.multiply_adds + sum(widths[1:])
    arguments = workload.torchscript(), widths[0], widths[-1], weights, BATCH, rounds
    command = ["mpirun", "-n", 2, "--bind-to", "hwthread", "--oversubscribe", _ranks_program()]
    done = subprocess.run(
        list(map(str, (*command, *arguments))),
        env={**os.environ, **_SHARED_MEMORY_ONLY},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    one, weak, strong, gradient, small = map(float, done.stdout.split())
    return [
        f"{workload.name} {BATCH}",
        figure(1e3 * one),
        f"{figure(1e3 * weak)} ({one / weak:.0%})",
        f"{figure(1e3 * strong)} ({one / strong / 2:.0%})",
        *(figure(1e3 * seconds) for seconds in (gradient, small)),
    ]


def measure(settings: Settings) -> Report:
    workloads = _workloads(settings)
    if not workloads:
        return Report()
    with Caller(programs.ferrule_program("trainer_caller.f90")) as caller, _on_the_callers_core():
        rows = [_one_rank(caller, workload, settings.rounds) for workload in workloads]
    alone = Table(
        [
            "Workload",
            "Plain torch, ms",
            "Ferrule, ms",
            "Forward, ms",
            "Step and forward",
            "Step, in forward calls",
        ],
        rows,
    )
    if not _can_run_two_ranks():
        return Report([alone])
    header = ["Workload", "1 rank, ms", f"2 ranks of {BATCH} (efficiency)", f"2 of {BATCH // 2}"]
    header += ["All-reduce of the gradient, ms", "Of one real"]
    return Report([alone, Table(header, [_two_ranks(each, settings.rounds) for each in workloads])])
