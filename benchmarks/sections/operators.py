"""Every operator of the native engine, as times faster than plain torch on one core."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import multiprocessing
import os
import re
import resource
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterator, NamedTuple
from unittest import mock

from harness.callers import race
from harness.report import Report, Table, at_least, figure
from harness.settings import Settings

import ferrule
from ferrule._native import NeedsExamples
from ferrule._native.ahead import Ahead

if TYPE_CHECKING:
    from harness.operators import Case, Trial

GOAL_LEAST, GOAL_MEAN = 0.9, 2
#: Large inputs take torch this long, or have this many elements.
LARGE_SECONDS, LARGE_ELEMENTS = 1e-3, 200_000
HEAP_BYTES = 1 << 29
#: Beyond this torch fails, as in its gradient of a tall `pinv`, and the column is left out.
MOST_BYTES = 8 << 30
#: More at once would compete for memory and the shared cache.
MOST_CORES = 2
#: In the report. Every case is printed as it ends.
MOST_LISTED = 15
#: The share of all cases that a quick run takes.
QUICK_STRIDE = 80
#: A contender's turn lasts this long. A case that seems slow gets more turns, to be sure.
TURN_SECONDS, FEW_ROUNDS = 2e-4, 2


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
    cases = operators.tested_cases()
    guessed = {rule: operators.guessed_case(rule) for rule in operators.rules_without(cases)}
    cases += filter(None, guessed.values())
    unreached = [rule for rule, case in guessed.items() if case is None]
    cases = [case for case in cases if re.search(settings.only_operators, case.name)]
    gains = dict(_sweep(cases[:: QUICK_STRIDE if settings.quick else 1], settings))
    least = {name: min(found.values()) for name, found in gains.items() if found}
    slow = sorted((name for name in least if least[name] < GOAL_LEAST), key=least.__getitem__)
    return Report(
        [
            _summary(list(gains.values())),
            Table(["The slowest", *COLUMNS], [_cells(x, gains[x]) for x in slow[:MOST_LISTED]]),
            Table(["Rules that no case reaches"], [[", ".join(unreached)]] if unreached else []),
        ]
    )


def _sweep(cases: list[Case], settings: Settings) -> list[tuple[str, dict[str, float]]]:
    """Most of the time goes to compiling, so each of a few cores takes a share of the cases."""
    cores = sorted(os.sched_getaffinity(0))[-MOST_CORES:]
    forking = multiprocessing.get_context("fork")  # Cases cannot be pickled.
    numbers = forking.Value("i", 0)

    def work(core: int, answers: Any) -> None:
        os.sched_setaffinity(0, {core})
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        _keep_freed_memory()
        found = []
        with _compiling_only_for_calls():
            while (number := _take_next(numbers)) < len(cases):
                found.append((cases[number].name, dict(_gains(cases[number], settings))))
                print(*_cells(*found[-1]), sep="\t", file=sys.stderr)
        answers.send(found)

    pipes = []
    for core in cores:
        reader, writer = forking.Pipe(duplex=False)
        forking.Process(target=work, args=(core, writer), daemon=True).start()
        writer.close()  # So a worker that dies ends the run with an error.
        pipes.append(reader)
    return [each for reader in pipes for each in reader.recv()]


def _take_next(counter: Any) -> int:
    with counter.get_lock():
        counter.value += 1
        return counter.value - 1


@contextlib.contextmanager
def _compiling_only_for_calls() -> Iterator[None]:
    """A load would compile for ten or so likely calls. A call gets the same plan without that."""
    unguessed = mock.patch.object(Ahead, "_add_guessed", return_value=NeedsExamples("no guess"))
    with unguessed, mock.patch.dict(os.environ, FERRULE_PLAN_CACHE="off"):
        yield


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
    # Freed blocks are not always taken again at once, and new ones must bring no page faults.
    bytearray(b"x") * HEAP_BYTES


def _gains(case: Case, settings: Settings) -> Iterator[tuple[str, float]]:
    """For each column in whose form both torch and the native engine take the case."""
    from harness import operators

    trials: dict[tuple[str, str], Trial] = {}
    with contextlib.ExitStack() as stack:
        models = Models(stack)
        for name, column in COLUMNS.items():
            try:
                form = column.way, column.dtype
                trial = trials[form] = trials.get(form) or operators.Trial(case, *form)
                if column.is_large and not settings.quick:
                    _enlarge(trial)
                plain = trial.gradient() if column.is_gradient else trial.delivery()
                traced = trial.traced(column.is_fixed)
            except Exception:  # torch refuses in many ways
                continue
            try:
                ours = _call_of(models.load(traced, column.dtype), trial, column)
                yield name, _gain({"torch": Timed(plain), "Ferrule": Timed(ours)}, settings)
            except (ferrule.Error, RuntimeError) as error:  # The second is torch's, for memory.
                print(f"Leaving out {case.name}: {str(error).splitlines()[0]}", file=sys.stderr)


class Models:
    """Those of one case. Columns whose traces have the same code share a model."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack, self._folder = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._loaded: dict[tuple[str, str], ferrule.Model] = {}

    def load(self, traced: Any, dtype: str) -> ferrule.Model:
        code, constants = traced.code_with_constants
        key = f"{code}{constants.const_mapping}", dtype
        if key not in self._loaded:
            traced.save(path := str(self._folder / f"{len(self._loaded)}.pt"))
            model = ferrule.load(path, engine="native", threads=1, seed=1)
            self._loaded[key] = self._stack.enter_context(model)
        return self._loaded[key]


def _call_of(model: ferrule.Model, trial: Trial, column: Column) -> Callable[[], Any]:
    arrays = tuple(each.numpy() for each in trial.inputs)
    if not column.is_gradient:
        return functools.partial(model, *arrays)
    return functools.partial(model.gradient, _lone(arrays), _lone(model(*arrays)))


def _lone(arrays: Any) -> Any:
    return arrays[0] if isinstance(arrays, tuple) and len(arrays) == 1 else arrays


def _gain(contenders: dict[str, Timed], settings: Settings) -> float:
    best = race(contenders, min(FEW_ROUNDS, settings.rounds), TURN_SECONDS)
    if best["torch"] < best["Ferrule"]:
        again = race(contenders, min(2 * FEW_ROUNDS, settings.rounds), TURN_SECONDS)
        best = {name: min(best[name], again[name]) for name in best}
    return best["torch"] / best["Ferrule"]


def _enlarge(trial: Trial) -> None:
    while not trial.is_large:
        seconds = min(Timed(trial.forward).time() for _ in range(2))
        elements = max(each.numel() for each in trial.inputs)
        share = max(seconds / LARGE_SECONDS, elements / LARGE_ELEMENTS)
        trial.is_large = share > 1
        if not trial.is_large:
            trial.grow(8 if share < 1 / 64 else 2)
