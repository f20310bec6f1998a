"""Write a small machine-learned potential with NequIP's calling convention.

    python potential.py potential.pt2

It is a Lennard-Jones pair energy plus a network on each atom's neighbour density, in reduced units.
The network's weights are seeded, not trained: any smooth energy is conserved by its own forces.
"""

import sys
from typing import Dict

import torch
from torch.fx.experimental.proxy_tensor import make_fx

CUTOFF = 2.5


class Potential(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.cutoff = CUTOFF
        self.register_buffer("shells", torch.linspace(0.9, 2.3, 8))
        self.species = torch.nn.Embedding(2, 8)
        self.network = torch.nn.Sequential(
            torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
        )
        self.double()

    def forward(self, data: Dict[str, torch.Tensor]) -> Dict[str, torch.Tensor]:
        positions = data["pos"].detach().requires_grad_(True)
        centres, neighbours = data["edge_index"][0], data["edge_index"][1]
        vectors = positions.index_select(0, neighbours) - positions.index_select(0, centres)
        vectors = vectors + data["edge_cell_shift"] @ data["cell"]
        # The virial is minus the derivative of the energy with respect to a strain.
        strain = torch.zeros_like(data["cell"]).requires_grad_(True)
        distances = torch.linalg.norm(vectors + vectors @ strain, dim=1, keepdim=True)

        # It goes smoothly to zero, so edges may cross the cutoff or lie beyond it.
        envelope = (1 - (distances / self.cutoff).clamp(max=1.0) ** 6) ** 3
        pairs = 2 * (distances**-12 - distances**-6) * envelope
        basis = torch.exp(-8 * (distances - self.shells) ** 2) * envelope
        basis = basis * self.species(data["atom_types"]).index_select(0, neighbours)
        density = positions.new_zeros(positions.shape[0], 8).index_add(0, centres, basis)
        energies = self.network(0.2 * density).index_add(0, centres, pairs)

        by_position, by_strain = torch.autograd.grad([energies.sum()], [positions, strain])
        assert by_position is not None and by_strain is not None
        return {"atomic_energy": energies, "forces": -by_position, "virial": -by_strain}


class Recorded(torch.nn.Module):
    """torch.export cannot follow autograd.grad, so make_fx first records it as plain operators."""

    def __init__(self, example: Dict[str, torch.Tensor]) -> None:
        super().__init__()
        record = make_fx(Potential(), tracing_mode="symbolic", _allow_non_fake_inputs=True)
        self.operators = record(example)
        self.register_buffer("cutoff", torch.tensor(CUTOFF, dtype=torch.float64))

    def forward(self, data: Dict[str, torch.Tensor]) -> Dict[str, torch.Tensor]:
        return self.operators(data)


def save(path: str) -> None:
    # The counts of atoms and edges differ from each other and from all fixed sizes.
    example = {
        "pos": torch.rand(5, 3, dtype=torch.float64),
        "edge_index": torch.randint(5, (2, 7)),
        "edge_cell_shift": torch.ones(7, 3, dtype=torch.float64),
        "cell": torch.eye(3, dtype=torch.float64),
        "atom_types": torch.randint(2, (5,)),
    }
    atoms, edges = torch.export.Dim("atoms"), torch.export.Dim("edges")
    varying = [{0: atoms}, {1: edges}, {0: edges}, None, {0: atoms}]
    sizes = (dict(zip(example, varying)),)
    torch.export.save(
        torch.export.export(Recorded(example), (example,), dynamic_shapes=sizes), path
    )


if __name__ == "__main__":
    save(sys.argv[1])
