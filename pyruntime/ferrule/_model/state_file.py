"""A model's state on disk, for a simulation's restart.

The file is a dict of named entries: the hash of the model's file, and `LoadedModel.get_entries`.
The C library writes just "native" beside the hash: see capi/model/state_file.c.
Version 1 had only "sha256" and "state", and 0.2.0 wrote no "weights".
A reader leaves alone what a file does not name.
"""

from __future__ import annotations

from ferrule._base.errors import Error, Status, describe, listing
from ferrule._base.source import Source
from ferrule._model.loaded import LoadedModel
from ferrule._values import storage

_KIND, _VERSION = "model state", 2


def _check_path(path: str) -> None:
    if not path:
        raise Error(Status.FILE, 'the path of the state is empty (""). Pass the name of a file.')


def save(model: LoadedModel, path: str) -> None:
    _check_path(path)
    storage.save(path, _KIND, _VERSION, {"sha256": model.sha256, **model.get_entries()})


def restore(model: LoadedModel, path: str) -> None:
    _check_path(path)
    _, entries = storage.load(Source(path), _KIND, _VERSION)
    sha256 = entries.pop("sha256")
    if sha256 != model.sha256:
        raise Error(
            Status.FILE,
            f"{path} holds the state of another model: its file had SHA-256 {sha256[:12]}..., and "
            f"this one has {model.sha256[:12]}.... Load the file that the state was saved from.",
        )
    with model.weights.alone(), model.turn:
        if "native" in entries:
            entries = model.entries_of_slots(entries["native"])
        engine, saved = model.engine, entries["state"]
        if not engine.takes_state(saved):
            raise Error(
                Status.FILE,
                f"{path} holds {listing(saved)}, but on the {engine.name} engine its state is "
                f"{listing(engine.get_state())}. Restore it where it was saved.",
            )
        try:
            model.set_entries(entries)
        except Exception as error:
            raise Error(
                Status.FILE, f"{path} does not fit its state ({describe(error)}). Save it again."
            ) from error
