"""SevenNet: the TorchScript that `sevenn get_model` writes."""

from typing import Any, Optional

import torch
from torch import Tensor

from ferrule._base.errors import Error, Status
from ferrule._potentials.maker_file import Adapted, MakerFile
from ferrule._potentials.modules import Differentiated


class SevenNetEnergies(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        graph = {
            "x": types,
            "edge_index": edges,
            "edge_vec": vectors,
            "num_atoms": torch.tensor([types.size(0)]),
            "nlocal": torch.tensor(types.size(0)),
        }
        return self.model(graph)["atomic_energy"]


def adapt(file: MakerFile) -> Optional[Adapted]:
    if {"model_state_dict", "weight_nn_hidden_neurons"} <= set(file.pickled_texts):
        raise Error(
            Status.FILE,
            "it is a checkpoint of SevenNet. Give the file that `sevenn get_model` writes from it.",
        )
    if not file.is_script or not file.stated("chemical_symbols_to_index"):
        return None
    if file.stated("comm_size"):
        raise Error(
            Status.FILE,
            "it is one layer of a SevenNet for many GPUs. Give the single file that "
            "`sevenn get_model` writes without --get_parallel.",
        )
    is_wide = file.stated("dtype") == "double"
    kind = torch.zeros((), dtype=torch.float64 if is_wide else torch.float32)
    core = Differentiated(SevenNetEnergies(file.script), kind)
    elements = file.stated("chemical_symbols_to_index").split()
    return Adapted("SevenNet", core, float(file.stated("cutoff")), elements)
