"""Train a closure for the two-scale Lorenz-96 system, and forecast with it from Fortran."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from tqdm import trange

HERE = Path(__file__).resolve().parent


class Closure(torch.nn.Module):
    """The normalisation is part of the model, so Fortran passes and gets physical values."""

    def __init__(self, stencils: torch.Tensor, drag: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("input_mean", stencils.mean(0))
        self.register_buffer("input_scale", stencils.std(0))
        self.register_buffer("output_mean", drag.mean(0))
        self.register_buffer("output_scale", drag.std(0))
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(stencils.shape[1], 32),
            torch.nn.SiLU(),
            torch.nn.Linear(32, 32),
            torch.nn.SiLU(),
            torch.nn.Linear(32, 1),
        )

    def forward(self, stencils: torch.Tensor) -> torch.Tensor:
        scaled = self.layers((stencils - self.input_mean) / self.input_scale)
        return scaled * self.output_scale + self.output_mean


def train(samples: np.ndarray, steps: int) -> Closure:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The network is too small to gain from more.
    stencils, drag = torch.from_numpy(samples).float().split([5, 1], dim=1)
    closure = Closure(stencils, drag)
    optimizer = torch.optim.Adam(closure.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    progress = trange(steps, desc="Training", unit="step")
    for _ in progress:
        rows = torch.randint(len(samples), (512,))
        loss = torch.nn.functional.mse_loss(closure(stencils[rows]), drag[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
    return closure.eval()


def plot(forecasts: np.ndarray, path: Path) -> None:
    time, plain_error, closed_error, truth, plain, closed = forecasts.T
    without = {"color": "#d1603d", "label": "without the network"}
    with_it = {"color": "#1b6ca8", "label": "with the network"}
    figure = Figure(figsize=(10, 4), layout="constrained")
    example, error = figure.subplots(1, 2)
    example.plot(time, truth, color="#c4c9cd", linewidth=5, label="truth")
    example.plot(time, plain, **without)
    example.plot(time, closed, **with_it)
    example.set(title="One forecast", xlabel="Lead time", ylabel="First slow variable")
    error.plot(time, plain_error, **without)
    error.plot(time, closed_error, **with_it)
    error.set(title="All forecasts", xlabel="Lead time", ylabel="Root mean square error")
    error.set_ylim(bottom=0)
    figure.legend(handles=example.lines, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)


def run(folder: Path, message: str, *command: object) -> None:
    print(message, flush=True)
    subprocess.run(list(map(str, command)), cwd=folder, check=True)


def build(folder: Path, *names: str) -> None:
    """Compile Fortran files of this folder into a program, which is named after the last."""
    sources = [HERE / f"{name}.f90" for name in names]
    compiler = [sys.executable, "-m", "ferrule", "fc"]
    run(folder, f"Compiling {names[-1]}", *compiler, "-O2", *sources, "-o", names[-1])


def make_closure(folder: Path, samples: int, steps: int, dtype: torch.dtype) -> None:
    """Sample the full system, and train closure.pt2 on that."""
    folder.mkdir(parents=True, exist_ok=True)
    build(folder, "dynamics", "lorenz96")
    run(folder, "Running both scales for training data", "./lorenz96", "sample", samples)
    closure = train(np.loadtxt(folder / "samples.txt"), steps).to(dtype)
    example, any_batch = torch.ones(4, 5, dtype=dtype), {0: torch.export.Dim("batch")}
    program = torch.export.export(closure, (example,), dynamic_shapes=(any_batch,))
    torch.export.save(program, folder / "closure.pt2")


def options(description: str | None, name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--output", type=Path, default=HERE.parents[1] / "build" / name)
    parser.add_argument("--samples", type=int, default=10_000, help="time steps to learn from")
    parser.add_argument("--steps", type=int, default=4_000, help="steps of training")
    return parser


def main() -> None:
    parser = options(__doc__, "lorenz96")
    parser.add_argument("--forecasts", type=int, default=100)
    arguments = parser.parse_args()
    folder = arguments.output.resolve()
    make_closure(folder, arguments.samples, arguments.steps, torch.float32)
    message = "Forecasting with the slow scale alone\n"
    run(folder, message, "./lorenz96", "forecast", arguments.forecasts)
    plot(np.loadtxt(folder / "forecasts.txt"), folder / "lorenz96.png")
    print(f"Plot: {folder / 'lorenz96.png'}")


if __name__ == "__main__":
    main()
