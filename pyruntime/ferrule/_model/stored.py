"""What a bundle, or an entry of the cache, holds so that the C library can answer by itself."""

from __future__ import annotations

import contextlib
import hashlib
import json
import struct
from typing import Any, Collection, Iterable, Iterator, Sequence

import numpy as np

from ferrule._base.errors import Error
from ferrule._formats import bundle
from ferrule._model import attributes, slots
from ferrule._model.loaded import LoadedModel
from ferrule._native.format import Plan
from ferrule._native.lowering import Verdict
from ferrule._native.store import Store
from ferrule._values.arrays import text
from ferrule.capi import lib

#: Larger attributes are read through Python.
_MOST_ELEMENTS = 4096


def facts(
    model: LoadedModel, key: str, state: Collection[str], metadata: Collection[str]
) -> dict[str, str]:
    """`key` names its entry in the cache, its plans take the attributes in `state` for slots, and
    `metadata` has the keys of what is written beside them."""
    return {
        "key": key,
        "hash": model.sha256,
        "precision": model.precision,
        "compiler": text(lib.ferrule_version()),
        "returns": "dict" if model.engine.returns_dict else "",
        "name": model.options.name,
        "writes": "inputs" if model.engine.writes_inputs() else "",
        "draws": "noise" if model.engine.draws(False) else "",
        "omits": "metadata" if model.metadata.keys() - metadata else "",
        "state": json.dumps(sorted(state)),
    }


def distinct_plans(verdicts: Iterable[Verdict]) -> list[tuple[str, Plan]]:
    """Each with the name of its program."""
    return list(dict.fromkeys((each.name, each.plan) for each in verdicts if each.plan))


def plan_blobs(plans: Sequence[tuple[str, Plan]], store: Store) -> dict[str, Any]:
    """The plans and their forms, which last until the store next changes."""
    blobs: dict[str, Any] = {
        f"{bundle.PLAN}{hashlib.sha256(plan.content).hexdigest()[:16]}/{name}": plan.content
        for name, plan in plans
    }
    forms = dict.fromkeys(form for _, plan in plans for form in plan.forms)
    return {**blobs, **{bundle.FORM + form: store.form(form) for form in forms}}


def answers(model: LoadedModel) -> dict[str, bytes]:
    """The blobs of the first state and of the plain attributes, by the names that C looks for."""
    state = model.first_state() if model.engine.keeps_state() else {}
    blobs = {"ferrule.state": slots.pack(slots.from_state(state))} if state else {}
    for key in model.engine.attribute_names():
        if key not in state:
            blobs.update(_attribute_blobs(model, key))
    return blobs


def _attribute_blobs(model: LoadedModel, key: str) -> Iterator[tuple[str, bytes]]:
    """One for each way in which the attribute can be read."""
    refused = Error, ValueError, TypeError, RuntimeError, struct.error
    try:
        value = model.engine.attribute(key)
    except refused:
        return
    count = (
        len(value) if isinstance(value, (list, tuple)) else int(np.prod(getattr(value, "shape", 1)))
    )
    if count > _MOST_ELEMENTS or (
        not isinstance(value, (int, float, str, bytes, list, tuple)) and not hasattr(value, "shape")
    ):
        return
    numbers = (
        ("int", "<q", attributes.integer),
        ("real", "<d", attributes.real),
        ("length", "<q", attributes.length),
    )
    for kind, layout, read in numbers:
        with contextlib.suppress(*refused):
            yield f"ferrule.{kind}/{key}", struct.pack(layout, read(model, key))
    for index in range(count) if isinstance(value, (list, tuple)) else [-1]:
        with contextlib.suppress(*refused):
            text = attributes.text(model, key, index)
            yield f"ferrule.text/{index}/{key}", text.encode() if isinstance(text, str) else text
    with contextlib.suppress(*refused, KeyError):
        yield f"ferrule.array/{key}", slots.pack({"": attributes.array(model, key)})
