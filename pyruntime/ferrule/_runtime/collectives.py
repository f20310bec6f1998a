"""Entry points of collectives on a device."""

from __future__ import annotations

from typing import Any

from ferrule._parallel import collectives
from ferrule._parallel.communicator import Ballot, Communicator
from ferrule._runtime.bridge import Arrays, entry


@entry
def array_exchange(arrays: Arrays, operation: str, root: int, comm: int) -> None:
    """A broadcast has no `operation`, and an all-reduce a negative `root`."""
    ranks = Communicator(comm)
    try:
        tensor: Any = arrays.views()[0][1]
    except BaseException as failure:
        ranks.agree(Ballot(""), failure)
    if operation:
        collectives.reduce(ranks, tensor, operation, None if root < 0 else root)
    else:
        collectives.broadcast(ranks, tensor, root)


@entry
def comm_finalize() -> None:
    from ferrule._parallel.tensor_groups import shut_down

    shut_down()
