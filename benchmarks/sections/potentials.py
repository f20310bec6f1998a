"""Time potentials with their forces while the edge count changes, and on large systems."""

from __future__ import annotations

import contextlib
import shutil
import statistics
import time
from pathlib import Path
from typing import Iterator

from harness import programs
from harness.callers import Caller, Contender, require_agreement
from harness.peers import LIBTORCH_AT_ITS_BEST
from harness.products import FOLDER
from harness.report import Headline, Report, Table, at_least, at_most, figure
from harness.settings import Settings
from harness.workloads import Arrays, Potential

BASELINE, USUAL = "libtorch at its best", "libtorch, CP2K's settings"
NATIVE, THREADED = "Ferrule", "two threads"
STEPS = 12
#: Copies of the box: for ten thousand atoms, and for as many as libtorch is given.
LARGE, MIDDLING = 104, 4
CACHE = FOLDER / "cache" / "potentials"


def prepare(settings: Settings) -> None:
    for way in _ways() if settings.potentials else ():
        _program(way)


def measure(settings: Settings) -> Report:
    speeds, sizes, headlines = [], [], []
    for potential in settings.potentials:
        shutil.rmtree(CACHE, ignore_errors=True)
        first_load = _first_load(potential)
        times = _changing_edges(potential, settings)
        baseline, native = times[BASELINE], times[NATIVE]
        case = f"{potential.title} with forces, {potential.batches[0]} atoms"
        headlines.append(Headline(case, native, baseline))
        speeds.append(
            [
                potential.name,
                *(figure(1e3 * seconds) for way, seconds in times.items() if way != THREADED),
                at_least(baseline / native, potential.goal),
                at_least(native / times[THREADED], 1.8),
                at_most(first_load, 20),
            ]
        )
        sizes.append(_large_system(potential, native, settings))
    ways = [name for name in _ways() if name != THREADED]
    speed = ["ms a call", *ways, "Times faster", "Gain from threads=2", "First load, s"]
    size = ["Large system", "Atoms", "Time an atom, over 96 atoms'", "kB an atom"]
    size += ["libtorch's", "Share of that"]
    return Report([Table(speed, speeds), Table(size, sizes)], headlines)


def _ways() -> dict[str, tuple[str, str, int]]:
    """The caller, the engine and the threads of each contender."""
    return {
        BASELINE: ("libtorch", "torch", 1),
        USUAL: ("libtorch", "torch", 1),
        "torch engine": ("ferrule_caller.f90", "torch", 1),
        "torch_api": ("torch_api_caller.f90", "native", 1),
        NATIVE: ("ferrule_caller.f90", "native", 1),
        THREADED: ("ferrule_caller.f90", "native", 2),
    }


def _program(way: str) -> Path:
    source = _ways()[way][0]
    return programs.libtorch_program() if source == "libtorch" else programs.ferrule_program(source)


def _start(way: str, stack: contextlib.ExitStack) -> Caller:
    _, engine, threads = _ways()[way]
    env = {"FERRULE_ENGINE": engine, "FERRULE_CACHE": str(CACHE)}
    env.update(LIBTORCH_AT_ITS_BEST if way == BASELINE else {})
    return stack.enter_context(Caller(_program(way), cores=threads, env=env))


def _open(potential: Potential, way: str, caller: Caller) -> Contender:
    _, engine, threads = _ways()[way]
    contender = caller.open(potential.torchscript(), "reversed", engine, threads, is_potential=True)
    contender.bind(*potential.arrays(potential.batches[0])).time()
    return contender


def _first_load(potential: Potential) -> float:
    """Seconds from an empty cache to the first result."""
    with contextlib.ExitStack() as stack:
        caller, start = _start(NATIVE, stack), time.perf_counter()
        _open(potential, NATIVE, caller)
        return time.perf_counter() - start


def _changing_edges(potential: Potential, settings: Settings) -> dict[str, float]:
    """The median seconds of a step. The contenders take turns."""
    with contextlib.ExitStack() as stack:
        contenders = {way: _open(potential, way, _start(way, stack)) for way in _ways()}
        times: dict[str, list[float]] = {way: [] for way in contenders}
        for contender in () if settings.quick else contenders.values():
            contender.time(3)  # TorchScript profiles and optimises in its first calls.
        for arrays in _fewer_edges(potential, 1 if settings.quick else STEPS):
            for way, contender in contenders.items():
                times[way].append(contender.bind(*arrays).time())
            require_agreement(potential.name, contenders)
    return {way: statistics.median(seconds) for way, seconds in times.items()}


def _fewer_edges(potential: Potential, steps: int) -> Iterator[tuple[Arrays, Arrays]]:
    """Another edge count each step, within 2% of the stored one, as in molecular dynamics."""
    inputs, outputs = potential.arrays(potential.batches[0])
    for step in range(1, steps + 1):
        dropped = 17 * step % 47
        edges = {
            "edge_index": inputs["edge_index"][:, dropped:],
            "edge_cell_shift": inputs["edge_cell_shift"][dropped:],
        }
        yield {**inputs, **edges}, outputs


def _growth(potential: Potential, way: str, copies: int) -> tuple[float, float]:
    """The seconds of a call on that many boxes, and the kB that each added atom takes."""
    atoms = potential.batches[0]
    with contextlib.ExitStack() as stack:
        caller = _start(way, stack)
        contender = _open(potential, way, caller)
        caller.reset_peak()
        contender.time()
        before = caller.megabytes("VmHWM")
        contender.bind(*potential.arrays(copies * atoms))
        seconds = min(contender.time() for _ in range(2))
        return seconds, 1e3 * (caller.megabytes("VmHWM") - before) / ((copies - 1) * atoms)


def _large_system(potential: Potential, small_seconds: float, settings: Settings) -> list[str]:
    copies = 2 if settings.quick else LARGE
    seconds, memory = _growth(potential, NATIVE, copies)
    _, libtorch = _growth(potential, USUAL, min(copies, MIDDLING))
    return [
        potential.name,
        f"{copies * potential.batches[0]:,}",
        at_most(seconds / copies / small_seconds, 1.2),
        figure(memory),
        figure(libtorch),
        at_most(100 * memory / libtorch, 10, "%"),
    ]
