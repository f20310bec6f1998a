"""`ferrule ipu-check`: tries on real hardware all that the IPU engine assumes of the Poplar SDK."""

from __future__ import annotations

import argparse
import functools
import os
import tempfile
import time
from typing import Any, Callable

import numpy as np

import ferrule
from ferrule import popef
from ferrule._base.errors import Error, Status, check, describe
from ferrule._engines.row_probe import has_same_rows
from ferrule._host import imports
from ferrule._values.batching import Schedule
from ferrule.capi import ffi, lib

_MICRO_BATCH, _FEATURES = 4, 8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--iterations", type=int, default=3)
    parser.add_argument("--replicas", type=int, default=1, help="needs as many free IPUs")


def _model() -> Any:
    torch = imports.require_torch()

    class Check(torch.nn.Module):  # type: ignore[name-defined]
        """Its inputs have one shape, and so have its outputs, so that a swap shows.

        The outputs are not in the order of their operators' names, one is repeated, and the last
        is a constant.
        """

        def __init__(self) -> None:
            super().__init__()
            self.layer = torch.nn.Linear(_FEATURES, _FEATURES)

        def forward(self, first, second):  # type: ignore[no-untyped-def]
            hidden = torch.tanh(self.layer(first)) - 2 * second
            return hidden, hidden * first, first + 10, hidden, torch.ones(first.shape)

    return Check()


def _count() -> str:
    count = ffi.new("int32_t *")
    check(lib.ferrule_ipu_count(count))
    return f"ferrule_ipu_count is {count[0]}"


def _export(model: Any, path: str, arguments: argparse.Namespace) -> str:
    example = np.ones((_MICRO_BATCH, _FEATURES), "float32")
    schedule = {"iterations": arguments.iterations, "replicas": arguments.replicas}
    done = ferrule.export(model, (example, example), path, target="ipu", **schedule)
    return f"{done.rows} rows at a time"


def _read(path: str) -> str:
    reader = popef.Reader()
    reader.parseFile(path)
    anchors = popef.Model(reader).metadata.anchors()
    return ", ".join(f"{anchor.name()} {anchor.tensorInfo().shape()}" for anchor in anchors)


def _compare(model: Any, path: str, device: str, rows: int) -> str:
    torch, sizes = imports.require_torch(), (rows, 1, 10 * rows + 1)

    def in_torch(arrays: Any) -> Any:
        return model(*map(torch.from_numpy, arrays))

    with ferrule.load(path, device=device, engine="auto") as loaded:
        for size in sizes:
            inputs = list(np.random.default_rng(size).random((2, size, _FEATURES), "float32"))
            if not has_same_rows(loaded(*inputs), in_torch(inputs), in_torch, inputs):
                raise Error(Status.MODEL, f"the results for {size} rows differ from torch's")
    return f"batches of {sizes} agree with torch"


def _require_close(found: Any, expected: Any, what: str) -> None:
    if found.shape != expected.shape or not np.allclose(found, expected, rtol=1e-3, atol=1e-4):
        raise Error(Status.MODEL, f"{what} differ from torch's")


def _check_mode(path: str, mode: str, replicas: int) -> str:
    torch = imports.require_torch()
    inputs = np.random.default_rng(0).random((4, replicas * _MICRO_BATCH, _FEATURES), "float32")
    steps = torch.tanh(torch.from_numpy(inputs)).numpy()
    expected = {"final": steps[-1], "sum": steps.sum(0), "every_n": np.concatenate(steps[1::2])}
    ferrule.export(
        torch.nn.Tanh(),
        inputs[0, :_MICRO_BATCH],
        path,
        target="ipu",
        iterations=len(inputs),
        replicas=replicas,
        output_mode=mode,
        output_period=2 if mode == "every_n" else 1,
    )
    with ferrule.load(path, device="ipu", engine="auto") as loaded:
        _require_close(loaded(np.concatenate(inputs)), expected[mode], "the results")
    return f"{len(inputs)} iterations agree with torch"


def _check_state(path: str) -> str:
    """`ferrule.export` refuses state, so PopTorch compiles this model by itself."""
    from ferrule._graphcore.export import graphcore

    torch, poptorch = imports.require_torch(), graphcore.require_poptorch()
    ones = torch.ones(_MICRO_BATCH, _FEATURES)

    class Counter(torch.nn.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):  # type: ignore[no-untyped-def]
            self.calls.add_(1)
            return (x * self.calls,)

    executor = poptorch.inferenceModel(Counter(), graphcore.options_for(poptorch, Schedule(1, 1)))
    executor.compileAndExport(path, ones, export_model=False)
    with ferrule.load(path, device="ipu", engine="auto") as loaded:
        for when in ("after loading", "after reset_state"):
            for calls in (1, 2, 3):
                _require_close(loaded(ones.numpy()), calls * ones.numpy(), f"the counts {when}")
                time.sleep(0.02)  # A device that ran on while the host is busy would count more.
            loaded.reset_state()
    return "the calls of a counter, and its reset, agree with torch"


def run(arguments: argparse.Namespace) -> int:
    model, rows = _model(), _MICRO_BATCH * arguments.iterations * arguments.replicas
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "check.popef")
        steps: dict[str, Callable[[], str]] = {
            "count": _count,
            "compile": functools.partial(_export, model, path, arguments),
            "read": functools.partial(_read, path),
            "twin": functools.partial(_compare, model, path, "cpu", rows),
            "ipu": functools.partial(_compare, model, path, "ipu", rows),
            "after release": functools.partial(_compare, model, path, "ipu", rows),
        }
        for mode in ("final", "sum", "every_n"):
            file = os.path.join(folder, f"{mode}.popef")
            steps[f"mode {mode}"] = functools.partial(_check_mode, file, mode, arguments.replicas)
        steps["state"] = functools.partial(_check_state, os.path.join(folder, "state.popef"))
        for name, step in steps.items():
            try:
                with imports.undisturbed():
                    print(f"{'ok':8}{name:16}{step()}", flush=True)
            except Exception as error:
                print(f"{'FAILED':8}{name:16}{describe(error)}")
                return 1
    return 0
