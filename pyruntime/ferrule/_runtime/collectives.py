"""Entry points that every rank of a communicator calls."""

from __future__ import annotations

from typing import Any

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._formats import python
from ferrule._parallel import collectives
from ferrule._parallel.communicator import Ballot, Communicator
from ferrule._runtime.bridge import Arrays, entry
from ferrule._values.arrays import Value
from ferrule.capi import ffi, lib


def failure_from(status: int, message: str) -> Error | None:
    """A status and a message that the host reports for this rank."""
    if not status:
        return None
    return Error(Status(status) if status in set(Status) else Status.ARGUMENT, message)


@entry
def comm_agree(comm: int, status: int, message: str) -> None:
    Communicator(comm).agree(Ballot("ferrule_comm_agree"), failure_from(status, message))


@entry
def comm_rank(comm: int) -> int:
    return Communicator(comm).rank


def _view(ranks: Communicator, arrays: Arrays) -> Value:
    try:
        return arrays.views()[0][1]
    except BaseException as failure:
        ranks.agree(Ballot(""), failure)


@entry
def array_all_reduce(arrays: Arrays, operation: str, comm: int) -> None:
    ranks = Communicator(comm)
    collectives.reduce(ranks, _view(ranks, arrays), operation, None)


@entry
def array_reduce(arrays: Arrays, operation: str, root: int, comm: int) -> None:
    ranks = Communicator(comm)
    collectives.reduce(ranks, _view(ranks, arrays), operation, root)


@entry
def array_broadcast(arrays: Arrays, root: int, comm: int) -> None:
    ranks = Communicator(comm)
    collectives.broadcast(ranks, _view(ranks, arrays), root)


@entry
def comm_read_file(comm: int, path: str, data: Any) -> int:
    """Store through `data` the bytes of rank 0's file, which C frees, and return their number."""
    ranks = Communicator(comm)
    with ranks.together("load") as ballot:
        ballot.votes = ranks.rank == 0 and python.recognises(Source(path)), 0
    if ballot.votes[0]:
        return 0
    content = ranks.read_file(path).content or b""
    memory = ffi.cast("void **", data)[0] = lib.ferrule_internal_allocate(len(content))
    if memory:
        ffi.memmove(memory, content, len(content))
    return len(content)
