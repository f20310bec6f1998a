"""What the scripts of this folder share. Each runs in its maker's environment, and writes a small
model with random weights and, beside it, the results of the maker's own calculator."""

import numpy as np
from ase.build import bulk

ELEMENTS = ["O", "Na", "Cl"]
NUMBERS = [8, 11, 17]


def crystal():
    atoms = bulk("NaCl", "rocksalt", a=4.8) * (2, 2, 1)
    atoms.numbers[[1, 2]] = 8
    atoms.set_cell(atoms.cell @ [[1, 0.03, 0], [0, 1.02, 0.05], [0.02, 0, 1]], scale_atoms=True)
    atoms.rattle(0.1, seed=0)
    return atoms


def record(calculator):
    atoms = crystal()
    atoms.calc = calculator
    results = dict(energy=atoms.get_potential_energy(), forces=atoms.get_forces())
    np.savez("maker.npz", **results, stress=atoms.get_stress())
