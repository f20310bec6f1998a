"""A loaded model, whatever its format and engine, and the gate that every change to it passes."""

from __future__ import annotations

import contextlib
import threading
from typing import TYPE_CHECKING, Any, Collection, ContextManager, Iterable, Iterator, Mapping

import numpy as np

from ferrule import _engines, _formats
from ferrule._base.errors import Error, Status, listing
from ferrule._base.source import Source
from ferrule._engines import Engine, inductor
from ferrule._engines.options import Options
from ferrule._formats import bundle
from ferrule._host import imports
from ferrule._model import slots
from ferrule._model.learned import Learned
from ferrule._model.stream import ModelStream
from ferrule._model.weight_lock import WeightLock
from ferrule._native import NotLowerable
from ferrule._values import storage
from ferrule._values.flat import Inputs, Results
from ferrule._values.random_streams import NOISE_KEY

if TYPE_CHECKING:
    from ferrule._engines import Readable


class LoadedModel:
    def __init__(self, source: Source, options: Options, first_draw: int = 0) -> None:
        if options.engine not in _engines.NAMES:
            raise Error(
                Status.ENGINE,
                f'there is no engine "{options.engine}". Set engine or FERRULE_ENGINE to one of: '
                f"{listing(_engines.NAMES)}.",
            )
        self.name = source.name
        self.options = options
        with imports.undisturbed():
            model_format = _formats.recognise(source)
            self.format = model_format.NAME
            imports.preload(options.preload)
            self.sha256 = getattr(model_format, "sha256", Source.sha256)(source)
            own = bundle.precision(source) if model_format is bundle else "model"
            self.precision = options.precision or own
            self.metadata = model_format.metadata(source, options.name)
            self.engine: Engine = model_format.open_engine(source, options)
            if options.engine == "inductor":
                self.engine = inductor.open_engine(
                    self.engine, source, options, model_format.open_engine
                )
        if options.engine not in ("auto", "native", self.engine.name):
            self.engine.close()
            raise Error(
                Status.ENGINE,
                f"the {options.engine} engine cannot run a {self.format} model. Load it with "
                'engine="auto".',
            )
        self._turn = threading.RLock()
        #: Every call from C on this model holds it, so none sees a training step under way.
        self.weights = WeightLock()
        #: Set once a caller trains it in a loop of its own. Its weights then require gradients.
        self.learner: Any = None
        #: What was worked out for recent calls on the caller's arrays, by their fingerprints.
        self.recent_calls: dict[bytes, Any] = {}
        self._initial_state: dict[str, Any] | None = None
        self._initial_views: dict[str, Any] = {}
        self._learned = Learned(self.engine)
        try:
            source.check_unchanged()
            self.stream = ModelStream(self.engine, options.seed, first_draw)
            if self.stream.seed is not None:
                self.engine.reseed(self.stream.seed_of_rank())
        except BaseException:
            self.engine.close()
            raise
        self._initial_stream = self.stream.get_entries()

    @property
    def turn(self) -> ContextManager[Any]:
        """Held by whatever reads or changes the model's state or its stream."""
        return self._turn

    def readable(self, state: Iterable[str] = ()) -> Readable:
        """The model for the compiler, which already knows that calls change `state`."""
        if self.options.engine not in ("auto", "native"):
            raise NotLowerable(f"the {self.options.engine} engine was asked for")
        if self.engine.device != "cpu":
            raise NotLowerable(
                f"it is on {self.engine.device}, and the native engine runs on the CPU"
            )
        readable = self.engine.readable()
        with contextlib.suppress(RuntimeError):  # The compiler will name what cannot be read.
            first = slots.from_state(self.first_state()) if self.engine.keeps_state() else {}
            readable.first_slots = {name: (x.dtype.name, x.shape) for name, x in first.items()}
        readable.state, readable.precision = set(state), self.precision
        return readable

    # The gate. A model changes only inside the methods from here on.

    def outdate(self, weights: bool, by_forward: bool = False) -> None:
        """Drop or mark all that was derived from the model. Only the gate calls this.

        `weights` says that more may have changed than the model's state.
        """
        self.recent_calls.clear()
        self.engine.outdate(weights)

    @property
    def takes_turns(self) -> bool:
        """If not, a call changes nothing and need not be inside `calling`."""
        return self.engine.is_stateful() or self.stream.is_used

    def calling(self, method: str, advance: bool = True) -> ContextManager[None]:
        """For running a method on the engine, and doing all else that could refuse the call.

        If the block fails, or `advance` is false, the state and the stream stay as they were.
        """
        is_native = self.options.engine == "native"
        if is_native and method != "forward" and not self.engine.keeps_state(method):
            raise Error(
                Status.ENGINE,
                "the native engine was asked for, but it cannot run a method other than forward, "
                'unless that changes the model. Load with engine="auto".',
            )
        return self._take_turn(method, advance) if self.takes_turns else contextlib.nullcontext()

    @contextlib.contextmanager
    def _take_turn(self, method: str, advance: bool) -> Iterator[None]:
        drawing = self.stream.drawing(advance) if self.stream.is_used else contextlib.nullcontext()
        with self.turn, drawing:
            if not self.engine.keeps_state(method):
                yield
                return
            self._remember_start()
            undo = self.engine.snapshot(method)
            try:
                yield
            except BaseException:
                undo()
                raise
            if not advance:
                undo()
                return
            if self.learner is not None:
                self.engine.detach_state()
            self.outdate(weights=False, by_forward=method == "forward")

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """The model to oneself, for any change from outside. Not while holding `weights`."""
        with self.weights.alone(), self.turn:
            if self.engine.is_stateful():
                self._remember_start()
            self._learned.remember_start()
            try:
                yield
            finally:
                self.outdate(weights=True)

    def run(self, method: str, inputs: Inputs, wanted: Collection[str] | None = None) -> Results:
        with self.calling(method):
            return self.engine.run(method, inputs, wanted)

    def run_for_plan(self, inputs: Inputs) -> Results:
        """Shows whether `forward` takes a call that is meant for a plan. It needs `calling`."""
        try:
            return self.engine.run("forward", inputs, None)
        except Error:
            others = [pair for pair in inputs if pair[0] != NOISE_KEY]
            if len(others) == len(inputs):
                raise
        return self.engine.run("forward", others, None)

    def freeze(self, method: str) -> None:
        """It lasts until the next change. A frozen copy would give no gradients of the weights."""
        with self.turn:
            self.engine.freeze(method)
            if self.learner is not None:
                self.outdate(weights=True)

    def remap_devices(self) -> bool:
        with self.turn, imports.undisturbed():
            has_changed = self.engine.remap_devices()
            if has_changed:
                self.outdate(weights=False)
            return has_changed

    # The state, as the named entries that a state file holds.

    def _remember_start(self) -> dict[str, Any]:
        if self._initial_state is None:
            self._initial_state = self.engine.get_state()
            self._initial_views = self.engine.get_views()
            if self.engine.may_write_weights:
                self._learned.remember_start()
        return self._initial_state

    def first_state(self) -> dict[str, Any]:
        with self.turn:
            return self._remember_start()

    def get_slots(self) -> dict[str, np.ndarray]:
        """Those parts of the state that `forward` could keep on the native engine."""
        return slots.from_state(self.engine.get_state()) if self.engine.keeps_state() else {}

    def is_as_loaded(self, but_for: Collection[str]) -> bool:
        """Whether the rest of its state is as it was."""
        if self._initial_state is None:
            return True
        states = self._initial_state, self.engine.get_state()
        try:
            first, now = (
                storage.encode("state", 1, {k: x for k, x in state.items() if k not in but_for})
                for state in states
            )
        except Error:  # It holds what cannot be compared.
            return False
        return first == now

    def entries_of_slots(self, packed: bytes) -> dict[str, Any]:
        """The entries of a model that has made only native calls, which left it in this state."""
        native = slots.unpack(packed)
        state = slots.into_state(self.first_state(), native)
        stream = {**self._initial_stream, **self.stream.entries_of_slots(native)}
        return {"state": state, "weights": {}, **stream}

    def get_entries(self) -> dict[str, Any]:
        with self.turn:
            self._remember_start()
            if self.engine.has_drawn_in_python and not self.stream.is_seeded:
                raise Error(
                    Status.ENGINE,
                    "it draws from numpy.random or random, which it shares with the process, so "
                    "its state cannot be saved. Load it with a seed, which gives it its own.",
                )
            numbers = {"state": self.engine.checkpoint(), "weights": self._learned.get()}
            return {**numbers, "views": self.engine.get_views(), **self.stream.get_entries()}

    def set_entries(self, entries: Mapping[str, Any]) -> None:
        """Take all of them or none. Those that are missing stay as they are.

        It needs `weights` alone.
        """
        with self.turn:
            self._remember_start()
            present = {"state": self.engine.get_state(), "views": self.engine.get_views()}
            present.update(self.stream.get_entries())
            unknown = entries.keys() - present.keys() - {"weights"}
            if unknown:
                raise ValueError(f"it holds {listing(sorted(unknown))}, which is unknown here")
            learned = entries.get("weights")
            changes = {} if learned is None else self._learned.changes_to_reach(learned)
            try:
                self._assign({**present, "views": {}, **entries})
                self.engine.reset_unsaved()
            except BaseException:
                self._assign(present)
                raise
            if changes:
                self._learned.assign(changes)
                self.outdate(weights=True)

    def _assign(self, entries: Mapping[str, Any]) -> None:
        self.stream.set_entries(entries)
        if self.engine.is_stateful():
            self.outdate(weights=False)
            self.engine.set_state(entries["state"])
            self.engine.set_views(entries["views"])

    def reset(self) -> None:
        with self.weights.alone(), self.turn:
            first = {"state": self._remember_start(), "views": self._initial_views, "weights": {}}
            self.set_entries({**first, **self._initial_stream})
