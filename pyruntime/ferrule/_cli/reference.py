"""A model as its own framework runs it, with no plan and no compiled code."""

from __future__ import annotations

import contextlib
from typing import Any

from ferrule._base.errors import Error, as_error
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._host import imports
from ferrule._model.loaded import LoadedModel
from ferrule._values.agreement import SINGLE_PRECISION, Nudge
from ferrule._values.arrays import is_real, to_numpy
from ferrule._values.flat import Inputs, Results

_FRAMEWORKS = {"torch": "plain torch", "onnx": "ONNX Runtime", "python": "plain Python"}


class Reference:
    """Every run starts from the state that the model was saved with."""

    def __init__(self, path: str, options: Options, method: str) -> None:
        self._path, self._options, self._method = path, options, method
        self._engine = self._open()
        self._state = self._engine.get_state() if self.keeps_state else None
        self.name = _FRAMEWORKS.get(self._engine.name, f"the {self._engine.name} engine")

    def _open(self) -> Any:
        try:
            return LoadedModel(Source(self._path), self._options).engine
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

    def run(self, inputs: Inputs, nudge: Nudge = lambda value: value) -> Results:
        if self._state is not None:
            self._engine.set_state(self._state)
        return self._results(self._engine, [(key, nudge(value)) for key, value in inputs])

    def run_in_float64(self, inputs: Inputs) -> Results | None:
        """None if the model is not torch's, or does not run so."""
        if self._engine.name != "torch":
            return None
        with imports.undisturbed():
            from ferrule._torch.widening import in_float64

        wide: Inputs = [
            (key, value.astype("float64") if value is not None and is_real(value) else value)
            for key, value in inputs
        ]
        with contextlib.suppress(Error):
            engine = self._open()
            if hasattr(engine, "module"):
                engine.module.double()
            with in_float64():
                return self._results(engine, wide)
        return None

    def _results(self, engine: Any, inputs: Inputs) -> Results:
        try:
            results = engine.run(self._method, inputs, None)
            return {key: to_numpy(value).copy() for key, value in results.items()}
        except Exception as error:
            raise as_error(error) from error
