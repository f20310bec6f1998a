"""A model on its way into a PopEF file: its TorchScript, and the metadata to run that by."""

from __future__ import annotations

import json
from typing import Any, Mapping, Sequence

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._client.values import spread
from ferrule._engines import row_probe
from ferrule._engines.torchscript import TorchScriptEngine
from ferrule._export import scripting
from ferrule._formats import torchscript
from ferrule._graphcore.engines.base import HAS_STATE
from ferrule._graphcore.engines.portable import PortableEngine
from ferrule._graphcore.engines.programs import signature_of
from ferrule._torch.script_archive import read_module
from ferrule._values import batching
from ferrule._values.arrays import Value, dtype_name, to_numpy
from ferrule._values.batching import Schedule
from ferrule._values.flat import Results
from ferrule.popef import (
    Anchor,
    Metadata,
    Option,
    ProgramFlow,
    TensorInfo,
    TensorType,
    _conventions,
)
from ferrule.popef._conventions import SEED
from ferrule.popef._metadata import DATA_TYPES

LOAD, MAIN, SAVE = 0, 1, 2


def tensor_info(name: str, dtype: str, shape: Sequence[int]) -> TensorInfo:
    if dtype not in DATA_TYPES:
        raise Error(Status.DTYPE, f'"{name}" is {dtype}, which PopEF lacks. Use another type.')
    return TensorInfo(dataType=DATA_TYPES[dtype], shape=list(shape))


class Package:
    def __init__(
        self, model: Any, examples: Any, name: str, schedule: Schedule, seed: int | None
    ) -> None:
        if seed is not None and not 0 <= seed < 2**64:
            raise Error(Status.ARGUMENT, f"the seed is {seed}. Use 0 to 2**64 - 1.")
        self.name, self.schedule, self.seed = name, schedule, seed
        self.archive = scripting.to_archive(model, examples, name)
        self.opaque = dict(torchscript.metadata(self.archive))
        engine = self._open(self.archive)
        self.signature = signature_of(engine, "forward")
        self._returns_dict = engine.returns_dict
        arguments = examples if isinstance(examples, tuple) else (examples,)
        flat = [pair for argument in arguments for pair in spread(None, argument)]
        named = self.signature.name_inputs([key for key, _ in flat])
        #: One micro-batch, by the names of the anchors.
        self.examples = {key: _to_array(flat[i][1]) for key, i in named if flat[i][1] is not None}
        engine, self._results = self._narrow(engine)
        #: The attributes that calls change, as the examples have left them.
        self.state = engine.get_state() if engine.keeps_state() else {}

    @staticmethod
    def _open(archive: Source) -> TorchScriptEngine:
        return TorchScriptEngine(read_module(archive, "cpu"), "cpu")

    def _narrow(self, engine: TorchScriptEngine) -> tuple[TorchScriptEngine, Results]:
        """Move to float32 weights if the code allows it, and run the examples."""
        inputs: list[Any] = [
            (key, _narrowed(key, value) if value.dtype.kind == "f" else value)
            for key, value in self.examples.items()
        ]
        original = self.archive
        scripting.narrow_weights(engine.module)
        self.archive = scripting.serialise(engine.module, self.name)
        try:
            return engine, engine.run("forward", inputs, None)
        except Error:
            # Its code may hold float64 constants. Then only its anchors are narrow.
            engine = self._open(original)
            self.archive = scripting.serialise(engine.module, self.name)
            return engine, engine.run("forward", inputs, None)

    def _anchor(self, name: str, kind: TensorType, value: Value) -> Anchor:
        replicas = self.schedule.replicas
        dtype = batching.narrow_dtype(dtype_name(value.dtype))
        shape = (replicas, *value.shape) if replicas > 1 else tuple(value.shape)
        info = tensor_info(name, dtype, shape)
        details = {"programs": [MAIN], "tensorInfo": info, "isPerReplica": replicas > 1}
        return Anchor(name=name, handle=name, type=kind, **details)

    def describe(self, ipus: int, options: Mapping[str, str], opaque: Mapping[str, bytes]) -> None:
        """Make the metadata for `archive` as it is, with its weights inside."""
        self.opaque.update(opaque)
        reserved = [
            key for key in (*options, *self.opaque) if key.startswith(("ferrule.", "fpef."))
        ]
        if reserved:
            raise Error(Status.ARGUMENT, f'the name "{reserved[0]}" is reserved. Choose another.')
        if ipus < 1:
            raise Error(Status.ARGUMENT, f"ipus is {ipus}. Use a positive integer.")
        schedule = self.schedule
        self.metadata = Metadata(
            executable=self.name,
            anchors=[
                *(self._anchor(key, TensorType.INPUT, v) for key, v in self.examples.items()),
                *(self._anchor(key, TensorType.OUTPUT, v) for key, v in self._results.items()),
            ],
            programFlow=ProgramFlow(load=[LOAD], main=[MAIN], save=[SAVE]),
            programsMap={LOAD: "WeightsFromHost", MAIN: "forward", SAVE: "WeightsToHost"},
            deviceIterations=schedule.iterations,
            replicationFactor=schedule.replicas,
            numIpus=ipus,
        )
        wide = [key for key, value in self.examples.items() if value.dtype == np.int64]
        self._record(
            {
                **{key: str(value) for key, value in options.items()},
                _conventions.OUTPUT_MODE: schedule.output_mode,
                _conventions.OUTPUT_PERIOD: str(schedule.period),
                _conventions.INT64_INPUTS: json.dumps(wide),
                _conventions.RETURNS: "dict" if self._returns_dict else "",
            }
        )
        if self.seed is not None:
            info = tensor_info(SEED, "uint64", ())
            seed = Anchor(
                name=SEED, handle=SEED, type=TensorType.INPUT, programs=[LOAD], tensorInfo=info
            )
            self.metadata.setAnchors([*self.metadata.anchors(), seed])
            self.metadata.setSeedHandle(SEED)
            self._record({SEED: str(self.seed)})

    def _record(self, options: Mapping[str, str]) -> None:
        added = [Option(name=key, value=value) for key, value in options.items()]
        self.metadata.setEngineOptions(self.metadata.engineOptions() + added)

    def settle_rows(self, independent: bool | None) -> str:
        """Record whether a batch may be split, and return why not."""
        engine = PortableEngine(self.metadata, self.archive, "cpu")
        ports = engine.ports
        self.rows = ports.rows
        examples = engine.bind(list(self.examples.items()))
        coupling = HAS_STATE if engine.keeps_state() else ports.coupling()
        if independent is None:
            coupling = coupling or engine.find_coupling(examples)
        elif not independent:
            coupling = coupling or "it was exported for exact shapes"
        else:
            shapes = [port.call_shape(self.schedule.iterations) for port in ports.inputs]
            coupling = coupling or row_probe.find_mixing(
                engine.execute_one, row_probe.draw(examples, shapes), ports.per_row
            )
            if coupling:
                raise Error(
                    Status.ARGUMENT,
                    f"its rows were declared independent, but {coupling}. Leave that out.",
                )
        declared = _conventions.STATEFUL if engine.keeps_state() else coupling
        self._record({_conventions.ROWS: declared or _conventions.INDEPENDENT})
        return coupling


def _to_array(value: Any) -> np.ndarray[Any, Any]:
    array = to_numpy(value) if hasattr(value, "detach") else np.asarray(value)
    return array.astype(array.dtype.newbyteorder("="))


def _narrowed(key: str, value: Value) -> Value:
    return batching.cast(value, batching.narrow_dtype(value.dtype.name), f'the example "{key}"')
