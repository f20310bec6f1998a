"""A model's entry in the cache, from which capi/model/stored.c starts it without Python.

An entry takes its place whole, by a rename, so any number of processes may read and write at once.
Nothing that goes wrong here is an error: the next run then compiles the model again.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any, Collection, Mapping, NamedTuple, Sequence

from ferrule._base.errors import Error
from ferrule._base.files import make_private_folder, replacing
from ferrule._base.source import Source
from ferrule._formats import bundle
from ferrule._host import imports
from ferrule._model import stored
from ferrule._model.loaded import LoadedModel
from ferrule._native.variants.signature import Region
from ferrule.capi import ffi, lib

_LONGEST_PATH = 4096
#: A file that has been left half written for this long has lost its writer.
_ABANDONED_SECONDS = 3600
#: An entry with more plans and refusals than this starts afresh.
_MOST_VERDICTS = 1024
_DAMAGE = Error, OSError, ValueError, LookupError, TypeError


class Refusal(NamedTuple):
    #: Of the program.
    name: str
    region: Region
    #: One a line.
    obstacles: str


class Remembered(NamedTuple):
    refusals: list[Refusal]
    #: The attributes that its plans take for slots.
    state: Sequence[str] = ()
    #: What `Verdicts.begin` has said.
    guess: tuple[str, bool] | None = None


class Entry:
    def __init__(self, model: LoadedModel, file: Source) -> None:
        self._model, options = model, model.options
        digest = model.sha256
        if model.format == bundle.NAME:  # With another precision, none of its own plans are used.
            digest = (
                bundle.key(file) if bundle.precision(file) == model.precision else file.sha256()
            )
        self._key = f"{digest}-{model.precision}"
        name = ffi.new("char[]", _LONGEST_PATH)
        self._most_bytes = lib.ferrule_internal_cache_entry(self._key.encode(), name, len(name))
        self._path = Path(os.fsdecode(ffi.string(name)))
        # Verdicts must follow from the file alone.
        is_plain = not (options.name or imports.preloads(options.preload) or options.allow_pickle)
        self._is_used = self._most_bytes and is_plain and model.engine.is_self_contained()

    def _blobs(self, prefix: str) -> dict[str, bytes]:
        file = Source(str(self._path))
        return bundle.read(file, prefix) if self._is_used and bundle.key(file) == self._key else {}

    def read(self) -> Remembered:
        with contextlib.suppress(*_DAMAGE):
            facts = self._blobs(bundle.FACT)
            refusals = [Refusal(n, Region(*r), o) for n, r, o in json.loads(facts["refusals"])]
            guess = json.loads(facts["guess"])
            return Remembered(refusals, json.loads(facts["state"]), guess and tuple(guess))
        return Remembered([])

    def add(
        self,
        blobs: Mapping[str, Any],
        refusals: Sequence[Refusal],
        state: Collection[str],
        guess: tuple[str, bool] | None,
    ) -> None:
        if not self._is_used:
            return
        earlier, kept = self.read(), {}
        with contextlib.suppress(*_DAMAGE):
            kept = {
                k: x for k, x in self._blobs("").items() if k.startswith((bundle.PLAN, bundle.FORM))
            }
        count = len(earlier.refusals) + sum(name.startswith(bundle.PLAN) for name in kept)
        if count >= _MOST_VERDICTS or set(earlier.state) != set(state):
            earlier, kept = Remembered([], guess=earlier.guess), {}
        plans = {**kept, **blobs}
        if sum(map(len, plans.values())) > self._most_bytes:
            return
        guess, metadata = guess or earlier.guess, self._model.metadata.small()
        facts = {
            **stored.facts(self._model, self._key, state, metadata),
            "format": self._model.format,
            "refusals": json.dumps([*earlier.refusals, *refusals]),
            "guess": json.dumps(guess),
            "refused": "at load" if guess and guess[0] and not guess[1] else "",
        }
        with contextlib.suppress(*_DAMAGE):
            make_private_folder(self._path.parent)
            with replacing(self._path, private=True) as file:
                answers = stored.answers(self._model)
                bundle.write(file, None, facts, metadata, {**answers, **plans})
            trim(self._path, self._most_bytes)


def trim(newest: Path, most_bytes: int) -> None:
    """Remove the entries that have gone unused the longest."""
    entries = []
    for path in newest.parent.glob("*.fpef*"):
        with contextlib.suppress(OSError):
            found = path.stat()
            if path.suffix == ".fpef":
                entries.append(
                    (path == newest, max(found.st_atime, found.st_mtime), found.st_size, path)
                )
            elif path.suffix == ".partial" and time.time() - found.st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    total = 0
    for *_, size, path in sorted(entries, reverse=True):
        total += size
        if total > most_bytes:
            with contextlib.suppress(OSError):
                path.unlink()
