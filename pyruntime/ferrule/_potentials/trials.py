"""What calls on a small cluster show about a potential."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import torch

from ferrule._base.errors import Error, Status, describe
from ferrule._potentials import convention
from ferrule._potentials.convention import Call
from ferrule._potentials.modules import edge_vectors
from ferrule._torch import jit


def run(potential: Any, call: Call) -> Call:
    with torch.enable_grad(), jit.unoptimised():
        results = potential({key: torch.tensor(array) for key, array in call.items()})
    return {key: value.detach().numpy() for key, value in results.items()}


def traced(energies: Any, cutoff: float, species: int, kind: torch.Tensor) -> Any:
    """As TorchScript, which cannot compile the makers' newer code. It is recorded on a smaller
    cluster than the usual one, so that a comparison on that shows any size that has stuck."""
    pos, edges, shifts, cell, types = map(
        torch.tensor, convention.cluster(cutoff, species, 5).values()
    )
    vectors = edge_vectors(pos, edges, shifts, cell).to(kind.dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return jit.trace(energies, (vectors, edges, types), check_trace=False)


def checked_results(potential: Any, cluster: Call, family: str) -> Call:
    try:
        results = run(potential, cluster)
    except Exception as error:
        cause = describe(error).splitlines()[-1]
        raise Error(
            Status.MODEL,
            f"it looks like a model of {family}, but does not take that family's inputs or give "
            f"its energies, forces and virial ({cause}). Export it again with a current release.",
        ) from error
    # Without periodic images, the forces imply the virial.
    positions, forces = cluster["pos"], results["forces"]
    excess = np.abs(results["virial"][0] - (positions.T @ forces + forces.T @ positions) / 2).max()
    if not excess <= 1e-3 * (np.abs(positions).T @ np.abs(forces)).max():
        raise Error(
            Status.MODEL,
            "its virial is not minus the derivative of its energy by a strain. Export it again "
            f"with a current release of {family}, with the virial and not the stress.",
        )
    return results


def ignores_lone_atoms(potential: Any, cluster: Call, results: Call) -> bool:
    """Whether atoms without edges leave all others' energies as they are."""
    keys = ("pos", "atom_types")
    padded = {**cluster, **{key: np.concatenate([cluster[key], cluster[key][:2]]) for key in keys}}
    found, expected = run(potential, padded)["atomic_energy"][:-2], results["atomic_energy"]
    return bool(np.abs(found - expected).max() <= 1e-6 * np.abs(expected).max())


def has_total(energies: Any, total: Any) -> bool:
    """Whether an adapter's energies of atoms add up to the maker's total. Both are tensors."""
    return bool(abs(energies.sum() - total) <= 1e-5 * energies.abs().sum())
