"""`ferrule ipu-check`: tries on real hardware all that the IPU engine assumes of the Poplar SDK."""

from __future__ import annotations

import argparse
import functools
import os
import tempfile
from typing import Any, Callable

import numpy as np

import ferrule
from ferrule import popef
from ferrule._base.errors import Error, Status, check, describe
from ferrule._engines.row_probe import has_same_rows
from ferrule._host import imports
from ferrule.capi import ffi, lib

_MICRO_BATCH, _FEATURES = 4, 8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--iterations", type=int, default=3)
    parser.add_argument("--replicas", type=int, default=1, help="needs as many free IPUs")


def _model() -> Any:
    torch = imports.require_torch()

    class Check(torch.nn.Module):  # type: ignore[name-defined]
        """Its inputs have one shape, and so have its outputs, so that a swap shows."""

        def __init__(self) -> None:
            super().__init__()
            self.layer = torch.nn.Linear(_FEATURES, _FEATURES)

        def forward(self, first, second):  # type: ignore[no-untyped-def]
            hidden = torch.tanh(self.layer(first)) - 2 * second
            return hidden, hidden * first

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
        for name, step in steps.items():
            try:
                with imports.undisturbed():
                    print(f"{'ok':8}{name:16}{step()}", flush=True)
            except Exception as error:
                print(f"{'FAILED':8}{name:16}{describe(error)}")
                return 1
    return 0
