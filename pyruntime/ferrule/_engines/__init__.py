"""Engines run models. Each is a module with a subclass of `Engine`, which a format opens."""

from __future__ import annotations

import abc
import functools
from typing import TYPE_CHECKING, Any, Callable, Collection, Mapping, NamedTuple, Sequence

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._values.arrays import Value
from ferrule._values.flat import Inputs, Results

if TYPE_CHECKING:
    from ferrule._native.frontends.source import Source as Readable

#: What `engine=` and FERRULE_ENGINE accept. The native engine is in C.
NAMES = ("auto", "native", "torch", "inductor", "onnx", "ipu", "python")


#: Takes a model back to where it was when this was made.
Undo = Callable[[], None]


class Trainable(NamedTuple):
    #: The `TorchEngine` whose module has the weights.
    engine: Any
    #: Runs a whole batch through that engine's `method("forward")`, staying in the graph.
    run: Callable[[Inputs], Results]


class Engine(abc.ABC):
    """One loaded model. Only `run` is required. Errors need not name the model."""

    name: str
    device = "cpu"
    #: Whether `forward` returns a dict, as opposed to results that merely have names.
    returns_dict = False
    #: The keys of the results whose order is not known, and that no shape tells apart.
    unordered: Sequence[str] = ()
    #: Whether it narrows int64 as an IPU does, so that its int32 results may fill int64 arrays.
    narrows = False
    #: Whether `run` takes tensors that require gradients.
    has_autograd = True
    #: Whether a call may change weights, which are no part of `get_state`.
    may_write_weights = False
    #: Whether a call has drawn from `numpy.random` or `random`, as far as that can be seen.
    has_drawn_in_python = False
    #: Why it can run no call, if only the native engine may be able to.
    failure: Error | None = None

    @abc.abstractmethod
    def run(self, method: str, inputs: Inputs, wanted: Collection[str] | None) -> Results:
        """Call a method, and return at least those of the results in `wanted` (None: all) it has.

        Inputs have any strides, and may be the caller's memory: never change or keep them. Results
        may alias them, but not anything that a later call changes. Several threads may be here at
        once, unless it `is_stateful` or `draws`.
        """

    def repeater(
        self, method: str, inputs: Inputs, wanted: Collection[str] | None
    ) -> Callable[[], Results] | None:
        """A quicker way to do what `run` just did, on whatever the inputs' memory holds by then."""
        return None

    def writes_inputs(self) -> bool:
        """Whether `forward` may write to its copies of the inputs: see `input_copies`."""
        return False

    def keeps_state(self, method: str = "forward") -> bool:
        """Whether a call changes what later calls return."""
        return False

    def is_stateful(self) -> bool:
        """Whether any method keeps state. The others must then not see it half changed."""
        return self.keeps_state()

    def snapshot(self, method: str) -> Undo:
        """Before a call that keeps state. It comes before every one, so be quick."""
        return functools.partial(self.set_state, self.get_state())

    def detach_state(self) -> None:  # noqa: B027
        """Cut the state from the autograd graphs of earlier calls."""

    def draws(self, is_seeded: bool) -> bool:
        """Whether a method draws random numbers. Code that cannot be analysed may, if seeded."""
        return False

    def generators(self, is_seeded: bool) -> Sequence[str]:
        """Those of the process's that it draws from: "torch", and "python" for NumPy's too."""
        return ["torch"]

    def reseed(self, seed: int) -> None:  # noqa: B027
        """Once, before the first call: seed the generators that are not the process's."""

    def takes_state(self, state: dict[str, Any]) -> bool:
        """Whether a state from a file has the entries that `set_state` needs."""
        return state.keys() == self.get_state().keys()

    def get_state(self) -> dict[str, Any]:
        """A copy of all that calls change: values, numbers, strings, and containers of those."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Go back to a result of `get_state`, which stays independent."""

    def checkpoint(self) -> dict[str, Any]:
        """The state for a restart in another process, which `set_state` takes."""
        return self.get_state()

    def get_views(self) -> dict[str, Any]:
        """Which entries of `get_state` share memory, which their copies do not show."""
        return {}

    def set_views(self, views: Mapping[str, Any]) -> None:  # noqa: B027
        """After `set_state`."""

    def reset_unsaved(self) -> None:  # noqa: B027
        """Take back to its start whatever calls have changed that `checkpoint` would refuse."""

    def preview(self, method: str, inputs: Inputs) -> Results | None:
        """Stand-ins for a call's results, from an engine that could not undo it if refused."""
        return None

    def readable(self) -> Readable:
        """The model as the compiler reads it. Raises `ferrule._native.NotLowerable`."""
        from ferrule._native import NotLowerable

        raise NotLowerable(f"models on the {self.name} engine do not lower")

    def set_weights(self, weights: Mapping[str, Value]) -> None:
        """By the names that `readable` gives them."""
        raise Error(Status.ENGINE, f"the {self.name} engine cannot take other weights.")

    def self_contained(self, content: bytes) -> bytes:
        """The model's file as a bundle keeps it: with whatever it reads from other files."""
        return content

    def trainable(self) -> Trainable:
        raise Error(
            Status.ENGINE,
            f"a model on the {self.name} engine cannot be trained. Train the torch model that "
            "it was made from, on the CPU or CUDA.",
        )

    def outdate(self, weights: bool) -> None:  # noqa: B027
        """Drop or mark what was derived from the state and, if so told, from all `weights`.

        It follows every change, so be quick.
        """

    def is_self_contained(self) -> bool:
        """Whether all that its plan was made from is in the model's one file."""
        return True

    def attribute_names(self) -> Sequence[str]:
        """Those of the top module."""
        return ()

    def attribute(self, key: str) -> Any:
        raise Error(Status.KEY, f'there is no attribute "{key}": this kind of model has none.')

    def freeze(self, method: str) -> None:  # noqa: B027
        """Optimise for inference, with no change to results."""

    def disable_parameter_gradients(self) -> None:  # noqa: B027
        """Stop autograd from tracking the weights."""

    def remap_devices(self) -> bool:
        """Rewrite devices that are baked into the model to `device`, and say if there were any."""
        return False

    def close(self) -> None:  # noqa: B027
        """Let go of anything that must not wait for the garbage collector."""


Opener = Callable[[Source, Options], Engine]


def only_forward(method: str) -> None:
    if method != "forward":
        raise Error(
            Status.KEY, f'it has no method "{method}": this kind of model has only forward.'
        )
