"""Every operator of the native engine, as times faster than plain torch on one core."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from harness.callers import race
from harness.report import Report, Table, at_least, figure
from harness.settings import Settings

import ferrule

if TYPE_CHECKING:
    from harness.operators import Case, Trial

GOAL_LEAST, GOAL_MEAN = 0.9, 2
#: Large inputs take torch this long, or have this many elements.
LARGE_SECONDS, LARGE_ELEMENTS = 1e-3, 200_000
#: The most cases in the table of the slowest, and the share of all that a quick run takes.
LISTED, QUICK_STRIDE = 30, 80


class Column(NamedTuple):
    way: str = "tall"
    is_large: bool = True
    dtype: str = "float32"
    is_fixed: bool = False
    is_gradient: bool = False


#: Each differs from "Many rows" in one respect.
COLUMNS = {
    "Small": Column(is_large=False),
    "Many rows": Column(),
    "Long rows": Column(way="wide"),
    "float64": Column(dtype="float64"),
    "Fixed shapes": Column(is_fixed=True),
    "Gradient": Column(is_gradient=True),
}


@dataclass
class Timed:
    """A contender in this process. The thread's CPU time leaves out what other programs do."""

    call: Callable[[], Any]

    def time(self, calls: int = 1) -> float:
        start = time.thread_time()
        for _ in range(calls):
            self.call()
        return (time.thread_time() - start) / calls


def prepare(settings: Settings) -> None:
    """Its models are too many to keep."""


def measure(settings: Settings) -> Report:
    import torch
    from harness import operators

    torch.set_num_threads(1)
    _keep_freed_memory()
    cases = operators.tested_cases()
    guessed = {rule: operators.guessed_case(rule) for rule in operators.rules_without(cases)}
    cases += filter(None, guessed.values())
    unreached = [rule for rule, case in guessed.items() if case is None]
    cases = [case for case in cases if re.search(settings.only_operators, case.name)]
    gains = {}
    for case in cases[:: QUICK_STRIDE if settings.quick else 1]:
        found = {name: _gain(case, column, settings) for name, column in COLUMNS.items()}
        gains[case.name] = {name: gain for name, gain in found.items() if gain is not None}
        print(*_cells(case.name, gains[case.name]), sep="\t", file=sys.stderr)
    slowest = sorted(filter(gains.get, gains), key=lambda name: min(gains[name].values()))
    return Report(
        [
            _summary(list(gains.values())),
            Table(["The slowest", *COLUMNS], [_cells(n, gains[n]) for n in slowest[:LISTED]]),
            Table(["Rules that no case reaches"], [[", ".join(unreached)]] if unreached else []),
        ]
    )


def _cells(name: str, gains: dict[str, float]) -> list[str]:
    code = name.replace("|", "\\|")
    return [f"`{code}`", *(figure(gains[each]) if each in gains else "" for each in COLUMNS)]


def _summary(gains: list[dict[str, float]]) -> Table:
    rows = []
    for name in COLUMNS:
        if found := [each[name] for each in gains if name in each]:
            mean = at_least(statistics.geometric_mean(found), GOAL_MEAN)
            slow = str(sum(gain < GOAL_LEAST for gain in found))
            rows.append([name, str(len(found)), mean, at_least(min(found), GOAL_LEAST), slow])
    return Table(["Inputs", "Cases", "Geometric mean", "Least", f"Below {GOAL_LEAST}"], rows)


def _keep_freed_memory() -> None:
    """LIBTORCH_AT_ITS_BEST, for a process that has already started."""
    trim_threshold, mmap_max = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)


def _gain(case: Case, column: Column, settings: Settings) -> float | None:
    """None if torch or the native engine does not take the case in this form."""
    from harness import operators

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        try:
            trial = operators.Trial(case, column.way, column.dtype)
            smallest = [each.numpy() for each in trial.inputs]
            while column.is_large and not settings.quick and not _is_large(trial):
                trial.grow()
            path = trial.save(Path(folder), column.is_fixed)
            plain = trial.gradient() if column.is_gradient else trial.delivery()
        except Exception:  # torch refuses in many ways
            return None
        arrays = tuple(each.numpy() for each in trial.inputs)
        try:
            model = stack.enter_context(ferrule.load(path, engine="native", threads=1, seed=1))
            if column.way == "tall":
                # The first call's shapes are compiled for, which is quicker if they are small.
                with contextlib.suppress(ferrule.Error):
                    model(*smallest)
            ours = functools.partial(model, *arrays)
            if column.is_gradient:
                ours = functools.partial(model.gradient, arrays, ours())
            best = race({"torch": Timed(plain), "Ferrule": Timed(ours)}, settings.rounds, 1e-3)
        except ferrule.Error as error:
            print(f"Leaving out {case.name}: {str(error).splitlines()[0]}", file=sys.stderr)
            return None
    return best["torch"] / best["Ferrule"]


def _is_large(trial: Trial) -> bool:
    seconds = min(Timed(trial.forward).time() for _ in range(3))
    return seconds > LARGE_SECONDS or max(each.numel() for each in trial.inputs) > LARGE_ELEMENTS
