"""A group of ranks that succeed or fail together, through capi/ranks/for_python.h."""

from __future__ import annotations

import contextlib
import pickle
from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np

from ferrule._base.errors import Error, Status, as_error, check
from ferrule._base.source import Source
from ferrule._values.arrays import Value, dtype_code
from ferrule.capi import ffi, lib

_MOST_GATHERED = 2**31 - 1  # MPI counts the bytes in a C int.


@dataclass
class Ballot:
    #: What this rank is doing, for a message. It must be the same on all ranks.
    call: str
    #: Two numbers, each of which becomes its maximum over the ranks.
    votes: tuple[int, int] = (0, 0)


class Ranks:
    """This process alone."""

    rank, size = 0, 1

    def agree(self, ballot: Ballot, failure: BaseException | None = None) -> None:
        """Return on all ranks, or raise on all."""
        if failure is not None:
            raise failure

    @contextlib.contextmanager
    def together(self, call: str) -> Iterator[Ballot]:
        """A failure in the block, which must not communicate, becomes a failure of all ranks."""
        ballot = Ballot(call)
        try:
            yield ballot
        except BaseException as failure:
            self.agree(ballot, failure)
        else:
            self.agree(ballot)

    def share(self, value: Any, root: int = 0) -> Any:
        """The root's Python value."""
        return value

    def read_file(self, path: str) -> Source:
        """The file that rank 0 names, which only that rank opens."""
        return Source(path)


class Communicator(Ranks):
    """Arrays go through MPI, and tensors through torch.distributed. Both must be contiguous."""

    def __init__(self, handle: int) -> None:
        opened = ffi.new("ferrule_internal_ranks *")
        check(lib.ferrule_internal_ranks_open(handle, opened))
        self._ranks = opened[0]
        self.rank, self.size = opened.rank, opened.size

    def serial(self) -> int:
        """No other communicator has it."""
        found = ffi.new("int64_t *")
        check(lib.ferrule_internal_ranks_serial(self._ranks, found))
        return found[0]

    def agree(self, ballot: Ballot, failure: BaseException | None = None) -> None:
        status = 0
        if failure is not None:
            own = as_error(failure)
            status = lib.ferrule_internal_fail(own.status, str(own).encode(errors="replace"))
        votes = ffi.new("int64_t[]", lib.FERRULE_INTERNAL_VOTES)
        votes[0], votes[1] = map(int, ballot.votes)
        call = ballot.call.encode(errors="replace")
        check(lib.ferrule_internal_ranks_agree(self._ranks, call, status, votes))
        ballot.votes = votes[0], votes[1]

    def share(self, value: Any, root: int = 0) -> Any:
        with self.together("a value to share") as ballot:
            content = pickle.dumps(value) if self.rank == root else b""
            ballot.votes = len(content), 0
        content = self._share_bytes(content, ballot.votes[0], root)
        return value if self.rank == root else pickle.loads(content)

    def _share_bytes(self, content: Any, size: int, root: int) -> Any:
        with self.together("bytes to share"):
            content = content if self.rank == root else bytearray(size)
        self.broadcast(np.frombuffer(content, "uint8"), root)
        return content

    def gather(self, value: Any) -> list[Any]:
        """Every rank's Python value on rank 0, and nothing on the others."""
        sizes = np.zeros(self.size, "int64")
        with self.together("values to gather"):
            own = pickle.dumps(value)
        sizes[self.rank] = len(own)
        self.reduce(sizes, "sum")
        with self.together("values to gather"):
            if sizes.sum() > _MOST_GATHERED:
                raise Error(Status.MEMORY, "rank 0 cannot be sent 2 GB at once. Pass fewer rows.")
            joined = bytearray(int(sizes.sum()) if self.rank == 0 else 0)
        layout = sizes.tolist(), (sizes.cumsum() - sizes).tolist()
        buffers = ffi.from_buffer(own), ffi.from_buffer(joined)
        check(lib.ferrule_internal_ranks_gather(self._ranks, *buffers, *layout))
        parts = zip(*layout) if self.rank == 0 else ()
        return [pickle.loads(joined[start : start + size]) for size, start in parts]

    def read_file(self, path: str) -> Source:
        content: Any = b""
        with self.together("a file to read") as ballot:
            if self.rank == 0:
                content = Source(path).read()
            ballot.votes = len(content), 0
        content = self._share_bytes(content, ballot.votes[0], 0)
        return Source(self.share(path), bytes(content))

    def reduce(self, value: Value, operation: str, root: int | None = None) -> None:
        """In place: on `root`, or on all ranks if that is None."""
        if not isinstance(value, np.ndarray):
            self._group(value).reduce(value, operation, root)
            return
        elements = ffi.from_buffer(value), value.size, dtype_code(value.dtype.name)
        place = lib.FERRULE_INTERNAL_ALL_RANKS if root is None else root
        check(lib.ferrule_internal_ranks_reduce(self._ranks, *elements, operation.encode(), place))

    def broadcast(self, value: Value, root: int) -> None:
        if not isinstance(value, np.ndarray):
            self._group(value).broadcast(value, root)
            return
        data = ffi.from_buffer(value)
        check(lib.ferrule_internal_ranks_broadcast(self._ranks, data, value.nbytes, root))

    def _group(self, tensor: Value) -> Any:
        from ferrule._parallel.tensor_groups import group_for

        return group_for(self, tensor.device)
