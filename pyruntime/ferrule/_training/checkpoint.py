"""Checkpoints. All ranks have the same state, so one file serves any number of them."""

from __future__ import annotations

from typing import Any, Callable

import torch

from ferrule._base.errors import Error, Status, as_error
from ferrule._base.source import Source
from ferrule._model import slots
from ferrule._training import native_progress
from ferrule._training.export import Layout
from ferrule._training.objective import Objective
from ferrule._training.updater import Updater
from ferrule._values import storage
from ferrule._values.arrays import dtype_name, is_real
from ferrule._values.slots import from_slot

#: Version 1 is a tree. Version 2, which a native trainer writes, has its packed progress instead.
_KIND, _TREE, _NEWEST = "training checkpoint", 1, 2


def save(path: str, objective: Objective, updater: Updater, layout: Layout) -> None:
    tree = {"tensors": objective.learner.tensors(), **objective.get_state(), **updater.state()}
    storage.save(path, _KIND, _TREE, {**tree, "inputs": layout})


def describe_tensors(tensors: dict[str, Any]) -> dict[str, str]:
    return {name: f"{dtype_name(t.dtype)} {list(t.shape)}" for name, t in tensors.items()}


def _from_native(arrays: native_progress.Arrays, objective: Objective) -> dict[str, Any]:
    """It has nothing of a model but its parameters, and what a step changes."""
    weights, learner = native_progress.weights_in(arrays), objective.learner
    parameters = dict(learner.module.named_parameters())
    others = {k: x for k, x in learner.tensors().items() if k not in parameters or not is_real(x)}
    tree = native_progress.to_tree(arrays, weights)
    changes, state = native_progress.changes_in(arrays), learner.get_state()
    model = {name: from_slot(x, state.get(name)) for name, x in changes.items()}
    random = native_progress.with_stream({"cpu": torch.Generator().get_state()}, arrays)
    return {"tensors": {**others, **weights}, "model": model, "random": random, **tree}


def _regroup(tree: dict[str, Any], objective: Objective) -> None:
    """A norm's statistics are state only if a step changes them, which was not always so."""
    for name in tree["tensors"].keys() & objective.learner.get_state().keys():
        tree["model"][name] = tree["tensors"].pop(name)


def _check_fit(tree: dict[str, Any], objective: Objective) -> None:
    found = {**describe_tensors(tree["tensors"]), **dict.fromkeys(tree["model"], "state")}
    own = describe_tensors(objective.learner.tensors())
    own.update(dict.fromkeys(objective.learner.get_state(), "state"))
    for name in {**own, **found}:
        if found.get(name) != own.get(name):
            raise Error(
                Status.FILE,
                f'it belongs to another model: "{name}" is {found.get(name, "absent")} in it, but '
                f"{own.get(name, 'absent')} here. Load the model that it was saved with.",
            )


def read(
    source: Source, objective: Objective, updater: Updater
) -> Callable[[], tuple[Updater, Layout]]:
    """Check the file, and change nothing. The function that is returned puts it into effect."""
    _, tree = storage.load(source, _KIND, _NEWEST)
    try:
        if "native" in tree:
            tree = _from_native(slots.unpack(tree["native"]), objective)
        _regroup(tree, objective)
        _check_fit(tree, objective)
        restored = updater.restored(tree)
        torch.Generator().set_state(tree["random"]["cpu"])
    except Exception as error:
        raise as_error(error, source.name, Status.FILE) from error

    def apply() -> tuple[Updater, Layout]:
        for name, tensor in objective.learner.tensors().items():
            if not torch.equal(tensor.cpu(), tree["tensors"][name]):  # A buffer may be read-only.
                tensor.copy_(tree["tensors"][name])
        objective.set_state(tree)
        return restored, tree["inputs"]

    return apply
