"""A step of a small training loop through `ftorch`, beside the same loop in libtorch."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from harness import programs
from harness.report import Report, Table, at_most, figure
from harness.settings import Settings
from harness.workloads import Perceptron

GOAL = 3
NETWORK = Perceptron("tiny", (8, 32, 32, 8), "Tanh", (16,))
LOOPS = {
    "tensors": "Operators on tensors, SGD",
    "sgd": "A network of three layers, SGD",
    "adam": "The same, Adam",
}


def _programs() -> list[Path]:
    return [programs.libtorch_loops_program(), programs.ferrule_program("ftorch_loops.f90")]


def prepare(settings: Settings) -> None:
    _programs(), NETWORK.torchscript()


def _run(program: Path, loop: str, rounds: int) -> list[float]:
    """The loss, and the seconds of a step."""
    done = subprocess.run(
        [program, loop, NETWORK.torchscript(), str(rounds)],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    return list(map(float, done.stdout.split()))


def measure(settings: Settings) -> Report:
    rows = []
    for loop, title in LOOPS.items():
        turns = [
            [_run(program, loop, 30 * settings.rounds) for program in _programs()]
            for _ in range(1 + settings.rounds // 4)
        ]
        (expected, theirs), (found, ours) = map(min, zip(*turns))
        if not abs(found / expected - 1) < 1e-4:
            raise SystemExit(f"{loop}: the loss is {found}, but {expected} in libtorch")
        rows.append([title, figure(1e6 * theirs), figure(1e6 * ours), at_most(ours / theirs, GOAL)])
    return Report([Table(["Loop", "libtorch, µs", "`ftorch`, µs", "Ratio"], rows)])
