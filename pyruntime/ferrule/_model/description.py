"""What the C library must know of a model in order to train it natively."""

from __future__ import annotations

import numpy as np

from ferrule._model import slots
from ferrule._model.learner import Learner
from ferrule._model.loaded import LoadedModel
from ferrule._native import NotLowerable
from ferrule._native.training.gradients import SLOT, STATISTIC
from ferrule._values.arrays import dtype_code

OBSTACLE = "ferrule.obstacle"


def describe(model: LoadedModel) -> dict[str, np.ndarray]:
    """As in capi/training/progress.h, with what keeps its steps on torch if anything does. It lists
    no parameters if not even `backward` is native."""
    learner = Learner(model.engine.trainable(), None)
    try:
        weights = model.readable().weights()
        if len({each.dtype for each in weights.values()}) > 1:
            raise NotLowerable("its parameters are of several kinds")
        if name := next((name for name in learner.weights if name not in weights), None):
            raise NotLowerable(f'"{name}" is not float32 or float64, or is another parameter too')
    except NotLowerable as obstacle:
        return {OBSTACLE: slots.from_text(str(obstacle))}
    found = {
        name: np.array([dtype_code(x.dtype.name), x.size, name in learner.weights], "int64")
        for name, x in weights.items()
    }
    state, buffers = model.get_slots(), learner.module.state_dict().keys() - weights.keys()
    for name in learner.get_state():
        if name in state or name in buffers:
            found[(SLOT if name in state else STATISTIC) + name] = slots.from_text("")
        else:
            found[OBSTACLE] = slots.from_text(f'a step changes "{name}", which is no buffer')
    return found
