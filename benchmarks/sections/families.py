"""Time a Fourier operator and `eigh` beside libtorch, and boosted trees beside ONNX Runtime."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator, NamedTuple

import numpy as np
from harness import families, programs
from harness.callers import Caller, race, require_agreement
from harness.peers import LIBTORCH_AT_ITS_BEST, ONNX_RUNTIME
from harness.report import Report, Table, at_least, figure
from harness.settings import Settings


class Case(NamedTuple):
    label: str
    model: Path
    x: np.ndarray
    result_shape: tuple[int, ...]
    #: Times faster than the peer.
    goal: float


def _cases() -> Iterator[Case]:
    draw = np.random.default_rng(0)
    for grid in ((128, 128), (90, 180)):
        x = draw.standard_normal((1, 3, *grid), "float32")
        label = f"Fourier operator, {grid[0]}x{grid[1]}"
        yield Case(label, families.fourier_operator(), x, (1, 1, *grid), 2)
    for rows, goal in ((1, 5), (4096, 2)):
        x = draw.standard_normal((rows, families.FEATURES), "float32")
        yield Case(f"Boosted trees, batch {rows:,}", families.boosted_trees(), x, (rows, 1), goal)
    factors = draw.standard_normal((10_000, 3, 3))
    x = factors @ factors.swapaxes(1, 2) + np.eye(3)
    yield Case("`eigh`, 10,000 of 3x3, float64", families.eigensolver(), x, x.shape[:2], 5)


def prepare(settings: Settings) -> None:
    programs.ferrule_program(), programs.libtorch_program(), programs.onnxruntime_program()
    list(_cases())


def measure(settings: Settings) -> Report:
    rows = []
    for case in _cases():
        is_onnx = case.model.suffix == ".onnx"
        peer = ONNX_RUNTIME if is_onnx else "libtorch"
        program = programs.onnxruntime_program() if is_onnx else programs.libtorch_program()
        with Caller(program, env=LIBTORCH_AT_ITS_BEST) as other, Caller(
            programs.ferrule_program()
        ) as own:
            contenders = {peer: other.open(case.model), "Ferrule": own.open(case.model)}
            for contender in contenders.values():
                result = np.full(case.result_shape, np.nan, case.x.dtype)
                contender.bind({"input": case.x}, {"output": result})
            seconds = race(contenders, settings.rounds)
            require_agreement(case.label, contenders)
        gain = at_least(seconds[peer] / seconds["Ferrule"], case.goal)
        rows.append(
            [case.label, figure(1e6 * seconds["Ferrule"]), peer, figure(1e6 * seconds[peer]), gain]
        )
    return Report(
        [Table(["µs a call", "Ferrule", "Peer", "The peer's time", "Times faster"], rows)]
    )
