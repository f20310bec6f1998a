"""Time the wide networks with precision="bfloat16", beside OpenVINO as it comes."""

from __future__ import annotations

import numpy as np
from harness.beside_openvino import Result, prepare_races, races
from harness.peers import OPENVINO
from harness.report import Headline, Report, Table, at_least, figure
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
ENVIRONMENTS = {
    EXACT: {"FERRULE_PRECISION": "model"},
    ROUNDED: {"FERRULE_PRECISION": "bfloat16"},
    OPENVINO: {"BASELINE_ROUNDS": "1"},
}
MOST_ERROR = 0.05


def prepare(settings: Settings) -> None:
    prepare_races(settings, GOALS)


def measure(settings: Settings) -> Report:
    rows, headlines = [], []
    for result in races(settings, GOALS, ENVIRONMENTS):
        rows.append(_row(result))
        if OPENVINO in result.seconds:
            case, seconds = f"The worst with both in bfloat16: {result.label}", result.seconds
            headlines.append(Headline(case, seconds[ROUNDED], None, {OPENVINO: seconds[OPENVINO]}))
    headlines.sort(key=lambda each: each.others[OPENVINO] / each.ferrule)
    errors = [f"Error {name}" for name in (ROUNDED, "of OpenVINO")]
    columns = ["µs a call", *ENVIRONMENTS, *errors, "Times faster than OpenVINO"]
    return Report([Table(columns, rows)], headlines[:1])


def _row(result: Result) -> list[str]:
    label, goal, contenders, best = result
    found = {key: each.outputs()["output"] for key, each in contenders.items()}
    errors = {
        k: np.abs(x - found[EXACT]).max() / np.abs(found[EXACT]).max() for k, x in found.items()
    }
    if not errors[ROUNDED] <= MOST_ERROR:
        raise SystemExit(f"{label}: bfloat16 is off by {errors[ROUNDED]:.1e}")
    return [
        label,
        *(figure(1e6 * best[key]) if key in best else "" for key in ENVIRONMENTS),
        *(f"{errors[key]:.0e}" if key in best else "" for key in (ROUNDED, OPENVINO)),
        at_least(best[OPENVINO] / best[ROUNDED], goal) if OPENVINO in best else "",
    ]
