"""Learn a closure through the solver of an MPI simulation, and plot the error of a free run."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import ferrule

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


def plot(folder: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, color in ("before", "#d1603d"), ("after", "#1b6ca8"):
        errors = np.loadtxt(folder / f"{name}.txt")
        axes.plot(range(1, len(errors) + 1), errors, color=color, label=f"{name} learning")
    axes.set(title="A free run", xlabel="Time step", ylabel="Root mean square error")
    axes.legend(frameon=False)
    figure.savefig(folder / "error.png", dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_output = HERE.parents[1] / "build" / "online_learning"
    parser.add_argument("--output", type=Path, default=default_output)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--updates", type=int, default=200, help="updates in each of two runs")
    arguments = parser.parse_args()
    folder = arguments.output.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "closure.ckpt").unlink(missing_ok=True)

    def run(message: str, *command: object, **settings: str) -> None:
        print(message, flush=True)
        subprocess.run(
            list(map(str, command)), cwd=folder, check=True, env={**os.environ, **settings}
        )

    torch.manual_seed(0)
    any_batch = ({0: torch.export.Dim("members"), 1: torch.export.Dim("points")},)
    program = torch.export.export(Closure(), (torch.ones(4, 8, 5),), dynamic_shapes=any_batch)
    ferrule.compile(program, None, folder / "closure.fpef", training=True)
    sources = [
        HERE / name for name in ("../lorenz96/dynamics.f90", "solver.f90", "online_learning.f90")
    ]
    compiler = [sys.executable, "-m", "ferrule", "fc", "-O2"]
    run("Compiling the simulation", *compiler, *sources, "-o", "online_learning", FC="mpif90")
    job = ["mpirun", "-n", arguments.ranks, "./online_learning", arguments.updates]
    run(f"Running on {arguments.ranks} ranks", *job)
    run("Restarting from the checkpoint", *job)
    plot(folder)
    print(f"Plot: {folder / 'error.png'}")


if __name__ == "__main__":
    main()
