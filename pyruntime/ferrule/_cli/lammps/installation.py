"""Which LAMMPS a command starts, and how that one was built."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from ferrule._base.errors import Error, Status

#: A process that has these joins the job that its launcher started.
_OF_LAUNCHERS = re.compile(r"(PMI|PMIX|HYDRA|SLURM|PALS|FLUX|OMPI(?!_ALLOW))_")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


@dataclass(frozen=True)
class Lammps:
    program: str
    #: What `lmp -h` prints.
    report: str
    #: The shared libraries that it loads.
    libraries: Sequence[Path]

    def _find(self, pattern: str) -> str:
        found = re.search(pattern, self.report, re.MULTILINE)
        return found[1] if found else ""

    @property
    def date(self) -> str:
        """Its version, such as "22 Jul 2025"."""
        return self._find(r"Massively Parallel Simulator - (\d+ \w{3} \d{4})")

    @property
    def update(self) -> str:
        return self._find(r"Massively Parallel Simulator - .* - (.*\S)")

    @property
    def version_number(self) -> int:
        day, month, year = self.date.split()
        return int(year) * 10000 + (_MONTHS.index(month) + 1) * 100 + int(day)

    @property
    def sizes_flag(self) -> str:
        return self._find(r"^(-DLAMMPS_(?:SMALL|BIG)(?:SMALL|BIG))")

    @property
    def mpi(self) -> str:
        return self._find(r"^MPI v[\d.]+: (.*)")

    @property
    def takes_plugins(self) -> bool:
        return "PLUGIN" in self.report.split()

    @property
    def has_pair_style(self) -> bool:
        return "ferrule" in self._find(r"^\* Pair styles:([^*]*)").split()

    def library(self, prefix: str) -> Path | None:
        return next((path for path in self.libraries if path.name.startswith(prefix)), None)


def find(command: Sequence[str], named: str | None) -> str:
    """A script, or Python with LAMMPS's module, is taken to use the `lmp` of its environment."""
    first = shutil.which(command[0])
    if not first:
        raise Error(Status.FILE, f"{command[0]}: is not a program on PATH. Check its name.")
    words = [word for word in command if re.match("lmp|lammps", os.path.basename(word))]
    candidates = [named] if named else [*words, str(Path(first).with_name("lmp")), "lmp"]
    programs = filter(None, map(shutil.which, candidates))
    # A script of the user's, such as lammps_job.sh, would do its work if it were asked for help.
    found = next((path for path in programs if named or not path.endswith((".sh", ".py"))), None)
    if not found:
        raise Error(
            Status.FILE,
            f"{named or 'lmp'} was not found. Name LAMMPS's program with --lammps, or install it "
            'with: pip install "lammps[mpi]"',
        )
    return os.path.abspath(found)


def examine(program: str) -> Lammps:
    environment = {
        name: value
        for name, value in os.environ.items()
        if not _OF_LAUNCHERS.match(name) and name != "LAMMPS_PLUGIN_PATH"
    }
    # The loader tells where the libraries are, whatever scripts stand in front of the program.
    done = subprocess.run(
        [program, "-h"],
        env={**environment, "LD_DEBUG": "libs"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    libraries = re.findall(r"calling init: (.+)", done.stderr)
    lammps = Lammps(program, done.stdout, [Path(os.path.normpath(path)) for path in libraries])
    if not lammps.date:
        complaint = re.sub(r"(?m)^\s*\d+:\t.*\n", "", done.stderr).strip()[-500:]
        raise Error(
            Status.RUNTIME,
            f"`{program} -h` does not print LAMMPS's help. Make sure that it runs, or name "
            f"LAMMPS's program with --lammps.\n{complaint}".strip(),
        )
    return lammps
