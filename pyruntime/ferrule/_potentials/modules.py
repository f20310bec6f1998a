"""The torch modules that adapters share. TorchScript compiles them, so they use its types."""

from typing import Dict, Tuple

import torch
from torch import Tensor


def edge_vectors(pos: Tensor, edges: Tensor, shifts: Tensor, cell: Tensor) -> Tensor:
    """From each centre to its neighbour, in float64: a model's float32 would lose digits in a
    large box."""
    return pos.index_select(0, edges[1]) - pos.index_select(0, edges[0]) + shifts @ cell


def _symmetric(matrices: Tensor) -> Tensor:
    """A model that is not exactly invariant under rotation, as PET, has a torque besides."""
    return 0.5 * (matrices + matrices.transpose(-1, -2))


def real_kind(module: torch.nn.Module) -> Tensor:
    """A scalar of the kind of the module's weights. TorchScript cannot hold a dtype itself."""
    kinds = (weight.dtype for weight in module.parameters() if weight.is_floating_point())
    return torch.zeros((), dtype=next(kinds, torch.float32))


class Differentiated(torch.nn.Module):
    """The core for a module that gives each atom's energy from `(vectors, edges, types)`."""

    def __init__(self, energies: torch.nn.Module, kind: Tensor) -> None:
        super().__init__()
        self.energies, self.kind = energies, kind

    def forward(
        self, pos: Tensor, edges: Tensor, shifts: Tensor, cell: Tensor, types: Tensor
    ) -> Dict[str, Tensor]:
        vectors = edge_vectors(pos, edges, shifts, cell)
        variable = vectors.to(self.kind.dtype).detach().requires_grad_(True)
        energies = self.energies(variable, edges, types)
        gradient = torch.autograd.grad([energies.sum()], [variable])[0]
        assert gradient is not None
        pulls = gradient.to(torch.float64)
        on_centres, on_neighbours = _sums_at_both_ends(pulls, edges, pos.size(0))
        halves = -0.5 * vectors.unsqueeze(2) * pulls.unsqueeze(1)
        of_centres, of_neighbours = _sums_at_both_ends(halves, edges, pos.size(0))
        return {
            "atomic_energy": energies,
            "forces": on_centres - on_neighbours,
            "virial": 2 * halves.sum(0),
            "atomic_virial": of_centres + of_neighbours,
        }


def _sums_at_both_ends(values: Tensor, edges: Tensor, atoms: int) -> Tuple[Tensor, Tensor]:
    zeros = values.new_zeros([atoms] + list(values.shape[1:]))  # noqa: RUF005
    return zeros.index_add(0, edges[0], values), zeros.index_add(0, edges[1], values)


class Potential(torch.nn.Module):
    """A core in the convention's keys, shapes, kinds and units.

    `energy` and `length` are the core's units, in eV and Å.
    """

    def __init__(self, core: torch.nn.Module, energy: float, length: float) -> None:
        super().__init__()
        self.core, self.energy, self.length = core, energy, length

    def forward(self, data: Dict[str, Tensor]) -> Dict[str, Tensor]:
        pos, edges, shifts = data["pos"], data["edge_index"], data["edge_cell_shift"]
        types = data["atom_types"]
        # These also give a plan one count of atoms and one of edges, whatever the core does.
        assert pos.size(1) == 3, "pos must have the shape [atoms, 3]"
        assert types.size(0) == pos.size(0), "atom_types must have the shape [atoms]"
        assert edges.size(0) == 2, "edge_index must have the shape [2, edges]"
        assert shifts.size(0) == edges.size(1), "edge_cell_shift must have the shape [edges, 3]"
        found = self.core(
            pos.to(torch.float64) / self.length,
            edges.contiguous(),
            shifts.to(torch.float64),
            data["cell"].to(torch.float64).reshape(3, 3) / self.length,
            types,
        )
        energies = self._in_ev(found["atomic_energy"]).reshape(-1, 1)
        results = {
            "total_energy": energies.sum().reshape(1, 1),
            "atomic_energy": energies,
            "forces": self._in_ev(found["forces"]) / self.length,
            "virial": _symmetric(self._in_ev(found["virial"]).reshape(1, 3, 3)),
        }
        if "atomic_virial" in found:
            results["atomic_virial"] = _symmetric(self._in_ev(found["atomic_virial"]))
        return results

    def _in_ev(self, values: Tensor) -> Tensor:
        return values.detach().to(torch.float64) * self.energy
