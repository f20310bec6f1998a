"""From a maker's file to a potential in the convention, and to its file."""

from __future__ import annotations

import math
from typing import Any, Mapping, Sequence

import torch

from ferrule._base.errors import Error, Status, listing
from ferrule._base.files import replacing
from ferrule._base.source import Source
from ferrule._export import bundles, programs, scripting
from ferrule._host import imports
from ferrule._potentials import convention, families, trials, units
from ferrule._potentials.maker_file import MakerFile, Request
from ferrule._potentials.modules import Potential
from ferrule._torch import jit
from ferrule._torch.compiler import for_any_size


class Conversion:
    def __init__(self, source: Source, request: Request) -> None:
        with jit.unoptimised():  # Its few calls would not repay that.
            adapted = families.adapt(MakerFile(source, request))
        self.family = adapted.family
        energy = request.energy_unit or adapted.energy_unit
        length = request.length_unit or adapted.length_unit
        #: The units that neither the file nor the user has stated.
        self._assumed = [unit for unit, stated in (("eV", energy), ("Å", length)) if not stated]
        in_ev = _size(energy or "eV", units.ENERGIES)
        in_angstrom = _size(length or "angstrom", units.LENGTHS)
        self.cutoff = _cutoff(request.cutoff, adapted.cutoff) * in_angstrom
        self.elements = _elements(request.elements, adapted.elements)

        self._cluster = convention.cluster(self.cutoff, len(self.elements))
        self._is_graph = adapted.is_graph
        potential: Any = Potential(adapted.core, in_ev, in_angstrom)
        potential = potential if self._is_graph else jit.script(potential.eval())
        results = trials.checked_results(potential, self._cluster, self.family)
        self._metadata = convention.metadata(self.family, self.cutoff, self.elements, results)
        is_local = trials.ignores_lone_atoms(potential, self._cluster, results)
        self._metadata["ignores_lone_atoms"] = str(int(is_local))
        #: Why its calls cannot be split over ranks, once `write_bundle` has found that.
        self.needs_one_rank = ""
        self._model = _exported(potential, self._cluster) if self._is_graph else potential

    def _stated(self) -> dict[str, str]:
        return {**self._metadata, "needs_one_rank": self.needs_one_rank}

    def summary(self) -> str:
        names = self.elements if len(self.elements) <= 12 else [*self.elements[:10], "..."]
        text = (
            f"{self.family} with a cutoff of {self.cutoff:.6g} Å and {len(self.elements)} "
            f"species ({' '.join(names)})."
        )
        if self._assumed:
            text += (
                f" The file does not state its units, so it is taken to use "
                f"{' and '.join(self._assumed)}. For others, give `ferrule potential` the option "
                "--energy-unit or --length-unit."
            )
        return text

    def write_bundle(self, path: str) -> str:
        """Returns why the native engine refuses the potential, or "" once it is written."""
        self.needs_one_rank = self._compile(path, convention.HALO)
        return self.needs_one_rank and self._compile(path)

    def _compile(self, path: str, halo: str | None = None) -> str:
        try:
            bundles.compile(self._model, self._cluster, path, metadata=self._stated(), halo=halo)
        except Error as error:
            if error.status != Status.ENGINE:
                raise
            # The first of Ferrule's own causes, since the later ones add advice on plain models.
            cause: BaseException = error
            while cause.__cause__ and type(cause.__cause__).__module__.startswith("ferrule."):
                cause = cause.__cause__
            return str(cause).rstrip(".")
        return ""

    def write_for_torch(self, path: str) -> None:
        metadata = {key: value.encode() for key, value in self._stated().items()}
        if self._is_graph:
            content = programs.serialise_program(self._model, metadata)
        else:
            content = scripting.serialise(self._model, path, metadata).content or b""
        with replacing(path, private=True) as file:
            file.write(content)


def _exported(potential: Any, cluster: convention.Call) -> Any:
    """For any number of atoms and of edges, none included."""
    imports.require_torch_version((2, 8), "Making a torch.export program")
    example = {key: torch.tensor(array) for key, array in cluster.items()}
    counted = {"pos": [0], "edge_index": [1], "edge_cell_shift": [0], "cell": [], "atom_types": [0]}
    sizes = {key: dict.fromkeys(axes, torch.export.Dim.AUTO) for key, axes in counted.items()}
    with for_any_size():
        return torch.export.export(potential, (example,), dynamic_shapes=(sizes,), strict=False)


def _size(unit: str, sizes: Mapping[str, float]) -> float:
    if unit.lower() not in sizes:
        raise Error(Status.ARGUMENT, f'the unit "{unit}" is unknown. Use one of {listing(sizes)}.')
    return sizes[unit.lower()]


def _cutoff(given: float | None, stated: float | None) -> float:
    cutoff = stated if given is None else given
    if cutoff is None:
        raise Error(
            Status.ARGUMENT,
            "the file does not state its cutoff. Convert it with `ferrule potential --cutoff R`, "
            "and add --elements with the names of its species in order.",
        )
    if not 0 < cutoff < math.inf:
        raise Error(Status.ARGUMENT, f"the cutoff is {cutoff}. Give a positive length.")
    if stated is not None and not math.isclose(cutoff, stated, rel_tol=1e-6):
        raise Error(Status.ARGUMENT, f"the file states a cutoff of {stated}. Leave out --cutoff.")
    return cutoff


def _elements(given: Sequence[str] | None, stated: Sequence[str] | None) -> Sequence[str]:
    elements = " ".join(given or stated or ()).split()
    if not elements:
        raise Error(
            Status.ARGUMENT,
            "the file does not name its species. Convert it with `ferrule potential --elements`, "
            "followed by their names in the model's order.",
        )
    if stated and len(elements) != len(stated):
        raise Error(
            Status.ARGUMENT,
            f"--elements has {len(elements)} names, but the model has {len(stated)} species: "
            f"{listing(stated)}. Give a name for each, or leave it out.",
        )
    if len(set(elements)) < len(elements):
        raise Error(Status.ARGUMENT, f"a name repeats in {listing(elements)}. Give each its own.")
    return elements
