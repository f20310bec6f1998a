"""Assimilate observations into the Lorenz-96 model by 4D-Var through its network, in Fortran."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from demo import build, make_closure, options, run
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

BLUE, ORANGE, GREY = "#1b6ca8", "#d1603d", "#c4c9cd"


def plot(folder: Path, path: Path) -> None:
    figure = Figure(figsize=(13, 4), layout="constrained")
    taylor, cost, state = figure.subplots(1, 3, width_ratios=[2, 2, 3])

    steps, remainders = np.loadtxt(folder / "taylor.txt").T
    squares = remainders[2] * (steps / steps[2]) ** 2
    taylor.loglog(steps, squares, color=GREY, linewidth=5, label="second order")
    taylor.loglog(steps, remainders, "o", color=BLUE, label="found")
    taylor.set(title="Taylor test", xlabel="Step", ylabel="Change of the cost beyond its gradient")
    taylor.legend(frameon=False)

    cost.semilogy(np.loadtxt(folder / "costs.txt"), ".-", color=BLUE)
    cost.set(title="Minimisation", xlabel="Iteration", ylabel="Cost")
    cost.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
    cost.yaxis.set_major_formatter("{x:g}")

    time, truth, before, after, observed, weight = np.loadtxt(folder / "states.txt").T
    state.axvspan(0, time[weight > 0].max(), color="#f1f3f4")
    state.plot(time, truth, color=GREY, linewidth=5, label="truth")
    state.plot(time, before, color=ORANGE, label="first guess")
    state.plot(time, after, color=BLUE, label="analysis")
    state.plot(time[weight > 0], observed[weight > 0], "k.", label="observations")
    state.set(title="Window and forecast", xlabel="Time", ylabel="First slow variable")
    state.margins(x=0)
    figure.legend(handles=state.lines, loc="outside lower right", ncols=4, frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    arguments = options(__doc__, "assimilation").parse_args()
    folder = arguments.output.resolve()
    # The Taylor test takes differences of costs, which float32 would drown in rounding.
    make_closure(folder, arguments.samples, arguments.steps, torch.float64)
    build(folder, "dynamics", "linearised", "assimilate")
    run(folder, "Assimilating\n", "./assimilate")
    plot(folder, folder / "assimilation.png")
    print(f"Plot: {folder / 'assimilation.png'}")


if __name__ == "__main__":
    main()
