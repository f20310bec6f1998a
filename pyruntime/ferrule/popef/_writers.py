"""PopEF's writers, for `.fpef` files."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
import warnings
from typing import IO, Any, Iterator, TypeVar

import numpy as np

from ferrule._base.errors import Error, Status, listing
from ferrule._base.files import advice_on_writing, replacing
from ferrule._base.source import Source
from ferrule._container import layout
from ferrule._container.blob_types import BlobType, NumberedEnum
from ferrule._container.reading import is_portable, read_container
from ferrule._container.writing import Output
from ferrule.popef._fields import expect, record_of, to_json
from ferrule.popef._metadata import FeedDataInfo, Metadata, TensorDataInfo

_Self = TypeVar("_Self", bound="_Closing")


class WritingMode(NumberedEnum):
    OVERWRITE = 0
    APPEND = 1


class _Closing:
    """As a context manager, it closes if the block succeeds and is discarded if not."""

    def close(self) -> None:
        raise NotImplementedError

    def _discard(self) -> None:
        raise NotImplementedError

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if failure:
            self._discard()
        else:
            self.close()


class _Destination:
    """The open file that a `Writer` shares with the writers of its blobs."""

    def __init__(self, path: str, mode: WritingMode) -> None:
        self.path = path
        self.executables: set[str] = set()
        #: What is writing a blob. One does at a time.
        self.current: _Closing | None = None
        self._files = contextlib.ExitStack()
        self._output: Output | None = None
        try:
            if mode is WritingMode.APPEND and os.path.exists(path) and os.path.getsize(path):
                self._output = self._extend()
            else:
                self._output = Output(self._files.enter_context(replacing(path)))
        except BaseException as error:
            self.discard()
            raise self._explain(error) from None

    def _extend(self) -> Output:
        file = self._files.enter_context(open(self.path, "r+b"))  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError("another writer is appending to it. Close that one first") from None
        except OSError:
            pass  # Some parallel file systems have no locks.
        source = Source(self.path)
        if not is_portable(source):
            raise Error(
                Status.FILE,
                f"{self.path}: is no .fpef file, so nothing can be appended. For a Graphcore file, "
                "use the Poplar SDK's own popef.Writer.",
            )
        existing = read_container(source)
        self.executables = {b.name for b in existing.blobs if b.type is BlobType.POPLAR_EXECUTABLE}
        return Output(file, existing)

    def _explain(self, error: BaseException) -> BaseException:
        if isinstance(error, OSError):
            return Error(
                Status.FILE,
                f"{self.path}: cannot be written ({error.strerror}). {advice_on_writing(error)} "
                "Its earlier content is unchanged.",
            )
        if isinstance(error, ValueError):
            return Error(Status.ARGUMENT, f"{self.path}: {error}.")
        return error

    @property
    def is_open(self) -> bool:
        return self._output is not None

    @contextlib.contextmanager
    def output(self) -> Iterator[Output]:
        """A refusal leaves the writer usable. Any other failure abandons all that it wrote."""
        if self._output is None:
            raise Error(Status.ARGUMENT, f"{self.path}: its writer is closed. Open a new one.")
        try:
            yield self._output
        except BaseException as error:
            if not isinstance(error, (TypeError, ValueError)):
                self.discard()
            raise self._explain(error) from None

    def close_current(self) -> None:
        if self.current:
            self.current.close()

    def commit(self) -> None:
        try:
            self.close_current()
            with self.output() as output:
                output.commit()
                self._files.close()
        finally:
            self.discard()

    def discard(self) -> None:
        self._output = self.current = None
        with contextlib.suppress(OSError, Error):
            self._files.__exit__(GeneratorExit, GeneratorExit(), None)


def _as_bytes(data: Any, size: int | None) -> Any:
    if isinstance(data, str):
        data = data.encode()
    elif isinstance(data, (np.ndarray, np.generic)):
        data = np.ascontiguousarray(data, data.dtype.newbyteorder("<")).reshape(-1).view("uint8")
    view = memoryview(data)
    view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
    if size is not None and not 0 <= size <= len(view):
        raise ValueError(f"{size} bytes were to be written, but the data has {len(view)}")
    return view[:size]


class BlobWriter(_Closing):
    """Takes one blob's content. Starting another blob or closing the file closes it too."""

    def __init__(
        self,
        destination: _Destination,
        blob_type: BlobType,
        name: str,
        size: int | None,
        **how: Any,
    ) -> None:
        destination.close_current()
        self._destination, self._type, self._name, self._size = destination, blob_type, name, size
        self._written = 0
        with destination.output() as output:
            output.begin(blob_type, expect(name, str), **how)
        destination.current = self

    def write(self, data: Any, size: int | None = None, /) -> None:
        """Add the first `size` bytes (default: all) of bytes, a string or a NumPy array."""
        with self._destination.output() as output:
            if self._destination.current is not self:
                raise ValueError(f'the blob "{self._name}" is closed. Write one blob at a time')
            content = _as_bytes(data, size)
            if self._size is not None and self._written + len(content) > self._size:
                raise self._wrong_size(self._written + len(content))
            output.write(content)
            self._written += len(content)

    def _wrong_size(self, size: int) -> ValueError:
        return ValueError(
            f'"{self._name}" got {size} bytes, but its type and shape take {self._size}'
        )

    def close(self) -> None:
        if self._destination.current is self:
            self._discard()
            with self._destination.output() as output:
                if self._size not in (None, self._written):
                    raise self._wrong_size(self._written)
                output.finish()
            if self._type is BlobType.POPLAR_EXECUTABLE:
                self._destination.executables.add(self._name)

    def _discard(self) -> None:
        if self._destination.current is self:
            self._destination.current = None


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _tensor_writer(destination: _Destination, info: TensorDataInfo | FeedDataInfo) -> BlobWriter:
    described, blob_type, count = to_json(info.tensorInfo()), BlobType.DATA_TENSOR, 1
    if isinstance(info, FeedDataInfo):
        blob_type, count = BlobType.DATA_FEED, info.numTensors()
        described["numTensors"] = count
    with destination.output():
        tensor = info.tensorInfo()
        layout.check_tensors(tensor.shape(), tensor.numpyDType().itemsize, count)
    size = count * info.tensorInfo().sizeInBytes()
    return BlobWriter(destination, blob_type, info.name(), size, info=_json(described))


class MultiFeedWriter(_Closing):
    """Takes several feeds' tensors in any order, and writes one blob for each when closed."""

    def __init__(self, destination: _Destination) -> None:
        destination.close_current()
        self._destination = destination
        self._feeds: dict[str, tuple[FeedDataInfo, IO[bytes]]] = {}
        with destination.output():
            destination.current = self

    @contextlib.contextmanager
    def _while_open(self) -> Iterator[None]:
        with self._destination.output():
            if self._destination.current is not self:
                raise ValueError("this multi-feed writer is closed. Write one blob at a time")
            yield

    def addFeed(self, info: FeedDataInfo, /) -> None:
        """A feed whose `numTensors` is 0 holds as many tensors as are written to it."""
        info = record_of(FeedDataInfo).accept(info)
        with self._while_open():
            if info.name() in self._feeds:
                raise ValueError(f'the feed "{info.name()}" was added twice')
            self._feeds[info.name()] = info, tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115

    def write(self, name: str, data: Any, size: int | None = None, /) -> None:
        with self._while_open():
            if name not in self._feeds:
                raise ValueError(f'there is no feed "{name}", only {listing(self._feeds)}')
            self._feeds[name][1].write(_as_bytes(data, size))

    def close(self) -> None:
        if self._destination.current is not self:
            return
        self._destination.current = None
        try:
            for info, spool in self._feeds.values():
                if not info.numTensors():
                    info.setNumTensors(spool.tell() // (info.tensorInfo().sizeInBytes() or 1))
                spool.seek(0)
                with _tensor_writer(self._destination, info) as blob:
                    shutil.copyfileobj(spool, blob)
        finally:
            self._discard()

    def _discard(self) -> None:
        if self._destination.current is self:
            self._destination.current = None
        for _, spool in self._feeds.values():
            spool.close()


class Writer(_Closing):
    """Writes a `.fpef` file, which changes only when `close` succeeds."""

    def __init__(
        self, filename: str | os.PathLike[str], mode: WritingMode = WritingMode.OVERWRITE
    ) -> None:
        self._destination = _Destination(os.fspath(filename), expect(mode, WritingMode))

    def setVersion(self, version: str, /) -> None:
        """Store a label in the file's header. It has no effect on the format."""
        label = expect(version, str).encode()
        with self._destination.output() as output:
            if len(label) > layout.MAX_LABEL:
                raise ValueError(f'the version "{version}" is over {layout.MAX_LABEL} bytes long')
            output.label = label

    def createExecutable(self, name: str, compress: bool = False) -> BlobWriter:
        self._destination.close_current()
        with self._destination.output():
            if not name or name in self._destination.executables:
                raise ValueError(f'an executable needs a new, non-empty name, but got "{name}"')
        blob_type = BlobType.POPLAR_EXECUTABLE
        return BlobWriter(self._destination, blob_type, name, None, compress=compress)

    def createOpaqueBlob(self, name: str, executable: str) -> BlobWriter:
        owner = expect(executable, str)
        return BlobWriter(self._destination, BlobType.OPAQUE, name, None, executable=owner)

    def createTensorData(self, info: TensorDataInfo, /) -> BlobWriter:
        return _tensor_writer(self._destination, expect(info, TensorDataInfo))

    def createFeedData(self, info: FeedDataInfo, /) -> BlobWriter:
        return _tensor_writer(self._destination, expect(info, FeedDataInfo))

    def createMultiFeedData(self) -> MultiFeedWriter:
        return MultiFeedWriter(self._destination)

    def writeMetadata(self, metadata: Metadata, /) -> None:
        name = expect(metadata, Metadata).executable()
        with BlobWriter(self._destination, BlobType.METADATA, name, None) as blob:
            blob.write(_json(to_json(metadata)))

    def close(self) -> None:
        if self._destination.is_open:
            self._destination.commit()

    def _discard(self) -> None:
        self._destination.discard()

    def __del__(self) -> None:
        # An exception may be why it was dropped, so its work must not replace a whole file.
        if hasattr(self, "_destination") and self._destination.is_open:
            self._discard()
            message = f"{self._destination.path}: nothing was written, as its Writer was not closed"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
