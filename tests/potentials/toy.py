"""A tiny potential in two families' conventions, and its results by plain torch and ASE."""

from typing import Dict, NamedTuple

import numpy as np
import torch
from ase import Atoms
from ase.neighborlist import neighbor_list
from torch import Tensor

CUTOFF = 3.6
#: Neither alphabetical nor by atomic number.
ELEMENTS = ["Na", "O", "Cl"]


class Energies(torch.nn.Module):
    """With one layer it is strictly local. No edge has the energy of its reverse."""

    def __init__(self, layers):
        super().__init__()
        torch.manual_seed(0)
        self.cutoff, self.layers = CUTOFF, layers
        self.species = torch.nn.Embedding(len(ELEMENTS), 4)
        self.radial, self.readout = torch.nn.Linear(1, 4), torch.nn.Linear(4, 1)
        self.double()

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        lengths = torch.linalg.norm(vectors, dim=1, keepdim=True)
        envelope = (1 - (lengths / self.cutoff).clamp(max=1.0) ** 2) ** 3
        filters = torch.tanh(self.radial(lengths)) * envelope
        features = self.species(types)
        for _ in range(self.layers):
            messages = filters * features.index_select(0, edges[1])
            features = torch.tanh(features.index_add(0, edges[0], messages))
        return self.readout(features).index_add(0, edges[0], 3 * envelope * torch.exp(-lengths))


class AsSevenNet(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.energies = Energies(layers)

    def forward(self, data: Dict[str, Tensor]) -> Dict[str, Tensor]:
        return {"atomic_energy": self.energies(data["edge_vec"], data["edge_index"], data["x"])}


class AsNequip(torch.nn.Module):
    def __init__(self, layers, virial_sign=-1.0):
        super().__init__()
        self.energies, self.virial_sign = Energies(layers), virial_sign

    def forward(self, data: Dict[str, Tensor]) -> Dict[str, Tensor]:
        pos, edges = data["pos"].detach().requires_grad_(True), data["edge_index"]
        strain = torch.zeros_like(data["cell"]).requires_grad_(True)
        vectors = pos[edges[1]] - pos[edges[0]] + data["edge_cell_shift"] @ data["cell"]
        energies = self.energies(vectors + vectors @ strain, edges, data["atom_types"])
        by_position, by_strain = torch.autograd.grad([energies.sum()], [pos, strain])
        assert by_position is not None and by_strain is not None
        virial = self.virial_sign * by_strain
        return {"atomic_energy": energies, "forces": -by_position, "virial": virial}


NEQUIP_METADATA = {"r_max": str(CUTOFF), "type_names": " ".join(ELEMENTS)}
SEVENNET_METADATA = {
    "cutoff": str(CUTOFF),
    "chemical_symbols_to_index": " ".join(ELEMENTS),
    "dtype": "double",
}


def save(module, path, metadata=None):
    if metadata is None:
        metadata = SEVENNET_METADATA if isinstance(module, AsSevenNet) else NEQUIP_METADATA
    torch.jit.save(torch.jit.script(module), str(path), _extra_files=metadata)
    return path


class Expected(NamedTuple):
    energies: np.ndarray
    forces: np.ndarray
    virial: np.ndarray
    #: Each edge gives half of its virial to either end.
    atomic_virials: np.ndarray


def expected(atoms, layers):
    centres, neighbours, vectors = neighbor_list("ijD", atoms, CUTOFF)
    types = torch.tensor([ELEMENTS.index(symbol) for symbol in atoms.symbols])
    variable = torch.tensor(vectors, requires_grad=True)
    energies = Energies(layers)(variable, torch.tensor(np.stack([centres, neighbours])), types)
    pulls = torch.autograd.grad(energies.sum(), variable)[0].numpy()
    forces, virials = np.zeros((len(atoms), 3)), np.zeros((len(atoms), 3, 3))
    for ends, sign in ((centres, 1), (neighbours, -1)):
        np.add.at(forces, ends, sign * pulls)
        np.add.at(virials, ends, -vectors[:, :, None] * pulls[:, None, :] / 2)
    return Expected(energies.detach().numpy()[:, 0], forces, virials.sum(0), virials)


def rattled(repeats=(4, 3, 3), pbc=True, shear=0.2):
    """A lattice of mixed elements, in a cell of the form that LAMMPS wants."""
    generator = np.random.default_rng(0)
    sites = np.indices(repeats).reshape(3, -1).T
    tilts = np.array([[1, 0, 0], [shear, 1, 0], [-shear, shear / 2, 1]])
    return Atoms(
        generator.choice(ELEMENTS, len(sites)),
        scaled_positions=(sites + generator.uniform(0.35, 0.65, sites.shape)) / repeats,
        cell=2.3 * tilts * repeats,
        pbc=pbc,
    )


def with_vacuum():
    """Most of its box is empty, but for one atom that has no neighbours."""
    atoms = rattled((2, 2, 2), shear=0) + Atoms("O", [[36.0, 2.0, 2.0]])
    atoms.set_cell([48.0, 9.0, 9.0])
    return atoms


SYSTEMS = {
    "triclinic": rattled,
    "orthogonal": lambda: rattled(shear=0),
    "smaller than the cutoff": lambda: rattled((2, 1, 1)),
    "one atom": lambda: rattled((1, 1, 1)),
    "slab": lambda: rattled(pbc=(True, True, False)),
    "cluster": lambda: rattled(pbc=False, shear=0),
    "vacuum": with_vacuum,
}
