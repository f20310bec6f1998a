"""A loaded model, whatever its format and engine."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Collection, Iterator, Mapping

from ferrule import _engines, _formats
from ferrule._base.errors import Error, Status, listing
from ferrule._base.source import Source
from ferrule._engines import Engine, inductor
from ferrule._engines.options import Options
from ferrule._host import imports
from ferrule._model.weight_lock import WeightLock
from ferrule._values.flat import Inputs, Results


class LoadedModel:
    def __init__(self, source: Source, options: Options) -> None:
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
            self.metadata: Mapping[str, bytes] = model_format.metadata(source, options.name)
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
        #: Held by whatever reads or changes the model's state.
        self.turn = threading.RLock()
        #: Every call from C on this model holds it, so none sees a training step under way.
        self.weights = WeightLock()
        #: Set once a caller trains it in a loop of its own. Its weights then require gradients.
        self.learner: Any = None
        #: What was worked out for recent calls on the caller's arrays, by their fingerprints.
        self.recent_calls: dict[bytes, Any] = {}
        self._last_good_call: object = None
        self._initial_state: dict[str, Any] | None = None

    def initial_state(self) -> dict[str, Any]:
        """The state at load. Whatever changes the state asks for this first, holding `turn`."""
        if self._initial_state is None:
            self._initial_state = self.engine.get_state()
        return self._initial_state

    def replace_state(self, state: dict[str, Any]) -> None:
        with self.turn:
            self.initial_state()
            self._last_good_call = None
            self.engine.set_state(state)

    def run(self, method: str, inputs: Inputs, wanted: Collection[str] | None = None) -> Results:
        if not self.engine.keeps_state(method):
            return self.engine.run(method, inputs, wanted)
        with self.transaction(method, inputs, []):
            return self.engine.run(method, inputs, wanted)

    @contextlib.contextmanager
    def transaction(self, method: str, inputs: Inputs, outputs: Inputs) -> Iterator[None]:
        """Take a turn at a model with state, and undo the call if it is refused.

        A call shaped like the last good one will not be refused, so it is spared the snapshot.
        """
        call = [method] + [(k, v is None or (v.dtype, v.shape)) for k, v in (*inputs, *outputs)]
        with self.turn:
            self.initial_state()
            state: Any = None if call == self._last_good_call else self.engine.get_state()
            try:
                yield
            except BaseException:
                if state is not None:
                    self.engine.set_state(state)
                raise
            self._last_good_call = call
            if self.learner is not None:
                self.engine.set_state(self.engine.get_state())  # State must not keep a graph alive.

    @contextlib.contextmanager
    def without_advancing(self) -> Iterator[None]:
        """Leave any state as it was before the block."""
        if not self.engine.keeps_state():
            yield
            return
        with self.turn:
            state = self.engine.get_state()
            try:
                yield
            finally:
                self.engine.set_state(state)
