"""How the compiler drives a front end, whatever the model's format. Nothing here imports torch."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import AbstractSet, Callable, Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.call import Call
from ferrule._native.ir import Program
from ferrule._native.requests import Request

_SAMPLE_SIZE = 4096


@dataclass(frozen=True)
class Trial:
    """One call for the check at load."""

    #: By key, with the dtypes of the graph. A number is an array of rank 0.
    inputs: Mapping[str, np.ndarray]
    #: The value of each `random` leaf, by its number of draw.
    noise: Mapping[int, np.ndarray] = field(default_factory=dict)
    #: The values of the slots before the call.
    state: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: False to run past the model's own checks, since no trial input meets them.
    is_guarded: bool = True
    #: A run notes here, by the number of each draw in place, its axes as they lie in memory.
    noise_orders: dict[int, list[int]] = field(default_factory=dict, compare=False)

    def widened(self) -> Trial:
        """With every real as float64."""

        def wide(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {k: x.astype(float) if x.dtype.kind == "f" else x for k, x in arrays.items()}

        return replace(self, inputs=wide(self.inputs), state=wide(self.state))


def sample_of(array: np.ndarray) -> np.ndarray:
    """A corner of an array of integers or truths that is small enough for the check."""
    while array.size > _SAMPLE_SIZE:
        axis = int(np.argmax(array.shape))
        array = np.array_split(array, 2, axis)[0]
    return np.array(array)


class Outcome(NamedTuple):
    results: Mapping[str, np.ndarray]
    #: The values of the slots after the call.
    state: Mapping[str, np.ndarray] = {}


class Refusal(Exception):
    """The reference fails on a trial. The text is its message."""


class Source:
    """A model, as a front end presents it. No method changes the model."""

    #: What `run` runs, for messages.
    reference = "torch"
    #: The keys that inputs without one get, in order.
    keys: Sequence[str] = ()
    #: `interpret` gives `Call.array` each dtype and shape, so there is nothing to guess.
    is_declared = False
    #: The real dtype to try first for inputs that are not declared.
    kind = "float32"
    #: The 16-bit kinds of its weights, which such inputs get if it refuses its own.
    halves: Sequence[str] = ()
    #: `run` has had to compute a model of float64 in float32.
    is_coarser = False
    #: It is to be read and run in training mode.
    is_training = False
    #: Its tensors never change, as those of a loss do not, and so are no weights.
    is_fixed = False
    #: Whether it has `differentiate`.
    has_autograd = False
    #: The least that its plans may compute in: "model", "float32" or "bfloat16".
    precision = "model"

    #: The attributes that calls are known to change. `interpret` may find more.
    state: AbstractSet[str] = frozenset()
    #: The dtype and shape that each attribute which may be a slot had when the model was loaded.
    first_slots: Mapping[str, tuple[str, tuple[int, ...]]] = {}

    def name_inputs(self, keys: Sequence[str | None]) -> list[str]:
        """A key for each input of a call, or "" for one that is too many."""
        unfilled = (key for key in self.keys if key not in keys)
        return [key or next(unfilled, "") for key in keys]

    def interpret(self, call: Call) -> Program:
        """Raises `NotLowerable`. It is called for each variant, with a new graph each time."""
        raise NotImplementedError

    def run(self, program: Program, trial: Trial) -> Outcome:
        """What the reference gives for a call that `program` is meant for. Raises `Refusal`."""
        raise NotImplementedError

    def run_in_float64(self, program: Program, trial: Trial) -> Outcome | None:
        """The same with every real as float64, if the reference can do that."""
        return None

    def differentiate(
        self,
        program: Program,
        trial: Trial,
        request: Request,
        seeds: Sequence[np.ndarray],
        is_wide: bool,
    ) -> list[np.ndarray]:
        """The reference's outputs of a request for derivatives of `program`. Raises `Refusal`."""
        raise NotImplementedError

    def samples(self) -> dict[str, np.ndarray]:
        """Some valid values of integer and bool inputs, by key, if the model's file has any."""
        return {}

    def read_state(self) -> dict[str, np.ndarray]:
        """The present value of every slot that `interpret` has made."""
        return {}

    def state_reader(self, name: str) -> Callable[[], np.ndarray]:
        """For one of them, and for as long as the model lasts."""
        raise NotImplementedError

    def is_current(self) -> bool:
        """False if more has changed than weights and slots, since `interpret` read the model."""
        return True

    def weight_readers(self) -> dict[str, Callable[[], np.ndarray]]:
        """For its real parameters, by the names that their nodes have."""
        raise NotLowerable("it cannot be trained")

    def weights(self) -> dict[str, np.ndarray]:
        return {name: read() for name, read in self.weight_readers().items()}

    def pull_back(
        self,
        program: Program,
        trial: Trial,
        seeds: Sequence[tuple[str, np.ndarray]],
        by: Sequence[str],
        is_wide: bool,
    ) -> tuple[list[np.ndarray], dict[str, np.ndarray | None]]:
        """The gradient of the sum of results times seeds, by those inputs and by all `weights`."""
        raise NotImplementedError

    def begin_verdict(self) -> None:
        """Forget what reading the model for other calls has taught, but for `state`."""
