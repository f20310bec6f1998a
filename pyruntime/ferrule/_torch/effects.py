"""What a TorchScript method does besides returning results: found from its graph, erring to "yes".

Every value gets *marks* that say what it may be or contain, and marks flow along aliases until
nothing changes. A write to a marked value is an effect.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Iterable, Mapping, Tuple

from ferrule._torch.graphs import schema_of
from ferrule._torch.randomness import node_draws

_INPUT = ("input", "")
_TENSOR_OF = "tensor"  # (_TENSOR_OF, name): a tensor that the attribute is or holds
_CONTAINER_OF = "container"  # (_CONTAINER_OF, name): a list or dict that the attribute is or holds

#: In `Effects.state`: code that cannot be followed may change any attribute.
ANY_ATTRIBUTE = "*"

# These may return their argument although their schema does not say so.
_HIDDEN_ALIASES = (
    "dropout",
    "type_as",
    "einsum",
    "atleast_",
    "sum_to_size",
    "_unsafe_view",
    "_cast_",
)
_HIDES_CODE = re.compile(r"prim::(Call|fork|PythonOp|awaitable)|(?!aten::|prim::|quantized::)")
_HOLDERS = {"ListType", "DictType", "TupleType", "ClassType", "FutureType", "AnyType", "UnionType"}


Steps = Tuple[Tuple[str, Any], ...]


@dataclass(frozen=True)
class Effects:
    #: It may write to an input tensor, or keep one.
    touches_inputs: bool
    #: It may write to one.
    writes_inputs: bool
    #: The names of the attributes that it may change, in whichever submodule.
    state: frozenset[str]
    #: Those of them that it may give another value, and those whose tensors it may write into.
    rebound: frozenset[str]
    overwritten: frozenset[str]
    #: The name and type of each step from `self` to each attribute that it uses, by its path.
    attributes: Mapping[str, Steps]
    #: A result may share memory with an attribute.
    returns_attributes: bool
    #: For each parameter, the constant keys that it reads from it.
    keys: tuple[tuple[str, ...], ...]
    #: It has an operator that draws random numbers.
    draws: bool
    #: It runs code that cannot be followed, such as a custom operator.
    hides_code: bool

    @property
    def may_draw(self) -> bool:
        return self.draws or self.hides_code


def find_effects(graph: Any, training: bool = False) -> Effects:
    """`graph` is inlined and takes `self` first. `training` is the mode that it runs in."""
    owner, *parameters = graph.inputs()
    analysis = _Analysis(owner, training)
    for parameter in parameters:
        analysis.marks[parameter.unique()].add(_INPUT)
    analysis.visit(graph)
    analysis.spread()
    return analysis.conclude(graph.outputs(), tuple(map(_keys_read, parameters)))


def may_hide_alias(operator: str) -> bool:
    return any(name in operator for name in _HIDDEN_ALIASES)


def _keys_read(parameter: Any) -> tuple[str, ...]:
    users = (use.user for use in parameter.uses() if use.offset == 0)
    reads = (node for node in users if node.kind() in ("aten::__getitem__", "aten::get"))
    keys = (node.inputsAt(1).toIValue() for node in reads)
    return tuple(dict.fromkeys(key for key in keys if isinstance(key, str)))


def _shape_of(kind: Any) -> str:
    """ "tensor", "holder" (of other values) or "" (immutable)."""
    if kind.kind() == "OptionalType":
        return _shape_of(kind.getElementType())
    if kind.kind() == "TensorType":
        return "tensor"
    return "holder" if kind.kind() in _HOLDERS else ""


def _is_nested(kind: Any) -> bool:
    return any(_shape_of(member) == "holder" for member in kind.containedTypes())


class _Analysis:
    def __init__(self, owner: Any, training: bool) -> None:
        self.training = training
        self.marks: dict[int, set[tuple[str, str]]] = defaultdict(set)
        # Each edge has a target, and says whether container marks pass along it.
        self.edges: dict[int, list[tuple[int, bool]]] = defaultdict(list)
        self.modules: dict[int, Steps] = {owner.unique(): ()}
        self.attributes: dict[str, Steps] = {}
        self.known: dict[int, bool] = {}
        self.tensors_written: list[int] = []
        self.holders_written: list[int] = []
        self.kept: list[int] = []
        self.state: set[str] = set()
        self.draws = self.hides_code = False

    def link(self, sources: Iterable[Any], target: Any, same_holder: bool = True) -> None:
        shape = _shape_of(target.type())
        if shape:
            for source in sources:
                shared = same_holder and shape == "holder" and _shape_of(source.type()) == "holder"
                self.edges[source.unique()].append((target.unique(), shared))
                if shared:
                    # What is put into one name for a container is seen through the other.
                    self.edges[target.unique()].append((source.unique(), True))

    def visit(self, block: Any) -> None:
        for node in block.nodes():
            kind = node.kind()
            if kind == "prim::Constant":
                if node.output().type().kind() == "BoolType":
                    self.known[node.output().unique()] = node.output().toIValue()
            elif kind == "prim::If":
                self.visit_if(node)
            elif kind == "prim::Loop":
                self.visit_loop(node)
            elif kind in ("prim::GetAttr", "prim::SetAttr"):
                self.visit_attribute(node)
            else:
                self.visit_operator(node, kind)

    def visit_if(self, node: Any) -> None:
        condition = self.known.get(node.input().unique())
        for block, taken in zip(node.blocks(), (True, False)):
            if condition in (None, taken):
                self.visit(block)
                for result, output in zip(block.outputs(), node.outputs()):
                    self.link([result], output)
                    if condition is not None and result.unique() in self.known:
                        self.known[output.unique()] = self.known[result.unique()]

    def visit_loop(self, node: Any) -> None:
        (body,) = node.blocks()
        self.visit(body)
        carried = zip(list(node.inputs())[2:], list(body.inputs())[1:], list(body.outputs())[1:])
        for (first, inside, following), output in zip(carried, node.outputs()):
            self.link([first, following], inside)
            self.link([inside], output)

    def visit_attribute(self, node: Any) -> None:
        owner, name = node.inputsAt(0), node.s("name")
        on_module = owner.unique() in self.modules
        is_write = node.kind() == "prim::SetAttr"
        if on_module:
            value = node.inputsAt(1) if is_write else node.output()
            steps = (*self.modules[owner.unique()], (name, value.type()))
            path = ".".join(step for step, _ in steps)
            # Only a read shows the declared type.
            if not is_write or path not in self.attributes:
                self.attributes[path] = steps
        if is_write:
            if on_module:
                self.state.add(name)
                self.kept.append(node.inputsAt(1).unique())
            else:
                self.holders_written.append(owner.unique())
                self.link([node.inputsAt(1)], owner)
            return
        output = node.output()
        if not on_module:
            self.link([owner], output)
        elif output.type().kind() in ("ClassType", "InterfaceType"):
            self.modules[output.unique()] = steps
        elif name == "training":
            self.known[output.unique()] = self.training
        else:
            self.marks[output.unique()].add((_TENSOR_OF, name))
            if _shape_of(output.type()) == "holder":
                self.marks[output.unique()].add((_CONTAINER_OF, name))

    def visit_operator(self, node: Any, kind: str) -> None:
        inputs = list(node.inputs())
        if kind == "aten::__not__" and inputs[0].unique() in self.known:
            self.known[node.output().unique()] = not self.known[inputs[0].unique()]
        if any(value.unique() in self.modules for value in inputs):
            # A call through an interface, a forked task or an object's own method.
            self.state.add(ANY_ATTRIBUTE)
            self.kept += (value.unique() for value in inputs)
        if not kind.startswith(("aten::", "prim::")) or kind in ("prim::PythonOp", "prim::fork"):
            # A custom operator's schema is often inferred, and then admits to nothing.
            self.kept += (value.unique() for value in inputs)
        self.hides_code |= bool(_HIDES_CODE.match(kind))
        self.draws |= node_draws(
            node, lambda value: self.known.get(value.unique(), value.toIValue())
        )
        schema = None if kind.startswith("prim::") else schema_of(node)
        if schema is None:
            for output in node.outputs():
                self.link(inputs, output)
            return
        aliased = [value for value, formal in zip(inputs, schema.arguments) if formal.alias_info]
        holders = [value for value in inputs if _shape_of(value.type()) == "holder"]
        hidden = may_hide_alias(kind)
        for output, formal in zip(node.outputs(), schema.returns):
            if formal.alias_info or hidden:
                self.link(aliased + holders or inputs, output)
            elif _shape_of(output.type()) == "holder":
                self.link(inputs, output, same_holder=_is_nested(output.type()))
        self.note_writes(kind, inputs, schema)

    def note_writes(self, kind: str, inputs: list[Any], schema: Any) -> None:
        is_norm = kind in ("aten::batch_norm", "aten::instance_norm")
        if is_norm and self.known.get(inputs[5].unique(), self.training):
            self.tensors_written += (statistic.unique() for statistic in inputs[3:5])
        if kind == "aten::requires_grad_":
            return  # A flag on the tensor object: the caller's memory is not involved.
        for value, formal in zip(inputs, schema.arguments):
            if formal.alias_info and formal.alias_info.is_write:
                if _shape_of(value.type()) == "tensor" or "_foreach_" in kind:
                    self.tensors_written.append(value.unique())
                else:
                    self.holders_written.append(value.unique())
                    self.link(inputs[1:], value)

    def spread(self) -> None:
        pending = list(self.marks)
        while pending:
            source = pending.pop()
            marks = self.marks[source]
            for target, shared in self.edges[source]:
                passing = marks if shared else {m for m in marks if m[0] != _CONTAINER_OF}
                if not passing <= self.marks[target]:
                    self.marks[target] |= passing
                    pending.append(target)

    def conclude(self, results: Iterable[Any], keys: tuple[tuple[str, ...], ...]) -> Effects:
        def marks_on(values: Iterable[int]) -> set[tuple[str, str]]:
            return set().union(*(self.marks[value] for value in values))

        written = marks_on(self.tensors_written)
        owned = [
            value
            for value in self.holders_written
            if any(role == _CONTAINER_OF for role, _ in self.marks[value])
        ]
        overwritten = {name for role, name in written if role == _TENSOR_OF}
        state = self.state | overwritten
        state |= {name for role, name in marks_on(owned) if role == _CONTAINER_OF}
        touches_inputs = _INPUT in written | marks_on(self.kept + owned)
        returned = marks_on(result.unique() for result in results)
        return Effects(
            touches_inputs=touches_inputs,
            writes_inputs=_INPUT in written or (touches_inputs and self.hides_code),
            state=frozenset(state),
            rebound=frozenset(self.state),
            overwritten=frozenset(overwritten),
            attributes=self.attributes,
            returns_attributes=any(role == _TENSOR_OF for role, _ in returned),
            keys=keys,
            draws=self.draws,
            hides_code=self.hides_code,
        )
