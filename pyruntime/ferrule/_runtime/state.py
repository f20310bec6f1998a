"""Entry points that save, restore and reset a model's state, for a simulation's restart."""

from __future__ import annotations

from ferrule._base.errors import Error, Status, describe, listing
from ferrule._base.source import Source
from ferrule._model.loaded import LoadedModel
from ferrule._runtime.bridge import entry
from ferrule._values import storage

_KIND, _VERSION = "model state", 1


def _check_path(path: str) -> None:
    if not path:
        raise Error(Status.FILE, 'the path of the state is empty (""). Pass the name of a file.')


@entry
def model_save_state(model: LoadedModel, path: str) -> None:
    _check_path(path)
    with model.turn:
        model.initial_state()
        state = model.engine.checkpoint()
    storage.save(path, _KIND, _VERSION, {"sha256": model.sha256, "state": state})


@entry
def model_restore_state(model: LoadedModel, path: str) -> None:
    _check_path(path)
    _, saved = storage.load(Source(path), _KIND, _VERSION)
    if saved["sha256"] != model.sha256:
        raise Error(
            Status.FILE,
            f"{path} holds the state of another model: its file had SHA-256 "
            f"{saved['sha256'][:12]}..., and this one has {model.sha256[:12]}.... Load the file "
            "that the state was saved from.",
        )
    with model.turn:
        present = model.engine.get_state()
        if saved["state"].keys() != present.keys():
            raise Error(
                Status.FILE,
                f"{path} holds {listing(saved['state'])}, but on the {model.engine.name} engine "
                f"its state is {listing(present)}. Restore it where it was saved.",
            )
        try:
            model.replace_state(saved["state"])
        except Exception as error:
            model.engine.set_state(present)
            raise Error(
                Status.FILE, f"{path} does not fit its state ({describe(error)}). Save it again."
            ) from error


@entry
def model_reset_state(model: LoadedModel) -> None:
    with model.turn:
        model.replace_state(model.initial_state())
