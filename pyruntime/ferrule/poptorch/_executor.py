"""`PoplarExecutor`, and the functions that make one."""

from __future__ import annotations

import contextlib
import datetime
import os
import time
import weakref
from typing import Any, Callable, Iterator, Mapping

import torch

from ferrule._base.errors import Status
from ferrule._values.devices import torch_device
from ferrule._values.random_streams import RandomStream
from ferrule.poptorch import _hooks, _outputs, _saving, _weights, profiling
from ferrule.poptorch._calls import Call, signature_of, to_device
from ferrule.poptorch._errors import Error, Invalid, integer, of_type, translated, warn_of_rule
from ferrule.poptorch._groups import WeightGroups
from ferrule.poptorch._program import Program
from ferrule.poptorch._updater import Updater, kind_of
from ferrule.poptorch.enums import ConnectionType
from ferrule.poptorch.options import Options


class _Destroy:
    """The `destroy` that a model gets in training. In a copy or a pickle it is None."""

    def __init__(self, executor: PoplarExecutor) -> None:
        self._executor = weakref.ref(executor)
        self.is_pending = True

    def __call__(self) -> None:
        executor, self.is_pending = self._executor(), False
        if executor is not None:
            executor.destroy()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class PoplarExecutor:
    """A model with its weights on the device. Attributes that it lacks are the model's."""

    def __init__(
        self, model: Any, options: Options | None, training: bool, optimizer: Any = None
    ) -> None:
        model = model.model if isinstance(model, PoplarExecutor) else model
        self._model = of_type("model", model, torch.nn.Module)
        given = Options() if options is None else of_type("options", options, Options)
        self._options = given._in_force(training, optimizer)
        accumulation = self._options.Training.gradient_accumulation
        if not training and accumulation != 1:
            raise Invalid(f"gradientAccumulation is {accumulation}. For inference, leave it at 1.")
        self._options._input_groups()
        _outputs.schedule_of(self._options)
        if training and optimizer is None:
            if not list(model.parameters()):
                raise Invalid("the model has no parameters to train. Use inferenceModel.")
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        if training:
            kind_of(optimizer)
        with translated():
            self._device = torch_device(os.environ.get("FERRULE_DEVICE", ""))
        self._optimizer = optimizer
        self._signature = signature_of(model)
        self._wrapped_modes = self._modes()
        self._groups = WeightGroups(model, self._options.replication_factor)
        self._program: Program | None = None
        self._is_attached = False
        self._random: RandomStream | None = None
        self._seed: int | None = None
        if self._options.exists("random_seed"):
            self.random_seed = self._options.random_seed
        kind = "trainingModel" if training else "inferenceModel"
        self._channel = profiling.Channel(f"poptorch.{kind}")
        self._compilation_time = datetime.timedelta()
        given._freeze()
        self._destroy = _Destroy(self)
        if training:
            self._mark_model()

    def _mark_model(self) -> None:
        earlier = getattr(self._model, "destroy", None)
        if isinstance(earlier, _Destroy) and earlier.is_pending:
            warn_of_rule("a model may be in only one trainingModel", "Call model.destroy() first.")
        if earlier is None or isinstance(earlier, _Destroy):
            vars(self._model)["destroy"] = self._destroy

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_model" not in self.__dict__:
            raise AttributeError(name)
        return getattr(self._model, name)

    def __repr__(self) -> str:
        return repr(self._model)

    @property
    def model(self) -> torch.nn.Module:
        return self._model

    @property
    def options(self) -> Options:
        return self._options

    def _modes(self) -> dict[torch.nn.Module, bool]:
        return {module: module.training for module in self._model.modules()}

    def _build(self, form: Mapping[Any, str]) -> Program:
        is_training, modes = self._optimizer is not None, self._modes()
        if self._model.training != is_training:
            # The model has since been switched for the sake of another executor.
            was_right = self._wrapped_modes[self._model] == is_training
            modes.update(self._wrapped_modes if was_right else {})
        replicas = self._options.replication_factor
        weights = _weights.Weights(self._model, self._device, replicas, self._groups.by_name)
        updater = Updater(self._optimizer, weights, self._options) if is_training else None
        return Program(self._model, modes, self._options, weights, updater, form)

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        _hooks.call(_hooks.before)
        start = time.perf_counter()
        yield
        self._compilation_time = datetime.timedelta(seconds=time.perf_counter() - start)
        _hooks.call(_hooks.after)

    def _adopt(self, program: Program | None) -> None:
        self._program, self._groups.is_compiled = program, program is not None
        attaches = self._options.connection_type is ConnectionType.Always
        self._is_attached = program is not None and attaches

    def _compiled(self, action: str) -> Program:
        if self._program is None:
            raise Invalid(f"{action} needs a compiled model. Call the model, or compile(), first.")
        return self._program

    def _check_online(self) -> None:
        if self._options.connection_type is ConnectionType.Never:
            raise Invalid(
                "the options ask for an offline target (ConnectionType.Never), on which nothing "
                "runs. Use compile() or compileAndExport(), or other options.",
                Status.DEVICE,
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run all the micro-batches in the arguments, which are those of the model's `forward`."""
        self._check_online()
        call = Call(self._signature, args, kwargs)
        with self._channel.tracepoint("modelExecution"), _weights.turn, torch.inference_mode(False):
            if self._program and not self._is_attached:
                self.attachToDevice()
            with contextlib.nullcontext() if self._program else self._compiling():
                program = self._program or self._build(call.form)
                program.random = self._random
                result = program.run(call)
                self._adopt(program)
            self._is_attached = True
            return result

    def compile(self, /, *args: Any, **kwargs: Any) -> None:
        """Fix the arguments' form and copy the weights to the device, without taking a step."""
        call = Call(self._signature, args, kwargs)
        if self._program:
            return call.check_form(self._program.form)
        tracepoint = self._channel.tracepoint("compile")
        with tracepoint, _weights.turn, torch.inference_mode(False), self._compiling():
            program = self._build(call.form)
            program.rehearse(call)
            self._adopt(program)

    def compilationTime(self) -> datetime.timedelta:
        """How long `compile` took, or else the first call."""
        self._compiled("compilationTime")
        return self._compilation_time

    def isCompiled(self) -> bool:
        return self._program is not None

    def destroy(self) -> None:
        """Free the device's copy. The next call compiles again."""
        self.copyWeightsToHostIfNeeded()
        self._destroy.is_pending = False
        self._adopt(None)

    def isAttachedToDevice(self) -> bool:
        return self._is_attached

    def attachToDevice(self) -> None:
        """Also copies the host's weights to the device."""
        program = self._compiled("attachToDevice")
        self._check_online()
        if self._is_attached:
            raise Invalid("the model is already attached to the device.", Status.DEVICE)
        program.weights.upload()
        self._is_attached = True

    def detachFromDevice(self) -> None:
        self._compiled("detachFromDevice")
        if not self._is_attached:
            raise Invalid("the model is not attached to the device.", Status.DEVICE)
        self.copyWeightsToHostIfNeeded()
        self._is_attached = False

    def copyWeightsToHost(self) -> None:
        """Copy parameters and buffers into the model. Training does so after every call."""
        program = self._compiled("copyWeightsToHost")
        if not program.updater:
            program.weights.upload(only_trained=True)  # Or stale weights would undo training.
        program.weights.download()

    def copyWeightsToHostIfNeeded(self) -> bool:
        """Whether the model has been trained since its weights were last read."""
        return self._program is not None and bool(self._program.weights.unread.take())

    def copyWeightsToDevice(self) -> None:
        """As in PopTorch, this undoes the training since the model's weights were last read."""
        weights = self._compiled("copyWeightsToDevice").weights
        with _weights.turn:
            weights.undo_unread_training()
            weights.upload()

    def copyNamedBuffersToDevice(self) -> None:
        """Copy the buffers that `Options.updatableNamedBuffers` names."""
        weights = self._compiled("copyNamedBuffersToDevice").weights
        names = self._options.toDict().get("updatable_named_buffers")
        if not names or not set(names) <= set(weights.buffers):
            raise Invalid(f"updatableNamedBuffers is {names}. Name some of {weights.buffers}.")
        with _weights.turn:
            host = weights.host()
            for name in names:
                for value in weights.values[name]:
                    value.copy_(to_device(host[name], self._device, f'"{name}"'))

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Any:
        """Load into the model, and into the device's copy."""
        with _weights.turn:
            outcome = self._model.load_state_dict(state_dict, strict)
            if self._program:
                self._program.weights.upload()
        return outcome

    def setOptimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Use this optimiser's hyperparameters, as they are now, from the next step on."""
        if self._optimizer is None:
            raise Invalid("an inference model has no optimiser. Use trainingModel.")
        kind_of(optimizer)
        options = self._options._in_force(True, optimizer)
        if self._program and self._program.updater:
            if options.Training.toDict() != self._options.Training.toDict():
                raise Invalid(
                    "a float16 accum_type needs MeanReductionStrategy.Running, but the model was "
                    "compiled with Post. Keep the type, or destroy() the executor first."
                )
            self._program.updater.replace(optimizer)
        else:
            self._options = options
        self._optimizer = optimizer

    def getTensorNames(self) -> list[str]:
        """The names that `Options.anchorTensor` takes."""
        return list(self._compiled("getTensorNames").tensor_names)

    def getAnchoredTensor(self, short_name: str) -> torch.Tensor:
        """An anchored tensor of the last call."""
        anchored = self._compiled("getAnchoredTensor").anchored
        if short_name not in anchored:
            raise Invalid(
                f'the last call anchored {list(anchored)}, and no "{short_name}". Use '
                "Options.anchorTensor, and call the model.",
                Status.KEY,
            )
        return anchored[short_name]

    @property
    def random_seed(self) -> int | None:
        """The seed of the model's own generator, or None if it draws from torch's."""
        return self._seed

    @random_seed.setter
    def random_seed(self, value: int) -> None:
        self._seed = integer("random_seed", value, 0)
        self._random = RandomStream(self._device, value + self._options.Distributed.processId)

    @property
    def rng_state(self) -> list[int]:
        """The state of the model's own generator, which can be assigned back."""
        if self._random is None:
            raise Invalid("the model has no generator of its own. Set Options.randomSeed.")
        return self._random.device_state.tolist()

    @rng_state.setter
    def rng_state(self, value: list[int]) -> None:
        self._random = self._random or RandomStream(self._device, 0)
        if len(value) != len(self.rng_state):
            raise Invalid("this is no rng_state of a model on this device. Assign one that is.")
        state = {torch.device(self._device).type: torch.tensor(value, dtype=torch.uint8)}
        self._random.states = {**self._random.states, **state}

    def cycleCount(self) -> int:
        raise Error(
            "only an IPU has cycle counts and performance counters. Use FERRULE_PROFILE for times.",
            Status.DEVICE,
        )

    getPerfCounters = getLatency = getComputeLatency = cycleCount
    getHostIpuLatency = getIpuHostLatency = cycleCount

    def compileAndExport(
        self, filename: Any, /, *args: Any, export_model: bool = True, **kwargs: Any
    ) -> None:
        """`compile`, and then `save`."""
        self.compile(*args, **kwargs)
        self.save(filename, export_model)

    def save(self, filename: Any, export_model: bool = True, save_rng_state: bool = True) -> None:
        """Write a `.fpef` file with the device's weights. `load` needs `export_model`."""
        program = self._compiled("save")
        has_state = save_rng_state and self._random and self._device == "cpu"
        with self._channel.tracepoint("save"), _weights.turn, torch.inference_mode(False):
            if not program.updater or not self._is_attached:
                program.weights.upload(only_trained=self._is_attached)
            random = self._seed, bytes(self.rng_state) if has_state else None
            with translated():
                _saving.save(program, self._optimizer, random, os.fspath(filename), export_model)

    def loadExecutable(self, filename: Any) -> None:
        """Run the program in this file from now on, with the weights of this executor's model."""
        with translated():
            self._use(_saving.Saved(filename))

    def _use(self, saved: _saving.Saved) -> None:
        with _weights.turn, torch.inference_mode(False):
            program = self._build(saved.form)
            saved.install(program)
            self._signature = saved.signature
            self._adopt(program)


def inferenceModel(model: Any, options: Options | None = None) -> PoplarExecutor:
    """Wrap a module for inference. Call its `eval()` first."""
    return PoplarExecutor(model, options, training=False)


def trainingModel(
    model: Any, options: Options | None = None, optimizer: torch.optim.Optimizer | None = None
) -> PoplarExecutor:
    """Wrap a module that returns its loss, so that each call trains it."""
    return PoplarExecutor(model, options, training=True, optimizer=optimizer)


def load(
    filename: Any,
    edit_opts_fn: Callable[[Options], Any] | None = None,
    *,
    allow_pickle: bool = False,
) -> PoplarExecutor:
    """The executor that was saved in this file.

    Its `model` is a stand-in with the same parameters and buffers. With `allow_pickle` it is the
    original module, whose unpickling can run any code.
    """
    with translated():
        saved = _saving.Saved(filename)
        model, options = saved.model(allow_pickle), saved.options()
        if edit_opts_fn:
            edit_opts_fn(options)
        optimizer = saved.optimizer(model)
        executor = PoplarExecutor(model, options, optimizer is not None, optimizer)
        executor._use(saved)
    seed, state = saved.random
    if seed is not None and executor.random_seed == saved.options()._values.get("random_seed"):
        executor.random_seed = seed
        if state and executor._device == "cpu" and options.Distributed.numProcesses == 1:
            executor.rng_state = list(state)
    return executor


def ipuHardwareIsAvailable(num_ipus: int = 1) -> bool:
    """False: this module runs models on the CPU or CUDA, even where there is an IPU."""
    return False


def ipuHardwareVersion() -> int:
    raise Invalid("this module uses no IPU. Ask ipuHardwareIsAvailable() first.", Status.DEVICE)
