"""The store of nodes, its leaves, and the values of those that are constant."""

from __future__ import annotations

import hashlib
import math
from typing import TYPE_CHECKING, Any, Callable, Hashable, Sequence

import numpy as np

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import families
from ferrule._native.ir.conditions import Conditions
from ferrule._native.ir.evaluate import evaluate
from ferrule._native.ir.node import DTYPES, Node, in_order
from ferrule._native.ir.sizes import Formula, Size, Symbol, lone_factor, numbers, of_factor

if TYPE_CHECKING:
    from ferrule._native.ir.scans import Body

#: A larger value is not kept if it was needed only on the way to another.
_MAX_KEPT_ELEMENTS = 1 << 14


class _Literal:
    """An array that compares by its bits."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._key = hashlib.sha256(
            f"{array.dtype}{array.shape}".encode() + array.tobytes()
        ).hexdigest()

    def __repr__(self) -> str:
        return self._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Literal) and self._key == other._key


class Graph:
    def __init__(self) -> None:
        self.conditions = Conditions()
        self.count = 0
        #: A front end sets this to the place in the model that it is reading.
        self.origin: Any = None
        #: The symbols that come from values, each with its int64 scalar, in the order of need.
        self.measures: dict[Symbol, Node] = {}
        #: For `packing`: the one way in which each constant is made for a kernel.
        self.canonical: dict[Node, Node] = {}
        self._nodes: dict[Hashable, Node] = {}
        self._weights: dict[str, Node] = {}
        self._values: dict[Node, Any] = {}
        self._recipes: dict[Node, str] = {}
        self._assumed: dict[Node, None] = {}

    def node(
        self, op: str, inputs: Sequence[Node], dtype: str, shape: Sequence[Size], **attributes: Any
    ) -> Node:
        """For `primitives`, which checks and simplifies first. Attributes must be hashable."""
        if dtype and dtype not in DTYPES:
            raise NotLowerable(f"it computes with {dtype} values")
        shape = tuple(map(self.conditions.resolve, shape))
        key = op, tuple(inputs), dtype, shape, tuple(attributes.items())
        if key not in self._nodes:
            self._nodes[key] = Node(self, op, tuple(inputs), dtype, shape, attributes)
            self.count += 1
        return self._nodes[key]

    def has(self, op: str, **attributes: Any) -> bool:
        """Whether such a node has been made, whatever needs it."""
        made = (node for node in self._nodes.values() if node.op == op)
        return any(all(node[name] == each for name, each in attributes.items()) for node in made)

    # ---- Leaves ----

    def input(self, key: str, dtype: str, shape: Sequence[Size]) -> Node:
        return self.node("input", (), dtype, shape, key=key)

    def slot(self, name: str, dtype: str, shape: Sequence[Size]) -> Node:
        """A part of the model's state, as the call finds it."""
        return self.node("slot", (), dtype, shape, name=name)

    def constant(self, value: Any, dtype: str | None = None) -> Node:
        """A literal, which never changes."""
        with np.errstate(over="ignore"):
            array = np.array(value, dtype)
        array.flags.writeable = False
        return self.node("constant", (), array.dtype.name, array.shape, value=_Literal(array))

    def weight(self, name: str, read: Callable[[], np.ndarray]) -> Node:
        """A constant that a trainer or a method may change. `read` gives its present value.
        Its name must mean the same in every graph of one model."""
        if name not in self._weights:
            array = read()
            node = self.node("weight", (), array.dtype.name, array.shape, name=name, read=read)
            self._weights[name], self._values[node] = node, array
        return self._weights[name]

    def size(self, size: Size) -> Node:
        """The size as an int64 scalar."""
        size = self.conditions.resolve(size)
        if isinstance(size, Formula):
            return self.node("size", (), "int64", (), size=size)
        return self.constant(size, "int64")

    def iota(self, count: Size) -> Node:
        """0, 1, ... as int64."""
        return self.node("iota", (), "int64", (count,))

    def random(self, distribution: str, dtype: str, shape: Sequence[Size], draw: int) -> Node:
        """ "uniform" in [0, 1) or "normal" noise. `draw` numbers the draws of one call."""
        return self.node("random", (), dtype, shape, distribution=distribution, draw=draw)

    def parameter(self, dtype: str, shape: Sequence[Size]) -> Node:
        """What a scan hands its body in each turn."""
        return self.node("parameter", (), dtype, shape, serial=self.count)

    def measure(self, scalar: Node, example: int | None = None) -> Size:
        """An int64 scalar, which must not be negative, as a size."""
        if scalar.is_constant:
            return int(self.known(scalar))
        if scalar.op == "size":
            return self.conditions.resolve(scalar["size"])
        for known, its_scalar in self.measures.items():
            if its_scalar is scalar:
                return of_factor(known)
        size = self.conditions.symbol(f"count{len(self.measures)}", example, is_measured=True)
        symbol = lone_factor(size)
        assert isinstance(symbol, Symbol)
        self.measures[symbol] = scalar
        return size

    # ---- Constants ----

    def value(self, node: Node) -> np.ndarray:
        """A constant's present value. To let a value shape the graph or the plan, use `known`."""
        assert node.is_constant, node
        missing = in_order([node], stops=self._values.__contains__)
        last_users = {source: each for each in missing for source in each.inputs}
        # What a view shows stays in memory with it, and other views may soon need it too.
        viewed = {each.inputs[0] for each in missing if each.op in families.VIEWS}
        passing = {each for each in missing if _is_large(each) and each not in viewed}
        for each in missing:
            evaluate([each], self._values, {})
            for source in passing.intersection(each.inputs):
                if last_users[source] is each:
                    del self._values[source]
        return self._values[node]

    def recipe(self, node: Node) -> str:
        """Says how a constant is made, alike in every graph of one model and in every process. So
        their plans can share it, though equal values alone may part when the weights change."""
        _add_recipes(in_order([node], stops=self._recipes.__contains__), self._recipes)
        return self._recipes[node]

    def known(self, node: Node) -> np.ndarray:
        """A constant's value, which may shape the graph or the plan. See also `facts`."""
        value = np.array(self.value(node))
        if node.depends_on_weights:
            self._assumed[node] = None
        return value

    @property
    def assumed(self) -> list[Node]:
        """The graph and its plans are the model's while these constants keep their values."""
        return list(self._assumed)


def _is_large(node: Node) -> bool:
    return bool(node.inputs) and math.prod(numbers(node.shape)) > _MAX_KEPT_ELEMENTS


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _add_recipes(nodes: Sequence[Node], recipes: dict[Node, str]) -> None:
    for node in nodes:
        attributes = {k: v for k, v in node.attributes.items() if k not in ("read", "serial")}
        if node.op == "scan":
            attributes["body"] = _recipe_of_body(node["body"])
        inputs = [recipes[source] for source in node.inputs]
        recipes[node] = _digest((node.op, node.dtype, node.shape, attributes, inputs))


def _recipe_of_body(body: Body) -> str:
    """What a body is given goes by its place, since the scan's own inputs say what it is."""
    given = [*body.carried, *body.items, *body.captured]
    recipes = {node: str(place) for place, node in enumerate(given)}
    _add_recipes(body.nodes, recipes)
    ends = [recipes[node] for node in (*body.following, *body.emitted)]
    return _digest((len(body.carried), len(body.items), ends))
