"""Run a 2-D simulation with a convolutional closure on one MPI rank and on two, and compare."""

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
SIDE = 96


class Closure(torch.nn.Module):
    """An eddy diffusion, whose strength a small network takes from the cells around.

    The weights are seeded in place of trained ones. The diffusivity's bounds keep the run stable.
    """

    def __init__(self) -> None:
        super().__init__()
        self.diffusivity = torch.nn.Sequential(
            torch.nn.Conv2d(3, 16, 3),
            torch.nn.SiLU(),
            torch.nn.Conv2d(16, 1, 3),
            torch.nn.Sigmoid(),
        )
        self.register_buffer("laplacian", torch.tensor([[[[0.0, 1, 0], [1, -4, 1], [0, 1, 0]]]]))

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        tracer, wind = state[:, :1, 1:-1, 1:-1], state[:, 1:, 2:-2, 2:-2]
        least = 0.25 * wind.square().sum(1, keepdim=True)
        curvature = torch.nn.functional.conv2d(tracer, self.laplacian)
        return (least + 0.02 * self.diffusivity(state)) * curvature


def plot(fields: dict[int, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(9, 4.5), layout="compressed")
    panels = figure.subplots(1, len(fields), sharey=True)
    for axes, (ranks, field) in zip(panels, fields.items()):
        image = axes.imshow(field, origin="lower", cmap="magma", vmin=0, vmax=1)
        for part in range(1, ranks):
            axes.axhline(part * SIDE // ranks - 0.5, color="white", linestyle="--", linewidth=1)
        title = "One rank" if ranks == 1 else f"{ranks} ranks, which meet at the dashes"
        axes.set(title=title, xlabel="Cell in x")
    panels[0].set_ylabel("Cell in y")
    figure.colorbar(image, ax=panels, label="Tracer")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=HERE.parents[1] / "build" / "closure_2d")
    parser.add_argument("--ranks", type=int, default=2, help="of the second run")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    folder = arguments.output.resolve()
    folder.mkdir(parents=True, exist_ok=True)

    def run(message: str, *command: object, **settings: str) -> None:
        print(message, flush=True)
        subprocess.run(
            list(map(str, command)), cwd=folder, check=True, env={**os.environ, **settings}
        )

    torch.manual_seed(0)
    print("Compiling the closure", flush=True)
    ferrule.compile(Closure(), torch.ones(2, 3, 20, 30), folder / "closure.fpef", any_size=True)
    compiler = [sys.executable, "-m", "ferrule", "fc"]
    build = [*compiler, "-O2", HERE / "closure_2d.f90", "-o", "closure_2d"]
    run("Compiling the simulation", *build, FC="mpif90")
    fields = {}
    for ranks in (1, arguments.ranks):
        job = ["mpirun", "-n", ranks, "./closure_2d", arguments.steps, f"tracer{ranks}.bin"]
        run(f"Running on {ranks} rank{'s' * (ranks > 1)}", *job)
        fields[ranks] = np.fromfile(folder / f"tracer{ranks}.bin").reshape(SIDE, SIDE)
    plot(fields, folder / "tracer.png")
    print(f"Plot: {folder / 'tracer.png'}")
    if fields[1].tobytes() != fields[arguments.ranks].tobytes():
        sys.exit(f"The runs differ by up to {np.abs(fields[1] - fields[arguments.ranks]).max()}.")
    print("Both runs have the same bits in every cell.")


if __name__ == "__main__":
    main()
