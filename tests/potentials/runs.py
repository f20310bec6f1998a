"""Writes scripts for LAMMPS, runs them, and compares what they report."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support.programs import ferrule_command

#: LAMMPS's types, in another order than the model's.
TYPES = ["Cl", "Na", "O"]
#: One eV in each system of units, and LAMMPS's own factor from energy density to pressure.
UNITS = {"metal": (1, 1.6021765e6), "real": (23.060547830619, 68568.415)}
ORDER = ([0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2])

REPORT = """
compute energy all pe/atom
compute stress all stress/atom NULL virial
compute virial all pressure NULL virial
thermo_style custom pe c_virial[*]
dump atoms all custom 1 atoms.txt c_energy fx fy fz c_stress[*]
dump_modify atoms sort id format float %.17g
run 0
print "$(pe) $(c_virial[1]) $(c_virial[2]) $(c_virial[3]) $(c_virial[4]) $(c_virial[5]) &
$(c_virial[6])" file totals.txt
"""


def system(atoms, unit_style="metal", settings=""):
    (a, _, _), (xy, b, _), (xz, yz, c) = atoms.cell
    box = f"0 {a} 0 {b} 0 {c}"
    shape = f"prism {box} {xy} {xz} {yz}" if xy else f"block {box}"
    lines = [
        f"units {unit_style}\n{settings}",
        "boundary " + " ".join("p" if periodic else "f" for periodic in atoms.pbc),
        f"region box {shape}\ncreate_box 3 box\nmass * 20",
    ]
    for atom in atoms:
        place = " ".join(map(str, atom.position))
        lines.append(f"create_atoms {TYPES.index(atom.symbol) + 1} single {place} units box")
    return "\n".join(lines) + "\n"


def pair(path, elements=TYPES):
    return f'pair_style ferrule\npair_coeff * * "{path}" {" ".join(elements)}\n'


@dataclass
class Lammps:
    programs: Path
    folder: Path

    def run(self, script, ranks=1, options=(), **how):
        (self.folder / "in.test").write_text(script)
        launcher = [self.programs / "mpiexec", "-n", ranks] if ranks > 1 else []
        command = [*options, *launcher, self.programs / "lmp", "-in", "in.test"]
        return ferrule_command("lammps", *command, cwd=self.folder, **how)

    def error(self, script, ranks=1, **how):
        done = self.run(script, ranks, check=False, **how)
        assert done.returncode
        return done.stdout + done.stderr

    def read(self, name):
        return np.loadtxt(self.folder / name, skiprows=9 * (name == "atoms.txt"), ndmin=2)

    def assert_reported(self, atoms, expected, unit_style="metal", tolerance=1e-11):
        energy, pressure = UNITS[unit_style]
        columns = self.read("atoms.txt") / energy
        totals = self.read("totals.txt")[0] / energy
        for found, wanted in (
            (columns[:, 0], expected.energies),
            (columns[:, 1:4], expected.forces),
            (-columns[:, 4:] / pressure, expected.atomic_virials[:, ORDER[0], ORDER[1]]),
            (totals[0], expected.energies.sum()),
            (totals[1:] / pressure * atoms.get_volume(), expected.virial[ORDER]),
        ):
            np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance)
