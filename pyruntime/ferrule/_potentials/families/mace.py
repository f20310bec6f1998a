"""MACE: TorchScript for LAMMPS or CP2K, or the pickled module that training saves."""

from typing import Any, Dict, List, Optional

import torch
from torch import Tensor

from ferrule._base.errors import Error, Status, listing
from ferrule._host import imports
from ferrule._potentials import convention, trials, units
from ferrule._potentials.maker_file import Adapted, MakerFile
from ferrule._potentials.modules import Differentiated, real_kind

_MAKERS_WRAPPERS = ("LAMMPS_MACE", "LAMMPS_MLIAP_MACE")
_WITH_FIELDS = ("MACELES", "PolarMACE", "Magnetic")
_NOT_LOCAL = (
    "this MACE has long-range or magnetic terms, so its energy is no sum over atoms and their "
    "neighbours. Run it with MACE's own calculator."
)


class MaceEnergies(torch.nn.Module):
    def __init__(self, model: Any, head: int) -> None:
        super().__init__()
        self.model, self.head = model, torch.tensor([head])
        self.species = len(model.atomic_numbers)
        self.offsets = torch.zeros(self.species, dtype=torch.float64)
        if hasattr(model, "embedding_readout"):  # MACE adds that to the total, but to no atom.
            self.offsets = torch.cat([*map(self._missing_energy, range(self.species))]).double()

    def graph(
        self, positions: Tensor, shifts: Tensor, edges: Tensor, types: Tensor
    ) -> Dict[str, Tensor]:
        return {
            "positions": positions,
            # MACE sums at row 1, so every edge turns round.
            "edge_index": torch.stack([edges[1], edges[0]]),
            "shifts": -shifts,
            "unit_shifts": torch.zeros_like(shifts),
            "cell": shifts.new_zeros(3, 3),
            "node_attrs": torch.nn.functional.one_hot(types, self.species).to(shifts.dtype),
            "batch": torch.zeros_like(types),
            "ptr": torch.tensor([0, types.size(0)]),
            "head": self.head,
            # Some models take these. They are the defaults of MACE's calculator.
            "total_charge": shifts.new_zeros(1),
            "total_spin": shifts.new_ones(1),
            "elec_temp": shifts.new_zeros(1),
        }

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        # Each edge's whole vector goes in as its shift.
        graph = self.graph(vectors.new_zeros(types.size(0), 3), vectors, edges, types)
        energies = self.model(graph, training=False, compute_force=False)["node_energy"]
        assert energies is not None
        return energies.to(torch.float64) + self.offsets.index_select(0, types)

    def of_cluster(self, positions: Tensor, edges: Tensor, types: Tensor) -> Any:
        """The model's own results."""
        positions = positions.to(real_kind(self.model).dtype)
        graph = self.graph(positions, positions.new_zeros(edges.size(1), 3), edges, types)
        return self.model(graph, training=False, compute_force=False)

    def _missing_energy(self, species: int) -> Tensor:
        no_edges = torch.zeros(2, 0, dtype=torch.int64)
        found = self.of_cluster(torch.zeros(1, 3), no_edges, torch.tensor([species]))
        return (found["energy"] - found["node_energy"]).detach()


def adapt(file: MakerFile) -> Optional[Adapted]:
    is_pickle = file.is_pickle_of("mace")
    if not is_pickle and not file.is_script_of("mace"):
        return None
    whole = _unpickled(file) if is_pickle else file.script
    model = next(filter(_is_mace, whole.modules()), None)
    if model is None:
        return None
    if getattr(model, "original_name", type(model).__name__).startswith(_WITH_FIELDS):
        raise Error(Status.MODEL, _NOT_LOCAL)
    exported = next((part.head for part in whole.modules() if hasattr(part, "head")), None)
    head = _head(list(getattr(model, "heads", [])), file.request.head, exported)
    energies = MaceEnergies(model, head)
    cutoff, elements = float(model.r_max), units.symbols(model.atomic_numbers.tolist())
    cluster = convention.cluster(cutoff, len(elements))
    kind = real_kind(model)
    compiled = trials.traced(energies, cutoff, len(elements), kind) if is_pickle else energies
    core = Differentiated(compiled, kind)
    name = getattr(whole, "original_name", type(whole).__name__)
    if not (_is_mace(whole) or name in _MAKERS_WRAPPERS or _adds_nothing(whole, core, cluster)):
        return None
    pos, edges, _, _, types = arrays = [*map(torch.tensor, cluster.values())]
    total = energies.of_cluster(pos, edges, types)["energy"]
    if not trials.has_total(core(*arrays)["atomic_energy"], total):
        raise Error(Status.MODEL, _NOT_LOCAL)
    return Adapted("MACE", core, cutoff, elements)


def _adds_nothing(wrapper: Any, core: Any, cluster: convention.Call) -> bool:
    """Whether a wrapper with NequIP's inputs, as for CP2K, has the energy of the MACE inside it."""
    arrays = {key: torch.tensor(array) for key, array in cluster.items()}
    energies = core(*arrays.values())["atomic_energy"]
    arrays = {k: x.to(core.kind.dtype) if x.is_floating_point() else x for k, x in arrays.items()}
    try:
        return trials.has_total(energies, wrapper(arrays)["atomic_energy"].sum())
    except (RuntimeError, KeyError, TypeError, torch.jit.Error):
        return False


def _is_mace(module: Any) -> bool:
    return all(hasattr(module, name) for name in ("r_max", "interactions", "atomic_energies_fn"))


def _unpickled(file: MakerFile) -> Any:
    file.require_trust("a pickled MACE model")
    imports.require("mace", imports.install_hint("mace-torch"))
    with file.source.open() as content:
        return torch.load(content, map_location="cpu", weights_only=False).eval()


def _head(heads: List[str], wanted: Optional[str], exported: Optional[Tensor]) -> int:
    if wanted in heads:
        return heads.index(wanted)
    if wanted is None:
        if exported is not None:
            return int(exported)
        defaults = [place for place, name in enumerate(heads) if name.lower() == "default"]
        if defaults or len(heads) <= 1:
            return defaults[0] if defaults else 0
    found = f'has no head "{wanted}"' if wanted else "has several heads"
    raise Error(
        Status.ARGUMENT,
        f"the model {found}. Choose with `ferrule potential --head` from: {listing(heads)}.",
    )
