"""Time potentials in LAMMPS on one rank and on two."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

from harness.products import ROOT, ferrule_command, product
from harness.report import Report, Table, at_least, figure
from harness.settings import Settings

from ferrule._potentials import cache

MODELS = ROOT.parent / "shared" / "potentials"
TITLES = {"sevennet0": "SevenNet-0", "tensornet": "TensorNet", "m3gnet": "M3GNet"}
STEPS, ROUNDS = 5, 3
#: Rock salt of 2,048 atoms. The first run warms the caches.
SCRIPT = f"""
units metal
lattice custom 5.64 basis 0 0 0 basis 0.5 0.5 0 basis 0.5 0 0.5 basis 0 0.5 0.5 &
  basis 0.5 0 0 basis 0 0.5 0 basis 0 0 0.5 basis 0.5 0.5 0.5
region box block 0 8 0 8 0 4
create_box 2 box
create_atoms 1 box basis 5 2 basis 6 2 basis 7 2 basis 8 2
mass * 23
displace_atoms all random 0.1 0.1 0.1 1 units box
pair_style ferrule
pair_coeff * * ${{bundle}} Na Cl
fix move all nve
run 0
run {STEPS} pre no
"""


def prepare(settings: Settings) -> None:
    for name in _names(settings):
        _bundle(name)


def measure(settings: Settings) -> Report:
    rows = []
    for name in _names(settings):
        rounds = [
            [_step(_bundle(name), ranks) for ranks in (1, 2)]
            for _ in range(1 if settings.quick else ROUNDS)
        ]
        one, two = map(min, zip(*rounds))
        rows.append([TITLES[name], figure(1e3 * one), figure(1e3 * two), at_least(one / two, 1.7)])
    return Report([Table(["2,048 atoms, ms a step", "1 rank", "2 ranks", "Gain"], rows)])


def _names(settings: Settings) -> list[str]:
    if not settings.potentials or not MODELS.is_dir() or len(os.sched_getaffinity(0)) < 2:
        return []
    return ["m3gnet"] if settings.quick else list(TITLES)


def _bundle(name: str) -> Path:
    model = MODELS / name / "model.pt"

    def make(path: Path) -> None:
        ferrule_command("potential", model, "-o", path)

    return product(f"{name}.fpef", [model, cache.installation()], make)


def _step(bundle: Path, ranks: int) -> float:
    """Its seconds, by LAMMPS's own clock."""
    programs = Path(subprocess.check_output(ROOT / "tools" / "ensure-lammps", text=True).strip())
    script = bundle.with_name("in.salt")
    script.write_text(SCRIPT)
    launcher = [programs / "mpiexec", "-bind-to", "core", "-n", ranks]
    lammps = [programs / "lmp", "-in", script, "-var", "bundle", bundle.name, "-log", "none"]
    command = [sys.executable, "-m", "ferrule", "lammps", *map(str, launcher + lammps)]
    env = {**os.environ, "FERRULE_THREADS": "1"}
    output = subprocess.check_output(command, text=True, env=env, cwd=bundle.parent)
    return float(re.findall(r"Loop time of (\S+)", output)[-1]) / STEPS
