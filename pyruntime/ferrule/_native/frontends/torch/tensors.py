"""torch's mutable tensors, over the graph's immutable nodes.

A tensor either owns memory, whose content is a node, or is a view: a function of its parent's node.
A write to a view is traced back through that function, and gives the memory a new node.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Callable, Hashable, NamedTuple

from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch import strides
from ferrule._native.frontends.torch.strides import Equal, Strides
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import remake

View = Callable[[Node], Node]
#: Whether two memories that torch may have made one are apart, by conditions on sizes if need be.
IsApart = Callable[[], bool]


class IsView(NamedTuple):
    """For an operator that makes a view or a copy, by the strides of its argument."""

    holds: Callable[[Strides, Equal], bool]
    #: Its result is contiguous either way.
    makes_contiguous: bool = False


#: Tells what was made before a point in the walk from what was made after it.
clock = itertools.count()
#: The time of inputs and attributes, however late the walk first meets them.
BEFORE_THE_CALL = -1


@dataclass(eq=False)
class Memory:
    #: Makes the first content. So an input that is never read needs no shape.
    make: Callable[[], Node]
    #: None where they are not known. An input's are those of a contiguous array.
    strides: Strides = None
    is_input: bool = False
    content: Node | None = None
    #: The attribute or constant of the model that it is, if any.
    owner: str | None = None
    is_written: bool = False
    birth: int = field(default_factory=lambda: next(clock))
    #: The views of which it is not yet settled whether torch makes them copies.
    unsettled: list[Tensor] = field(default_factory=list)
    relatives: list[tuple[Memory, IsApart]] = field(default_factory=list)
    #: For each write to a relative, the links of which one must part the two.
    doubts: list[list[IsApart]] = field(default_factory=list)

    def read(self) -> Node:
        while self.doubts:
            if not any(is_apart() for is_apart in self.doubts.pop()):
                raise NotLowerable(
                    "it changes a tensor in place and then reads a reshaped one that may share its "
                    "memory; use view() or clone() to settle which"
                )
        if self.content is None:
            self.content = self.make()
        return self.content

    def relate(self, other: Memory, is_apart: IsApart = lambda: False) -> None:
        self.relatives.append((other, is_apart))
        other.relatives.append((self, is_apart))

    def write(self, node: Node) -> None:
        self.content, self.is_written = node, True
        seen: dict[Memory, list[IsApart]] = {self: []}
        pending = [self]
        while pending:
            memory = pending.pop()
            for other, is_apart in memory.relatives:
                if other not in seen:
                    seen[other] = [*seen[memory], is_apart]
                    other.doubts.append(seen[other])
                    pending.append(other)
                    if other.owner is not None:
                        other.read()  # The next call would.


class Tensor:
    def __init__(self, memory: Memory, narrow: str | None = None) -> None:
        self._memory = memory
        self._parent: Tensor | None = None
        self._view: View = lambda node: node
        #: A view's node, after the parent's node that it was made from.
        self._made: tuple[Node, Node] | None = None
        #: None if torch always makes a view.
        self._is_view: IsView | None = None
        self._strides: list[Strides] = []
        self.has_views = False
        self.birth = next(clock)
        #: Its dtype, if that is narrower than the node's.
        self.narrow = narrow
        #: The operation that gave it its value.
        self.site: Hashable = None
        #: The node that stands for it alone, if a derivative may be taken by it.
        self.variable: Node | None = None
        self.grad: Tensor | None = None

    @classmethod
    def of(cls, node: Node, narrow: str | None = None, is_plain: bool = True) -> Tensor:
        """A new tensor. `is_plain` says that torch is sure to make it contiguous."""
        layout = strides.contiguous(node.shape) if is_plain else None
        return cls(Memory(lambda: node, layout), narrow)

    def view(self, view: View, node: Node, is_view: IsView | None = None) -> Tensor:
        """`node` is what `view` makes of the present node."""
        child = Tensor(self._memory, self.narrow)
        child._parent, child._view, child._made = self, view, (self.node, node)
        self.has_views = True
        if is_view is not None:
            child._is_view = is_view
            self.memory.unsettled.append(child)
        return child

    @property
    def memory(self) -> Memory:
        tensor = self
        while tensor._parent is not None:
            tensor = tensor._parent
        return tensor._memory

    @property
    def node(self) -> Node:
        if self._parent is None:
            return self._memory.read()
        source = self._parent.node
        if self._made is None or self._made[0] is not source:
            self._made = source, self._view(source)
        return self._made[1]

    def relabel(self, node: Node) -> None:
        """Stand for another node with the same values."""
        if self._parent is None:
            self._memory.content = node
        else:
            self._made = self._parent.node, node

    @property
    def dtype(self) -> str:
        return self.narrow or self.node.dtype

    @property
    def may_be_its_parent(self) -> bool:
        """As the result of `contiguous` may."""
        return self._is_view is not None and self._made is not None and len(set(self._made)) == 1

    def _pattern(self) -> tuple[Node, Node]:
        """The view of a stand-in for the parent, whose nodes no simplification has merged."""
        assert self._parent is not None
        source = self._parent.node
        blank = source.graph.parameter(source.dtype, source.shape)
        return self._view(blank), blank

    def strides(self) -> Strides:
        if self._parent is None:
            memory = self._memory
            return strides.contiguous(self.node.shape) if memory.is_input else memory.strides
        if not self._strides:
            self._strides = [self._find_strides()]
        return self._strides[0]

    def _find_strides(self) -> Strides:
        assert self._parent is not None
        own, conditions = self._parent.strides(), self.node.graph.conditions
        if self._is_view is None or self._is_view.holds(own, conditions.same):
            return strides.of_view(*self._pattern(), own)
        return strides.contiguous(self.node.shape) if self._is_view.makes_contiguous else None

    def settle(self) -> None:
        """Before a write: give each view that torch may have made a copy memory of its own."""
        memory = self.memory
        unsettled, memory.unsettled = memory.unsettled, []
        for child in unsettled:
            child._part()

    def _part(self) -> None:
        parent, is_view, node = self._parent, self._is_view, self.node
        assert parent is not None and is_view is not None
        own, conditions = parent.strides(), node.graph.conditions
        if is_view.holds(own, conditions.same):
            return
        layout = self.strides()
        self._memory = Memory(lambda: node, layout, birth=parent.memory.birth)
        self._memory.relate(
            parent.memory,
            lambda: own is not None and not is_view.holds(own, conditions.decide_equal),
        )
        self._parent = None

    def write(self, node: Node) -> None:
        """`node` has this tensor's dtype and shape, and `settle` has been called."""
        if self._parent is None:
            self._memory.write(node)
        else:
            self._parent.write(_written(*self._pattern(), self._parent.node, node))

    def place(self, blank: Node) -> Node:
        """The view, as made from a stand-in for the whole memory."""
        return blank if self._parent is None else self._view(self._parent.place(blank))

    def reshape_in_place(self, view: View, node: Node) -> None:
        """As `unsqueeze_` does."""
        if self.has_views or self.memory.owner is not None:
            raise NotLowerable("it changes the shape of a tensor in place")
        former = Tensor(self._memory)
        vars(former).update(vars(self))
        if former._is_view is not None and self in self.memory.unsettled:
            self.memory.unsettled[self.memory.unsettled.index(self)] = former
        self._parent, self._view, self._made, self._is_view = former, view, (self.node, node), None
        self._strides = []


def _written(pattern: Node, blank: Node, base: Node, value: Node) -> Node:
    """`base` after `value` is written to what `pattern` takes from `blank`."""
    chain = []
    while pattern is not blank:
        chain.append(pattern)
        pattern = pattern.inputs[0]
    olds = [base]
    for step in reversed(chain[1:]):
        olds.append(remake(step, [olds[-1], *step.inputs[1:]]))
    for step, old in zip(chain, reversed(olds)):
        value = _undone(step, old, value)
    return value


def _undone(step: Node, old: Node, value: Node) -> Node:
    if step.op == "reshape":
        return p.reshape(value, old.shape)
    if step.op == "permute":
        return p.permute(value, sorted(range(old.rank), key=step["axes"].__getitem__))
    if step.op == "slice":
        return p.update(old, value, step["starts"], step["steps"])
    if step.op == "detach":
        return unrecorded(old, value)
    if step.op == "gather" and step.shape[step["axis"]] == 1:
        places = p.replaced((1,) * old.rank, step["axis"], old.shape[step["axis"]])
        positions = p.reshape(old.graph.iota(old.shape[step["axis"]]), places)
        return p.apply("where", p.apply("equal", positions, step.inputs[1]), value, old)
    raise NotLowerable("it writes to a view whose elements overlap")


def unrecorded(old: Node, new: Node) -> Node:
    """After a write that autograd does not see: the new values, with the old derivative."""
    if not reaches([old], lambda node: node.op in ("input", "variable")):
        return p.detach(new)
    new, nothing = p.detach(new), p.detach(old) - old
    return p.apply("where", p.apply("equal", nothing, 0), new - nothing, new)


def reaches(nodes: list[Node], is_wanted: Callable[[Node], bool]) -> bool:
    """Whether autograd would follow one of the nodes back to such a node."""
    seen, pending = set(nodes), list(nodes)
    while pending:
        each = pending.pop()
        if each.is_constant or each.op == "detach" or each.dtype in ("int64", "bool"):
            continue
        if is_wanted(each):
            return True
        pending += (source for source in each.inputs if source not in seen)
        seen.update(each.inputs)
    return False
