"""A group of ranks that succeed or fail together.

Every collective call of Ferrule starts with `agree`, whose message always has the same size. So a
rank that has failed, or that has come with another call, is noticed before any data moves.
"""

from __future__ import annotations

import contextlib
import hashlib
from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np

from ferrule._base.errors import Error, Status, as_error, check
from ferrule._base.source import Source
from ferrule._parallel import library
from ferrule._values.arrays import Value
from ferrule.capi import lib

# Before MPI 4, a count is a C int, and some libraries count bytes in one.
_MOST_BYTES = 1 << 30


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

    def hold(self) -> Ranks:
        """Stay open until one more `close`."""
        return self

    def close(self) -> None:
        """Let go of what MPI holds for this object."""


class Communicator(Ranks):
    """Arrays go through MPI, and tensors through torch.distributed. Both must be contiguous."""

    def __init__(self, handle: int, private: bool = False) -> None:
        """A `private` one is a duplicate, which outlives the host's. Making that is collective."""
        self._mpi = _require_mpi_or_tell_others(handle)
        self.comm = library.communicator_for(handle)
        self.rank, self.size = self.comm.Get_rank(), self.comm.Get_size()
        self._holders = int(private)
        if private:
            self.agree(Ballot("the start of a trainer"))
            self.comm = self.comm.Dup()

    def agree(self, ballot: Ballot, failure: BaseException | None = None) -> None:
        library.require_mpi()
        digest = hashlib.blake2b(ballot.call.encode(errors="replace"), digest_size=7).digest()
        call = int.from_bytes(digest, "little")
        failed = 0 if failure is None else self.size - self.rank
        message = np.array([failed, call, -call, *ballot.votes], "int64")
        self.comm.Allreduce(self._mpi.IN_PLACE, message, self._mpi.MAX)
        failed, highest, lowest, first, second = message.tolist()
        if failed:
            own = None if failure is None else as_error(failure, f"rank {self.rank}")
            earliest = self._share_failure(own, self.size - failed)
            raise own or earliest from failure
        if highest != -lowest:
            self._explain_mismatch(ballot.call)
        ballot.votes = first, second

    def _share_failure(self, own: Error | None, root: int) -> Error:
        """In plain bytes, as a rank on which Python has not started sends them from C."""
        size = lib.FERRULE_INTERNAL_REPORT_SIZE
        report = bytes([own.status]) + str(own).encode(errors="replace") if own else b""
        received = bytearray(report[:size].ljust(size, b"\0"))
        self.comm.Bcast([received, self._mpi.BYTE], root)
        return Error(Status(received[0]), received[1:].rstrip(b"\0").decode(errors="replace"))

    def _explain_mismatch(self, call: str) -> None:
        expected = self.share(call)
        with self.together(""):
            if call != expected:
                raise Error(
                    Status.ARGUMENT,
                    f"it came with {call}, but rank 0 with {expected}. All ranks of a communicator "
                    "must make the same calls in the same order.",
                )

    def share(self, value: Any, root: int = 0) -> Any:
        shared = self.comm.bcast(value, root)
        return value if self.rank == root else shared

    def gather(self, value: Any) -> list[Any]:
        """Every rank's Python value on rank 0, and nothing on the others."""
        return self.comm.gather(value, 0) or []

    def read_file(self, path: str) -> Source:
        content: Any = b""
        with self.together("a file to read") as ballot:
            if self.rank == 0:
                with Source(path).open() as file:
                    content = file.read()
            ballot.votes = len(content), 0
        with self.together("a file to read"):
            content = content if self.rank == 0 else bytearray(ballot.votes[0])
        self.broadcast(np.frombuffer(content, "uint8"), 0)
        return Source(self.share(path), bytes(content))

    def reduce(self, value: Value, operation: str, root: int | None = None) -> None:
        """In place: on `root`, or on all ranks if that is None."""
        if not isinstance(value, np.ndarray):
            self._group(value).reduce(value, operation, root)
            return
        in_place, operator = self._mpi.IN_PLACE, getattr(self._mpi, operation.upper())
        for piece in _pieces(value):
            if root is None:
                self.comm.Allreduce(in_place, piece, operator)
            elif root == self.rank:
                self.comm.Reduce(in_place, piece, operator, root)
            else:
                self.comm.Reduce(piece, None, operator, root)

    def broadcast(self, value: Value, root: int) -> None:
        if not isinstance(value, np.ndarray):
            self._group(value).broadcast(value, root)
            return
        for piece in _pieces(value):
            self.comm.Bcast(piece.view("uint8"), root)

    def _group(self, tensor: Value) -> Any:
        from ferrule._parallel.tensor_groups import group_for

        return group_for(self, tensor.device)

    def hold(self) -> Ranks:
        self._holders += bool(self._holders)
        return self

    def close(self) -> None:
        if self._holders == 1 and not self._mpi.Is_finalized():
            self.comm.Free()
        self._holders = max(self._holders - 1, 0)


def _require_mpi_or_tell_others(handle: int) -> Any:
    try:
        return library.require_mpi()
    except Error as error:
        message = str(error).encode(errors="replace")
        status = lib.ferrule_internal_refuse_without_mpi4py(handle, error.status, message)
    check(status)


def _pieces(array: np.ndarray[Any, Any]) -> Iterator[np.ndarray[Any, Any]]:
    flat, length = array.reshape(-1), _MOST_BYTES // array.itemsize
    return (flat[start : start + length] for start in range(0, flat.size, length))
