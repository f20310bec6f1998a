"""Writes the cache of checked plans, from which capi/api/cache.c starts a model without Python.

An entry takes its place whole, by a rename, so any number of processes may read and write at once.
Nothing that goes wrong here is an error: the next run then compiles the model again.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Mapping, Sequence

from ferrule._base.errors import Error
from ferrule._base.files import replacing
from ferrule._base.source import Source
from ferrule._formats import bundle
from ferrule._model import stored
from ferrule._model.loaded import LoadedModel
from ferrule._values.flat import Examples
from ferrule.capi import ffi, lib

_LONGEST_PATH = 4096
#: A file that has been left half written for this long has lost its writer.
_ABANDONED_SECONDS = 3600


def can_hold(model: LoadedModel) -> bool:
    """Whether the model's plan follows from its file alone, and C will look for it."""
    options = model.options
    is_plain = not (options.name or options.preload or options.allow_pickle)
    return is_plain and model.format != bundle.NAME and model.engine.is_self_contained()


def read_examples(fact: bytes) -> list[Examples]:
    calls = json.loads(fact or b"[]")
    return [[(key, dtype, tuple(shape)) for key, dtype, shape in call] for call in calls]


def store(
    model: LoadedModel,
    plan: bytes | None,
    examples: Sequence[Examples],
    derivatives: Mapping[str, bytes],
) -> None:
    """`examples` are the calls that the plan was extended to. The entry keeps the plans of other
    derivatives that it had, and its own plan if none is given."""
    name = ffi.new("char[]", _LONGEST_PATH)
    most_bytes = lib.ferrule_internal_cache_entry(model.sha256.encode(), name, _LONGEST_PATH)
    if not most_bytes or not can_hold(model):
        return
    path = Path(os.fsdecode(ffi.string(name)))
    plans: dict[str, bytes] = {}
    with contextlib.suppress(Error, OSError, ValueError, LookupError):
        plans = bundle.plans(Source(str(path)))
    plans.update({**derivatives, **({"": plan} if plan else {})})
    if "" not in plans or sum(map(len, plans.values())) > most_bytes:
        return
    facts = {**stored.facts(model), "format": model.format, "examples": json.dumps(examples)}
    with contextlib.suppress(Error, OSError, ValueError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            bundle.write(file, None, plans, facts, model.metadata, stored.answers(model))
        _trim(path, most_bytes)


def _trim(newest: Path, most_bytes: int) -> None:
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
