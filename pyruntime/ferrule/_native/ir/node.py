"""A value of the graph. `primitives` makes them, and `table` says what each op is."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Iterable, Sequence, Union

from ferrule._native.ir.sizes import Formula, Shape, Size, is_static, product
from ferrule._native.ir.table import PRIMITIVES

if TYPE_CHECKING:
    from ferrule._native.ir.graph import Graph

REALS = ("float32", "float64")
DTYPES = (*REALS, "int64", "bool")


def _operator(function: str, is_reflected: bool = False) -> Callable[[Node, Operand], Node]:
    return lambda x, other: _map(function, other, x) if is_reflected else _map(function, x, other)


def _map(function: str, *operands: Operand) -> Node:
    from ferrule._native.ir.primitives import apply

    return apply(function, *operands)


class Node:
    """Nodes are immutable and shared: equal ones are the same object, so `==` is identity."""

    def __init__(
        self,
        graph: Graph,
        op: str,
        inputs: tuple[Node, ...],
        dtype: str,
        shape: Shape,
        attributes: dict[str, Any],
    ) -> None:
        self.graph = graph
        self.op = op
        self.primitive = PRIMITIVES[op]
        self.inputs = inputs
        self.dtype = dtype
        self.attributes = attributes
        #: Inputs have lower numbers than the nodes that use them.
        self.number = graph.count
        #: Where in the model it was first made, for messages.
        self.origin = graph.origin
        #: It follows from literals and weights alone, so `graph.value` gives it.
        self.is_constant: bool = (
            not self.primitive.varies
            and is_static(shape)
            and all(node.is_constant for node in inputs)
            and not _holds_formula(tuple(attributes.values()))
        )
        self.depends_on_weights: bool = op == "weight" or any(n.depends_on_weights for n in inputs)
        self._shape, self._version = shape, graph.conditions.version

    @property
    def shape(self) -> Shape:
        conditions = self.graph.conditions
        if self._version != conditions.version:
            self._shape = tuple(map(conditions.resolve, self._shape))
            self._version = conditions.version
        return self._shape

    @property
    def rank(self) -> int:
        return len(self._shape)

    @property
    def count(self) -> Size:
        return product(self.shape)

    @property
    def is_real(self) -> bool:
        return self.dtype in REALS

    def has_shape(self, shape: Sequence[Size]) -> bool:
        """Whether it has in every call that the plan takes."""
        return self.rank == len(shape) and all(map(self.graph.conditions.same, self.shape, shape))

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def __repr__(self) -> str:
        shown = [f"%{node.number}" for node in self.inputs]
        shown += [f"{k}={v}" for k, v in self.attributes.items() if k not in ("read", "value")]
        return f"%{self.number}: {self.dtype}{list(self.shape)} = {self.op}({', '.join(shown)})"

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", is_reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", is_reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", is_reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", is_reflected=True)

    def __neg__(self) -> Node:
        return _map("neg", self)

    def __and__(self, other: Operand) -> Node:
        return _map("minimum" if self.dtype == "bool" else "bit_and", self, other)

    def __or__(self, other: Operand) -> Node:
        return _map("maximum" if self.dtype == "bool" else "bit_or", self, other)

    def __invert__(self) -> Node:
        return _map("equal", self, False) if self.dtype == "bool" else -1 - self


#: A number or a size takes the dtype of the nodes beside it.
Operand = Union[Node, float, Formula]


def _holds_formula(value: Any) -> bool:
    return isinstance(value, Formula) or (type(value) is tuple and any(map(_holds_formula, value)))


def in_order(
    roots: Iterable[Node], stops: Callable[[Node], bool] = lambda node: False
) -> list[Node]:
    """All that the roots need, each node after its inputs. The bodies of scans are not entered,
    and the nodes where it `stops` are left out with all that only they need."""
    found = {node for node in roots if not stops(node)}
    pending = list(found)
    while pending:
        for node in pending.pop().inputs:
            if node not in found and not stops(node):
                found.add(node)
                pending.append(node)
    return sorted(found, key=lambda node: node.number)
