"""Where a model's bytes come from."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import shutil
import tempfile
import zipfile
import zlib
from typing import BinaryIO, Iterator

from ferrule._base.errors import Error, Status
from ferrule._base.files import cannot_open


class Source:
    """A file, or `content` that stands in for the file called `name`."""

    def __init__(self, name: str, content: bytes | None = None) -> None:
        self.name = name
        self.content = content

    @functools.cached_property
    def parts(self) -> list[Source]:
        """The files of a model that spans several, as in "net.fpef:weights.fpef". Else none."""
        names = self.name.split(":")
        spans = len(names) > 1 and all(name.endswith(".fpef") for name in names)
        if not spans or self.content is not None or os.path.exists(self.name):
            return []
        return [Source(name) for name in names]

    def open(self) -> BinaryIO:
        if self.content is not None:
            return io.BytesIO(self.content)
        if self.parts:
            joined = io.BytesIO()
            for part in self.parts:
                with part.open() as file:
                    shutil.copyfileobj(file, joined)
            joined.seek(0)
            return joined
        if not self.name:
            raise Error(Status.FILE, 'The model\'s path is empty (""). Pass the name of a file.')
        if os.path.isdir(self.name):
            raise Error(Status.FILE, f"{self.name}: is a directory. Name the model file inside it.")
        try:
            return open(self.name, "rb")
        except OSError as error:
            raise cannot_open(self.name, error) from error

    @contextlib.contextmanager
    def as_path(self, suffix: str) -> Iterator[str]:
        """A file with this content and suffix, for a library that takes nothing else."""
        if self.content is None and not self.parts and self.name.endswith(suffix):
            yield self.name
            return
        with tempfile.NamedTemporaryFile(suffix=suffix) as copy, self.open() as file:
            shutil.copyfileobj(file, copy)
            copy.flush()
            yield copy.name

    @functools.cached_property
    def head(self) -> bytes:
        """The first bytes, enough to recognise a format by."""
        with (self.parts or [self])[0].open() as file:
            return file.read(512)

    @functools.cached_property
    def archive_members(self) -> dict[str, str]:
        """For a zip file, its members by their path below the top folder. Otherwise empty."""
        if not self.head.startswith(b"PK"):
            return {}
        try:
            with self.open() as file, zipfile.ZipFile(file) as archive:
                return {name.partition("/")[2]: name for name in archive.namelist()}
        except (zipfile.BadZipFile, ValueError):
            return {}

    @contextlib.contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            with self.open() as file, zipfile.ZipFile(file) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            message = f"{self.name}: is corrupt ({error}). Copy it again."
            raise Error(Status.FILE, message) from error

    def read_member(self, member: str) -> bytes:
        """One of `archive_members`."""
        with self._archive() as archive:
            return archive.read(self.archive_members[member])

    def read_folder(self, prefix: str) -> dict[str, bytes]:
        """The `archive_members` whose paths start with `prefix`, by the rest of the path."""
        inside = (member for member in self.archive_members if member.startswith(prefix))
        return {member[len(prefix) :]: self.read_member(member) for member in inside}

    @property
    def archive_size(self) -> int:
        """The number of members, counting those that repeat a path."""
        with self._archive() as archive:
            return len(archive.infolist())

    def verify_archive(self) -> None:
        """Check a zip file's checksums, which torch ignores. It can be told to write them as 0."""
        with self._archive() as archive:
            for member in filter(lambda member: member.CRC, archive.infolist()):
                with archive.open(member) as content:
                    while content.read(1 << 20):
                        pass

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.open() as file:
            for block in iter(lambda: file.read(1 << 20), b""):
                digest.update(block)
        return digest.hexdigest()
