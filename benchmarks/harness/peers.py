"""The runtimes that Ferrule is measured beside, each at its best."""

from __future__ import annotations

import contextlib
import importlib.util
from pathlib import Path

from harness import programs
from harness.callers import Caller, Contender

ONNX_RUNTIME, OPENVINO = "ONNX Runtime", "OpenVINO"

#: By default glibc gives large freed blocks back to the kernel, and every call faults them in.
LIBTORCH_AT_ITS_BEST = {
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
}


def peer_programs() -> dict[str, Path]:
    """The callers of the installed runtimes that take ONNX files, by name."""
    found = {ONNX_RUNTIME: programs.onnxruntime_program()}
    if importlib.util.find_spec("openvino"):
        found[OPENVINO] = programs.openvino_program()
    return found


class Peers:
    """A running caller for each of `peer_programs()`, until `stack` closes."""

    def __init__(self, stack: contextlib.ExitStack, cores: int = 1) -> None:
        self._cores = cores
        self._callers = {
            name: stack.enter_context(Caller(program, cores))
            for name, program in peer_programs().items()
        }

    def open(self, onnx: Path, dtype: str = "float32") -> dict[str, Contender]:
        """OpenVINO is left out of a model in float64, which it would compute in float32."""
        return {
            name: caller.open(onnx, threads=self._cores)
            for name, caller in self._callers.items()
            if name != OPENVINO or dtype == "float32"
        }
