"""Runs one contender on a crystal, in any environment: `potential_worker.py WAY MODEL CRYSTAL`.

It reads the name of a method from each line, and answers with a line of JSON.
"""

from __future__ import annotations

import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any, Callable

import numpy as np

#: Copies of the crystal along each axis, for the memory that an atom takes.
LARGE = (5, 2, 1)


def _megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def _reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class Calculated:
    """A calculator of ASE."""

    def __init__(self, calculator: Any, crystal: Path) -> None:
        import ase

        stored = np.load(crystal)
        self.atoms = ase.Atoms(
            stored["numbers"], stored["positions"], cell=stored["cell"], pbc=True
        )
        self.atoms.calc = self.calculator = calculator

    def forces(self) -> Any:
        return self.atoms.get_forces().tolist()

    def step(self) -> float:
        """With the search for neighbours."""
        self.atoms.positions += 1e-4
        return _seconds(lambda: (self.atoms.get_stress(), self.atoms.get_forces()))

    def call(self) -> float:
        """Of Ferrule's model alone."""
        arrays = self.calculator._call(self.atoms)
        return _seconds(lambda: self.calculator.model(arrays))

    def memory(self) -> float:
        """The growth of the peak for each added atom."""
        _reset_peak()
        self.step()
        before, count = _megabytes("VmHWM"), len(self.atoms)
        self.atoms = self.atoms * LARGE
        self.atoms.calc = self.calculator
        self.step()
        return (_megabytes("VmHWM") - before) / (len(self.atoms) - count)


class Plain:
    """The maker's file in torch, on the inputs that lie beside it."""

    def __init__(self, path: Path, crystal: Path) -> None:
        import torch

        torch.set_num_threads(1)
        is_graph = path.suffix == ".pt2"
        self._model = torch.export.load(path).module() if is_graph else torch.jit.load(path)
        self._arrays = dict(np.load(path.with_name("inputs.npz")))
        self._atoms, self._loaded = len(np.load(crystal)["numbers"]), _megabytes("VmRSS")
        _reset_peak()

    def _run(self) -> None:
        import torch

        x = {key: torch.tensor(array) for key, array in self._arrays.items()}
        if "edge_vec" in x:  # SevenNet leaves the derivative to its caller.
            vectors = x["edge_vec"].requires_grad_(True)
            torch.autograd.grad(self._model(x)["inferred_total_energy"], vectors)
        elif "node_attrs" in x:
            self._model(x, x["local_or_ghost"], True)
        else:
            self._model(*(each.item() if each.ndim == 0 else each for each in x.values()))

    def call(self) -> float:
        return _seconds(self._run)

    def memory(self) -> float:
        """The growth of the peak since the model was loaded, for each atom."""
        return (_megabytes("VmHWM") - self._loaded) / self._atoms


def _contender(way: str, model: Path, crystal: Path) -> Calculated | Plain:
    if way == "torch":
        return Plain(model, crystal)
    if way == "symmetrix":
        from symmetrix import Symmetrix

        return Calculated(Symmetrix(str(model), dtype="float32"), crystal)
    from ferrule.ase import FerruleCalculator

    return Calculated(FerruleCalculator(model, threads=len(os.sched_getaffinity(0))), crystal)


def main() -> None:
    # Libraries print to the standard output.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    contender = _contender(sys.argv[1], *map(Path, sys.argv[2:4]))
    for line in sys.stdin:
        print(json.dumps(getattr(contender, line.strip())()), file=answers, flush=True)


if __name__ == "__main__":
    main()
