"""A step of molecular dynamics in the real CP2K, as it comes and under `ferrule cp2k`."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.peers import LIBTORCH_AT_ITS_BEST
from harness.products import FOLDER, ROOT
from harness.report import Report, Table, at_least, figure
from harness.settings import Settings

INPUTS = ROOT.parent / "shared" / "models" / "cp2k_inputs"
#: Times faster than CP2K as it comes.
GOAL = 5
#: In which TorchScript profiles and optimises.
FIRST_STEPS = 3


def _program() -> str:
    command = [ROOT / "tools" / "ensure-cp2k"]
    return subprocess.check_output(command, text=True).strip() if INPUTS.is_dir() else ""


def prepare(settings: Settings) -> None:
    _program()


def _step(command: list[str], variables: dict[str, str], steps: int) -> tuple[float, float]:
    """The median seconds of a step, and the last energy, both from CP2K's own record."""
    variables = {"OMP_NUM_THREADS": "1", "FERRULE_CACHE": str(FOLDER / "cache"), **variables}
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(INPUTS, Path(scratch, "inputs")) / "regtest-allegro"
        text = (folder / "water-bulk.inp").read_text()
        (folder / "md.inp").write_text(text.replace("STEPS 0", f"STEPS {FIRST_STEPS + steps}"))
        environment = {**os.environ, "FERRULE_PLAN_CACHE": "", **variables}
        command = [*command, "-i", "md.inp", "-o", "md.out"]
        subprocess.run(command, cwd=folder, env=environment, check=True)
        lines = [line.split() for line in (folder / "water-1.ener").read_text().splitlines()]
    return statistics.median(float(line[-1]) for line in lines[-steps:]), float(lines[-1][4])


def measure(settings: Settings) -> Report:
    program = _program()
    if not program:
        return Report()
    steps = 2 if settings.quick else 20
    plain, energy = _step([program], {}, steps)
    tuned, _ = _step([program], LIBTORCH_AT_ITS_BEST, steps)
    ours, our_energy = _step([sys.executable, "-m", "ferrule", "cp2k", program], {}, steps)
    if not abs(our_energy - energy) < 1e-8:
        raise SystemExit(f"CP2K's energy is {our_energy} on Ferrule, and {energy} on libtorch.")
    rows = [
        ["CP2K as it comes", figure(1e3 * plain), figure(1)],
        ["with libtorch at its best", figure(1e3 * tuned), figure(plain / tuned)],
        ["`ferrule cp2k`", figure(1e3 * ours), at_least(plain / ours, GOAL)],
    ]
    return Report([Table(["Allegro, 96 atoms", "ms a step", "Times faster"], rows)])
