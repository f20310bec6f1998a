"""Time a call of a potential with its forces, and the worst call while the edge count changes."""

from __future__ import annotations

import contextlib
import functools
import shutil
import statistics
from pathlib import Path
from typing import Iterator

from harness import programs
from harness.callers import Caller, Contender, race, require_agreement
from harness.peers import LIBTORCH_AT_ITS_BEST
from harness.products import FOLDER, product
from harness.report import Headline, Report, Table, at_least, figure
from harness.settings import Settings
from harness.workloads import Arrays, Workload

from ferrule._engines import inductor

#: Times faster than libtorch at its best.
GOAL = 1.5
BASELINE = "libtorch at its best"
HEADLINE = "inductor engine"
STEPS = 12
CACHE = FOLDER / "cache"


def prepare(settings: Settings) -> None:
    engine = sorted(Path(inductor.__file__).parent.glob("*.py"))
    for workload in settings.potentials:
        ingredients = [workload.torchscript(), *engine, *(way[0] for way in _ways().values())]
        product(f"{workload.name}.compiled", ingredients, functools.partial(_compile, workload))


def _compile(workload: Workload, marker: Path) -> None:
    shutil.rmtree(CACHE / "inductor", ignore_errors=True)
    with contextlib.ExitStack() as stack:
        for contender in _open(workload, stack).values():
            contender.time()
    marker.touch()


def measure(settings: Settings) -> Report:
    rows, headlines = [], []
    for workload in settings.potentials:
        with contextlib.ExitStack() as stack:
            contenders = _open(workload, stack)
            best = race(contenders, settings.rounds)
            require_agreement(workload.name, contenders)
            case = f"{workload.name.title()} with forces, {workload.batches[0]} atoms, {HEADLINE}"
            headlines.append(Headline(case, best[HEADLINE], best[BASELINE]))
            changing: dict[str, list[float]] = {name: [] for name in contenders}
            for arrays in _fewer_edges(workload, 2 if settings.quick else STEPS):
                for name, contender in contenders.items():
                    changing[name].append(contender.bind(*arrays).time())
                require_agreement(f"{workload.name} with fewer edges", contenders)
            for name, contender in contenders.items():
                gain = best[BASELINE] / best[name]
                times = best[name], statistics.median(changing[name]), max(changing[name])
                rows.append(
                    [
                        name,
                        at_least(gain, GOAL) if "inductor" in name else figure(gain),
                        *(figure(1e3 * seconds) for seconds in times),
                        figure(contender.caller.megabytes("VmHWM")),
                    ]
                )
    header = [
        "allegro 96",
        "Times faster",
        "ms a call",
        "Changing edges: median",
        "Worst",
        "Peak MB",
    ]
    return Report([Table(header, rows)], headlines)


def _ways() -> dict[str, tuple[Path, str]]:
    """The program and the engine of each contender."""
    ferrule = programs.ferrule_program()
    torch_api = programs.ferrule_program("torch_api_caller.f90")
    return {
        BASELINE: (programs.libtorch_program(), "torch"),
        "libtorch, CP2K's settings": (programs.libtorch_program(), "torch"),
        "torch engine": (ferrule, "torch"),
        "inductor engine": (ferrule, "inductor"),
        "inductor engine, `torch_api`": (torch_api, "inductor"),
    }


def _open(workload: Workload, stack: contextlib.ExitStack) -> dict[str, Contender]:
    arrays = workload.arrays(workload.batches[0])
    contenders = {}
    for name, (program, engine) in _ways().items():
        env = {"FERRULE_ENGINE": engine, "FERRULE_CACHE": str(CACHE)}
        env.update(LIBTORCH_AT_ITS_BEST if name == BASELINE else {})
        caller = stack.enter_context(Caller(program, env=env))
        contender = caller.open(workload.torchscript(), engine=engine, is_potential=True)
        contenders[name] = contender.bind(*arrays)
    return contenders


def _fewer_edges(workload: Workload, steps: int) -> Iterator[tuple[Arrays, Arrays]]:
    """Another edge count each step, within 1% of the stored one, as in molecular dynamics."""
    inputs, outputs = workload.arrays(workload.batches[0])
    for step in range(1, steps + 1):
        dropped = 17 * step % 47
        edges = {
            "edge_index": inputs["edge_index"][:, dropped:],
            "edge_cell_shift": inputs["edge_cell_shift"][dropped:],
        }
        yield {**inputs, **edges}, outputs
