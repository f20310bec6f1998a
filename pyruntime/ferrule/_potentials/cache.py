"""The files that hosts were given, each converted once. Importing this does not import torch."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Callable

import ferrule
from ferrule._base.errors import as_error
from ferrule._base.files import cache_folder, locked
from ferrule._base.source import Source
from ferrule._model import plan_cache
from ferrule._potentials import convention, convert
from ferrule._potentials.maker_file import Request
from ferrule.capi import ffi, lib


def installation() -> str:
    """Changes whenever Ferrule is installed again, which may change what a conversion writes."""
    library = Path(ferrule.__file__).with_name("lib") / "libferrule.so"
    stamp = (ferrule.__version__, library.stat().st_mtime_ns)
    return hashlib.sha256(repr(stamp).encode()).hexdigest()[:12]


def converted(path: str, request: Request, say: Callable[[str], None]) -> str:
    """The path of a file in the convention: a bundle, or else a model for the torch engine."""
    source = Source(path)
    try:
        if convention.is_converted(source):
            return path
        entry = cache_folder("potentials") / f"{source.sha256()[:32]}-{installation()}.fpef"
        with locked(entry.with_suffix(".lock")):
            if not entry.exists():
                say(f"compiling {path}, which is done only once ...")
                _convert(source, request, str(entry), say)
                _make_room(entry)
        return str(entry)
    except Exception as error:
        raise as_error(error, path) from error


def _make_room(newest: Path) -> None:
    """The bound is that of the plans. The newest entry stays, as it is about to be loaded."""
    path = ffi.new("char[]", 4096)
    most_bytes = lib.ferrule_internal_cache_entry(b"", path, len(path))
    plan_cache.trim(newest, max(most_bytes, newest.stat().st_size))


def _convert(source: Source, request: Request, entry: str, say: Callable[[str], None]) -> None:
    conversion = convert(source, request)
    say(conversion.summary())
    obstacle = conversion.write_bundle(entry)
    if obstacle:
        say(f"it will run on the torch engine, since the native engine refuses it: {obstacle}.")
        conversion.write_for_torch(entry)
