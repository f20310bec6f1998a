"""Entry points of trainers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ferrule._base import profile
from ferrule._base.errors import Error
from ferrule._base.options import word
from ferrule._host import imports
from ferrule._parallel.communicator import Ballot, Communicator, Ranks
from ferrule._runtime.bridge import Arrays, entry, peers
from ferrule._runtime.collectives import failure_from
from ferrule._training.settings import Settings
from ferrule._values import places
from ferrule._values.arrays import text, to_numpy
from ferrule._values.flat import Inputs
from ferrule.capi import ffi

if TYPE_CHECKING:
    from ferrule._model.peer import ModelPeer
    from ferrule._training.trainer import Trainer


@entry
def trainer_create(address: Any, model_address: Any, entries: Any, count: int, comm: Any) -> None:
    model: ModelPeer = peers[model_address]
    ranks = Communicator(ffi.cast("int32_t *", comm)[0], private=True) if comm else Ranks()
    try:
        with ranks.together("the start of a trainer") as ballot:
            given = ffi.cast("ferrule_setting *", entries)[0:count] if count else ()
            settings = Settings.parse((text(e.key), text(e.text) or e.number) for e in given)
            ballot.call += f" with {settings}"
            trainable = model.engine.trainable()
            with imports.undisturbed():
                from ferrule._training.trainer import Trainer
        peers[address] = Trainer(model, trainable, settings, ranks)
    except BaseException:
        ranks.close()
        raise


@entry
def trainer_step(trainer: Trainer, inputs: Arrays, targets: Arrays) -> float:
    reverse = trainer.model.options.reversed_axes
    try:
        batch = inputs.views(reverse), targets.views(reverse)
    except BaseException as failure:
        trainer.ranks.agree(Ballot(""), failure)
    try:
        if not profile.enabled:
            return trainer.step(*batch)
        with profile.span(trainer.name, "step", "torch"):
            return trainer.step(*batch)
    except Error as error:
        culprit = "not finite" in str(error) and _first_not_finite(*batch)
        if not culprit:
            raise
        raise Error(error.status, f"{error} In this batch, {culprit}.") from error


def _first_not_finite(inputs: Inputs, targets: Inputs) -> str:
    found = (
        places.first_not_finite(to_numpy(value), f"{role} {number}")
        for role, values in (("input", inputs), ("target", targets))
        for number, (_, value) in enumerate(values, 1)
    )
    return next(filter(None, found), "")


@entry
def trainer_agree(trainer: Trainer, status: int, message: str) -> None:
    trainer.ranks.agree(Ballot("ferrule_trainer_agree"), failure_from(status, message))


@entry
def trainer_save(trainer: Trainer, path: str) -> None:
    trainer.save(path)


@entry
def trainer_restore(trainer: Trainer, path: str) -> None:
    trainer.restore(path)


@entry
def trainer_export(trainer: Trainer, path: str) -> None:
    trainer.export(path)


@entry
def trainer_get(trainer: Trainer, key: str) -> float:
    return trainer.get(word(key))


@entry
def trainer_set(trainer: Trainer, key: str, value: float) -> None:
    trainer.set(word(key), value)
