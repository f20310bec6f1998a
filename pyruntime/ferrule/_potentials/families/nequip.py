"""NequIP, Allegro, and any other model that has their inputs and results."""

import inspect
from typing import Any, Dict, Optional

import torch
from torch import Tensor

from ferrule._base.errors import Error, Status
from ferrule._formats import exported
from ferrule._host import imports
from ferrule._potentials import convention, trials
from ferrule._potentials.maker_file import Adapted, MakerFile
from ferrule._potentials.modules import Differentiated
from ferrule._torch.modules import without_export_checks

_FAMILY = "NequIP or Allegro"

#: The order and ranks of `nequip-compile --target pair_nequip`, whose graph has no names.
_FLAT_INPUTS = {"pos": 2, "edge_index": 2, "atom_types": 1, "cell": 3, "edge_cell_shift": 2}
_FLAT_RESULTS = ("atomic_energy", "forces", "virial")


class NequipCore(torch.nn.Module):
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.kind = model, torch.zeros((), dtype=dtype)

    def forward(
        self, pos: Tensor, edges: Tensor, shifts: Tensor, cell: Tensor, types: Tensor
    ) -> Dict[str, Tensor]:
        graph = {
            "pos": pos.to(self.kind.dtype),
            "edge_index": edges,
            "edge_cell_shift": shifts.to(self.kind.dtype),
            "cell": cell.to(self.kind.dtype),
            "atom_types": types,
        }
        found = self.model(graph)
        results: Dict[str, Tensor] = {}
        for key in ("atomic_energy", "forces", "virial"):
            result: Optional[Tensor] = found[key]
            assert result is not None
            results[key] = result
        return results


class _Graph(torch.nn.Module):
    """A recorded graph, which needs its inputs in its own order and ranks."""

    def __init__(self, graph: Any, ranks: Dict[str, int], takes_dict: bool) -> None:
        super().__init__()
        self.graph, self.ranks, self.takes_dict = graph, ranks, takes_dict

    def forward(self, data: Dict[str, Tensor]) -> Dict[str, Tensor]:
        data = {key: data[key] for key in self.ranks}
        if self.ranks["cell"] == 3:
            data["cell"] = data["cell"].unsqueeze(0)
        found = self.graph(data) if self.takes_dict else self.graph(*data.values())
        return found if isinstance(found, dict) else dict(zip(_FLAT_RESULTS, found))


def adapt(file: MakerFile) -> Optional[Adapted]:
    is_package = "model/package_metadata.txt" in file.source.archive_members
    if is_package or file.is_pickle_of("nequip"):
        return _through_nequip(file, ".nequip.zip" if is_package else ".ckpt")
    core = _from_program(file) if file.is_program else _from_script(file)
    if core is None:
        return None
    cutoff = float(file.stated("r_max")) if file.stated("r_max") else None
    names = file.stated("type_names").split()
    return Adapted(_FAMILY, core, cutoff, names, is_graph=file.is_program)


def _from_script(file: MakerFile) -> Optional[NequipCore]:
    is_described = file.stated("r_max") or file.request.cutoff is not None
    if not file.is_script or not (is_described or file.is_script_of("nequip")):
        return None
    # From release 0.7 the arrays are float64, whatever the weights are.
    is_narrow = file.stated("nequip_version") and file.stated("default_dtype") != "float64"
    return NequipCore(file.script, torch.float32 if is_narrow else torch.float64)


def _from_program(file: MakerFile) -> Optional[NequipCore]:
    declared = exported.tensor_inputs(file.source)
    keys, ranks = [each.name for each in declared], [len(each.shape or ()) for each in declared]
    if sorted(keys) != sorted(convention.INPUTS):
        if ranks != list(_FLAT_INPUTS.values()):
            return None
        keys = list(_FLAT_INPUTS)
    module = without_export_checks(file.program)
    takes_dict = len(inspect.signature(module.forward).parameters) == 1
    graph = _Graph(module, dict(zip(keys, ranks)), takes_dict)
    return NequipCore(graph, getattr(torch, declared[keys.index("pos")].dtype))


class NequipEnergies(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        graph = {
            "pos": vectors.new_zeros(types.size(0), 3),
            "edge_index": edges,
            "edge_vectors": vectors,
            "atom_types": types,
        }
        return self.network(graph)["atomic_energy"]


def _through_nequip(file: MakerFile, suffix: str) -> Adapted:
    file.require_trust("a checkpoint or a package of NequIP")

    def module(name: str) -> Any:
        return imports.require(f"nequip.{name}", imports.install_hint("nequip nequip-allegro"))

    module("utils.global_state").set_global_state()
    with file.source.as_path(suffix) as path:
        model = module("model.saved_models.load_utils").load_saved_model(path).cpu().eval()
    cutoff, names = float(model.metadata["r_max"]), model.metadata["type_names"].split()
    # A package brings its own copy of the class that adds the derivatives.
    networks = (part.func for part in model.modules() if type(part).__name__ == "ForceStressOutput")
    energies, kind = NequipEnergies(next(networks, model)), torch.zeros((), dtype=torch.float64)
    core = Differentiated(trials.traced(energies, cutoff, len(names), kind), kind)
    cluster = {key: torch.tensor(x) for key, x in convention.cluster(cutoff, len(names)).items()}
    found = core(*cluster.values())["atomic_energy"]
    if not trials.has_total(
        found, model({**cluster, "cell": cluster["cell"][None]})["total_energy"].sum()
    ):
        raise Error(
            Status.MODEL,
            "its energy is no sum over atoms that follows from the vectors of their edges. Run it "
            "with NequIP's own interface.",
        )
    return Adapted(_FAMILY, core, cutoff, names)
