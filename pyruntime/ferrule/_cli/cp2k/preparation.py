"""Compiles a model into the cache before CP2K starts, by making the calls that CP2K will make.

Inside CP2K that would need a torch beside CP2K's own libtorch, and the two seldom go together.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
import time
from pathlib import Path
from typing import Any, Dict, Sequence

import numpy as np

import ferrule
from ferrule import _formats
from ferrule._base.errors import Error
from ferrule._base.files import cache_folder, locked
from ferrule._base.source import Source
from ferrule._cli.cp2k.input_files import NamedModel, models_of
from ferrule._host import launcher

Call = Dict[str, np.ndarray]

_ATOMS = 5


def _say(text: str) -> None:
    if launcher.local_rank() == 0:
        print(f"ferrule cp2k: {text}", file=sys.stderr, flush=True)


def _molecule(atoms: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of atoms that are all close, and the edges between them."""
    positions = np.random.default_rng(0).uniform(0, 0.4, (atoms, 3)) + np.arange(atoms)[:, None] / 2
    pairs = np.array(list(itertools.permutations(range(atoms), 2)), np.int64).reshape(-1, 2)
    return positions, np.ascontiguousarray(pairs.T)


def _potential_call(atoms: int, kind: str) -> Call:
    positions, edges = _molecule(atoms)
    return {
        "pos": positions.astype(kind),
        "edge_index": edges,
        "edge_cell_shift": np.zeros((edges.shape[1], 3), kind),
        "cell": 20 * np.eye(3, dtype=kind),
        "atom_types": np.zeros(atoms, np.int64),
    }


def _pao_call(atoms: int) -> Call:
    positions, edges = _molecule(atoms)
    return {
        "atom_types": np.zeros(atoms, np.int64),
        "edge_index": edges,
        "edge_vectors": (positions[edges[1]] - positions[edges[0]]).astype("float32"),
        "central_edge_index": np.zeros((2, 1), np.int64),
    }


def _metadata(net: Any, key: str) -> bytes:
    with contextlib.suppress(Error):
        return net.metadata(key)
    return b""


def _exercise(net: Any, is_pao: bool) -> None:
    if is_pao:
        inputs = _pao_call(_ATOMS)
        block = net(inputs)["xblock"]
        net.gradient(inputs, {"xblock": np.ones_like(block)})
        return
    # Older releases of CP2K pass the kind that the model names.
    is_narrow = b"float32" in (_metadata(net, "model_dtype") or _metadata(net, "default_dtype"))
    net(_potential_call(_ATOMS, "float64"))
    if is_narrow:
        net(_potential_call(_ATOMS, "float32"))


def _is_a_model(path: Path) -> bool:
    try:
        _formats.recognise(Source(str(path)))
    except Error:
        return False
    return True


def _prepare_one(model: NamedModel) -> None:
    _say(f"preparing {model.path} ...")
    start, lock = time.monotonic(), cache_folder("plans") / "cp2k.lock"
    # Where each rank runs this command, the first compiles and the others find its plan.
    with locked(lock), ferrule.load(model.path, device="auto") as net:
        _exercise(net, model.is_pao)
        outcome = f"runs on the {net.engine} engine ({time.monotonic() - start:.1f} s)"
        if net.engine != "native":
            outcome += f", which needs CP2K and Ferrule to share one torch: {net.reason}"
    _say(f"{model.path.name} {outcome}")


def prepare(command: Sequence[str]) -> None:
    for model in models_of(command):
        try:
            if _is_a_model(model.path):
                _prepare_one(model)
        except (Error, KeyError) as error:
            _say(f"{model.path} is left to CP2K, since a trial failed: {error}")
