"""Turns a compiled model into TorchScript, as PopTorch does: by tracing one micro-batch."""

from __future__ import annotations

import warnings
from typing import Any, Callable, Mapping, NamedTuple

import torch

from ferrule._base.errors import Status, describe
from ferrule._export import scripting
from ferrule._torch import graphs, jit, modules
from ferrule._torch.randomness import node_draws
from ferrule._torch.script_archive import read_module
from ferrule._values.agreement import SINGLE_PRECISION, find_disagreement
from ferrule._values.flat import flatten
from ferrule._values.random_streams import RandomStream
from ferrule.poptorch import _context, _control_flow, _trees
from ferrule.poptorch._calls import Call
from ferrule.poptorch._errors import Error
from ferrule.poptorch._operators import Operators
from ferrule.poptorch._program import Program, Tensors
from ferrule.poptorch._weights import Weights

#: The methods that hand a tensor's values to Python, where a trace loses sight of them.
_READERS = {
    getattr(torch.Tensor, name)
    for name in "__array__ __bool__ __contains__ __float__ __index__ __int__ allclose equal "  # noqa: SIM905
    "is_nonzero item numpy tolist".split()
} | {torch.allclose, torch.equal, torch.is_nonzero}
_FROM_SHAPES = ("aten::size", "aten::numel", "prim::Constant")


class Traced(NamedTuple):
    #: It takes one dict of tensors.
    module: Any
    #: The model's result, in plain containers, with `{"tensor": key}` for each tensor.
    layout: Any
    #: The key of a training model's loss.
    loss: str


class _Watchful(Operators):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()  # The tracer would take `.data` for a constant.
        if func in _READERS and not all(map(_is_static, _trees.tensors(args).values())):
            raise Error(
                f"the model reads a tensor's values in Python (by {func.__name__}), which an "
                "export would fix for good. Use poptorch.cond, torch.where or other tensor ops.",
                Status.MODEL,
            )
        return super().__torch_function__(func, types, args, kwargs)


def _is_static(tensor: torch.Tensor) -> bool:
    """Whether it comes from shapes and constants alone, which are fixed anyway."""
    seen, pending = set(), [graphs.traced_value(tensor).node()]
    while pending:
        node = pending.pop()
        if node.kind() not in _FROM_SHAPES and node not in seen:
            if not node.inputsSize() or node_draws(node) or "::mark" in node.kind():
                return False
            seen.add(node)
            pending += [value.node() for value in node.inputs()]
    return True


def add_tensor(root: torch.nn.Module, path: str, tensor: Any, persistent: bool = True) -> None:
    """Register a parameter or buffer, in empty modules along its path."""
    *parents, name = path.split(".")
    for parent in parents:
        if not modules.has_child(root, parent):
            root.add_module(parent, torch.nn.Module())
        root = root.get_submodule(parent)
    if isinstance(tensor, torch.nn.Parameter):
        root.register_parameter(name, tensor)
    else:
        root.register_buffer(name, tensor, persistent)


class Exported(torch.nn.Module):
    """Has the model's tensors but not its modules, so that the trace is one flat graph."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], function: Callable[..., Any]) -> None:
        super().__init__()
        self._traced_function = function
        for path, tensor in tensors.items():
            add_tensor(self, path, tensor)

    def forward(self, inputs: dict[str, torch.Tensor]) -> Any:
        return self._traced_function(inputs)


class _Recorder:
    """One micro-batch of a program, from and to the forms that the exporter takes."""

    def __init__(self, program: Program, call: Call, weights: Weights) -> None:
        self._program, self._call, self._weights = program, call, weights
        self.layout, self.loss = None, ""

    def __call__(self, inputs: Mapping[str, torch.Tensor]) -> Any:
        is_export = torch.jit.is_tracing()
        running = _context.Pass(is_rehearsal=True, is_export=is_export)
        tensors = {path: inputs[name] for path, name in self._call.anchor_names().items()}
        with _context.inside(running), (_Watchful if is_export else Operators)(running):
            result = self._call.apply(self._program.function, tensors)
        values = _trees.tensors(result)
        if not values:
            raise Error("the model returns no tensor, so there is nothing to export.", Status.MODEL)
        loss = self._program.loss_of(running, values)
        is_dict = isinstance(result, Mapping)
        keys = {path: _trees.name_of(path if is_dict else ("output", *path)) for path in values}
        # A result may be a buffer, to which an assignment is about to be written.
        keeps = bool(self._weights.buffers)
        named = {keys[path]: value.clone() if keeps else value for path, value in values.items()}
        if loss:
            returned = (keys[path] for path, v in values.items() if v.grad_fn is loss.node)
            self.loss = next(returned, "poptorch_loss")
            named.setdefault(self.loss, loss.total)
        self.layout = _layout(result, keys)
        self._weights.keep_assignments(0)
        if list(named) == ["output"] and not is_dict:
            return named["output"]
        is_tuple = not is_dict and list(named) == [f"output_{i}" for i in range(len(named))]
        return tuple(named.values()) if is_tuple else named


def _layout(result: Any, keys: Mapping[_trees.Path, str], path: _trees.Path = ()) -> Any:
    if isinstance(result, torch.Tensor):
        return {"tensor": keys[path]}
    if isinstance(result, (tuple, list)):
        members = [_layout(member, keys, (*path, i)) for i, member in enumerate(result)]
        return members if isinstance(result, list) else tuple(members)
    if isinstance(result, Mapping):
        return {"dict": {key: _layout(v, keys, (*path, key)) for key, v in result.items()}}
    if result is None or isinstance(result, (str, int, float)):
        return result
    inside = {p[len(path) :]: key for p, key in keys.items() if p[: len(path)] == path}
    return {"dict": {_trees.name_of(p): {"tensor": key} for p, key in inside.items()}}


def fill_layout(layout: Any, results: Mapping[str, Any]) -> Any:
    if isinstance(layout, (tuple, list)):
        return type(layout)(fill_layout(member, results) for member in layout)
    if not isinstance(layout, dict):
        return layout
    if "tensor" in layout:
        return results[layout["tensor"]]
    return {key: fill_layout(member, results) for key, member in layout["dict"].items()}


def trace(program: Program, call: Call, example: Tensors) -> Traced:
    """With the weights of the first replica, on the CPU."""
    inputs = {name: example[path].cpu() for path, name in call.anchor_names().items()}
    if not inputs:
        raise Error("the model takes no tensor, but an export needs one. Add one.", Status.MODEL)
    weights = Weights(program.model, "cpu", 1, {})
    recorder = _Recorder(program, call, weights)

    def attempt(function: Callable[..., Any], values: Mapping[str, torch.Tensor]) -> Any:
        weights.copy_from(program.weights)
        with RandomStream("cpu", 0).drawing():
            return function({name: value.clone() for name, value in values.items()})

    def reference(values: Mapping[str, torch.Tensor]) -> dict[str, Any]:
        return {key: value.clone() for key, value in flatten(attempt(recorder, values)).items()}

    with program.running(weights) as host, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        holder = Exported(host, recorder)
        attempt(recorder, inputs)  # Finds the operands that need converting.
        try:
            traced = attempt(
                lambda values: jit.trace(holder, (values,), strict=False, check_trace=False),
                inputs,
            )
            _control_flow.rebuild(traced.graph)
            weights.copy_from(program.weights)
            archive = scripting.serialise(traced, "the model")
        except Error:
            raise
        except RuntimeError as error:
            raise Error(
                f"the model cannot be traced ({describe(error).splitlines()[0]}). Use no "
                "torch.autograd.Function, register every parameter, and export TorchScript "
                "modules with ferrule.export.",
                Status.MODEL,
            ) from error
        # Other values show what the trace has missed, such as state in plain attributes.
        others = {k: v * 0.75 if v.is_floating_point() else v for k, v in inputs.items()}
        try:
            expected = reference(others)
        except (RuntimeError, ValueError, AssertionError):
            others, expected = inputs, reference(inputs)
        fault = find_disagreement(
            flatten(attempt(read_module(archive, "cpu"), others)),
            expected,
            lambda nudge: reference({name: nudge(value) for name, value in others.items()}),
            epsilon=SINGLE_PRECISION,
        )
        if fault:
            raise Error(
                f"the traced model gives another result than the model itself: {fault}. Keep its "
                "state in buffers, and its computation in torch's operators.",
                Status.MODEL,
            )
        return Traced(read_module(archive, "cpu"), recorder.layout, recorder.loss)
