"""Entry points of trainers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ferrule._base import profile
from ferrule._base.errors import Error
from ferrule._base.options import word
from ferrule._host import imports
from ferrule._model import slots
from ferrule._parallel.communicator import Ballot, Communicator, Ranks
from ferrule._runtime.bridge import Arrays, entry, peers
from ferrule._runtime.derivatives import differentiate
from ferrule._training.settings import Settings
from ferrule._values import places
from ferrule._values.arrays import to_numpy
from ferrule._values.flat import Inputs
from ferrule.capi import ffi, lib

if TYPE_CHECKING:
    from ferrule._model.peer import ModelPeer
    from ferrule._training.trainer import Trainer


@entry
def model_describe_training(model: ModelPeer) -> bytes:
    model.engine.trainable()  # Before torch is imported for a model that has no use for it.
    with model.turn, imports.undisturbed():
        from ferrule._model.description import describe

        model.verdicts.prepare_to_learn()
        return slots.pack(describe(model))


@entry
def trainer_create(address: Any, model_address: Any, packed: bytes, comm: Any, late: int) -> str:
    """A rank makes a `late` one by itself, for a trainer that has started natively. It returns the
    name by which the compiler knows a loss from a file."""
    model: ModelPeer = peers[model_address]
    ranks = Communicator(ffi.cast("int32_t *", comm)[0]) if comm else Ranks()
    starters = Ranks() if late else ranks
    with starters.together("the start of a trainer"):
        settings = Settings(slots.unpack(packed))
        trainable = model.engine.trainable()
        with imports.undisturbed():
            from ferrule._training.trainer import Trainer
    peers[address] = trainer = Trainer(model, trainable, settings, ranks, starters)
    return trainer.loss_name


@entry
def trainer_take_unshared(trainer: Trainer, gradients: bytes) -> None:
    trainer.take_unshared(slots.unpack(gradients))


@entry
def trainer_take(trainer: Trainer, progress: bytes) -> None:
    trainer.take(slots.unpack(progress))


@entry
def trainer_give(trainer: Trainer, parameter_count: int) -> bytes:
    return slots.pack(trainer.give(with_parameters=bool(parameter_count)))


@entry
def trainer_take_settings(trainer: Trainer, settings: bytes) -> None:
    trainer.take_settings(Settings(slots.unpack(settings)))


@entry
def trainer_step(trainer: Trainer, inputs: Arrays, targets: Arrays, masks: Arrays) -> float:
    from ferrule._training.batches import Targets

    reverse = trainer.model.options.reversed_axes
    try:
        factors = [mask for _, mask in masks.views(reverse)]
        batch = inputs.views(reverse), Targets(targets.views(reverse), factors)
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
def trainer_backward(trainer: Trainer, call: Any, matches: Any, *lists: Arrays) -> None:
    model = trainer.model
    with trainer.tracking() as parameters:
        kind, reverse = lib.FERRULE_INTERNAL_GRADIENT, model.options.reversed_axes
        found = differentiate(model, kind, reverse, False, call, matches, lists, parameters)
        trainer.add(found, lists[0].views(reverse))


@entry
def trainer_update(trainer: Trainer) -> None:
    trainer.update()
