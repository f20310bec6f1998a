"""Where a model's bytes come from."""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import io
import os
import shutil
import tempfile
import weakref
import zipfile
import zlib
from typing import Any, BinaryIO, Iterator

from ferrule._base.errors import Error, Status
from ferrule._base.files import cannot_open
from ferrule._base.metadata import Metadata, Unread

#: The folder of an archive in which torch keeps the extra files.
_EXTRA = "extra/"


class _OpenFile:
    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        self._stamp = self._read_stamp()

    def _read_stamp(self) -> tuple[int, int]:
        found = os.fstat(self.descriptor)
        return found.st_size, found.st_mtime_ns

    @property
    def size(self) -> int:
        return self._read_stamp()[0]

    def has_changed(self) -> bool:
        return self._read_stamp() != self._stamp


class _Reader(io.RawIOBase):
    """Keeps its own place in a file that others read too."""

    def __init__(self, file: _OpenFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.descriptor

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._file.descriptor, [buffer], self._position)
        self._position += count
        return count


class _BufferedReader(io.BufferedReader):
    def read(self, size: int | None = -1) -> bytes:
        """The whole rest goes into one allocation, where Python would join its parts."""
        if size is None or size < 0:
            size = max(os.fstat(self.fileno()).st_size - self.tell(), 0)
        return super().read(size)


class Source:
    """A file, or `content` that stands in for the file called `name`.

    The file is opened once, when it is first read. So all that is read comes from one version,
    even if another takes over its name meanwhile.
    """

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

    @functools.cached_property
    def _file(self) -> _OpenFile:
        if not self.name:
            raise Error(Status.FILE, 'The model\'s path is empty (""). Pass the name of a file.')
        if os.path.isdir(self.name):
            raise Error(Status.FILE, f"{self.name}: is a directory. Name the model file inside it.")
        try:
            return _OpenFile(self.name)
        except OSError as error:
            raise cannot_open(self.name, error) from error

    def open(self) -> BinaryIO:
        """A reader of its own, at the start."""
        if self.content is not None:
            return io.BytesIO(self.content)
        if self.parts:
            joined = io.BytesIO()
            for part in self.parts:
                with part.open() as file:
                    shutil.copyfileobj(file, joined)
            joined.seek(0)
            return joined
        return _BufferedReader(_Reader(self._file))

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def check_unchanged(self) -> None:
        """After reading: keeping a file open is no help against a writer who overwrites it."""
        for source in self.parts or [self]:
            if "_file" in vars(source) and source._file.has_changed():
                raise Error(
                    Status.FILE,
                    f"{source.name}: was written to while it was read. Load it again, and have the "
                    "writer make a new file and rename that.",
                )

    @contextlib.contextmanager
    def as_path(self, suffix: str) -> Iterator[str]:
        """A file with this content and suffix, for a library that takes nothing else."""
        name = os.path.basename(self.name)
        with tempfile.TemporaryDirectory(prefix="ferrule-") as folder:
            path = os.path.join(
                folder, name if name and name.endswith(suffix) else f"model{suffix}"
            )
            if self.content is None and not self.parts:
                os.symlink(f"/proc/{os.getpid()}/fd/{self._file.descriptor}", path)
            else:
                with open(path, "wb") as copy, self.open() as file:
                    shutil.copyfileobj(file, copy)
            yield path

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
            found = archive.getinfo(self.archive_members[member])
            if not found.CRC:
                del found.CRC  # torch can be told to write them as 0. zipfile then checks none.
            with archive.open(found) as content:
                return content.read(found.file_size)  # Otherwise it inflates beyond that size.

    def extra_files(self) -> Metadata:
        """Those of an archive that torch wrote."""
        entries = {}
        with self._archive() as archive:
            for member, name in self.archive_members.items():
                if member.startswith(_EXTRA):
                    found = archive.getinfo(name)
                    is_compressed = found.compress_type != zipfile.ZIP_STORED
                    read = functools.partial(self._read_later, member)
                    entries[member[len(_EXTRA) :]] = Unread(found.file_size, is_compressed, read)
        return Metadata(entries).with_small_read()

    def _read_later(self, member: str) -> bytes:
        try:
            return self.read_member(member)
        finally:
            self.check_unchanged()

    def without_large_extra_files(self) -> Source:
        """For a library that would read them all."""
        if not any(isinstance(entry, Unread) for entry in self.extra_files().entries.values()):
            return self
        copy = io.BytesIO()
        with zipfile.ZipFile(copy, "w") as archive:
            for member, name in self.archive_members.items():
                if not member.startswith(_EXTRA):
                    archive.writestr(name, self.read_member(member))
        return Source(self.name, copy.getvalue())

    @property
    def archive_names(self) -> list[str]:
        """The members' whole paths, also those that repeat."""
        with self._archive() as archive:
            return archive.namelist()

    def verify_archive(self) -> None:
        """Check a zip file's checksums, which torch ignores. It can be told to write them as 0.

        An extra file is checked when it is read.
        """
        with self._archive() as archive:
            for member in archive.infolist():
                if not member.CRC or member.filename.partition("/")[2].startswith(_EXTRA):
                    continue
                with archive.open(member) as content:
                    while content.read(1 << 20):
                        pass

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.open() as file:
            for block in iter(lambda: file.read(1 << 20), b""):
                digest.update(block)
        return digest.hexdigest()
