"""Drives the Fortran callers, which do the timing. Each is a process of its own, so that none sees
another's allocator or libtorch settings, and each sleeps while another is timed."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Mapping

import numpy as np

from harness.workloads import Arrays

_TOLERANCES = {"float32": 1e-4, "float64": 1e-11}
_COLD_BYTES = 256_000_000


class Caller(contextlib.AbstractContextManager):
    """A running program that is built on callers/serving.f90, bound to `cores` cores."""

    def __init__(self, program: Path, cores: int = 1, env: Mapping[str, str] | None = None) -> None:
        self.name = program.name
        self.scratch = tempfile.TemporaryDirectory()
        self._opened = 0
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(allowed)[-cores:])  # for the child to inherit
        try:
            self.process = subprocess.Popen(
                [program],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env={**os.environ, "OMP_NUM_THREADS": str(cores), **(env or {})},
            )
        finally:
            os.sched_setaffinity(0, allowed)

    def __exit__(self, error_type: object, *details: object) -> None:
        if error_type:
            self.process.kill()
        self.process.communicate()
        self.scratch.cleanup()

    def ask(self, *lines: object) -> float:
        """Send one command, and return the seconds that it took."""
        print(*lines, sep="\n", file=self.process.stdin, flush=True)
        for reply in self.process.stdout:
            if reply.startswith("seconds"):
                return float(reply.split()[1])
        raise SystemExit(f"{self.name} ended with status {self.process.wait()} at: {lines}")

    def open(
        self,
        model: Path | str,
        style: str = "reversed",
        engine: str = "native",
        threads: int = 1,
        is_potential: bool = False,
    ) -> Contender:
        self._opened += 1
        self.ask(f"open {self._opened} 0", f"{style} {engine} {threads} {is_potential}", model)
        return Contender(self, self._opened, "F" if style == "same" else "C")

    def megabytes(self, field: str = "VmRSS") -> float:
        """Resident memory: VmRSS for now, or VmHWM for the peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6

    def reset_peak(self) -> None:
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")


class Contender:
    """One model, loaded in a caller. `order` is that of its arrays in memory."""

    def __init__(self, caller: Caller, number: int, order: str) -> None:
        self.caller = caller
        self.number = number
        self.order = order
        self._outputs: Arrays = {}

    def bind(self, inputs: Arrays, outputs: Arrays) -> Contender:
        lines: list[object] = []
        for arrays in (inputs, outputs):
            lines.append(len(arrays))
            for key, array in arrays.items():
                self._file(key).write_bytes(array.tobytes(self.order))
                extents = array.shape if self.order == "F" else array.shape[::-1]
                lines += [" ".join(map(str, (key, array.dtype, array.ndim, *extents)))]
                lines += [self._file(key)]
        self.caller.ask(f"bind {self.number} 0", *lines)
        self._outputs = outputs
        return self

    def time(self, calls: int = 1) -> float:
        """The mean seconds of that many calls."""
        return self.caller.ask(f"time {self.number} {calls}") / calls

    def time_cold(self) -> float:
        """One call, after other work on its core has filled the caches, as a simulation's does."""
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, os.sched_getaffinity(self.caller.process.pid))
        try:
            np.ones(_COLD_BYTES // 8).sum()
        finally:
            os.sched_setaffinity(0, allowed)
        return self.time()

    def outputs(self) -> Arrays:
        self.caller.ask(f"save {self.number} 0")
        return {
            key: np.fromfile(self._file(key), like.dtype).reshape(like.shape, order=self.order)
            for key, like in self._outputs.items()
        }

    def _file(self, key: str) -> Path:
        return Path(self.caller.scratch.name, f"{self.number}-{key}")


def race(
    contenders: Mapping[str, Contender], rounds: int, slice_seconds: float = 0.01
) -> dict[str, float]:
    """The best seconds a call of each, over rounds in which they take turns."""
    calls = {}
    for name, contender in contenders.items():
        contender.time(3)  # TorchScript profiles and optimises in its first calls.
        count = 1
        while (seconds := contender.time(count)) * count < slice_seconds / 10:
            count *= 10
        calls[name] = round(slice_seconds / seconds)
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, contender in contenders.items():
            if calls[name]:
                contender.time()  # The one before has emptied the caches.
            best[name] = min(best[name], contender.time(calls[name] or 1))
    return best


def require_agreement(label: str, contenders: Mapping[str, Contender], exempt: float = 0) -> None:
    """End the run unless all have the outputs of the first, relative to each one's magnitude.
    `exempt` is the share of the elements that may differ."""
    first, *others = contenders
    expected = contenders[first].outputs()
    for name in others:
        for key, found in contenders[name].outputs().items():
            errors = np.abs(found - expected[key]) / np.abs(expected[key]).max()
            error = np.quantile(errors, 1 - exempt, method="higher") if exempt else errors.max()
            if not error <= _TOLERANCES[found.dtype.name]:
                raise SystemExit(
                    f'{label}: "{key}" of {name} is off that of {first} by {error:.1e}'
                )
