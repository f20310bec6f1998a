"""Foundation potentials on 128 atoms, with forces and stress, beside torch and Symmetrix-XL."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

import numpy as np
from harness import foundations, potential_worker
from harness.foundations import CRYSTAL, FOUNDATIONS, OMAT, Foundation
from harness.products import ferrule_command
from harness.report import Report, Table, at_least, at_most, figure
from harness.settings import Settings

#: Takes the name of a method in `potential_worker`, and gives its answer.
Worker = Callable[[str], Any]

ATOMS = 128
#: TorchScript profiles and optimises in its first calls.
FIRST_CALLS, ROUNDS = 3, 5


def _chosen(settings: Settings) -> list[Foundation]:
    return [each for each in FOUNDATIONS[: 1 if settings.quick else None] if each.is_there()]


def prepare(settings: Settings) -> None:
    if OMAT in _chosen(settings):
        foundations.symmetrix()


@contextlib.contextmanager
def _worker(
    way: str, model: Path, cores: int = 1, python: Any = sys.executable
) -> Iterator[Worker]:
    pinned = ",".join(map(str, sorted(os.sched_getaffinity(0))[-cores:]))
    command = ["taskset", "-c", pinned, python, potential_worker.__file__, way, model, CRYSTAL]
    settings = {**os.environ, "OMP_NUM_THREADS": "1", "OMP_PROC_BIND": "false"}
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=settings, text=True, **pipes) as process:

        def ask(method: str) -> Any:
            assert process.stdin and process.stdout
            print(method, file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise SystemExit(f"{way} failed on {model}.")
            return json.loads(answer)

        yield ask


def _require_makers_forces(potential: Foundation, name: str, worker: Worker) -> None:
    expected = potential.makers_forces()
    error = np.abs(worker("forces") - expected).max() / np.abs(expected).max()
    if not error <= 1e-4:
        raise SystemExit(f"{potential.title}: the forces of {name} are off by {error:.1e}.")


def _race(workers: Mapping[str, Worker], method: str, settings: Settings) -> dict[str, float]:
    """The median microseconds for an atom. They take turns, each with warm caches."""
    times: dict[str, list[float]] = {name: [] for name in workers}
    for worker in [*workers.values()] * (0 if settings.quick else FIRST_CALLS):
        worker(method)
    for _ in range(1 if settings.quick else ROUNDS):
        for name, worker in workers.items():
            worker(method)
            times[name].append(worker(method))
    return {name: 1e6 * statistics.median(each) / ATOMS for name, each in times.items()}


def _beside_torch(potential: Foundation, bundle: Path, settings: Settings) -> list[str]:
    with contextlib.ExitStack() as stack:
        workers = {
            "torch": stack.enter_context(_worker("torch", potential.file)),
            "one": stack.enter_context(_worker("ferrule", bundle)),
            "two": stack.enter_context(_worker("ferrule", bundle, cores=2)),
        }
        _require_makers_forces(potential, "Ferrule", workers["one"])
        times = _race(workers, "call", settings)
        gain, memory = times["torch"] / times["one"], workers["one"]("memory")
        return [
            figure(times["torch"]),
            figure(times["one"]),
            at_least(gain, potential.goal) if potential.goal else figure(gain),
            at_least(times["one"] / times["two"], 1.8),
            figure(workers["torch"]("memory")),
            at_most(memory, 0.15) if potential is OMAT else figure(memory),
        ]


def _beside_symmetrix(bundle: Path, settings: Settings) -> list[list[str]]:
    if not (found := foundations.symmetrix()):
        return [["Symmetrix-XL does not install here", "", "", ""]]
    python, model = found
    with _worker("symmetrix", model, python=python) as other, _worker("ferrule", bundle) as own:
        _require_makers_forces(OMAT, "Symmetrix-XL", other)
        times = _race({"other": other, "own": own}, "step", settings)
        gain = at_least(times["other"] / times["own"], 2)
        return [
            ["Symmetrix-XL 0.1.1", figure(times["other"]), figure(1), figure(other("memory"))],
            ["Ferrule", figure(times["own"]), gain, figure(own("memory"))],
        ]


def measure(settings: Settings) -> Report:
    speeds, loads, rivals = [], [], []
    for potential in _chosen(settings):
        with tempfile.TemporaryDirectory() as scratch:
            bundle, start = Path(scratch, "potential.fpef"), time.perf_counter()
            ferrule_command("potential", potential.file, *potential.options(), "-o", bundle)
            seconds = at_most(time.perf_counter() - start, 30)
            sizes = (figure(each.stat().st_size / 1e6) for each in (potential.file, bundle))
            loads.append([potential.title, seconds, *sizes])
            speeds.append([potential.title, *_beside_torch(potential, bundle, settings)])
            if potential is OMAT:
                rivals = _beside_symmetrix(bundle, settings)
    speed = ["For each atom", "torch, µs", "Ferrule, µs", "Times faster", "Gain from threads=2"]
    return Report(
        [
            Table([*speed, "torch, MB", "Ferrule, MB"], speeds),
            Table([f"{OMAT.title} in ASE", "µs an atom", "Times faster", "MB an atom"], rivals),
            Table(["`ferrule potential`", "Seconds", "The maker's file, MB", "Bundle, MB"], loads),
        ]
    )
