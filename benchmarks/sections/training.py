"""A step of Adam on mean square error: beside plain torch and libtorch, and on two MPI ranks."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np
from harness import programs
from harness.callers import Caller, Contender, race
from harness.products import ferrule_command, product
from harness.report import Report, Table, at_most, duration, figure
from harness.settings import Settings
from harness.workloads import Layered, Perceptron, Workload

import ferrule
from ferrule._cli import compilers

#: Of a step in forward calls: for wide networks, and for others.
WIDE_GOAL, LAYERED_GOAL = 3.5, 4
SMALL_GOAL_MICROSECONDS, CREATE_GOAL_MILLISECONDS = 10, 10
BATCH = 384
#: It has about 1,000 weights.
SMALL = Perceptron("small", (8, 32, 16, 8), "Tanh", (16,))
_LAYERED_SIZES = {"stencil": 264, "lstm": 16}
_SHARED_MEMORY_ONLY = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


class Case(NamedTuple):
    workload: Workload
    size: int

    @property
    def label(self) -> str:
        own = self.workload
        return own.label(self.size) if isinstance(own, Layered) else f"{own.name} {self.size}"

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The input and the target."""
        inputs, outputs = self.workload.arrays(self.size)
        return inputs["input"], np.random.default_rng(0).random(outputs["output"].shape, "float32")

    def bundle(self) -> Path:
        source = self.workload.torchscript()
        return product(
            f"{self.workload.name}-training.fpef",
            [source, *sorted(compilers.LIBRARY.glob("*.so"))],
            lambda path: ferrule.compile(source, self.arrays()[0], path, training=True),
        )


class PlainTorch:
    """The loop that one would write in Python, in this process."""

    def __init__(self, case: Case) -> None:
        import torch
        from harness import networks

        from ferrule._torch import jit

        workload = case.workload
        if isinstance(workload, Perceptron):
            layers = []
            for sizes in zip(workload.widths, workload.widths[1:]):
                layers += [torch.nn.Linear(*sizes), getattr(torch.nn, workload.activation)()]
            self.module = torch.nn.Sequential(*layers[:-1])
        else:
            self.module = networks.build(workload.name).train()
        self.module.load_state_dict(jit.load(workload.torchscript()).state_dict())
        self.optimizer = torch.optim.Adam(self.module.parameters())
        self.function = torch.nn.MSELoss()
        self.x, self.truth = map(torch.from_numpy, case.arrays())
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


def _cases(settings: Settings) -> list[Case]:
    layered = [each for each in settings.layered if each.name in _LAYERED_SIZES]
    cases = [Case(each, BATCH) for each in _workloads(settings)]
    cases += [Case(each, _LAYERED_SIZES[each.name]) for each in layered]
    return [Case(SMALL, 16), *cases] if cases else []


def _libtorch_program() -> Path:
    return programs.libtorch_loops_program("libtorch_steps.cpp")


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
    for case in _cases(settings):
        programs.ferrule_program("trainer_caller.f90"), _libtorch_program(), case.bundle()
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


def _in_libtorch(case: Case, folder: Path, steps: int) -> list[float]:
    """The loss of its second step, and the seconds of a step."""
    command = [_libtorch_program(), case.workload.torchscript(), str(steps)]
    for name, array in zip(("x", "truth"), case.arrays()):
        array.tofile(folder / name)
        command += [folder / name, ",".join(map(str, array.shape))]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return list(map(float, done.stdout.split()))


def _next_forward(turns: Contender, alone: Contender, rounds: int) -> float:
    """A forward call after a step, in forward calls after another. Each is timed by itself."""
    after = [(turns.time(), turns.time())[1] for _ in range(3 * rounds)]
    return min(after) / min(alone.time() for _ in range(3 * rounds))


def _one_rank(caller: Caller, case: Case, rounds: int) -> tuple[list[str], list[str]]:
    """Its rows in the table of steps, and in that of what comes before and after one."""
    x, truth = case.arrays()

    def opened(style: str) -> Contender:
        outputs = {"truth": truth, "result": truth, "loss": np.zeros((1, 1))}
        return caller.open(case.bundle(), style).bind({"input": x}, outputs)

    plain, step, forward = PlainTorch(case), opened("step"), opened("forward")
    first = step.time()
    step.time(), plain.time(2)
    steps = 3 + rounds * (100 if case.workload is SMALL else 2)
    its_loss, libtorch = _in_libtorch(case, Path(caller.scratch.name), steps)
    for name, loss in (("Ferrule", step.outputs()["loss"].item()), ("libtorch", its_loss)):
        if not abs(loss / plain.loss - 1) < 1e-3:
            raise SystemExit(f"{case.label}: the loss is {loss} in {name}, not {plain.loss}")
    contenders: dict[str, Any] = {"plain": plain, "step": step, "forward": forward}
    best = race(contenders, rounds, slice_seconds=0.1)
    goal = LAYERED_GOAL if isinstance(case.workload, Layered) else WIDE_GOAL
    own, calls = duration(best["step"]), at_most(best["step"] / best["forward"], goal)
    if case.workload is SMALL:
        own = at_most(1e6 * best["step"], SMALL_GOAL_MICROSECONDS, " µs")
        calls = figure(best["step"] / best["forward"])
    create = min(opened("create").time() for _ in range(min(rounds, 3)))
    others = [duration(best["plain"]), duration(libtorch)]
    return [case.label, *others, own, duration(best["forward"]), calls], [
        case.label,
        at_most(1e3 * create, CREATE_GOAL_MILLISECONDS, " ms"),
        duration(first),
        figure(_next_forward(opened("turns"), forward, rounds)),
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
    cases, workloads = _cases(settings), _workloads(settings)
    if not cases:
        return Report()
    with Caller(programs.ferrule_program("trainer_caller.f90")) as caller, _on_the_callers_core():
        steps, around = zip(*(_one_rank(caller, case, settings.rounds) for case in cases))
    peers = ["Plain torch", "libtorch from C++", "Ferrule"]
    tables = [
        Table(["Workload", *peers, "Forward", "Step, in forward calls"], list(steps)),
        Table(
            ["Workload", "`create` from a bundle", "First step", "Next forward, in forward calls"],
            list(around),
        ),
    ]
    if not workloads or not _can_run_two_ranks():
        return Report(tables)
    header = ["Workload", "1 rank, ms", f"2 ranks of {BATCH} (efficiency)", f"2 of {BATCH // 2}"]
    header += ["All-reduce of the gradient, ms", "Of one real"]
    return Report(
        [*tables, Table(header, [_two_ranks(each, settings.rounds) for each in workloads])]
    )
