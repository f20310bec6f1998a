"""Entry points for a caller who writes its own training loop: graphs, parameters, optimisers."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Iterator

from ferrule._base.errors import Error, Status, as_error, check, listing
from ferrule._engines.input_copies import Copy, Recording
from ferrule._host import imports
from ferrule._runtime import ftorch_rules
from ferrule._runtime.autograd import drop_gradient, kept_copy, mark_private, steps, tracking
from ferrule._runtime.bridge import Arrays, entry, new_tensor, peers
from ferrule._runtime.delivery import check_fit
from ferrule._runtime.writes import changing, convert, memory_of, owners_of, set_owner, write
from ferrule._training.settings import OF_OPTIMIZERS, Settings
from ferrule._values import cuda
from ferrule._values.arrays import Value, dtype_name, text, to_torch
from ferrule._values.flat import Inputs, Results, select
from ferrule.capi import ffi, lib

if TYPE_CHECKING:
    from ferrule._model.learner import Learner
    from ferrule._model.peer import ModelPeer

_ENTRIES = ffi.typeof("ferrule_internal_entry *")


@contextlib.contextmanager
def _learner_of(model: ModelPeer, trains: bool = False) -> Iterator[Learner]:
    """The model to oneself. Its weights require gradients from now on, as `backward` needs."""
    try:
        changes = model.learner is None or (trains and model.learner.has_state)
        with model.changing() if changes else model.weights.alone():
            if model.learner is None:
                trainable = model.engine.trainable()
                with imports.undisturbed():
                    from ferrule._model.learner import Learner
                model.learner = Learner(trainable, None)
            model.learner.check_current()
            model.learner.track_weights()
            yield model.learner
    except Exception as error:
        raise as_error(error, model.name) from error


def _kind_of(value: Value) -> tuple[Any, str]:
    return value.shape, dtype_name(value.dtype)


def _take(model: ModelPeer, results: Results, outputs: Inputs, arrays: Arrays) -> list[Value]:
    """The result for each output, once all are known to fit. A scalar also fits shape [1]."""
    values = list(results.values())
    if list(map(_kind_of, values)) == [_kind_of(output) for _, output in outputs]:
        return values
    if ftorch_rules.apply_to(model):
        results = ftorch_rules.fitted(results, outputs)
    values = select(results, outputs)
    for index, (value, (_, output)) in enumerate(zip(values, outputs)):
        if value.shape != output.shape or dtype_name(value.dtype) != dtype_name(output.dtype):
            value = value.reshape(1) if (value.ndim, tuple(output.shape)) == (0, (1,)) else value
            check_fit(model.name, value, arrays, index, reverse=False)
            values[index] = convert(value, output, f"result {index + 1}")
    return values


def _run(
    model: ModelPeer,
    learner: Learner,
    inputs: Inputs,
    outputs: Inputs,
    arrays: Arrays,
    training: bool,
) -> list[Value]:
    if not training:
        with model.calling("forward"):
            return _take(model, model.engine.run("forward", inputs, None), outputs, arrays)
    if learner.is_the_same_in_training:
        return _take(model, learner.run(inputs, lambda: None), outputs, arrays)
    state, seed = learner.get_state(), model.stream.seed
    drawing = model.stream.drawing() if learner.may_draw else contextlib.nullcontext()
    try:
        with learner.training(keep_tracking=True), drawing:
            results = learner.run(inputs, lambda: learner.set_state(state))
            return _take(model, results, outputs, arrays)
    except BaseException:
        learner.set_state(state)
        raise
    finally:
        if model.stream.seed != seed:
            model.show_seed()


def _addresses(entries: Any, count: int) -> list[Any]:
    return [entry.tensor for entry in ffi.cast(_ENTRIES, entries)[0:count]]


def _write_to_input(address: Any, given: Value, copy: Copy, keep_graph: bool) -> None:
    from ferrule._torch.modules import write_count

    is_tracked = keep_graph and copy.tensor.requires_grad and write_count(copy.tensor) > 0
    if is_tracked and copy.tensor.stride() == copy.memory.stride():
        write(address, memory_of(address), convert(copy.tensor, given, "An input"))
    elif (values := ftorch_rules.written_values(given, copy)) is not None:
        write(address, memory_of(address), values)


@entry
def model_forward_tensors(
    address: Any,
    input_entries: Any,
    inputs: Inputs,
    output_entries: Any,
    arrays: Arrays,
    keep_graph: int,
    training: int,
) -> None:
    model: ModelPeer = peers[address]
    targets = _addresses(output_entries, arrays.count)
    outputs: Inputs = [(None, memory_of(target)) for target in targets]
    with tracking():
        # Copies, since autograd cannot see the caller's writes and a result may be an input.
        kept = [(key, None if value is None else kept_copy(value)) for key, value in inputs]
        with _learner_of(model, bool(training)) as learner, Recording() as copies:
            values = _run(model, learner, kept, outputs, arrays, bool(training))
        if copies and ftorch_rules.apply_to(model):
            for index, copy in copies.items():
                target = _addresses(input_entries, len(inputs))[index]
                _write_to_input(target, inputs[index][1], copy, bool(keep_graph))
        for target, (_, output), value in zip(targets, outputs, values):
            mark_private(value)
            write(target, output, value if keep_graph else to_torch(value).detach())


@entry
def model_parameters(address: Any, parameters: Any) -> None:
    with _learner_of(peers[address]) as learner:
        for name, weight in learner.module.named_parameters(remove_duplicate=False):
            set_owner(weight, address)
            check(lib.ferrule_internal_dict_append(parameters, name.encode(), new_tensor(weight)))


@entry
def model_save(address: Any, path: str) -> None:
    model: ModelPeer = peers[address]
    with _learner_of(model) as learner, imports.undisturbed():
        from ferrule._training.export import export

        try:
            export(path, learner, model.metadata, [])
        finally:
            learner.track_weights()


class Optimizer:
    def __init__(self, parameters: list[Value], settings: Settings) -> None:
        with imports.undisturbed():
            from ferrule._training.updater import make_optimizer

            optimizer = make_optimizer(parameters, settings)
        optimizer.param_groups[0]["lr"] = settings.get("learning_rate", 1e-3)
        self._parameters, self._step = parameters, steps().quick_step(optimizer)
        self._owners = owners_of(parameters)
        self._one_on_each_gpu = list({p.device: p for p in parameters if p.is_cuda}.values())

    def zero_gradients(self) -> None:
        """As in torch, `step` then skips a parameter until a `backward` has reached it."""
        for parameter in self._parameters:
            drop_gradient(parameter)

    def step(self) -> None:
        with changing(self._owners):
            self._step()
        for parameter in self._one_on_each_gpu:
            cuda.wait_unless_queued(parameter)


@entry
def optimizer_create(address: Any, parameters: Inputs, entries: Any, count: int) -> None:
    given = ffi.cast("ferrule_setting *", entries)[0:count] if count else ()
    pairs = [(text(setting.key), text(setting.text) or setting.number) for setting in given]
    settings = Settings.parse(pairs)
    allowed = ("optimizer", "learning_rate", *OF_OPTIMIZERS)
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
