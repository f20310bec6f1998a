"""What every converted potential takes, gives and states. docs/potentials.md describes it."""

from __future__ import annotations

import itertools
from typing import Any, Dict, Iterable, Sequence

import numpy as np

from ferrule._base.source import Source
from ferrule._formats import bundle

Call = Dict[str, np.ndarray]

INPUTS = ("pos", "edge_index", "edge_cell_shift", "cell", "atom_types")
#: A rank has the edges that its own atoms are the centre of.
HALO = "edge_index[1]"

#: The metadata that only a converted potential has. The pair style of LAMMPS reads it too.
_VERSION_KEY, _VERSION = "potential_version", "1"


def call(positions: Any, edges: Any, shifts: Any, cell: Any, types: Any) -> Call:
    kinds = (np.float64, np.int64, np.float64, np.float64, np.int64)
    arrays = map(np.ascontiguousarray, (positions, edges, shifts, cell, types), kinds)
    return dict(zip(INPUTS, arrays))


def cluster(cutoff: float, species: int, atoms: int = 7) -> Call:
    """Up to eight atoms near the corners of a cube, each within the cutoff of all others."""
    corners = np.array(list(itertools.product((0, 1), repeat=3)))[:atoms]
    rattle = np.random.default_rng(0).uniform(-0.08, 0.08, corners.shape)
    edges = np.array(list(itertools.permutations(range(atoms), 2)))
    return call(
        0.42 * cutoff * (corners + rattle),
        edges.T,
        np.zeros((len(edges), 3)),
        4 * cutoff * np.eye(3),
        np.arange(atoms) % species,
    )


def metadata(
    family: str, cutoff: float, elements: Sequence[str], results: Iterable[str]
) -> dict[str, str]:
    return {
        _VERSION_KEY: _VERSION,
        "family": family,
        "results": " ".join(results),
        "energy_unit": "eV",
        "length_unit": "angstrom",
        # NequIP's names, which CP2K reads. The kinds are those of the arrays, not of the weights.
        "r_max": repr(cutoff),
        "type_names": " ".join(elements),
        "num_types": str(len(elements)),
        "model_dtype": "float64",
        "default_dtype": "float64",
        "allow_tf32": "0",
    }


def is_converted(source: Source) -> bool:
    return bundle.recognises(source) and _VERSION_KEY in bundle.metadata(source)
