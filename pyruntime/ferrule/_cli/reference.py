"""A model as its own framework runs it, with no plan and no compiled code."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable

from ferrule._base.errors import Error, Status, as_error
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._host import imports
from ferrule._model.loaded import LoadedModel
from ferrule._native import lowering
from ferrule._native.frontends.source import Refusal, Trial
from ferrule._native.lowering import Verdict
from ferrule._native.passes import noise
from ferrule._native.store import Store
from ferrule._native.variants.signature import Signature
from ferrule._values.agreement import SINGLE_PRECISION, Nudge
from ferrule._values.arrays import is_real, to_numpy
from ferrule._values.flat import Inputs, Results

_FRAMEWORKS = {"torch": "plain torch", "onnx": "ONNX Runtime", "python": "plain Python"}


class Reference:
    """Every run starts from the state that the model was saved with, and from its seed."""

    def __init__(self, path: str, options: Options, method: str) -> None:
        self._path, self._options, self._method = path, options, method
        self._model = self._open()
        self._engine = self._model.engine
        self._plan: Verdict | None = None
        self.name = _FRAMEWORKS.get(self._engine.name, f"the {self._engine.name} engine")
        #: Whether a run has taken random numbers from torch or from a plan.
        self.has_drawn = False

    def _open(self) -> LoadedModel:
        try:
            return LoadedModel(Source(self._path), self._options)
        except Exception as error:
            raise as_error(error, self._path) from error

    @property
    def keeps_state(self) -> bool:
        return self._engine.keeps_state(self._method)

    @property
    def epsilon(self) -> float:
        """That of float32 if the model has such weights, whatever the kind of its results."""
        module = getattr(self._engine, "module", None)
        weights = module.state_dict().values() if module is not None else ()
        return SINGLE_PRECISION * any("float32" in str(weight.dtype) for weight in weights)

    def take_noise_of_plan(self, inputs: Inputs) -> None:
        """From now on it draws what the native engine does for this call."""
        if self._method == "forward" and self._engine.draws(False):
            verdict = lowering.compile(self._model.readable(), "", Signature.of(inputs), Store())
            if verdict.plan and noise.draws_of(verdict.program):
                self._plan, self.has_drawn = verdict, True

    def run(self, inputs: Inputs, nudge: Nudge = lambda value: value) -> Results:
        nudged: Inputs = [(key, nudge(value)) for key, value in inputs]
        if self._plan:
            return self._run_with_noise(self._plan, nudged, self._plan.reading.source.run)
        return self._results(self._model, nudged)

    def run_in_float64(self, inputs: Inputs) -> Results | None:
        """None if the model is not torch's, or does not run so with the same noise."""
        if self._engine.name != "torch" or (self.has_drawn and not self._plan):
            return None
        with imports.undisturbed():
            from ferrule._torch.widening import in_float64

        wide: Inputs = [
            (key, value.astype("float64") if value is not None and is_real(value) else value)
            for key, value in inputs
        ]
        with contextlib.suppress(Error):
            if self._plan:
                run = self._plan.reading.source.run_in_float64
                return self._run_with_noise(self._plan, inputs, run)
            model = self._open()
            if hasattr(model.engine, "module"):
                model.engine.module.double()
            return self._results(model, wide, in_float64)
        return None

    def _run_with_noise(self, plan: Verdict, inputs: Inputs, run: Callable[..., Any]) -> Results:
        program, values = plan.program, [value for _, value in inputs]
        given = plan.reading.by_key(values)
        for entry in (each for each in program.inputs if each.node and not each.is_unread):
            given[entry.key] = given[entry.key].astype(entry.node.dtype)  # type: ignore[union-attr]
        state = {**plan.reading.source.read_state(), **self._model.stream.get_slots()}
        try:
            outcome = run(program, Trial(given, plan.next_noise(values, state), state))
        except Refusal as refusal:
            raise Error(Status.MODEL, str(refusal)) from refusal
        return dict(outcome.results) if outcome else {}

    def _results(
        self, model: LoadedModel, inputs: Inputs, mode: Callable[[], Any] = contextlib.nullcontext
    ) -> Results:
        try:
            with model.calling(self._method, advance=False), mode():
                before = _place_in_noise()
                results = model.engine.run(self._method, inputs, None)
                self.has_drawn |= _place_in_noise() != before
                return {key: to_numpy(value).copy() for key, value in results.items()}
        except Exception as error:
            raise as_error(error) from error


def _place_in_noise() -> bytes:
    torch = sys.modules.get("torch")
    return torch.get_rng_state().numpy().tobytes() if torch else b""
