"""PET's own layers, on a table of neighbours that the compiler can split over ranks.

The maker finds the reverse of each edge by sorting the numbers of atoms, which a rank cannot do.
Here an edge finds it among the vectors in its neighbour's row of the table.
"""

from typing import Any, List, Mapping, Tuple

import torch
from torch import Tensor

from ferrule._potentials.modules import real_kind

_MODULES = "metatrain.pet.modules"


def _in_table(values: Tensor, places: Tensor, atoms: int, width: int) -> Tensor:
    """From `[edges, features]` to `[atoms, width, features]`, with zeros where no edge is."""
    table = values.new_zeros(atoms * width, values.size(1)).index_add(0, places, values)
    return table.reshape(atoms, width, values.size(1))


def _columns(centres: Tensor, atoms: int) -> Tuple[Tensor, int]:
    """Each edge's place among those of its centre, and the room that all need. They are sorted."""
    counts = centres.new_zeros(atoms).index_add(0, centres, torch.ones_like(centres))
    firsts = counts.cumsum(0) - counts
    # `max` would fail on a rank that has no atoms.
    zeros = torch.zeros_like(counts)
    most = counts.new_ones(1).scatter_reduce(0, zeros, counts, "amax", include_self=False)
    width = torch.arange(int(most.clamp(min=1))).size(0)  # as a size, which the compiler can follow
    return torch.arange(centres.size(0)) - firsts.index_select(0, centres), width


class _FixedCutoff(torch.nn.Module):
    def __init__(self, cutoff: float) -> None:
        super().__init__()
        self.cutoff = cutoff

    def forward(self, lengths: Tensor, edges: Tensor, atoms: int) -> Tensor:
        return torch.full_like(lengths, self.cutoff)


class _OnGrid(torch.nn.Module):
    """Each atom's cutoff as a mean of trial ones, weighted by how well they hit the count.

    The maker's own function has a branch for no atoms, which a rank without any could not take.
    """

    def __init__(self, envelope: Any, trials: Tensor) -> None:
        super().__init__()
        self.envelope, self.trials = envelope, trials
        self.baseline = torch.linspace(0, 1, len(trials), dtype=trials.dtype) ** 3

    def forward(
        self, centres: Tensor, lengths: Tensor, wanted: float, atoms: int, _: float, width: float
    ) -> Tensor:
        inside = self.envelope(lengths.unsqueeze(1), self.trials, width)
        counts = inside.new_zeros(atoms, inside.size(1)).index_add(0, centres, inside)
        excess = counts - wanted + wanted * self.baseline
        slopes = torch.gradient(excess, dim=1)[0].abs().clamp(min=1e-12)
        return torch.softmax(-0.5 * (excess / slopes) ** 2, 1) @ self.trials


class _AdaptiveCutoff(torch.nn.Module):
    """The mean of those of an edge's ends, each of which holds about so many neighbours."""

    def __init__(self, pet: Any, functions: Mapping[str, Any]) -> None:
        super().__init__()
        self.neighbours = pet.backend.num_neighbors_adaptive
        self.cutoff, self.width = pet.backend.cutoff, pet.cutoff_width_adaptive
        if pet.backend.adaptive_cutoff_method.lower() == "grid":
            trials = torch.arange(0.5, self.cutoff, self.width / 4, dtype=real_kind(pet).dtype)
            self.of_atoms = _OnGrid(functions[f"{_MODULES}.utilities.cutoff_func_bump"], trials)
        else:
            self.of_atoms = functions[f"{_MODULES}.adaptive_cutoff.get_adaptive_cutoffs_solver"]

    def forward(self, lengths: Tensor, edges: Tensor, atoms: int) -> Tensor:
        own = self.of_atoms(edges[0], lengths, self.neighbours, atoms, self.cutoff, self.width)
        return (own.index_select(0, edges[0]) + own.index_select(0, edges[1])) / 2


class _Chained(torch.nn.Module):
    """A layer of the "feedforward" PET, where only the last one is read out."""

    def __init__(self, transformer: Any, norm: Any, mixer: Any) -> None:
        super().__init__()
        self.transformer, self.norm, self.mixer = transformer, norm, mixer

    def nodes_in(self, nodes: Tensor, types: Tensor) -> Tensor:
        return nodes

    def forward(self, messages: Tensor, sent: Tensor, received: Tensor) -> Tuple[Tensor, Tensor]:
        """Gives the next messages, and the edges' features."""
        messages = messages + sent + self.mixer(self.norm(torch.cat([sent, received], 2)))
        return messages, messages


class _Residual(torch.nn.Module):
    """A layer of the "residual" PET, where each starts from the species and is read out."""

    def __init__(self, transformer: Any, embedding: Any) -> None:
        super().__init__()
        self.transformer, self.embedding = transformer, embedding

    def nodes_in(self, nodes: Tensor, types: Tensor) -> Tensor:
        return self.embedding(types)

    def forward(self, messages: Tensor, sent: Tensor, received: Tensor) -> Tuple[Tensor, Tensor]:
        return (messages + received) / 2, sent


class PetNetwork(torch.nn.Module):
    """Gives each atom's energy before its scale and its offset."""

    def __init__(self, pet: Any, functions: Mapping[str, Any], output: str) -> None:
        super().__init__()
        self.backend = backend = pet.backend
        self.output = output
        shape = backend.cutoff_function.lower()
        self.envelope = functions[f"{_MODULES}.utilities.cutoff_func_{shape}"]
        self.cutoffs: torch.nn.Module = _FixedCutoff(backend.cutoff)
        if backend.num_neighbors_adaptive is not None:
            self.cutoffs = _AdaptiveCutoff(pet, functions)

        def parts(*names: str) -> List[Any]:
            return [getattr(backend, name).children() for name in ("gnn_layers", *names)]

        if backend.featurizer_type == "feedforward":
            layers: Any = map(_Chained, *parts("combination_norms", "combination_mlps"))
        else:
            layers = map(_Residual, *parts("node_embedders"))
        self.layers: Any = torch.nn.ModuleList(layers)
        self.embedding = next(backend.node_embedders.children())
        self.readouts = len(list(backend.node_embedders.children()))
        self.conditioning = torch.zeros((), dtype=self.embedding.weight.dtype)
        if getattr(backend, "system_conditioning", None) is not None:  # a neutral singlet
            charge, multiplicity, system = torch.tensor([[0], [1], [0]])
            self.conditioning = backend.system_conditioning(charge, multiplicity, system).detach()

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        atoms = types.size(0)
        lengths = torch.linalg.vector_norm(vectors, dim=1) + 1e-15
        cutoffs = self.cutoffs(lengths, edges, atoms)
        envelope = self.envelope(lengths, cutoffs, self.backend.cutoff_width).unsqueeze(1)
        kept = torch.nonzero(lengths <= cutoffs)[:, 0]
        kept = kept.index_select(0, torch.sort(edges[0].index_select(0, kept), stable=True)[1])
        centres, neighbours = edges[0].index_select(0, kept), edges[1].index_select(0, kept)
        vectors, envelope = vectors.index_select(0, kept), envelope.index_select(0, kept)

        columns, width = _columns(centres, atoms)
        places = centres * width + columns
        table = _in_table(vectors, places, atoms, width)
        distances = torch.sqrt(table.square().sum(2) + 1e-15)
        weights = _in_table(envelope, places, atoms, width)[:, :, 0]
        is_edge = _in_table(torch.ones_like(envelope), places, atoms, width)[:, :, 0] > 0
        species = types.index_select(0, neighbours).unsqueeze(1)
        species = _in_table(species, places, atoms, width)[:, :, 0]
        misses = (table.index_select(0, neighbours) + vectors.unsqueeze(1)).detach()
        reverses = neighbours * width + misses.square().sum(2).argmin(1)

        nodes, messages = self.embedding(types), self.backend.edge_embedder(species)
        of_nodes: List[Tensor] = []
        of_edges: List[Tensor] = []
        for layer in self.layers:
            nodes, sent = layer.transformer(
                layer.nodes_in(nodes, types),
                messages,
                species,
                table,
                is_edge,
                distances,
                weights,
                False,
            )
            nodes = nodes + self.conditioning
            received = _in_table(sent.flatten(0, 1).index_select(0, reverses), places, atoms, width)
            messages, features = layer(messages, sent, received)
            of_nodes.append(nodes)
            of_edges.append(features)
        batch = {"padding_mask": is_edge, "cutoff_factors": weights}
        last, unread = -self.readouts, vectors.new_zeros(0)
        found = self.backend.predict(
            of_nodes[last:], of_edges[last:], batch, unread, unread, [self.output]
        )[0]
        return found[self.output][0][:, 0]
