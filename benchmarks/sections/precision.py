"""Time the wide networks with precision="bfloat16", beside OpenVINO as it comes."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import numpy as np
from harness import programs
from harness.callers import Caller, Contender, race
from harness.peers import OPENVINO, peer_programs
from harness.report import Report, Table, at_least, figure
from harness.settings import Settings

#: Times faster than OpenVINO.
GOALS = {
    "convection": {384: 1.3},
    "climsim": {16: 1.3, 384: 1.0},
    "ocean": {84: 0.95},
    "stencil": {264: 1.4},
    "unet": {128: 1.4},
    "les": {36: 1.3},
    "lstm": {384: 1.4},
    "transformer": {384: 1.8},
}
EXACT, ROUNDED = "Ferrule", "with bfloat16"
MOST_ERROR = 0.05


def _cases(settings: Settings) -> Iterator[tuple[Any, int, Any]]:
    """Each workload with a size, and the ONNX file for that."""
    for workload in (*settings.dense, *settings.layered):
        for size in sorted(GOALS.get(workload.name, {}).keys() & settings.batches(workload)):
            yield workload, size, workload.onnx(*[size] if workload in settings.layered else [])


def prepare(settings: Settings) -> None:
    for workload, _, _ in _cases(settings):
        programs.ferrule_program(), peer_programs(), workload.torchscript()


def measure(settings: Settings) -> Report:
    cases, rows = list(_cases(settings)), []
    if not cases:
        return Report()
    with contextlib.ExitStack() as stack:
        callers = {
            name: stack.enter_context(Caller(programs.ferrule_program(), env=env))
            for name, env in (
                (EXACT, {"FERRULE_PRECISION": "model"}),
                (ROUNDED, {"FERRULE_PRECISION": "bfloat16"}),
            )
        }
        if peer := peer_programs().get(OPENVINO):
            callers[OPENVINO] = stack.enter_context(Caller(peer, env={"BASELINE_ROUNDS": "1"}))
        for workload, size, onnx in cases:
            contenders = {
                name: caller.open(onnx if name == OPENVINO else workload.torchscript())
                for name, caller in callers.items()
            }
            for contender in contenders.values():
                contender.bind(*workload.arrays(size))
            rows.append(_row(workload.name, size, contenders, settings.rounds))
    errors = [f"Error {name}" for name in (ROUNDED, "of OpenVINO")]
    columns = ["µs a call", EXACT, ROUNDED, OPENVINO, *errors, "Times faster than OpenVINO"]
    return Report([Table(columns, rows)])


def _row(name: str, size: int, contenders: dict[str, Contender], rounds: int) -> list[str]:
    best = race(contenders, rounds)
    found = {key: each.outputs()["output"] for key, each in contenders.items()}
    errors = {
        k: np.abs(x - found[EXACT]).max() / np.abs(found[EXACT]).max() for k, x in found.items()
    }
    if not errors[ROUNDED] <= MOST_ERROR:
        raise SystemExit(f"{name} {size}: bfloat16 is off by {errors[ROUNDED]:.1e}")
    return [
        f"{name} {size}",
        *(figure(1e6 * best[key]) if key in best else "" for key in (EXACT, ROUNDED, OPENVINO)),
        *(f"{errors[key]:.0e}" if key in best else "" for key in (ROUNDED, OPENVINO)),
        at_least(best[OPENVINO] / best[ROUNDED], GOALS[name][size]) if OPENVINO in best else "",
    ]
