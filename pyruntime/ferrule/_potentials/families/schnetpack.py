"""SchNetPack 2: the TorchScript that `spkdeploy` writes."""

from typing import Any, List, Optional

import torch
from torch import Tensor

from ferrule._base.errors import Error, Status, listing
from ferrule._potentials import convention, trials, units
from ferrule._potentials.maker_file import Adapted, MakerFile
from ferrule._potentials.modules import Differentiated, real_kind

#: Stages that only serve the model's own derivatives, which often leave out the stress.
_DERIVATIVES = ("Forces", "Response", "Strain")


class SchNetPackEnergies(torch.nn.Module):
    def __init__(self, stages: List[Any], key: str) -> None:
        super().__init__()
        self.stages, self.key = torch.nn.ModuleList(stages), key

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        atoms = types.size(0)
        # Each atom counts as a molecule, so that the sums and offsets of molecules are per atom.
        data = {
            "_atomic_numbers": types + 1,
            "_positions": vectors.new_zeros(atoms, 3),
            "_idx_i": edges[0],
            "_idx_j": edges[1],
            "_offsets": vectors,
            "_Rij": vectors,
            "_idx_m": torch.arange(atoms),
            "_n_atoms": torch.ones_like(types),
        }
        for stage in self.stages:
            data = stage(data)
        return data[self.key]


def adapt(file: MakerFile) -> Optional[Adapted]:
    if file.is_pickle_of("schnetpack"):
        raise Error(
            Status.FILE,
            "it is a pickled model of SchNetPack. Give the file that `spkdeploy` writes from it.",
        )
    if not file.is_script_of("schnetpack") or not hasattr(file.script, "representation"):
        return None
    model = file.script
    stages = [*model.input_modules.children(), model.representation]
    stages += model.output_modules.children()
    if model.do_postprocessing:
        stages += model.postprocessors.children()
    key = _energy_key(stages)
    kept = [stage for stage in stages if stage.original_name not in _DERIVATIVES]
    core = Differentiated(SchNetPackEnergies(kept, key), real_kind(model))
    cutoff = float(file.stated("cutoff") or model.representation.cutoff)
    elements = _elements(model)
    _require_sum_over_atoms(model, key, core, convention.cluster(cutoff, len(elements)))
    return Adapted("SchNetPack", core, cutoff, elements)


def _require_sum_over_atoms(model: Any, key: str, core: Any, cluster: convention.Call) -> None:
    pos, edges, shifts, cell, types = map(torch.tensor, cluster.values())
    molecule = {
        "_atomic_numbers": types + 1,
        "_positions": pos.to(core.kind.dtype),
        "_idx_i": edges[0],
        "_idx_j": edges[1],
        "_offsets": shifts.to(core.kind.dtype),
        "_cell": cell[None].to(core.kind.dtype),
        "_idx_m": torch.zeros_like(types),
        "_n_atoms": torch.tensor([len(types)]),
    }
    energies = core(pos, edges, shifts, cell, types)["atomic_energy"]
    if not trials.has_total(energies, model(molecule)[key]):
        raise Error(
            Status.MODEL,
            f'its result "{key}" is not a sum over atoms, as that of a potential is. Train it with '
            "an extensive energy, and without terms that couple a whole molecule.",
        )


def _energy_key(stages: List[Any]) -> str:
    keys = [stage.energy_key for stage in stages if stage.original_name in ("Forces", "Response")]
    keys = keys or [stage.output_key for stage in stages if stage.original_name == "Atomwise"]
    if len(keys) != 1 and "energy" not in keys:
        raise Error(
            Status.MODEL,
            f"it is not clear which of its results is the energy: {listing(keys)}. Deploy it with "
            "a Forces module.",
        )
    return keys[0] if len(keys) == 1 else "energy"


def _elements(model: Any) -> List[str]:
    """It keeps no list of what it was trained on, so these are all that it has a row for."""
    rows = [len(w) for name, w in model.named_parameters() if name.endswith(".embedding.weight")]
    return units.symbols(range(1, min([*rows, len(units.SYMBOLS) + 1])))
