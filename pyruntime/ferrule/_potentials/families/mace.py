"""MACE: TorchScript for LAMMPS or CP2K, or the pickled module that training saves."""

from typing import Any, List, Optional

import torch
from torch import Tensor

from ferrule._base.errors import Error, Status, listing
from ferrule._host import imports
from ferrule._potentials import convention, trials, units
from ferrule._potentials.maker_file import Adapted, MakerFile
from ferrule._potentials.modules import Differentiated, real_kind

_MAKERS_WRAPPERS = ("LAMMPS_MACE", "LAMMPS_MLIAP_MACE")


class MaceEnergies(torch.nn.Module):
    def __init__(self, model: Any, head: int) -> None:
        super().__init__()
        self.model, self.head = model, torch.tensor([head])
        self.species = len(model.atomic_numbers)

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        atoms = types.size(0)
        # MACE sums at row 1, so every edge turns round. Its whole vector goes in as its shift.
        graph = {
            "positions": vectors.new_zeros(atoms, 3),
            "edge_index": torch.stack([edges[1], edges[0]]),
            "shifts": -vectors,
            "unit_shifts": torch.zeros_like(vectors),
            "cell": vectors.new_zeros(3, 3),
            "node_attrs": torch.nn.functional.one_hot(types, self.species).to(vectors.dtype),
            "batch": torch.zeros_like(types),
            "ptr": torch.tensor([0, atoms]),
            "head": self.head,
        }
        energies = self.model(graph, training=False, compute_force=False)["node_energy"]
        assert energies is not None
        return energies


def adapt(file: MakerFile) -> Optional[Adapted]:
    is_pickle = file.is_pickle_of("mace")
    if not is_pickle and not file.is_script_of("mace"):
        return None
    whole = _unpickled(file) if is_pickle else file.script
    model = next(filter(_is_mace, whole.modules()), None)
    if model is None:
        return None
    exported = next((part.head for part in whole.modules() if hasattr(part, "head")), None)
    head = _head(list(getattr(model, "heads", [])), file.request.head, exported)
    if is_pickle:
        model = imports.require("e3nn.util.jit", imports.install_hint("mace-torch")).compile(model)
    core = Differentiated(MaceEnergies(model, head), real_kind(model))
    cutoff, elements = float(model.r_max), units.symbols(model.atomic_numbers.tolist())
    name = getattr(whole, "original_name", type(whole).__name__)
    is_makers = _is_mace(whole) or name in _MAKERS_WRAPPERS
    if is_makers or _adds_nothing(whole, core, convention.cluster(cutoff, len(elements))):
        return Adapted("MACE", core, cutoff, elements)
    return None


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
