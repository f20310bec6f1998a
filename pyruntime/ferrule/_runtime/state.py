"""Entry points that save, restore and reset a model's state, for a simulation's restart."""

from __future__ import annotations

from ferrule._model import state_file
from ferrule._model.loaded import LoadedModel
from ferrule._runtime.bridge import entry, locks_for_itself


@entry
def model_save_state(model: LoadedModel, path: str) -> None:
    state_file.save(model, path)


@entry
@locks_for_itself
def model_restore_state(model: LoadedModel, path: str) -> None:
    state_file.restore(model, path)


@entry
@locks_for_itself
def model_reset_state(model: LoadedModel) -> None:
    model.reset()
