"""Learn a closure inside an MPI simulation, restart it from a checkpoint, and plot the loss."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

HERE = Path(__file__).resolve().parent


class Closure(torch.nn.Module):
    """It starts from random weights. The slow variables are about 4, give or take 5."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(5, 32),
            torch.nn.SiLU(),
            torch.nn.Linear(32, 32),
            torch.nn.SiLU(),
            torch.nn.Linear(32, 1),
        )

    def forward(self, stencils: torch.Tensor) -> torch.Tensor:
        return self.layers((stencils - 4) / 5)


def plot(steps: np.ndarray, losses: np.ndarray, restart: int, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for part, color, label in [
        (steps <= restart, "#d1603d", "first run"),
        (steps > restart, "#1b6ca8", "restarted from the checkpoint"),
    ]:
        axes.semilogy(steps[part], losses[part], color=color, linewidth=1, label=label)
    axes.set(title="Learning the drag online", xlabel="Time step", ylabel="Mean square error")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_output = HERE.parents[1] / "build" / "online_learning"
    parser.add_argument("--output", type=Path, default=default_output)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=500, help="time steps in each of two runs")
    arguments = parser.parse_args()
    folder = arguments.output.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("closure.ckpt", "loss.txt"):
        (folder / name).unlink(missing_ok=True)

    def run(message: str, *command: object, **settings: str) -> None:
        print(message, flush=True)
        subprocess.run(
            list(map(str, command)), cwd=folder, check=True, env={**os.environ, **settings}
        )

    torch.manual_seed(0)
    any_batch = ({0: torch.export.Dim("members"), 1: torch.export.Dim("points")},)
    program = torch.export.export(Closure(), (torch.ones(4, 8, 5),), dynamic_shapes=any_batch)
    torch.export.save(program, folder / "closure.pt2")
    sources = [HERE.parent / "lorenz96" / "dynamics.f90", HERE / "online_learning.f90"]
    compiler = [sys.executable, "-m", "ferrule", "fc", "-O2"]
    run("Compiling the simulation", *compiler, *sources, "-o", "online_learning", FC="mpif90")
    job = ["mpirun", "-n", arguments.ranks, "./online_learning", arguments.steps]
    run(f"Running on {arguments.ranks} ranks", *job)
    run("Restarting from the checkpoint", *job)
    plot(*np.loadtxt(folder / "loss.txt").T, arguments.steps, folder / "loss.png")
    print(f"Plot: {folder / 'loss.png'}")


if __name__ == "__main__":
    main()
