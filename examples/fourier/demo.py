"""Train a Fourier operator on a coarse grid, and let a Fortran solver call it on a fine one."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import ferrule

HERE = Path(__file__).resolve().parent
COARSE, FINE, MODES, STEPS = 32, 128, 12, 8
#: For one step, with the side of the square as the unit of length.
DRIFT_X, DRIFT_Y, DIFFUSION = 0.07, 0.04, 4e-4


class Transport(torch.nn.Module):
    """One Fourier layer, which is all that a linear equation needs."""

    def __init__(self) -> None:
        super().__init__()
        self.low, self.high = (
            torch.nn.Parameter(torch.zeros(MODES, MODES, dtype=torch.cfloat)) for _ in range(2)
        )

    def forward(self, tracer: torch.Tensor) -> torch.Tensor:
        spectrum = torch.fft.rfft2(tracer)
        moved = torch.zeros(spectrum.shape, dtype=spectrum.dtype)
        moved[:, :, :MODES, :MODES] = spectrum[:, :, :MODES, :MODES] * self.low
        moved[:, :, -MODES:, :MODES] = spectrum[:, :, -MODES:, :MODES] * self.high
        return torch.fft.irfft2(moved, s=tracer.shape[-2:])


def exact_step(tracer: torch.Tensor) -> torch.Tensor:
    kx = 2 * torch.pi * torch.fft.fftfreq(tracer.shape[-1], 1 / tracer.shape[-1])
    ky = kx[:, None]
    rate = -1j * (DRIFT_X * kx + DRIFT_Y * ky) - DIFFUSION * (kx**2 + ky**2)
    return torch.fft.ifft2(torch.fft.fft2(tracer) * rate.exp()).real


def trained() -> Transport:
    torch.manual_seed(0)
    model, fields = Transport(), torch.randn(16, 1, COARSE, COARSE)
    optimizer, targets = torch.optim.Adam(model.parameters(), 0.05), exact_step(fields)
    for _ in range(200):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(fields), targets).backward()
        optimizer.step()
    return model


def plot(fields: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(9, 4.5), layout="compressed")
    panels, most = figure.subplots(1, 2, sharey=True), max(x.max() for x in fields.values())
    for axes, (title, field) in zip(panels, fields.items()):
        image = axes.imshow(field, origin="lower", cmap="magma", vmin=0, vmax=most)
        axes.set(title=title, xlabel="Cell in x")
    panels[0].set_ylabel("Cell in y")
    figure.colorbar(image, ax=panels, label="Tracer")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=HERE.parents[1] / "build" / "fourier")
    folder = parser.parse_args().output.resolve()
    folder.mkdir(parents=True, exist_ok=True)

    print("Training and compiling the operator", flush=True)
    example = torch.ones(2, 1, COARSE, COARSE + 2)
    ferrule.compile(trained(), example, folder / "transport.fpef", any_size=True)
    print("Compiling and running the solver", flush=True)
    build = [sys.executable, "-m", "ferrule", "fc", "-O2", str(HERE / "plume.f90"), "-o", "plume"]
    for command in (build, ["./plume", str(FINE), str(STEPS), "plume.bin"]):
        subprocess.run(command, cwd=folder, check=True)

    emission, found = np.fromfile(folder / "plume.bin", "float32").reshape(2, FINE, FINE)
    exact = torch.zeros(FINE, FINE)
    for _ in range(STEPS):
        exact = exact_step(exact) + torch.from_numpy(emission)
    plot({"With the Fourier operator": found, "Exact": exact.numpy()}, folder / "plume.png")
    print(f"Plot: {folder / 'plume.png'}")
    print(f"Largest error: {np.abs(found - exact.numpy()).max():.1e}")


if __name__ == "__main__":
    main()
