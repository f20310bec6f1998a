"""PopEF's readers, for `.fpef` files and, through the SDK, for Graphcore's."""

from __future__ import annotations

import contextlib
import os
import weakref
from dataclasses import dataclass, field
from typing import Any, Callable, Iterable, TypeVar

import numpy as np

from ferrule._base.errors import Error, Status, listing
from ferrule._base.metadata import SMALL_BYTES, Unread
from ferrule._base.source import Source
from ferrule._container import layout
from ferrule._container.blob_types import BlobType
from ferrule._container.reading import Blob, is_portable, parse_json, read_container, refusing
from ferrule.popef import _sdk
from ferrule.popef._fields import convert, expect
from ferrule.popef._metadata import FeedDataInfo, Metadata, TensorDataInfo, TensorInfo

_Data = TypeVar("_Data", "TensorReader", "FeedReader")


@dataclass(eq=False)
class ExecutableReader:
    name: str
    _read: Callable[[], Any] = field(repr=False)

    def executable(self) -> bytes:
        return bytes(self._read())


@dataclass(eq=False)
class OpaqueReader:
    name: str
    #: The name of the executable that it belongs to.
    executable: str
    _read: Callable[[], Any] = field(repr=False)
    #: The SDK gives none.
    _header: layout.BlobHeader | None = field(default=None, repr=False)

    def data(self) -> bytes:
        return bytes(self._read())

    def _unread(self) -> Unread:
        """A blob of unknown size counts as a large one."""
        if self._header is None:
            return Unread(SMALL_BYTES + 1, False, self.data)
        return Unread(self._header.content_size, self._header.codec != layout.STORED, self.data)


@dataclass(eq=False)
class TensorReader:
    info: TensorDataInfo
    _read: Callable[[], Any] = field(repr=False)

    def data(self) -> np.ndarray[Any, Any]:
        return self._read()


@dataclass(eq=False)
class FeedReader:
    info: FeedDataInfo
    _read: Callable[[], Any] = field(repr=False)

    def data(self) -> list[np.ndarray[Any, Any]]:
        return self._read()


class Reader:
    """Collects the blobs of any number of files. It reads their data only when asked for it."""

    def __init__(self) -> None:
        self._blobs: list[Any] = []

    def parseFile(self, filename: str | os.PathLike[str], /) -> None:
        """Add the blobs of a `.fpef` or Graphcore file: all of them, or none."""
        parse(self, Source(os.fspath(filename)))

    def _of_type(self, cls: type) -> list[Any]:
        return [blob for blob in self._blobs if isinstance(blob, cls)]

    def executables(self) -> list[ExecutableReader]:
        return self._of_type(ExecutableReader)

    def metadata(self) -> list[Metadata]:
        return self._of_type(Metadata)

    def tensors(self) -> list[TensorReader]:
        return self._of_type(TensorReader)

    def feeds(self) -> list[FeedReader]:
        return self._of_type(FeedReader)

    def opaqueBlobs(self) -> list[OpaqueReader]:
        return self._of_type(OpaqueReader)


def parse(reader: Reader, source: Source) -> None:
    if is_portable(source):
        with refusing(source.name):
            blobs = [_portable_blob(blob) for blob in read_container(source).blobs]
    else:
        blobs = _graphcore_blobs(source)
    names: set[str] = set()
    for blob in (*reader.executables(), *blobs):
        if isinstance(blob, ExecutableReader):
            if blob.name in names:
                raise Error(
                    Status.FILE,
                    f'{source.name}: has a second executable called "{blob.name}". Give each '
                    "model its own name, and read each file once.",
                )
            names.add(blob.name)
    reader._blobs += blobs


def _portable_blob(blob: Blob) -> Any:
    if blob.type is BlobType.POPLAR_EXECUTABLE:
        return ExecutableReader(blob.name, blob.read)
    if blob.type is BlobType.OPAQUE:
        return OpaqueReader(blob.name, blob.executable, blob.read, blob.header)
    if blob.type is BlobType.METADATA:
        return convert(Metadata, expect(parse_json(blob.read()), dict))
    described = expect(parse_json(blob.info), dict)
    tensor = convert(TensorInfo, described)
    is_feed = blob.type is BlobType.DATA_FEED
    count = described.get("numTensors") if is_feed else 1
    feed = FeedDataInfo(name=blob.name, tensorInfo=tensor, numTensors=count)
    layout.check_tensors(tensor.shape(), tensor.numpyDType().itemsize, feed.numTensors())
    shape, dtype = [feed.numTensors(), *tensor.shape()], tensor.numpyDType().newbyteorder("<")
    if shape[0] * tensor.sizeInBytes() != blob.header.content_size:
        raise ValueError(f'the size of "{blob.name}" does not match its type and shape')

    def tensors() -> list[np.ndarray[Any, Any]]:
        stack = np.frombuffer(blob.buffer(), dtype).reshape(shape)
        return [stack[index, ...] for index in range(len(stack))]

    if is_feed:
        return FeedReader(feed, tensors)
    return TensorReader(TensorDataInfo(name=blob.name, tensorInfo=tensor), lambda: tensors()[0])


class _GraphcoreFile:
    """Keeps the SDK's reader, which owns the stream behind its blobs."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        try:
            sdk = _sdk.require("popef")
        except Error as error:
            message = f"{self.name}: is no .fpef file, so it is taken for Graphcore's, but {error}"
            raise Error(error.status, message) from None
        files = contextlib.ExitStack()
        weakref.finalize(self, files.close)
        with self.reading():
            self.reader = sdk.Reader()
            self.reader.parseFile(files.enter_context(source.as_path("")))

    def reading(self) -> Any:
        return _sdk.failing_with(
            Status.FILE,
            f"{self.name}: is no .fpef file, and the Poplar SDK cannot read it",
            "Check the path, and that this version of the SDK wrote it.",
        )

    def later(self, blob: Any, method: str) -> Callable[[], Any]:
        def read() -> Any:
            with self.reading():
                return getattr(blob, method)()

        return read


def _graphcore_blobs(source: Source) -> list[Any]:
    if not source.head:
        raise Error(Status.FILE, f"{source.name}: the file is empty. Copy or write it again.")
    file = _GraphcoreFile(source)
    reader, later = file.reader, file.later
    with file.reading():
        return [
            *(ExecutableReader(b.name, later(b, "executable")) for b in reader.executables()),
            *(convert(Metadata, blob) for blob in reader.metadata()),
            *(
                TensorReader(convert(TensorDataInfo, blob.info), later(blob, "data"))
                for blob in reader.tensors()
            ),
            *(FeedReader(convert(FeedDataInfo, b.info), later(b, "data")) for b in reader.feeds()),
            *(OpaqueReader(b.name, b.executable, later(b, "data")) for b in reader.opaqueBlobs()),
        ]


class Model:
    """One executable of a reader, with the blobs that belong to it.

    `name` chooses among several. Of several metadata for it, the last one read counts.
    """

    def __init__(self, reader: Reader, name: str = "") -> None:
        self.executable = _choose(reader.executables(), name)
        name = self.executable.name
        described = [found for found in reader.metadata() if found.executable() == name]
        if not described:
            raise Error(
                Status.FILE,
                f'no metadata names the executable "{name}". Write one, with setExecutable, or '
                "add the file that has it.",
            )
        self.metadata = described[-1]
        anchors = {anchor.name() for anchor in self.metadata.anchors()}
        self.tensors = _linked(reader.tensors(), anchors)
        self.feeds = _linked(reader.feeds(), anchors)
        self.opaqueBlobs = [blob for blob in reader.opaqueBlobs() if blob.executable in (name, "")]


def _choose(executables: list[ExecutableReader], name: str) -> ExecutableReader:
    if not executables:
        raise Error(Status.FILE, "there is no executable. Add the file that has it.")
    matches = [executable for executable in executables if name in ("", executable.name)]
    if len(matches) != 1:
        problem = f'there is no model "{name}"' if name else "there are several models"
        names = listing(executable.name for executable in executables)
        raise Error(Status.KEY, f"{problem}. Set `name` to one of: {names}.")
    return matches[0]


def _linked(blobs: Iterable[_Data], anchors: set[str]) -> list[_Data]:
    return [blob for blob in blobs if blob.info.name() in anchors]
