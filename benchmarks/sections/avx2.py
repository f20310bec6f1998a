"""Time the wide networks with AVX2 alone, as on Zen 2 and 3, beside OpenVINO with the same."""

from __future__ import annotations

import platform

from harness.beside_openvino import Result, prepare_races, races
from harness.callers import require_agreement
from harness.peers import OPENVINO
from harness.report import Report, Table, at_least, figure
from harness.settings import Settings

#: Times faster than OpenVINO.
GOALS = {
    "convection": {384: 1.05},
    "climsim": {16: 1.07, 384: 1.01},
    "ocean": {84: 1.0},
    "stencil": {264: 1.12},
    "unet": {128: 1.66},
    "les": {36: 1.13},
    "lstm": {384: 1.64},
    "transformer": {384: 1.4},
}
ENVIRONMENTS = {
    "Ferrule": {"FERRULE_KERNELS": "avx2"},
    OPENVINO: {"ONEDNN_MAX_CPU_ISA": "AVX2"},
}


def prepare(settings: Settings) -> None:
    prepare_races(settings, GOALS)


def measure(settings: Settings) -> Report:
    if platform.machine() != "x86_64":
        return Report()
    rows = list(map(_row, races(settings, GOALS, ENVIRONMENTS)))
    return Report([Table(["µs a call", *ENVIRONMENTS, "Times faster than OpenVINO"], rows)])


def _row(result: Result) -> list[str]:
    label, goal, contenders, best = result
    require_agreement(label, contenders)
    return [
        label,
        *(figure(1e6 * best[name]) if name in best else "" for name in ENVIRONMENTS),
        at_least(best[OPENVINO] / best["Ferrule"], goal) if OPENVINO in best else "",
    ]
