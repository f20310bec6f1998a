"""Time a call of the dense networks, beside libtorch, the other runtimes and the limit."""

from __future__ import annotations

import contextlib
from pathlib import Path

import numpy as np
from harness import programs
from harness.callers import Caller, race, require_agreement
from harness.peers import LIBTORCH_AT_ITS_BEST, Peers, peer_programs
from harness.report import Headline, Report, Table, at_least, at_most, figure
from harness.settings import Settings

#: Times faster than libtorch.
GOALS = {
    "eddy": {1: 50, 4736: 2.5},
    "convection": {1: 8, 16: 2.2, 384: 1.1},
    "climsim": {16: 1.5, 384: 1.0},
    "mima": {128: 1.5, 8192: 1.4},
}
NOISE = 0.03
HEADLINES = {
    ("eddy", 1): "Ocean eddy closure, 27-20-3, one point",
    ("convection", 1): "Convection, five layers of about 128, one column",
    ("convection", 384): "Convection, 384 columns",
    ("climsim", 384): "ClimSim, six layers of about 640, 384 columns",
    ("mima", 8192): "MiMA's gravity-wave drag, float64, 8,192 columns",
}
OURS = ("Ferrule", 'axes="same"', "torch_api", "torch engine")


def _programs() -> list[Path]:
    return [
        programs.ferrule_program(),
        programs.ferrule_program("torch_api_caller.f90"),
        programs.libtorch_program(),
        programs.limit_program(),
    ]


def prepare(settings: Settings) -> None:
    for workload in settings.dense:
        _programs(), peer_programs(), workload.onnx(), workload.multiply_adds


def measure(settings: Settings) -> Report:
    if not settings.dense:
        return Report()
    times = _microseconds(settings)
    _plot(times, settings.figures / "performance.png")
    columns = [*OURS, "libtorch", *peer_programs(), "limit"]
    rows = [
        [_label(*case), *(figure(row[name]) if name in row else "" for name in columns)]
        for case, row in times.items()
    ]
    goals = [
        "Workload",
        "Times faster than libtorch",
        "Than the best other runtime",
        "Share of the limit",
        'Time with axes="same"',
        "Torch engine over libtorch",
    ]
    verdicts = [_verdicts(*case, row) for case, row in times.items()]
    headlines = [_headline(HEADLINES[case], times[case]) for case in HEADLINES if case in times]
    return Report([Table(["µs a call", *columns], rows), Table(goals, verdicts)], headlines)


def _peers(row: dict[str, float]) -> dict[str, float]:
    return {name: row[name] for name in peer_programs() if name in row}


def _headline(case: str, row: dict[str, float]) -> Headline:
    seconds = {name: value / 1e6 for name, value in row.items()}
    return Headline(case, seconds["Ferrule"], seconds["libtorch"], _peers(seconds))


def _microseconds(settings: Settings) -> dict[tuple[str, int], dict[str, float]]:
    times = {}
    env = {"FERRULE_ENGINE": "native", "FERRULE_THREADS": "1"}
    with contextlib.ExitStack() as stack:
        ferrule, torch_api, libtorch, limit = (
            stack.enter_context(Caller(program, env=variables))
            for program, variables in zip(_programs(), (env, env, LIBTORCH_AT_ITS_BEST, {}))
        )
        peers = Peers(stack)
        for workload in settings.dense:
            model = workload.torchscript()
            contenders = {
                "libtorch": libtorch.open(model),
                "Ferrule": ferrule.open(model),
                'axes="same"': ferrule.open(model, style="same"),
                "torch_api": torch_api.open(model),
                "torch engine": ferrule.open(model, engine="torch"),
                **peers.open(workload.onnx(), workload.dtype),
            }
            peak = limit.open("").bind({}, {"count": np.zeros((1, 1), workload.dtype)})
            for batch in settings.batches(workload):
                arrays = workload.arrays(batch)
                for contender in contenders.values():
                    contender.bind(*arrays)
                best = race({**contenders, "limit": peak}, settings.rounds)
                require_agreement(_label(workload.name, batch), contenders)
                best["limit"] *= workload.multiply_adds * batch / peak.outputs()["count"].item()
                times[workload.name, batch] = {name: 1e6 * best[name] for name in best}
    return times


def _label(name: str, batch: int) -> str:
    return f"{name} {batch:,}"


def _verdicts(name: str, batch: int, row: dict[str, float]) -> list[str]:
    ours = row["Ferrule"]
    share = 100 * row["limit"] / ours
    overhead = row["torch engine"] - row["libtorch"]
    # In longer calls, noise and the two processes' page faults hide a few microseconds.
    shows_overhead = row["libtorch"] < 100
    return [
        _label(name, batch),
        at_least(row["libtorch"] / ours, GOALS[name][batch]),
        at_least(min(_peers(row).values()) / ours, 1 - NOISE),
        at_least(share, 88, "%") if batch >= 384 and name != "eddy" else f"{figure(share)}%",
        at_most(row['axes="same"'] / ours, 1.15),
        at_most(overhead, 15, " µs") if shows_overhead else f"{overhead / row['libtorch']:+.0%}",
    ]


def _plot(times: dict[tuple[str, int], dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    plot = Figure(figsize=(8, 1.2 + 0.5 * len(times)), layout="constrained")
    axes = plot.subplots()
    positions = np.arange(len(times))
    peer = "Best other runtime"
    rows = [{**row, peer: min(_peers(row).values())} for row in times.values()]
    for offset, name, colour in ((-0.19, "Ferrule", "#1b6ca8"), (0.19, peer, "#b0b7bd")):
        ratios = np.array([row["libtorch"] / row[name] for row in rows])
        bars = axes.barh(positions + offset, ratios - 1, 0.36, left=1, color=colour, label=name)
        axes.bar_label(bars, list(map(figure, ratios)), padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlim(axes.get_xlim()[0] / 1.5, axes.get_xlim()[1] * 1.2)
    axes.set_yticks(positions, [_label(*case) for case in times])
    axes.invert_yaxis()
    axes.set(xlabel="Times faster than libtorch, on one core", ylabel="Network and batch size")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    plot.savefig(path, dpi=110)
