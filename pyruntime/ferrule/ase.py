"""A calculator for ASE. It needs the packages of the extra "ase"."""

from __future__ import annotations

import logging
import os
from typing import Any, Sequence

import numpy as np

import ferrule
from ferrule._base.errors import Error, Status, listing
from ferrule._host import imports
from ferrule._potentials import cache, convention
from ferrule._potentials.maker_file import Request

try:
    import vesin
    from ase.calculators import calculator
except ImportError as error:
    raise ImportError(f"ferrule.ase: {error}. {imports.install_hint('ase vesin')}") from error

__all__ = ["FerruleCalculator"]

_PROPERTIES = ["energy", "free_energy", "energies", "forces", "stress"]
_OF_NO_ATOMS = {
    "atomic_energy": np.zeros((0, 1)),
    "forces": np.zeros((0, 3)),
    "virial": np.zeros((1, 3, 3)),
}


class FerruleCalculator(calculator.Calculator):
    """Runs the potential at `path`: a maker's file, or a bundle from `ferrule potential`.

    `load_options` are those of `ferrule.load`.
    """

    implemented_properties = _PROPERTIES

    def __init__(self, path: str | os.PathLike[str], **load_options: Any) -> None:
        super().__init__()
        self._path = os.fspath(path)
        request = Request(load_options.pop("allow_pickle", False), load_options.get("preload"))
        say = logging.getLogger(__name__).info
        self.model = ferrule.load(cache.converted(self._path, request, say), **load_options)
        self.cutoff = float(self.model.metadata("r_max"))
        self.elements = self.model.metadata("type_names").decode().split()
        self._neighbours = vesin.NeighborList(cutoff=self.cutoff, full_list=False)

    def calculate(
        self,
        atoms: Any = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = calculator.all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        atoms = self.atoms
        found = self.model(self._call(atoms)) if len(atoms) else _OF_NO_ATOMS
        energies = found["atomic_energy"][:, 0]
        energy = float(energies.sum())
        self.results = {
            "energy": energy,
            "free_energy": energy,
            "energies": energies,
            "forces": found["forces"],
        }
        if atoms.cell.rank == 3:  # Otherwise there is no volume, and ASE says so when asked.
            stress = -found["virial"][0] / atoms.get_volume()
            self.results["stress"] = stress[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]

    def _call(self, atoms: Any) -> convention.Call:
        if (atoms.pbc & ~atoms.cell.mask()).any():
            message = "the atoms are periodic along an axis that has no cell vector. Set the cell."
            raise Error(Status.ARGUMENT, message)
        if not np.isfinite(atoms.positions).all():
            raise Error(Status.ARGUMENT, "a position is not finite. Take smaller steps.")
        cell = atoms.cell.complete().array
        pairs, shifts = self._neighbours.compute(atoms.positions, cell, atoms.pbc, "PS")
        # Mirrored, so that rounding at the cutoff leaves no edge without its reverse.
        edges, shifts = np.concatenate([pairs, pairs[:, ::-1]]), np.concatenate([shifts, -shifts])
        return convention.call(atoms.positions, edges.T, shifts, cell, self._species(atoms))

    def _species(self, atoms: Any) -> list[int]:
        places = {name: place for place, name in enumerate(self.elements)}
        symbols = atoms.get_chemical_symbols()
        unknown = sorted(set(symbols) - set(places))
        if unknown:
            raise Error(
                Status.KEY,
                f"{self._path}: has no element {listing(unknown)}. Its species are "
                f"{' '.join(self.elements)}. Use a model that has it, or if these stand for "
                "elements, rename them with `ferrule potential --elements`.",
            )
        return [places[symbol] for symbol in symbols]
