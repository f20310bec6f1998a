"""Lets a rank that has released a trainer too early fail the ranks that still step with it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ferrule._parallel.communicator import Ballot
from ferrule._runtime.bridge import entry
from ferrule._runtime.collectives import failure_from

if TYPE_CHECKING:
    from ferrule._training.trainer import Trainer

_MOST_KEPT = 8

#: The communicators of the latest trainers with ranks, by handle.
_latest: dict[int, Any] = {}


@entry
def trainer_note_handle(trainer: Trainer, handle: int) -> None:
    _latest[handle] = trainer.ranks.hold()
    if len(_latest) > _MOST_KEPT:
        _latest.pop(next(iter(_latest))).close()


@entry
def trainer_refuse_stale(handle: int, status: int, message: str) -> None:
    failure: Any = failure_from(status, message)
    if handle in _latest:
        _latest[handle].agree(Ballot(""), failure)
    raise failure
