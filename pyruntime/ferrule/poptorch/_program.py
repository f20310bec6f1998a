"""A compiled model: its weights on the device, and the loop over the micro-batches of a call."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any, Callable, Iterator, Mapping

import torch

from ferrule._base.errors import Status
from ferrule._torch import modules
from ferrule._values import batching
from ferrule._values.arrays import to_torch
from ferrule._values.random_streams import RandomStream
from ferrule.poptorch import _context, _losses, _operators, _outputs, _rules, _trees
from ferrule.poptorch._calls import Call, to_device
from ferrule.poptorch._errors import Error, Invalid, logger
from ferrule.poptorch._outputs import GRADIENT, UPDATED, Series
from ferrule.poptorch._placement import Placement
from ferrule.poptorch._updater import Updater
from ferrule.poptorch._weights import Weights, same
from ferrule.poptorch.options import Options

Tensors = Mapping[_trees.Path, torch.Tensor]


class Program:
    def __init__(
        self,
        model: torch.nn.Module,
        modes: Mapping[torch.nn.Module, bool],
        options: Options,
        weights: Weights,
        updater: Updater | None,
        form: Mapping[_trees.Path, str],
    ) -> None:
        """`modes` has the `training` flag of each module, and `form` is that of every `Call`."""
        self.model, self.modes, self.options = model, modes, options
        self.weights, self.updater, self.form = weights, updater, form
        self.function: Callable[..., Any] = model
        self.schedule = _outputs.schedule_of(options)
        self.random: RandomStream | None = None
        self.anchored: dict[str, torch.Tensor] = {}
        # The first micro-batch shows the rest.
        self.example: tuple[Call, Tensors] | None = None
        self.placement: dict[str, Any] = {}
        self.tensor_names: list[str] = []
        self._anchors: dict[str, str] = {}
        self._shapes: dict[_trees.Path, Any] = {}
        self._checks_floats = bool(options._Popart.options.get("enableFloatingPointChecks"))

    @contextlib.contextmanager
    def running(self, weights: Weights) -> Iterator[dict[str, torch.Tensor]]:
        """The model as it was compiled, with these weights."""
        with weights.installed() as host, torch.set_grad_enabled(self.updater is not None):
            outer = {module: module.training for module in self.modes}
            try:
                _set_modes(self.modes)
                yield host
            finally:
                _set_modes(outer)

    def _upload(self, call: Call) -> dict[_trees.Path, torch.Tensor]:
        call.check_form(self.form)
        options, count = self.options, self.options._micro_batches()
        for path, tensor in call.tensors.items():
            if (len(tensor) if tensor.ndim else 1) % count:
                raise Invalid(
                    f'the input "{_trees.name_of(path)}" has shape {list(tensor.shape)}. Make its '
                    f"first extent a multiple of {count}: {options.device_iterations} device "
                    f"iterations x {options._input_groups().groups} replicas x "
                    f"{options.Training.gradient_accumulation} accumulated gradients.",
                    Status.SHAPE,
                )
        return {
            path: to_device(tensor, self.weights.device, f'the input "{_trees.name_of(path)}"')
            for path, tensor in call.tensors.items()
        }

    def _micro_batch(self, inputs: Tensors, iteration: int, replica: int) -> Tensors:
        grouping, count = self.options._input_groups(), self.options._micro_batches()
        index = iteration * grouping.groups + grouping.group_of[replica]
        parts: dict[_trees.Path, Any] = {}
        for path, value in inputs.items():
            shape = (len(value) // count,) if value.ndim else ()
            # Detached, or writing to one part could draw all the others into its autograd graph.
            parts[path] = to_torch(batching.micro_batch(value, shape, index)).detach()
        is_shared = grouping.groups < self.schedule.replicas
        return {path: part.clone() for path, part in parts.items()} if is_shared else parts

    def rehearse(self, call: Call) -> None:
        """Learn what the first micro-batch shows, and leave no trace."""
        inputs = self._micro_batch(self._upload(call), 0, 0)
        zeros = {path: torch.zeros_like(value) for path, value in inputs.items()}
        # PopTorch looks only at shapes, so a dummy input may hold an index that is none. An export
        # needs values on which the model works, so those come first.
        errors = []
        for values, forgives_indices in (inputs, False), (zeros, False), (inputs, True):
            running = _context.Pass(is_rehearsal=True, forgives_indices=forgives_indices)
            try:
                with RandomStream(self.weights.device, 0).drawing(), self.running(self.weights):
                    self._forward(call, values, {}, running)
                return
            except Exception as error:
                errors.append(error)
            finally:
                self.weights.upload()
        raise errors[0]

    def run(self, call: Call) -> Any:
        inputs, updater = self._upload(call), self.updater
        versions = {path: modules.write_count(value) for path, value in inputs.items()}
        earlier = self.weights.unread.take()
        if updater:
            updater.begin_call()
        else:
            self.weights.upload(only_trained=True)
        drawing = self.random.drawing() if self.random else contextlib.nullcontext()
        has_stepped: list[bool] = []
        try:
            with drawing, self.running(self.weights) as host:
                result = self._loop(call, inputs, host, has_stepped)
        finally:
            if updater and has_stepped:
                self.weights.publish(updater.trained, earlier)
        for path, value in inputs.items():
            if modules.write_count(value) != versions[path]:
                call.tensors[path].data.copy_(value)
        return result

    def _loop(self, call: Call, inputs: Tensors, host: Any, has_stepped: list[bool]) -> Any:
        options, schedule, updater = self.options, self.schedule, self.updater
        accumulation = options.Training.gradient_accumulation
        outputs: dict[_trees.Path, Series] = {}
        anchors = {
            short: Series(_outputs.anchor_schedule(schedule, *mode), f'"{name}"')
            for short, (name, *mode) in options.anchored_tensors.items()
        }
        for first in range(0, schedule.iterations, accumulation):
            turns = list(
                itertools.product(range(first, first + accumulation), range(schedule.replicas))
            )
            for iteration, replica in turns:
                seen: dict[str, torch.Tensor] = {}
                result, values = self._run_micro_batch(
                    call, self._micro_batch(inputs, iteration, replica), host, replica, seen
                )
                for path, value in values.items():
                    if path not in outputs:
                        outputs[path] = Series(schedule, f'"{_trees.name_of(("output", *path))}"')
                    outputs[path].add(iteration, value)
                self.weights.keep_assignments(replica)
                for short, name in self._anchors.items():
                    if not name.startswith(UPDATED):
                        value = seen[name] if name in seen else self.weights.on(name, replica)
                        anchors[short].add(iteration, value)
            self._check_buffers_agree()
            if updater:
                updater.step(host)
                has_stepped.append(True)
            for short, name in self._anchors.items():
                if name.startswith(UPDATED):
                    for iteration, replica in turns:
                        anchors[short].add(
                            iteration, self.weights.on(name[len(UPDATED) :], replica)
                        )
        self.anchored = {short: series.fold() for short, series in anchors.items()}
        return _trees.with_tensors(result, {path: each.fold() for path, each in outputs.items()})

    def _run_micro_batch(
        self, call: Call, inputs: Tensors, host: Any, replica: int, seen: dict[str, torch.Tensor]
    ) -> tuple[Any, Tensors]:
        """The result and its tensors. `seen` gets what else can be anchored."""
        self.weights.select(replica)
        result, loss = self._forward(call, inputs, seen, _context.Pass())
        if self.updater and loss is not None:
            gradients = self.updater.accumulate(loss, host, replica)
            if self._checks_floats and not _operators.is_finite(gradients):
                raise _operators.floating_point_exception("the backward pass")
            if self._anchors:
                for name in self.updater.trained:
                    unused = name not in gradients
                    seen[GRADIENT + name] = (
                        torch.zeros_like(host[name]) if unused else gradients[name]
                    )
        values = _trees.tensors(result)
        shapes = {path: list(value.shape) for path, value in values.items()}
        if shapes != self._shapes:
            raise Error(
                f"the model's results have the shapes {list(shapes.values())}, but they were "
                f"{list(self._shapes.values())} when it was compiled. An IPU's shapes are fixed: "
                "pad or mask instead.",
                Status.SHAPE,
            )
        return result, values

    def _forward(
        self, call: Call, inputs: Tensors, seen: dict[str, torch.Tensor], running: _context.Pass
    ) -> tuple[Any, torch.Tensor | None]:
        is_first = self.example is None
        placement = Placement(self.options._execution_strategy) if is_first else None
        running.placement = placement
        operators = _operators.Operators(running, self._checks_floats and not running.is_rehearsal)
        with contextlib.ExitStack() as stack:
            if is_first or self._anchors:
                example = {path: value.detach().clone() for path, value in inputs.items()}
                seen.update(_outputs.input_names(example))
                stack.enter_context(_outputs.watching_modules(self.model, seen))
            if is_first:
                stack.enter_context(_rules.watching_buffers(self.weights, self.options))
            with _context.inside(running), operators:
                result = call.apply(self.function, inputs)
        values = _trees.tensors(result)
        loss = self.loss_of(running, values)
        if placement:
            if loss and not any(v.grad_fn is loss.node for v in values.values()):
                logger.warning(
                    "The model does not return its loss as it is. As on an IPU, what follows the "
                    "last loss function is not trained on, unless it ends in identity_loss."
                )
            self._learn(placement, operators.saw_half, list(seen))
            _rules.check_pipeline(self.placement, self.options, self.updater is not None)
            _rules.check_defaults(call, self.options)
            self._shapes = {path: list(value.shape) for path, value in values.items()}
            self.example = call, example
        return result, loss.total if loss else None

    def loss_of(self, running: _context.Pass, results: Tensors) -> _losses.Loss | None:
        trains = self.updater and self.updater.trained
        return running.losses.final(results.values()) if trains else None

    def _learn(self, placement: Placement, saw_half: bool, seen: list[str]) -> None:
        options = self.options
        described = self.placement or placement.describe(
            options.replication_factor, options.auto_round_num_ipus
        )
        unimplemented = options._Popart._for_half_only()
        if any("half" in note.get("partialsTypes", ()) for note in described["annotations"]):
            unimplemented.append("half partials")
        if saw_half and unimplemented:
            raise Error(
                f"the model computes in float16, where {unimplemented[0]} would change its results "
                "and is not implemented. Turn that off, or use float32."
            )
        trained = self.updater.trained if self.updater else []
        names = [*seen, *self.weights.values]
        names += [prefix + name for prefix in (GRADIENT, UPDATED) for name in trained]
        self._anchors = _outputs.resolve_anchors(options, names)
        self.placement, self.tensor_names = described, names

    def _check_buffers_agree(self) -> None:
        weights = self.weights
        if self.options.broadcast_buffers:
            for name in weights.buffers:
                first, *others = weights.values[name]
                if name not in weights.statistics and not all(same(first, o) for o in others):
                    raise Error(
                        f'the replicas have given the buffer "{name}" different values, and an IPU '
                        "cannot broadcast buffers. Let each keep its own with "
                        "Options.broadcastBuffers(False).",
                        Status.MODEL,
                    )


def _set_modes(modes: Mapping[torch.nn.Module, bool]) -> None:
    for module, is_training in modes.items():
        if module.training != is_training:
            module.training = is_training
