"""Executors in `.fpef` files: the runtime's export, and a record of the rest in an opaque blob."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import pickle
import warnings
from typing import Any

import torch

from ferrule._base.errors import Status, describe
from ferrule._base.source import Source
from ferrule._container.reading import is_portable
from ferrule._engines.torchscript import TorchScriptEngine
from ferrule._export import scripting
from ferrule._graphcore.export import export
from ferrule._graphcore.formats import popef as popef_format
from ferrule._torch import jit
from ferrule._torch.script_archive import read_module
from ferrule._values import storage
from ferrule._values.arrays import dtype_name, to_torch
from ferrule._values.flat import flatten
from ferrule.popef import Model, _conventions
from ferrule.poptorch import _tracing, _updater, optim
from ferrule.poptorch._calls import Call
from ferrule.poptorch._errors import Error, Invalid, logger
from ferrule.poptorch._program import Program
from ferrule.poptorch.enums import ConnectionType
from ferrule.poptorch.ops import identity_loss
from ferrule.poptorch.options import Options

_RECORD, _PICKLE = "poptorch.executor", "poptorch.pickle"
_KIND, _VERSION = "PopTorch executor", 1


def save(program: Program, optimizer: Any, random: Any, path: str, export_model: bool) -> None:
    """`random` has the seed and the state of the model's own generator, or None for each."""
    options, schedule = program.options, program.schedule
    if program.weights.groups or options.input_group_size > 1:
        raise Error("exporting a model with groups of replicas is not implemented. Use none.")
    if optimizer is not None:
        logger.warning("Only poptorch.load trains %s: other callers get its forward pass.", path)
    module, examples, record = _executable(program)
    record.update(
        form=dict(program.form),
        placement=program.placement,
        options=options._to_plain(),
        schedule=_batch_rules(program),
        random=random,
        tensors=_describe_tensors(program.model),
        has_model=export_model,
        training_mode=program.modes[program.model],
        optimizer=None if optimizer is None else _describe_optimizer(optimizer, program),
    )
    if not export_model and record["optimizer"]:
        record["optimizer"]["state"] = {}
    opaque = {_RECORD: storage.encode(_KIND, _VERSION, record)}
    if export_model and not isinstance(program.model, StandIn):
        try:
            opaque[_PICKLE] = pickle.dumps(program.model, protocol=4)
        except Exception as error:
            logger.info("Only a stand-in for the model can be loaded: %s", describe(error))
    path = os.path.join(path, "model.fpef") if os.path.isdir(path) else path
    with contextlib.suppress(OSError):  # The exporter reports a folder that it cannot write to.
        os.makedirs(os.path.dirname(path), exist_ok=True)
    facts = {**record["options"], **program.placement, "training": optimizer is not None}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        export(
            module,
            examples,
            path,
            iterations=schedule.iterations,
            replicas=schedule.replicas,
            output_mode=schedule.output_mode,
            output_period=schedule.period,
            name=options._values.get("model_name"),
            seed=random[0],
            ipus=program.placement["ipus"],
            options={f"poptorch.{key}": json.dumps(value) for key, value in facts.items()},
            opaque=opaque,
        )


def _executable(program: Program) -> tuple[Any, dict[str, torch.Tensor], dict[str, Any]]:
    """The TorchScript with the device's weights, its example, and what calling it needs."""
    stored = program.function if isinstance(program.function, Stored) else None
    stored = stored or getattr(program.model, "_stored_program", None)
    if stored:
        record, module = dict(stored.saved.record), stored.saved.module("cpu")
        for name in record["weights"]:
            _assign(module, name, program.weights.on(name, 0).to("cpu", copy=True))
        if program.example:
            given = {record["inputs"][path]: value for path, value in program.example[1].items()}
            return module, {name: given[name] for name in record["shapes"]}, record
        shapes = record["shapes"].items()
        return module, {k: torch.zeros(s, dtype=getattr(torch, t)) for k, (t, s) in shapes}, record
    assert program.example
    call, example = program.example
    traced, names = _tracing.trace(program, call, example), call.anchor_names()
    examples = {name: example[path] for path, name in names.items()}
    record = {
        "layout": traced.layout,
        "loss": traced.loss,
        "inputs": names,
        "shapes": {k: (dtype_name(v.dtype), list(v.shape)) for k, v in examples.items()},
        "weights": {name: list(values[0].shape) for name, values in program.weights.values.items()},
        "parameters": [
            (p.name, int(p.kind), None if p.default is p.empty else repr(p.default))
            for p in call.signature.parameters.values()
        ],
    }
    return traced.module, examples, record


def _batch_rules(program: Program) -> dict[str, Any]:
    options = program.options
    return {
        "training": program.updater is not None,
        "deviceIterations": options.device_iterations,
        "replicationFactor": options.replication_factor,
        "gradientAccumulation": options.Training.gradient_accumulation,
        "input_group_size": options.input_group_size,
    }


def _describe_tensors(model: torch.nn.Module) -> list[tuple[str, str, bool, bool]]:
    """Every name, the first name of its tensor, whether that is a parameter, and a flag.

    The flag is `requires_grad` for a parameter, and for a buffer whether it is persistent.
    """
    persistent, parameters = set(model.state_dict()), model.named_parameters(remove_duplicate=False)
    first: dict[int, str] = {}
    return [
        *((name, first.setdefault(id(t), name), True, t.requires_grad) for name, t in parameters),
        *(
            (name, first.setdefault(id(t), name), False, name in persistent)
            for name, t in model.named_buffers(remove_duplicate=False)
        ),
    ]


def _describe_optimizer(optimizer: Any, program: Program) -> dict[str, Any]:
    (shared, groups), host = _updater.hyperparameters(optimizer), program.weights.host()
    marks = getattr(optimizer, "variable_attrs", None)
    return {
        "kind": _updater.kind_of(optimizer).__name__,
        "shared": {k: dtype_name(v) if k.endswith("_type") else v for k, v in shared.items()},
        "groups": groups,
        "names": _updater.parameter_names(optimizer, host),
        "constants": [name for name in marks._allowed if marks.isConstant(name)] if marks else [],
        "state": {n: optimizer.state[t] for n, t in host.items() if t in optimizer.state},
    }


def _assign(module: Any, path: str, tensor: torch.Tensor) -> None:
    *parents, name = path.split(".")
    owner = jit.compiled(module)
    for parent in parents:
        owner = owner.getattr(parent)
    owner.setattr(name, tensor)


def _named_tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    parameters = model.named_parameters(remove_duplicate=False)
    return {**dict(parameters), **dict(model.named_buffers(remove_duplicate=False))}


class _Default:
    """Stands for a parameter's default value, of which only the text is kept."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


class Saved:
    """A file that `save` wrote."""

    def __init__(self, filename: Any) -> None:
        source = Source(os.fspath(filename))
        self._name = source.name
        file = Model(popef_format.read(source)) if is_portable(source) else None
        content = _conventions.opaque(file, _RECORD) if file else None
        if file is None or content is None:
            raise Invalid(
                f"{self._name}: was not written by ferrule.poptorch. Other models, and Graphcore's "
                "files, run with ferrule.load.",
                Status.FILE,
            )
        # All is read now, since the file may be replaced by a later save.
        self.record = storage.load(Source(self._name, content), _KIND, _VERSION)[1]
        self._pickle = _conventions.opaque(file, _PICKLE)
        self._archive = Source(self._name, file.executable.executable())
        handles = {anchor.name(): anchor.handle() for anchor in file.metadata.anchors()}
        self._blobs = {handles[blob.info.name()]: blob.data() for blob in file.tensors}
        self.form, self.random = self.record["form"], self.record["random"]
        empty = inspect.Parameter.empty
        self.signature = inspect.Signature(
            [
                inspect.Parameter(name, kind, default=_Default(text) if text else empty)
                for name, kind, text in self.record["parameters"]
            ]
        )

    def module(self, device: str) -> Any:
        """The TorchScript, most of whose weights are empty."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            engine = TorchScriptEngine(read_module(self._archive, device), device)
            engine.remap_devices()
        return engine.module

    def options(self) -> Options:
        options = Options._from_plain(self.record["options"])
        is_offline = options.connection_type is ConnectionType.Never
        return options.connectionType(ConnectionType.Always) if is_offline else options

    def model(self, allow_pickle: bool) -> torch.nn.Module:
        if not self.record["has_model"]:
            raise Invalid(
                f"{self._name}: was saved with export_model=False. Wrap your model, and call its "
                "loadExecutable.",
                Status.FILE,
            )
        values = dict(scripting.tensor_attributes(self.module("cpu")))
        values.update({name: to_torch(array.copy()) for name, array in self._blobs.items()})
        if allow_pickle and self._pickle is not None:
            model = pickle.loads(self._pickle)
            tensors = _named_tensors(model)
            for name in self.record["weights"]:
                tensors[name].data.copy_(values[name])
            return model
        model, made = StandIn(self), {}
        for name, first, is_parameter, flag in self.record["tensors"]:
            if first not in made:
                value = values[first].detach()
                made[first] = torch.nn.Parameter(value, flag) if is_parameter else value
            _tracing.add_tensor(model, name, made[first], flag)
        return model.train(self.record["training_mode"])

    def optimizer(self, model: torch.nn.Module) -> Any:
        described, tensors = self.record["optimizer"], _named_tensors(model)
        if described is None:
            return None
        shared = {
            key: getattr(torch, value) if key.endswith("_type") else value
            for key, value in described["shared"].items()
        }
        groups = [
            {**group, "params": [tensors[name] for name in names]}
            for group, names in zip(described["groups"], described["names"])
        ]
        optimizer = getattr(optim, described["kind"])(groups, lr=0.0, **shared)
        for name in described["constants"]:
            optimizer.variable_attrs._variable.discard(name)
        optimizer.state.update({tensors[name]: state for name, state in described["state"].items()})
        return optimizer

    def install(self, program: Program) -> None:
        """Make the program run this file's executable."""
        for name, found in _batch_rules(program).items():
            if found != self.record["schedule"][name]:
                raise Invalid(
                    f"{self._name}: was compiled with {name} = {self.record['schedule'][name]}, "
                    f"but this executor has {found}. Make them agree."
                )
        tensors = _named_tensors(program.model)
        for name, shape in self.record["weights"].items():
            if name not in tensors or list(tensors[name].shape) != shape:
                raise Invalid(
                    f'{self._name}: needs a "{name}" of shape {shape}, which the model lacks. Wrap '
                    "the model that the file was made from."
                )
        program.function = Stored(self, program.model)
        program.placement = self.record["placement"]


class Stored:
    """Runs a saved executable on the tensors of a model."""

    def __init__(self, saved: Saved, model: torch.nn.Module) -> None:
        self.saved, self._model = saved, model
        self._modules: dict[str, Any] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        record, call = self.saved.record, Call(self.saved.signature, args, kwargs)
        constants = {p: text for p, text in self.saved.form.items() if p not in record["inputs"]}
        call.check_form(
            {**constants, **{p: call.form.get(p, "a tensor") for p in record["inputs"]}}
        )
        inputs = {name: call.tensors[path] for path, name in record["inputs"].items()}
        device = str(next(iter(inputs.values())).device)
        if device not in self._modules:
            self._modules[device] = self.saved.module(device)
        module, tensors = self._modules[device], _named_tensors(self._model)
        for name in record["weights"]:
            _assign(module, name, tensors[name])
        with torch.jit.optimized_execution(False):
            results: dict[str, Any] = flatten(module(inputs))
        if record["loss"]:
            results[record["loss"]] = identity_loss(results[record["loss"]], "none")
        return _tracing.fill_layout(record["layout"], results)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_modules": {}}


class StandIn(torch.nn.Module):
    """A saved model without its Python: the same tensors, and `forward` as it was compiled."""

    def __init__(self, saved: Saved) -> None:
        super().__init__()
        self._stored_program = Stored(saved, self)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.training != self._stored_program.saved.record["training_mode"]:
            raise Error(
                "a loaded model cannot switch between train() and eval(). Use loadExecutable with "
                "a file for the other mode, or load with allow_pickle=True."
            )
        return self._stored_program(*args, **kwargs)
