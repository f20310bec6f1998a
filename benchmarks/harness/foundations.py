"""The foundation potentials, and Symmetrix-XL. What needs a maker's package is made once, in an
environment of its own."""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np

from harness.products import FOLDER, ROOT

#: Published files, whose licences keep them out of this project, and scripts that make others.
SHARED = ROOT.parent / "shared" / "potentials"
CRYSTAL = SHARED / "crystal.npz"
MADE = Path(os.environ.get("BENCHMARK_POTENTIALS") or FOLDER / "foundations")
_MACE, _NEQUIP = "mace-torch==0.3.17", "nequip==0.19.1"


class Foundation(NamedTuple):
    title: str
    file: Path
    #: Times faster than plain torch.
    goal: float | None = None
    #: The maker's package, and the script with its arguments, that make the file.
    recipe: Sequence[str] = ()

    def options(self) -> list[str]:
        """For `ferrule potential`. A bare graph states neither its cutoff nor its elements."""
        from ase.data import chemical_symbols as symbols

        is_graph = self.file.suffix == ".pt2"
        return ["--cutoff", "6", "--elements", *symbols[1:84], *symbols[89:95]] if is_graph else []

    def makers_forces(self) -> np.ndarray:
        stored = map(self.file.with_name, ("maker.npz", "outputs.npz"))
        outputs = np.load(next(path for path in stored if path.exists()))
        return outputs["forces" if "forces" in outputs else "output_1"]

    def is_there(self) -> bool:
        """It is made if need be."""
        if self.recipe and not self.file.exists() and CRYSTAL.exists():
            package, script, *arguments = self.recipe
            if python := _environment(package):
                command = [python, "-B", SHARED / "make" / script, *arguments]
                settings = {**os.environ, "MODELS": str(MADE)}
                subprocess.run(command, env=settings, check=True, stdout=sys.stderr)
        return self.file.exists()


OMAT = Foundation(
    "MACE-OMAT's shape", MADE / "mace_omat_32/model.pt", None, (_MACE, "make_mace.py", "omat:32")
)
FOUNDATIONS = (
    Foundation("TensorNet", SHARED / "tensornet/model.pt", 10),
    Foundation("SevenNet-0", SHARED / "sevennet0/model.pt", 20),
    Foundation("Allegro", SHARED / "allegro_graph/model.pt2", 20),
    Foundation(
        "NequIP M",
        MADE / "nequip_M_32_export/model.pt2",
        15,
        (_NEQUIP, "make_nequip.py", "M", "32", "noaoti"),
    ),
    OMAT,
)


def _environment(name: str, *others: str) -> Path | None:
    """Its Python, unless the packages do not install here. It shares this one's torch."""
    folder = MADE / name.partition("=")[0]
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        venv.create(folder, clear=True, with_pip=True)
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "shared.pth").write_text(sysconfig.get_path("purelib"))
        command = [python, "-m", "pip", "install", "--quiet", name, *others]
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            return None
        done.touch()
    return python


def symmetrix() -> tuple[Path, Path] | None:
    """Its Python and its file of `OMAT` for the crystal's elements, unless it does not install."""
    has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text()
    fastest = ["symmetrix-xl-cpu-avx512==0.1.1"] if has_avx512 else []
    python = _environment("symmetrix-xl==0.1.1", _MACE, *fastest)
    if not python:
        return None
    extracted = OMAT.file.with_name("symmetrix.json")
    if not extracted.exists():
        elements = map(str, np.unique(np.load(CRYSTAL)["numbers"]))
        command = [python.with_name("symmetrix_extract_mace"), "--atomic-numbers", *elements]
        command += ["--model", OMAT.file.with_name("raw.model"), "--output", extracted]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return python, extracted
