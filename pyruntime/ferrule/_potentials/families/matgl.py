"""matgl's TensorNet and M3GNet: the TorchScript that `export_lammps_model` writes."""

from typing import Any, Mapping, Optional

import numpy as np
import torch
from torch import Tensor

from ferrule._base.errors import Error, Status
from ferrule._potentials import convention, units
from ferrule._potentials.maker_file import Adapted, MakerFile
from ferrule._potentials.modules import Differentiated, edge_vectors, real_kind


class MatglEnergies(torch.nn.Module):
    def __init__(self, model: Any, network: torch.nn.Module) -> None:
        super().__init__()
        self.network, self.scale = network, model.data_std
        self.offsets, self.mean = model.element_refs.double(), model.data_mean.double()

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        energies = (self.scale * self.network(vectors, edges, types)).to(torch.float64)
        # matgl adds its mean once to the total, so all atoms share it.
        return energies + self.offsets.index_select(0, types) + self.mean / types.size(0)


class MakersNetwork(torch.nn.Module):
    def __init__(self, kernel: Any) -> None:
        super().__init__()
        self.kernel = kernel

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        # Each edge's whole vector goes in as its shift.
        atoms = types.size(0)
        return self.kernel(types, edges, vectors, vectors.new_zeros(atoms, 3), atoms)


class M3gnetNetwork(torch.nn.Module):
    """M3GNet's own layers, with its sums over triplets turned into sums over edges.

    A triplet's angle enters through a polynomial in u·v, for the directions of two edges of one
    centre. Each power of u·v is the dot product of the same tensor powers of u and of v. So an atom
    sums those of its edges once, and each edge takes its product with that sum, less its own term.
    """

    def __init__(self, kernel: Any, functions: Mapping[str, Any]) -> None:
        super().__init__()
        self.kernel, self.degrees = kernel, kernel.basis_max_l
        self.triplets: Any = torch.nn.ModuleList(kernel.three_body_interactions.children())
        self.layers = torch.nn.ModuleList(kernel.graph_layers.children())
        self.radial = functions["matgl.layers._basis.spherical_bessel_smooth"]
        self.envelope = functions["matgl.utils.cutoff.polynomial_cutoff"]
        # A row for each degree, with the harmonic's coefficient of each power of the cosine.
        harmonics = np.zeros((self.degrees, self.degrees))
        for degree, row in enumerate(harmonics):
            legendre = np.polynomial.legendre.leg2poly([0] * degree + [1])
            row[: degree + 1] = legendre * np.sqrt((2 * degree + 1) / (4 * np.pi))
        channels, dtype = harmonics.repeat(kernel.basis_max_n, 0), real_kind(kernel).dtype
        self.at_zero_angle = torch.tensor(channels.sum(1), dtype=dtype)
        self.angular = torch.tensor(channels.repeat(3 ** np.arange(self.degrees), 1), dtype=dtype)

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        atoms = types.size(0)
        lengths = torch.linalg.vector_norm(vectors, dim=1)
        directions = (vectors / lengths.unsqueeze(1)).unsqueeze(1)
        powers = [torch.ones_like(lengths).unsqueeze(1)]
        for _ in range(1, self.degrees):
            powers.append((powers[-1].unsqueeze(2) * directions).flatten(1))
        monomials = torch.cat(powers, 1).unsqueeze(1)
        envelope = self.envelope(lengths, self.kernel.threebody_cutoff).unsqueeze(1)
        of_triplets = envelope * self.radial(
            lengths, self.kernel.basis_cutoff, self.angular.size(0)
        )
        of_bonds = self.radial(lengths, self.kernel.basis_cutoff, self.kernel.bond_max_n)

        nodes, bonds, state = self.kernel.embedding(types, of_bonds, None)
        for triplets, layer in zip(self.triplets, self.layers):
            weights = of_triplets * triplets.update_network_atom(nodes).index_select(0, edges[1])
            terms = weights.unsqueeze(2) * monomials
            moments = terms.new_zeros(atoms, terms.size(1), terms.size(2))
            moments = moments.index_add(0, edges[0], terms) * self.angular
            sums = (moments.index_select(0, edges[0]) * monomials).sum(2)
            others = envelope * (sums - weights * self.at_zero_angle)
            bonds = bonds + triplets.update_network_bond(others)
            bonds, nodes, state = layer(edges, bonds, nodes, state, of_bonds, None, None, atoms, 1)
        return self.kernel.final_layer(nodes).reshape(atoms)


def adapt(file: MakerFile) -> Optional[Adapted]:
    if not file.is_script_of("matgl") or not hasattr(file.script, "kernel"):
        return None
    model, kind = file.script, real_kind(file.script)
    network: torch.nn.Module = MakersNetwork(model.kernel)
    if hasattr(model.kernel, "threebody_cutoff"):
        makers, network = network, M3gnetNetwork(model.kernel, file.functions)
        _require_alike(network, makers, convention.cluster(model.r_max, model.n_species), kind)
    core = Differentiated(MatglEnergies(model, network), kind)
    return Adapted("matgl", core, model.r_max, units.symbols(model.atomic_numbers.tolist()))


def _require_alike(ours: Any, makers: Any, cluster: convention.Call, kind: Tensor) -> None:
    pos, edges, shifts, cell, types = map(torch.tensor, cluster.values())
    vectors = edge_vectors(pos, edges, shifts, cell).to(kind.dtype).requires_grad_()
    found, expected = (
        torch.autograd.grad(network(vectors, edges, types).sum(), vectors)[0]
        for network in (ours, makers)
    )
    if not (found - expected).abs().max() <= 1e-3 * expected.abs().max():
        raise Error(
            Status.MODEL,
            "its triplets are not those of matgl 4.1's M3GNet. Export it again with that release.",
        )
