"""PET: the metatomic file that metatrain exports. Only reading it needs metatomic."""

from typing import Any, Dict, List, NoReturn, Optional, Tuple

import torch
from torch import Tensor

from ferrule._base.errors import Error, Status
from ferrule._host import imports
from ferrule._potentials import convention, trials, units
from ferrule._potentials.maker_file import Adapted, MakerFile
from ferrule._potentials.modules import real_kind


class PetCore(torch.nn.Module):
    """PET pairs each edge with its reverse by their shifts, so it must be given those."""

    def __init__(self, pet: Any, numbers: List[int], scales: Tensor, offsets: Tensor) -> None:
        super().__init__()
        self.backend, self.kind = pet.backend, real_kind(pet)
        self.width = pet.cutoff_width_adaptive
        self.numbers, self.scales, self.offsets = torch.tensor(numbers), scales, offsets

    def forward(
        self, pos: Tensor, edges: Tensor, shifts: Tensor, cell: Tensor, types: Tensor
    ) -> Dict[str, Tensor]:
        variable = pos.to(self.kind.dtype).detach().requires_grad_(True)
        strain = variable.new_zeros(3, 3).requires_grad_(True)
        cell = cell.to(self.kind.dtype)
        cells, systems = (cell + cell @ strain).unsqueeze(0), torch.zeros_like(types)
        batch = self.backend.preprocess(
            variable + variable @ strain,
            edges[0],
            edges[1],
            self.numbers.index_select(0, types),
            cells,
            shifts.round().to(torch.int64),
            systems,
            self.width,
        )
        of_nodes, of_edges = self.backend.calculate_features(batch)
        raw = self.backend.predict(of_nodes, of_edges, batch, cells, systems, ["energy"])[0]
        energies = raw["energy"][0].reshape(-1) * self.scales.index_select(0, types)
        by_position, by_strain = torch.autograd.grad([energies.sum()], [variable, strain])
        assert by_position is not None and by_strain is not None
        return {
            "atomic_energy": energies.to(torch.float64) + self.offsets.index_select(0, types),
            "forces": -by_position,
            "virial": -by_strain,
        }


def adapt(file: MakerFile) -> Optional[Adapted]:
    if not file.is_script or not file.stated("metatomic-version"):
        return None
    metatomic = imports.require("metatomic.torch", imports.install_hint("metatomic-torch"))
    model = file.script
    pet = next((m for m in model.modules() if hasattr(m, "backend") and hasattr(m, "scaler")), None)
    if pet is None:
        _refuse("is not PET, or is from a release of metatrain whose PET takes no plain tensors")
    if pet.long_range or len(list(pet.additive_models.children())) > 1:
        _refuse("has long-range or ZBL terms")
    capabilities = model.capabilities()
    if "energy" not in pet.target_names:
        _refuse('has no output "energy"')
    numbers = capabilities.atomic_types
    core = PetCore(pet, numbers, *_scales_and_offsets(metatomic, pet, numbers))
    cutoff = pet.backend.cutoff
    _require_makers_energies(metatomic, pet, core, convention.cluster(cutoff, len(numbers)))
    stated = capabilities.outputs["energy"].unit, capabilities.length_unit
    return Adapted("PET", core, cutoff, units.symbols(numbers), *stated)


def _refuse(reason: str) -> NoReturn:
    raise Error(
        Status.MODEL,
        f"this metatomic model {reason}. Ferrule takes a short-range PET, as `mtt export` writes "
        "it from metatrain 2026.4 on. Run any other with metatomic's own interface.",
    )


def _wanted(metatomic: Any) -> Dict[str, Any]:
    return {"energy": metatomic.ModelOutput(sample_kind="atom")}


def _system(metatomic: Any, numbers: Tensor, positions: Tensor) -> Any:
    cell, periodic = positions.new_zeros(3, 3), torch.zeros(3, dtype=torch.bool)
    return metatomic.System(numbers.to(torch.int32), positions, cell, periodic)


def _scales_and_offsets(metatomic: Any, pet: Any, numbers: List[int]) -> Tuple[Tensor, Tensor]:
    """For each species. They are held in metatensor's classes, so the model is asked for them."""
    metatensor = imports.require("metatensor.torch", imports.install_hint("metatomic-torch"))
    origins = real_kind(pet).new_zeros(len(numbers), 3)
    systems = [_system(metatomic, torch.tensor(numbers), origins)]
    (composition,) = pet.additive_models.children()
    offsets = composition(systems, _wanted(metatomic), None)["energy"]
    ones = metatensor.ones_like(offsets).to(dtype=origins.dtype)
    scales = pet.scaler.apply_scales(
        systems, {"energy": ones}, use_per_target_scales=True, use_per_property_scales=True
    )["energy"]
    return scales.block().values[:, 0], offsets.block().values[:, 0].to(torch.float64)


def _require_makers_energies(
    metatomic: Any, pet: Any, core: PetCore, cluster: convention.Call
) -> None:
    metatensor = imports.require("metatensor.torch", imports.install_hint("metatomic-torch"))
    pos, edges, _, _, types = arrays = [*map(torch.tensor, cluster.values())]
    pos = pos.to(core.kind.dtype)
    system = _system(metatomic, core.numbers[types], pos)
    names = ["first_atom", "second_atom", "cell_shift_a", "cell_shift_b", "cell_shift_c"]
    pairs = torch.nn.functional.pad(edges.t(), (0, 3)).to(torch.int32)
    neighbours = metatensor.TensorBlock(
        (pos[edges[1]] - pos[edges[0]]).unsqueeze(2),
        metatensor.Labels(names, pairs),
        [metatensor.Labels.range("xyz", 3)],
        metatensor.Labels.range("distance", 1),
    )
    system.add_neighbor_list(pet.requested_neighbor_lists()[0], neighbours)
    expected = pet([system], _wanted(metatomic), None)["energy"].block().values
    if not trials.has_total(core(*arrays)["atomic_energy"], expected.sum()):
        _refuse("has terms besides its network, its scales and its energies of single atoms")
