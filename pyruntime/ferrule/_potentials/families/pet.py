"""PET: the metatomic file that metatrain exports. Only reading it needs metatomic."""

from typing import Any, Dict, List, NoReturn, Optional, Tuple

import torch
from torch import Tensor

from ferrule._base.errors import Error, Status, listing
from ferrule._host import imports
from ferrule._potentials import convention, trials, units
from ferrule._potentials.families.pet_network import PetNetwork
from ferrule._potentials.maker_file import Adapted, MakerFile
from ferrule._potentials.modules import Differentiated, real_kind
from ferrule._potentials.repulsion import Repulsion


class PetEnergies(torch.nn.Module):
    def __init__(self, network: Any, scales: Tensor, offsets: Tensor, repulsions: List[Any]):
        super().__init__()
        self.network, self.scales, self.offsets = network, scales, offsets
        self.repulsions = torch.nn.ModuleList(repulsions)

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        energies = self.network(vectors, edges, types) * self.scales.index_select(0, types)
        for repulsion in self.repulsions:
            energies = energies + repulsion(vectors, edges, types)
        return energies.to(torch.float64) + self.offsets.index_select(0, types)


def adapt(file: MakerFile) -> Optional[Adapted]:
    if not file.is_script or not file.stated("metatomic-version"):
        return None
    maker = _Maker(file)
    pet, numbers, kind = maker.pet, maker.numbers, real_kind(maker.pet)
    terms = [each for each in pet.additive_models.children() if each.original_name == "ZBL"]
    terms = [each for each in terms if maker.output in each.outputs]
    repulsions = [Repulsion(numbers, each.covalent_radii, kind.dtype) for each in terms]
    network = PetNetwork(pet, file.functions, maker.output)
    core = Differentiated(PetEnergies(network, *maker.scales_and_offsets(), repulsions), kind)
    cutoff = max([pet.backend.cutoff, *(each.cutoff_radius for each in terms)])
    cluster = convention.cluster(cutoff, len(numbers))
    arrays = [*map(torch.tensor, cluster.values())]
    if not trials.has_total(core(*arrays)["atomic_energy"], maker.energy(*arrays)):
        _refuse("has terms besides its network, its scales, ZBL and the energies of single atoms")
    return Adapted("PET", core, cutoff, units.symbols(numbers), *maker.units)


def _refuse(reason: str) -> NoReturn:
    raise Error(
        Status.MODEL,
        f"this metatomic model {reason}. Ferrule takes a short-range PET, as `mtt export` writes "
        "it from metatrain 2026.4 on. Run any other with metatomic's own interface.",
    )


def _energy_output(outputs: List[str], head: Optional[str]) -> str:
    """metatomic names an energy from another level of theory "energy/HEAD"."""
    wanted = f"energy/{head}" if head else "energy"
    if wanted in outputs:
        return wanted
    heads = [name.partition("/")[2] for name in outputs if name.startswith("energy/")]
    if not heads and not head:
        _refuse('has no output "energy"')
    found = f'has no head "{head}"' if head else "has no default head"
    cure = f"Choose with `ferrule potential --head` from: {listing(heads)}"
    raise Error(Status.ARGUMENT, f"the model {found}. {cure if heads else 'Leave out --head'}.")


class _Maker:
    """Asks the model for what it holds in the classes of metatensor and metatomic."""

    def __init__(self, file: MakerFile) -> None:
        hint = imports.install_hint("metatomic-torch")
        self._metatomic = imports.require("metatomic.torch", hint)
        self._metatensor = imports.require("metatensor.torch", hint)
        pets = [m for m in file.script.modules() if hasattr(m, "backend") and hasattr(m, "scaler")]
        if not pets:
            _refuse("is not PET, or is from a release of metatrain whose PET takes no tensors")
        self.pet = pets[0]
        if self.pet.long_range:
            _refuse("has long-range terms")
        capabilities = file.script.capabilities()
        self.numbers = capabilities.atomic_types
        self.output = _energy_output(self.pet.target_names, file.request.head)
        self.units = capabilities.outputs[self.output].unit, capabilities.length_unit

    def _wanted(self) -> Dict[str, Any]:
        return {self.output: self._metatomic.ModelOutput(sample_kind="atom")}

    def _system(self, types: Tensor, positions: Tensor) -> Any:
        numbers = torch.tensor(self.numbers, dtype=torch.int32)[types]
        cell, periodic = positions.new_zeros(3, 3), torch.zeros(3, dtype=torch.bool)
        return self._metatomic.System(numbers, positions, cell, periodic)

    def scales_and_offsets(self) -> Tuple[Tensor, Tensor]:
        """For each species."""
        origins = real_kind(self.pet).new_zeros(len(self.numbers), 3)
        systems = [self._system(torch.arange(len(origins)), origins)]
        composition = next(self.pet.additive_models.children())
        offsets = composition(systems, self._wanted(), None)[self.output]
        ones = self._metatensor.ones_like(offsets).to(dtype=origins.dtype)
        scales = self.pet.scaler.apply_scales(
            systems, {self.output: ones}, use_per_target_scales=True, use_per_property_scales=True
        )[self.output]
        return scales.block().values[:, 0], offsets.block().values[:, 0].to(torch.float64)

    def energy(
        self, pos: Tensor, edges: Tensor, shifts: Tensor, cell: Tensor, types: Tensor
    ) -> Any:
        """Of a cluster without periodic images."""
        pos, labels = pos.to(real_kind(self.pet).dtype), self._metatensor.Labels
        system, vectors = self._system(types, pos), pos[edges[1]] - pos[edges[0]]
        names = ["first_atom", "second_atom", "cell_shift_a", "cell_shift_b", "cell_shift_c"]
        pairs = torch.nn.functional.pad(edges.t(), (0, 3)).to(torch.int32)
        askers = [self.pet, *self.pet.additive_models.children()]
        for asker in filter(lambda each: hasattr(each, "requested_neighbor_lists"), askers):
            (options,) = asker.requested_neighbor_lists()
            if options in system.known_neighbor_lists():
                continue
            near = vectors.norm(dim=1) <= options.cutoff
            neighbours = self._metatensor.TensorBlock(
                vectors[near].unsqueeze(2),
                labels(names, pairs[near]),
                [labels.range("xyz", 3)],
                labels.range("distance", 1),
            )
            system.add_neighbor_list(options, neighbours)
        return self.pet([system], self._wanted(), None)[self.output].block().values.sum()
