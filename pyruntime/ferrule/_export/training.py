"""Chooses the plans of a bundle that learns without Python."""

from __future__ import annotations

import itertools
from typing import Iterator, Sequence

from ferrule._base.errors import Error, Status
from ferrule._host import imports
from ferrule._model import slots
from ferrule._model.loaded import LoadedModel
from ferrule._native import lowering
from ferrule._native.format import Plan
from ferrule._native.ir import Program
from ferrule._native.lowering import Verdict
from ferrule._native.passes import axes
from ferrule._native.requests import Line, Request
from ferrule._native.store import Store
from ferrule._native.training import losses
from ferrule._native.variants.signature import Signature

#: Each with the moments that its settings may give it.
_OPTIMIZERS = (
    *(f"{name}\nexp_avg\nexp_avg_sq" for name in ("adam", "adamw", "lamb")),
    *(f"{name}\nexp_avg\nexp_avg_sq\nmax_exp_avg_sq" for name in ("adam", "adamw")),
    *("sgd", "sgd\nmomentum_buffer"),
    *(f"rmsprop\nsquare_avg{a}{b}" for a in ("", "\nmomentum_buffer") for b in ("", "\ngrad_avg")),
)


def training_plans(
    model: LoadedModel, forward: Sequence[Verdict], calls: Sequence[Signature], store: Store
) -> tuple[list[tuple[str, Plan]], bytes]:
    """For the given calls and those with one batch axis; and the description of the parameters."""
    with imports.undisturbed():
        from ferrule._model.description import OBSTACLE, describe
    description = describe(model)
    if OBSTACLE in description or not description:
        has_any = OBSTACLE in description
        raise _refusal(slots.to_text(description[OBSTACLE]) if has_any else "it has no parameters")
    given = [each for each in forward if each.reading.signature in calls]
    likely = [each for each in forward if len(axes.independent(each.program)) == 1]
    source = forward[0].reading.source
    store.add_parameters(source)
    state = set(source.state)
    verdicts = [
        lowering.compile(source, request.name, each.reading.signature, store)
        for each in {each.plan: each for each in [*given, *likely[:1]] or forward[:1]}.values()
        for request in _requests(each.program)
    ]
    plans = [(each.name, each.plan) for each in verdicts if each.plan]
    if not any(name.startswith("step") for name, _ in plans):
        raise _refusal(str(verdicts[0].obstacle) if verdicts else "it has no real result")
    if name := min(source.state - state, default=None):
        raise _refusal(f'a step changes "{name}", which `forward` takes as fixed')
    kind = next(iter(source.weights().values())).dtype.name.replace("float", "real")
    names = [f"update\n{kind}\n{optimizer}" for optimizer in _OPTIMIZERS]
    plans += [(name, lowering.plan_of_update(name, store)) for name in names]
    return plans, slots.pack(description)


def _refusal(obstacle: str) -> Error:
    return Error(
        Status.ENGINE, f"it cannot learn without Python: {obstacle}. Leave out --training."
    )


def _requests(program: Program) -> Iterator[Request]:
    """One loss for all results, or for any one of them by its key."""
    reals = [key for key, x in program.results.items() if x.is_real]
    choices = [[""] * len(reals)] if len(reals) == len(program.results) else []
    choices += [[key] for key in reals if len(program.results) > 1]
    for keys, loss, has_masks in itertools.product(choices, losses.NAMES, (False, True)):
        words = (loss, "mask") if has_masks else (loss,)
        yield Request("step", tuple(Line(word, key) for key in keys for word in words))
    inputs = [e.key for e in program.inputs if e.node and e.node.is_real and not e.is_unread]
    if reals and inputs:
        for by in dict.fromkeys([tuple(inputs), tuple(inputs[:1])]):
            lines = [*(Line("of", key) for key in reals), *(Line("by", input=key) for key in by)]
            yield Request("backward", tuple(lines))
