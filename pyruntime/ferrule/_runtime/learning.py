"""Entry points for a caller who writes its own training loop: graphs, parameters, optimisers."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Iterator

from ferrule._base.errors import Error, Status, as_error, check, listing
from ferrule._host import imports
from ferrule._runtime.bridge import Arrays, entry, new_tensor, peers
from ferrule._runtime.delivery import check_fit
from ferrule._runtime.writes import changing, convert, set_owner, write
from ferrule._training.settings import Settings
from ferrule._values.arrays import Value, text, to_torch
from ferrule._values.flat import Inputs, Results, select
from ferrule.capi import ffi, lib

if TYPE_CHECKING:
    from ferrule._model.peer import ModelPeer
    from ferrule._training.learner import Learner


@contextlib.contextmanager
def _learner_of(model: ModelPeer, trains: bool = False) -> Iterator[Learner]:
    """The model to oneself. Its weights require gradients from now on, as `backward` needs."""
    try:
        changes = model.learner is None or (trains and model.learner.has_state)
        with model.changing() if changes else model.weights.alone():
            if model.learner is None:
                trainable = model.engine.trainable()
                with imports.undisturbed():
                    from ferrule._training.learner import Learner
                model.learner = Learner(trainable, None)
            model.learner.check_current()
            try:
                yield model.learner
            finally:
                model.learner.track_weights()
    except Exception as error:
        raise as_error(error, model.name) from error


def _take(model: ModelPeer, results: Results, outputs: Inputs, arrays: Arrays) -> list[Value]:
    """The result for each output, once all are known to fit. A scalar also fits shape [1]."""
    values = []
    for index, (value, (_, output)) in enumerate(zip(select(results, outputs), outputs)):
        value = value.reshape(1) if (value.ndim, tuple(output.shape)) == (0, (1,)) else value
        check_fit(model.name, value, arrays, index, reverse=False)
        values.append(convert(value, output, f"result {index + 1}"))
    return values


def _run(
    model: ModelPeer, learner: Learner, inputs: Inputs, arrays: Arrays, training: bool
) -> list[Value]:
    outputs = arrays.views()
    if not training:
        learner.track_weights()
        with model.calling("forward"):
            return _take(model, model.engine.run("forward", inputs, None), outputs, arrays)
    state = learner.get_state()
    drawing = model.stream.drawing() if learner.may_draw else contextlib.nullcontext()
    try:
        with learner.training(), drawing:
            results = learner.run(inputs, lambda: learner.set_state(state))
            return _take(model, results, outputs, arrays)
    except BaseException:
        learner.set_state(state)
        raise
    finally:
        model.show_seed()


@entry
def model_forward_tensors(
    address: Any, inputs: Inputs, entries: Any, arrays: Arrays, keep_graph: int, training: int
) -> None:
    model: ModelPeer = peers[address]
    with imports.require_torch().enable_grad():
        # Copies, since autograd cannot see the caller's writes and a result may be an input.
        inputs = [(key, None if v is None else to_torch(v).clone()) for key, v in inputs]
        with _learner_of(model, bool(training)) as learner:
            values = _run(model, learner, inputs, arrays, bool(training))
        for output, value in zip(
            ffi.cast("ferrule_internal_entry *", entries)[0 : len(values)], values
        ):
            write(output.tensor, value if keep_graph else to_torch(value).detach())


@entry
def model_parameters(address: Any, parameters: Any) -> None:
    with _learner_of(peers[address]) as learner:
        learner.track_weights()
        for name, weight in learner.module.named_parameters(remove_duplicate=False):
            set_owner(weight, address)
            check(lib.ferrule_internal_dict_append(parameters, name.encode(), new_tensor(weight)))


@entry
def model_save(address: Any, path: str) -> None:
    model: ModelPeer = peers[address]
    with _learner_of(model) as learner, imports.undisturbed():
        from ferrule._training.export import export

        export(path, learner, model.metadata, [])


class Optimizer:
    def __init__(self, parameters: list[Value], settings: Settings) -> None:
        with imports.undisturbed():
            from ferrule._torch.modules import write_count
            from ferrule._training.updater import make_optimizer

            self._optimizer = make_optimizer(parameters, settings)
        self._optimizer.param_groups[0]["lr"] = settings.get("learning_rate", 1e-3)
        self._parameters, self._write_count = parameters, write_count
        self._zeros: list[tuple[Value, Value, int]] = []

    def zero_gradients(self) -> None:
        self._zeros = []
        for parameter in self._parameters:
            if parameter.grad is not None:
                parameter.grad = zeros = parameter.new_zeros(parameter.shape)
                self._zeros.append((parameter, zeros, self._write_count(zeros)))

    def step(self) -> None:
        """As torch does, skip a parameter that no `backward` has reached since its zeroing."""
        idle = [
            (p, zeros)
            for p, zeros, at in self._zeros
            if p.grad is zeros and self._write_count(zeros) == at
        ]
        try:
            for parameter, _ in idle:
                parameter.grad = None
            with changing(self._parameters):
                self._optimizer.step()
        finally:
            for parameter, zeros in idle:
                parameter.grad = zeros


@entry
def optimizer_create(address: Any, parameters: Inputs, entries: Any, count: int) -> None:
    given = ffi.cast("ferrule_setting *", entries)[0:count] if count else ()
    pairs = [(text(setting.key), text(setting.text) or setting.number) for setting in given]
    settings = Settings.parse(pairs)
    allowed = ("optimizer", "learning_rate", *settings.belonging_to("optimizer"))
    for key, _ in pairs:
        if key not in allowed:
            raise Error(Status.KEY, f'An optimizer has no "{key}". It takes: {listing(allowed)}.')
    if not parameters:
        raise Error(Status.ARGUMENT, "An optimizer needs parameters, but got none. Pass some.")
    tensors = [to_torch(value) for _, value in parameters]
    for index, tensor in enumerate(tensors):
        if not tensor.is_leaf:
            raise Error(
                Status.ARGUMENT,
                f"Parameter {index + 1} was computed from other tensors. Pass those, or a tensor "
                "that was made with requires_grad.",
            )
    peers[address] = Optimizer(list({id(tensor): tensor for tensor in tensors}.values()), settings)


@entry
def optimizer_step(optimizer: Optimizer) -> None:
    optimizer.step()


@entry
def optimizer_zero_gradients(optimizer: Optimizer) -> None:
    optimizer.zero_gradients()
