"""matgl's TensorNet and M3GNet: the TorchScript that `export_lammps_model` writes."""

from typing import Any, Dict, Optional

import torch
from torch import Tensor

from ferrule._potentials import units
from ferrule._potentials.maker_file import Adapted, MakerFile
from ferrule._potentials.modules import edge_vectors, real_kind


class MatglCore(torch.nn.Module):
    def __init__(self, model: Any, has_triplets: bool) -> None:
        super().__init__()
        self.model, self.kind, self.has_triplets = model, real_kind(model), has_triplets

    def forward(
        self, pos: Tensor, edges: Tensor, shifts: Tensor, cell: Tensor, types: Tensor
    ) -> Dict[str, Tensor]:
        vectors = edge_vectors(pos, edges, shifts, cell).to(self.kind.dtype)
        if self.has_triplets:  # They are built for edges in the order of their centres.
            order = torch.sort(edges[0], stable=True, dim=0)[1]
            edges, vectors = edges.index_select(1, order), vectors.index_select(0, order)
        # Each edge's whole vector goes in as its shift, in a cell of unit length.
        found = self.model(
            vectors.new_zeros(pos.size(0), 3),
            edges,
            vectors,
            torch.eye(3, dtype=vectors.dtype),
            self.model.atomic_numbers.index_select(0, types),
            torch.ones_like(types, dtype=torch.bool),
            True,
        )
        # matgl adds its mean once to the total, so all atoms share it.
        share = self.model.data_mean.to(torch.float64) / pos.size(0)
        return {
            "atomic_energy": found["node_energy"].to(torch.float64) + share,
            "forces": found["forces"],
            "virial": -found["virials"],
        }


def adapt(file: MakerFile) -> Optional[Adapted]:
    if not file.is_script_of("matgl") or not hasattr(file.script, "kernel"):
        return None
    model = file.script
    core = MatglCore(model, hasattr(model.kernel, "threebody_cutoff"))
    return Adapted("matgl", core, model.r_max, units.symbols(model.atomic_numbers.tolist()))
