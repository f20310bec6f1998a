"""The front end for `torch.export`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import re
import warnings
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch

from ferrule._base.errors import describe
from ferrule._native.builders import dtypes, halves
from ferrule._native.builders.halves import HALVES
from ferrule._native.builders.integers import NARROW, range_check
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.source import Trial, sample_of
from ferrule._native.frontends.torch import (
    branches,
    constants,
    containers,
    guards,
    loops,
    operators,
    scalars,
)
from ferrule._native.frontends.torch.attributes import Attributes
from ferrule._native.frontends.torch.base import TorchSource
from ferrule._native.frontends.torch.reference import tensor_of
from ferrule._native.frontends.torch.rules import Number
from ferrule._native.frontends.torch.tensors import Memory, Tensor
from ferrule._native.frontends.torch.walk import Raised, Unknown, Walk
from ferrule._native.ir import Input, Program
from ferrule._native.ir import primitives as p
from ferrule._native.ir.scans import MOST_TURNS_IN_A_TRIAL
from ferrule._torch import modes
from ferrule._torch.operators import schema_of
from ferrule._torch.script_code import first_of_the_users
from ferrule._torch.trees import tree_flatten, tree_unflatten
from ferrule._values.arrays import dtype_name
from ferrule._values.slots import from_slot

_MUTATIONS = ("BUFFER_MUTATION", "PARAMETER_MUTATION")
#: A token only keeps in their order the operators that have effects, such as checks.
_KNOWN_OUTPUTS = ("USER_OUTPUT", "USER_INPUT_MUTATION", *_MUTATIONS, "TOKEN")


class ExportSource(TorchSource):
    is_declared = True

    def __init__(self, program: Any, keys: Sequence[str] | None, ignores_other_keys: bool) -> None:
        super().__init__()
        #: It has the weights and the example, whatever is done to its graph.
        self._saved = program
        self._in_evaluation = program = _without_vmap(program)
        self._ignores_other_keys = ignores_other_keys
        if any(spec.kind.name not in _KNOWN_OUTPUTS for spec in self._outputs):
            raise NotLowerable("it has effects beyond its results and its buffers")
        placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
        specs = program.graph_signature.input_specs
        given = [node for spec, node in zip(specs, placeholders) if spec.kind.name == "USER_INPUT"]
        self.keys = list(keys or [node.name for node in given])
        #: What the program says of each of its caller's arguments.
        self._declared = {key: node.meta.get("val") for key, node in zip(self.keys, given)}

    @functools.cached_property
    def _in_training(self) -> Any:
        return _without_vmap(modes.program_in_mode(self._saved, training=True))

    @property
    def _program(self) -> Any:
        return self._in_training if self.is_training else self._in_evaluation

    @property
    def _outputs(self) -> Sequence[Any]:
        return self._program.graph_signature.output_specs

    def name_inputs(self, keys: Sequence[str | None]) -> list[str]:
        return list(self.keys) if len(keys) == len(self.keys) == 1 else super().name_inputs(keys)

    def samples(self) -> dict[str, np.ndarray]:
        examples, _ = tree_flatten(self._saved.example_inputs or ())
        if len(examples) != len(self.keys):
            return {}
        return {
            key: sample_of(example.numpy())
            for key, example in zip(self.keys, examples)
            if _has_integers(example)
        }

    def _weight(self, name: str) -> Any:
        known = name in self._saved.state_dict or name in self._saved.constants
        program = self._saved if known else self._program
        return (program.state_dict if name in program.state_dict else program.constants)[name]

    def _placeholders(self, arguments: Sequence[Any], weight: Callable[[str], Any]) -> list[Any]:
        given = iter(arguments)
        others = {"USER_INPUT": lambda: next(given), "TOKEN": lambda: torch.empty(0)}
        return [
            others[spec.kind.name]() if spec.kind.name in others else weight(spec.target)
            for spec in self._program.graph_signature.input_specs
        ]

    def _returned(self, outputs: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
        """What the caller gets, and the new values of buffers."""
        pairs = list(zip(self._outputs, outputs))
        returned = [value for spec, value in pairs if spec.kind.name == "USER_OUTPUT"]
        changed = {spec.target: x for spec, x in pairs if spec.kind.name in _MUTATIONS}
        return tree_unflatten(returned, self._program.call_spec.out_spec), changed

    def walk(self, walk: Walk, attributes: Attributes) -> tuple[Any, Callable[[], Program]]:
        inputs: list[Input] = []
        arguments: list[Any] = []
        symbols = guards.Symbols(walk, self._program)
        for key, declared in self._declared.items():
            if declared is None or isinstance(declared, (int, float, str)):
                inputs.append(Input(key, None))
                arguments.append(declared)
                continue
            dtype = dtype_name(declared.dtype) if isinstance(declared, torch.Tensor) else ""
            if dtype not in dtypes.HELD:
                raise NotLowerable(f'its input "{key}" is {dtype or "no tensor"}')
            shape = [extent if isinstance(extent, int) else None for extent in declared.shape]
            node = walk.call.array(key, dtype, shape)
            symbols.bind(declared.shape, node.shape)
            half = dtype if dtype in HALVES else None
            inputs.append(Input(key, node, half=half))
            value = halves.rounded(node, half) if half else node
            memory = Memory(lambda value=value: value, is_input=True)  # type: ignore[misc]
            arguments.append(Tensor(memory, dtype if dtype in dtypes.NARROWER else None))
            if dtype in NARROW:
                walk.check(*range_check(node, dtype))
        symbols.require_guards(arguments)

        def weight(name: str) -> Any:
            return attributes.get(name, functools.partial(self._weight, name))

        outputs = _run(walk, self._program.graph_module, self._placeholders(arguments, weight))
        if walk.obstacles:
            raise walk.obstacles[0]
        returned, changed = self._returned(outputs)
        for name, value in changed.items():
            kept = Tensor.of(value.node, value.narrow)
            attributes.set(name, functools.partial(self._weight, name), kept)
        keys = self._ignores_other_keys
        return returned, lambda: Program(walk.graph, tuple(inputs), {}, ignores_other_keys=keys)

    def named_parameters(self) -> Iterable[tuple[str, Any]]:
        return self._program.named_parameters()

    def call(
        self, program: Program, trial: Trial, leaves: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        tracked = {}
        if leaves is not None:
            leaves.update(
                (k, x.detach().requires_grad_()) for k, x in self._real_parameters().items()
            )
            tracked = {constants.identity_of(x): x for x in leaves.values() if x.numel()}

        def weight(name: str) -> Any:
            value = self._weight(name).detach()
            return tracked.get(constants.identity_of(value), value)

        def argument(key: str, declared: Any) -> Any:
            if not isinstance(declared, torch.Tensor):
                return declared
            return tensor_of(trial.inputs[key], dtype_name(declared.dtype))

        state = {name: from_slot(trial.state[name], self._weight(name)) for name in program.slots}
        values = self._placeholders(
            [argument(*pair) for pair in self._declared.items()],
            lambda name: state[name] if name in state else weight(name),
        )
        with _bounded_loops(self._program.graph_module):
            returned, changed = self._returned(self._program.graph_module.forward(*values))
        return returned, {**state, **changed}


def _without_vmap(program: Any) -> Any:
    """torch's own batching rules turn a `vmap` into plain operators."""
    if not any("_vmap_increment_nesting" in str(node.target) for node in program.graph.nodes):
        return program
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return program.run_decompositions({})
    except Exception as error:
        raise NotLowerable(f"torch cannot spell out its vmap ({describe(error)})") from error


def _has_integers(example: Any) -> bool:
    """Or truths. An example may also be a stand-in without values."""
    if type(example) is not torch.Tensor or example.device.type != "cpu":
        return False
    return dtype_name(example.dtype) in ("int64", "bool", *NARROW)


@dataclass(frozen=True)
class _Place:
    node: Any

    def __str__(self) -> str:
        places = re.findall(r'File "(.*?)", line (\d+)', self.node.meta.get("stack_trace") or "")
        return first_of_the_users([f"{file}:{line}" for file, line in reversed(places)])


def _run(walk: Walk, module: Any, arguments: Sequence[Any]) -> Any:
    values: dict[Any, Any] = {}
    given = iter(arguments)
    for node in module.graph.nodes:
        positional, named = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        walk.site, walk.graph.origin = node, _Place(node)
        if node.op == "output":
            return positional[0]
        try:
            if node.op == "placeholder":
                values[node] = next(given)
            elif node.op == "get_attr":
                values[node] = getattr(module, node.target)
            else:
                values[node] = _call(walk, node.target, positional, named)
        except Raised:
            raise
        except NotLowerable as obstacle:
            walk.note(obstacle)
            values[node] = Unknown()


def _call(walk: Walk, target: Any, positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
    if (schema := schema_of(target)) is not None:
        omitted = schema.arguments[len(positional) :]
        rest = [named.get(formal.name, formal.default_value) for formal in omitted]
        return operators.apply(walk, operators.of(target), [*positional, *rest])
    name = getattr(target, "__name__", str(target))
    if name == "wrap_with_set_grad_enabled":
        before, walk.is_grad_enabled = walk.is_grad_enabled, positional[0]
        try:
            return _run(walk, positional[1], positional[2:])
        finally:
            walk.is_grad_enabled = before
    if name == "wrap_with_autocast":
        return _in_autocast(walk, *positional)
    if name == "with_effects":
        return positional[0], _call(walk, positional[1], positional[2:], named)
    if name == "cond":
        return _choose(walk, *positional)
    if name in ("while_loop", "scan"):
        return (_repeat if name == "while_loop" else _scan)(walk, *positional)
    is_scalar = getattr(target, "__module__", "") in ("_operator", "math") or name[:4] == "sym_"
    if not is_scalar and target not in (abs, max, min, round):
        raise NotLowerable(f"it uses {name}, which the native engine lacks")
    if any(isinstance(value, Unknown) for value in positional):
        return Unknown()
    if target is operator.getitem:
        return containers.operate(walk, "__getitem__", *positional)
    if name == "sym_sum":
        return containers.operate(walk, "sum", *positional)
    if any(map(scalars.is_symbolic, positional)):
        return scalars.calculate(walk, name, *positional)
    return target(*positional)


def _in_autocast(
    walk: Walk, device: str, dtype: Any, is_on: bool, is_cached: bool, body: Any, *arguments: Any
) -> Any:
    before = walk.autocast
    if device == "cpu":
        kind = dtype_name(dtype or torch.bfloat16)
        walk.autocast = kind if is_on and kind in HALVES else ""
    try:
        return _run(walk, body, arguments)
    finally:
        walk.autocast = before


def _choose(walk: Walk, condition: Any, first: Any, second: Any, operands: Sequence[Any]) -> Any:
    if isinstance(condition, Unknown):
        return condition
    condition = _as_truth(condition)
    if isinstance(condition, scalars.Claim):
        condition = condition.settle(walk.graph.conditions)
    if not isinstance(condition, Number):
        return _run(walk, first if condition else second, operands)
    origin = walk.graph.origin
    try:
        both = (functools.partial(_run, walk, branch, operands) for branch in (first, second))
        return branches.take_both(walk, condition.node, *both)
    finally:
        walk.graph.origin = origin


def _as_truth(value: Any) -> Any:
    return scalars.from_node(p.cast(value.node, "bool")) if isinstance(value, Tensor) else value


def _repeat(walk: Walk, test: Any, body: Any, first: Sequence[Any], others: Sequence[Any]) -> Any:
    def going(values: Sequence[Any]) -> Any:
        return _as_truth(next(containers.leaves([_run(walk, test, [*values, *others])])))

    def turn(number: Any, values: Sequence[Any]) -> Sequence[Any]:
        following = _run(walk, body, [*values, *others])
        return [going(following), *following]

    return tuple(loops.run(walk, walk.site, turn, loops.WHILE, going(first), first))


def _scan(walk: Walk, body: Any, first: Sequence[Any], items: Any, others: Sequence[Any]) -> Any:
    if any(isinstance(value, Unknown) for value in items):
        return Unknown()
    outputs = body.graph.output_node().args[0]
    stacks: list[Any] = [[] for _ in outputs[len(first) :]]

    def turn(number: Any, values: Sequence[Any]) -> Sequence[Any]:
        taken = [_call(walk, torch.ops.aten.select.int, [x, 0, number], {}) for x in items]
        results = _run(walk, body, [*values, *taken, *others])
        for stack, emitted in zip(stacks, results[len(first) :]):
            containers.operate(walk, "append", stack, emitted)
        return [True, *results[: len(first)]]

    last = loops.run(walk, walk.site, turn, items[0].node.shape[0], True, first)
    return (*last, *(_call(walk, torch.ops.aten.stack.default, [each], {}) for each in stacks))


@contextlib.contextmanager
def _bounded_loops(module: Any) -> Iterator[None]:
    """A trial fails once a `while_loop` has been asked too often whether to go on."""
    asked = itertools.count()

    def count(*_: Any) -> None:
        if next(asked) > MOST_TURNS_IN_A_TRIAL:
            raise RuntimeError("a loop does not end")

    with contextlib.ExitStack() as hooks:
        for name, each in module.named_modules():
            if "while_loop_cond" in name.rpartition(".")[2]:
                hooks.enter_context(each.register_forward_pre_hook(count))
        yield
