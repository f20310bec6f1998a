"""Time a call of the networks for fields and sequences, beside libtorch and the other runtimes."""

from __future__ import annotations

import contextlib
import statistics
from typing import Mapping

import numpy as np
from harness import programs
from harness.callers import Caller, Contender, race, require_agreement
from harness.peers import LIBTORCH_AT_ITS_BEST, Peers, peer_programs
from harness.report import Headline, Report, Table, at_least, figure
from harness.settings import Settings

#: Times faster than the best other runtime.
GOALS = {
    "ocean": {84: 1.1},
    "stencil": {40: 2, 264: 1.6},
    "unet": {128: 1.4},
    "les": {36: 1.3},
    "gru": {1: 2.5, 384: 1.8},
    "lstm": {1: 1.3, 384: 1.3},
    "transformer": {1: 2, 384: 1.7},
}
COLD = "stencil", 40
HEADLINES = {
    ("ocean", 84): "Wide convolutional closure, 84x84",
    ("stencil", 264): "Convolutional closure, a field of 264x264",
    ("unet", 128): "U-Net, 128x128",
    ("lstm", 384): "LSTM over 60 levels, 384 columns",
    ("transformer", 384): "Transformer over 60 levels, 384 columns",
}


def prepare(settings: Settings) -> None:
    for workload in settings.layered:
        programs.ferrule_program(), programs.libtorch_program(), peer_programs()
        programs.limit_program()
        workload.torchscript(), list(map(workload.onnx, [None, *settings.batches(workload)]))


def measure(settings: Settings) -> Report:
    if not settings.layered:
        return Report()
    rows, headlines = [], []
    with contextlib.ExitStack() as stack:
        ferrule = stack.enter_context(Caller(programs.ferrule_program()))
        plain, optimised = (
            stack.enter_context(Caller(programs.libtorch_program(), env=env))
            for env in (LIBTORCH_AT_ITS_BEST, {**LIBTORCH_AT_ITS_BEST, "BASELINE_OPTIMIZES": "1"})
        )
        peers, limit = Peers(stack), stack.enter_context(Caller(programs.limit_program()))
        peak = limit.open("").bind({}, {"count": np.zeros((1, 1), "float32")})
        for workload in settings.layered:
            model = workload.torchscript()
            for size in settings.batches(workload):
                case, label = (workload.name, size), workload.label(size)
                fixed = peers.open(workload.onnx(size))
                contenders = {
                    "libtorch": plain.open(model),
                    "libtorch, optimised": optimised.open(model),
                    "Ferrule": ferrule.open(model),
                    **peers.open(workload.onnx()),
                    **{f"{name}, fixed": contender for name, contender in fixed.items()},
                }
                for contender in contenders.values():
                    contender.bind(*workload.arrays(size))
                best = _at_their_best(race({**contenders, "limit": peak}, settings.rounds))
                best["limit"] *= workload.multiply_adds(size) / peak.outputs()["count"].item()
                require_agreement(label, contenders)
                rows.append(_row(label, best, GOALS[workload.name][size]))
                if case == COLD:
                    cold = _at_their_best(_cold(contenders, settings.rounds))
                    rows.append(_row(f"{label}, cold caches", {**best, **cold}, None))
                if case in HEADLINES:
                    others = {name: best[name] for name in peer_programs()}
                    headlines.append(
                        Headline(HEADLINES[case], best["Ferrule"], best["libtorch"], others)
                    )
    header = ["µs a call", "Ferrule", "libtorch", *peer_programs(), "limit"]
    return Report([Table([*header, "Times faster than the best other"], rows)], headlines)


def _cold(contenders: Mapping[str, Contender], rounds: int) -> dict[str, float]:
    turns = [{name: each.time_cold() for name, each in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in contenders}


def _at_their_best(seconds: Mapping[str, float]) -> dict[str, float]:
    """The quickest way of each runtime, whose name stands before a comma."""
    best: dict[str, float] = {}
    for way, value in seconds.items():
        name = way.partition(",")[0]
        best[name] = min(value, best.get(name, value))
    return best


def _row(label: str, seconds: Mapping[str, float], goal: float | None) -> list[str]:
    others = ["libtorch", *peer_programs()]
    gain = min(seconds[name] for name in others) / seconds["Ferrule"]
    times = [figure(1e6 * seconds[name]) for name in ("Ferrule", *others, "limit")]
    return [label, *times, figure(gain) if goal is None else at_least(gain, goal)]
