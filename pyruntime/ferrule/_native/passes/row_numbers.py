"""Finds the integers of a graph network that number its rows, and so differ from rank to rank.

Think of the whole graph as numbered rank after rank. A number there is a rank's own plus an offset:
how many rows of that kind the earlier ranks have. A rank can compute whatever keeps track of that
offset. So a model may sort its edges by centre, drop some, and list neighbours or triplets.
"""

from __future__ import annotations

import enum
import re
from typing import Callable, NamedTuple, Sequence, Union

import numpy as np

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Check, Formula, Node, Program, Size, families, in_order, sizes
from ferrule._native.ir import primitives as p
from ferrule._native.ir.evaluate import evaluate
from ferrule._native.ir.sizes import Symbol


class Source(enum.Enum):
    #: An input's numbers of own rows, of whatever kind it is used to index.
    GIVEN = enum.auto()
    #: The same, but they may name nodes of the halo.
    HALO = enum.auto()
    #: What has been computed from numbers in a way that no offset describes.
    LOST = enum.auto()


#: A count of rows, or an array that stands for its sum.
Total = Union[Size, Node]


class Numbers(NamedTuple):
    #: The offset is `scale` times the sum of this over the earlier ranks.
    base: Total | Source
    scale: Size = 1
    #: Something has been added, so they may lie beyond the rank's rows.
    is_shifted: bool = False


_LOST = Numbers(Source.LOST)


def bare(node: Node) -> Node:
    while node.op in families.VIEWS:
        node = node.inputs[0]
    return node


def target_of(link: Node) -> Node:
    return link.inputs[0] if link.op == "gather" else link


def target_extent(link: Node) -> Size:
    return target_of(link).shape[link["axis"]]


def summed_in(scalar: Node) -> Node | None:
    """The array that it is the sum of."""
    total = bare(scalar)
    is_sum = total.op == "reduce" and total["how"] == "sum" and total.count == 1
    return total.inputs[0] if is_sum else None


def _uniform(node: Node) -> Size | None:
    """The value of all its elements, if that is a known integer or a size."""
    node = bare(node)
    if node.op == "size":
        return node.graph.conditions.resolve(node["size"])
    is_known = node.is_constant and node.count == 1 and node.dtype == "int64"
    return int(node.graph.known(node).item()) if is_known else None


def _moved_from(node: Node) -> Sequence[Node]:
    """The inputs that its elements are taken from."""
    if node.op == "gather":
        return node.inputs[:1]
    return node.inputs if node.op in families.MOVES else ()


def _is_running_total(node: Node) -> bool:
    if node.op != "scan" or node["reverse"] or node["stops"] or len(node.inputs) != 2:
        return False
    (first, sequence), body = node.inputs, node["body"]
    return (
        _uniform(first) == 0
        and sequence.count == node["turns"]
        and [each.attributes.get("function") for each in body.nodes] == ["add"]
        and set(body.nodes[0].inputs) == {*body.carried, *body.items}
        and body.following == body.emitted == body.nodes
    )


class _Reach:
    """Which parts of the input that the host names may reach the halo."""

    def __init__(self, program: Program, name: str) -> None:
        integers = {e.key: e.node for e in program.inputs if e.node and e.node.dtype == "int64"}
        row = None if name in integers else re.fullmatch(r"(.*)\[(\d+)\]", name)
        self.input = integers.get(row[1] if row else name)
        self._row = int(row[2]) if row else None
        if self.input is None:
            raise NotLowerable(
                f'the halo\'s index is "{name}", but its inputs of integers are: '
                + (", ".join(integers) or "none")
            )

    def includes(self, index: Node) -> bool:
        """If this errs towards no, the call fails, since such an index is out of range."""
        sources, pending = set(), [index]
        while pending:
            sources.add(node := pending.pop())
            pending += set(_moved_from(node)) - sources
        leaves = {node for node in sources if not _moved_from(node)} - {self.input}
        if any(self.input in in_order([leaf]) for leaf in leaves):
            return True
        if self.input not in sources or self._row is None or 0 in self.input.shape:
            return self.input in sources
        symbols = {symbol: max(hint, 2) for symbol, hint in index.graph.conditions.hints.items()}
        pickers = {node.inputs[1] for node in sources if node.op == "gather"} - sources
        values = {
            node: np.zeros([sizes.value_of(n, symbols) for n in node.shape], np.int64)
            for node in {*leaves, *pickers, self.input}
        }
        values[self.input][self._row : self._row + 1] = -1
        evaluate([index], values, symbols)
        return bool((values[index] < 0).any())


class RowNumbers:
    """`links` are the gathers and scatters into rows. `counted` has the arrays whose sums are
    measured counts of rows, and `name` is that of the halo's index."""

    def __init__(
        self,
        program: Program,
        name: str,
        links: Sequence[Node],
        counts_rows: Callable[[Size], bool],
        counted: dict[Symbol, Node],
    ) -> None:
        self._reach, self._counts_rows, self._counted = _Reach(program, name), counts_rows, counted
        self._given = {link.inputs[1] for link in links}
        nodes = in_order(program.roots)
        for node in reversed(nodes):
            if node in self._given:
                self._given.update(_moved_from(node))
        self._found: dict[Node, Numbers] = {}
        #: Nodes that work along all rows, and that each rank can yet do on its own.
        self.local: set[Node] = set()
        #: Steps towards those, which mean nothing to any other reader.
        self.inner: set[Node] = set()
        #: Arrays whose rows must lie rank after rank, and so not in several blocks.
        self.ordered: set[Node] = set()
        #: Pairs of a node and what must hold for it in a call.
        self.checks: dict[Node, Check] = {}
        for node in nodes:
            if numbers := self._of(node):
                self._found[node] = numbers
        self._fitting = set(filter(self._fits, links))

    def __contains__(self, node: Node) -> bool:
        return node in self._found

    def is_lost(self, node: Node) -> bool:
        return self._found.get(node) == _LOST

    def is_made_here(self, node: Node) -> bool:
        """Whether it holds numbers that the host has not given."""
        return self._found.get(node) not in (None, Numbers(Source.GIVEN), Numbers(Source.HALO))

    def fits(self, link: Node) -> bool:
        """Whether the index has the offset of the rows that it picks."""
        return link in self._fitting

    def rows_of_a_halo_node(self, index: Node) -> Size | None:
        """None if it cannot reach the halo."""
        numbers = self._found.get(index, _LOST)
        if numbers == _LOST:
            return 1 if self._reach.includes(index) else None
        return numbers.scale if numbers.base is Source.HALO else None

    def _fits(self, link: Node) -> bool:
        numbers, extent = self._found.get(link.inputs[1], _LOST), target_extent(link)
        if numbers[1:] != (1, False):
            self.ordered.add(target_of(link))
        if numbers.base in (Source.GIVEN, Source.HALO):
            rows = extent // numbers.scale
            return numbers[1:] == (1, False) or isinstance(sizes.lone_factor(rows), Symbol)
        return isinstance(numbers.base, Formula) and numbers.base * numbers.scale == extent

    def _of(self, node: Node) -> Numbers | None:
        """None if its values are the same as in the whole graph."""
        if node.op == "input" and node in self._given:
            return Numbers(Source.HALO if node is self._reach.input else Source.GIVEN)
        if node.op == "iota":
            return Numbers(node.shape[0]) if self._counts_rows(node.shape[0]) else None
        for idiom in (self._running_total, self._sorted, self._picked):
            if numbers := idiom(node):
                self.local.add(node)
                return numbers
        is_link = node.op in families.INDEXED and self._counts_rows(target_extent(node))
        if not any(each in self._found for each in (node.inputs[:1] if is_link else node.inputs)):
            return None
        if _moved_from(node) and (is_link or node.op != "gather" or node.inputs[1] not in self):
            return self._moved(node)
        return self._computed(node) if node.op == "map" else _LOST

    def _joined(self, nodes: Sequence[Node]) -> Numbers:
        """Own nodes have the same numbers in the halo's index."""
        found = {self._found.get(node, _LOST) for node in nodes}
        if len(found) == 1:
            return found.pop()
        bases = {each.base for each in found}
        if any(each[1:] != (1, False) for each in found) or Source.LOST in bases:
            return _LOST
        return next((Numbers(s) for s in (Source.HALO, Source.GIVEN) if s in bases), _LOST)

    def _moved(self, node: Node) -> Numbers:
        numbers = self._joined(_moved_from(node))
        if node.op == "slice" and numbers == Numbers(Source.HALO):
            return numbers if self._reach.includes(node) else Numbers(Source.GIVEN)
        return numbers

    def _computed(self, node: Node) -> Numbers | None:
        function, operands = node["function"], node.inputs
        if function == "where" and operands[0] not in self:
            return self._joined(operands[1:])
        found = [self._found.get(each) for each in operands]
        if len(operands) != 2 or _LOST in found:
            return _LOST
        if found[0] and found[1]:
            is_known = not isinstance(found[0].base, Source) and found[0][:2] == found[1][:2]
            return None if is_known and (function == "sub" or node.dtype == "bool") else _LOST
        is_first = found[0] is not None
        numbers, other = found[not is_first], operands[is_first]
        assert numbers
        if isinstance(numbers.base, Formula) and len(numbers.base.terms) > 1:
            return _LOST
        if function == "add" or (function == "sub" and is_first):
            return self._shifted(node, numbers, other if function == "add" else -other)
        factor = _uniform(other)
        if factor is None or factor == 0 or self._counts_rows(factor) or numbers.is_shifted:
            return _LOST
        if function == "mul":
            return numbers._replace(scale=numbers.scale * factor)
        if is_first and isinstance(numbers.base, Formula):
            quotient = sizes.exact_quotient(numbers.base * numbers.scale, factor)
            if quotient is not None and function in ("floor_divide", "fmod"):
                return Numbers(quotient) if function == "floor_divide" else None
        return _LOST

    def _shifted(self, node: Node, numbers: Numbers, shift: Node) -> Numbers:
        if numbers.base is Source.HALO:  # The next node of the halo is not that of the whole graph.
            if numbers.is_shifted or numbers.scale == 1:
                return _LOST
            message = "an index runs from one node's rows into another's, which ranks cannot follow"
            room = p.scalar_like(shift, numbers.scale)
            self.checks[node] = Check((shift >= 0) & (shift < room), message)
        return numbers._replace(is_shifted=True)

    # ---- Work along all rows ----

    def _total(self, x: Node) -> Total:
        """The same for any two arrays that plainly have the same sum on each rank."""
        total = self._least_moved(x)
        counts = (s for s, array in self._counted.items() if self._least_moved(array) is total)
        return next(map(sizes.of_factor, counts), total.count if _uniform(total) == 1 else total)

    def _least_moved(self, x: Node) -> Node:
        index = x.inputs[1] if x.op in families.INDEXED else None
        if x.op == "scatter" and x["how"] == "sum" and self._counts_rows(target_extent(x)):
            keeps_sum = self._found.get(x.inputs[1], _LOST).base not in (Source.HALO, Source.LOST)
        else:
            is_sorted = x.op == "gather" and index and bare(index).op == "argsort"
            keeps_sum = bool(is_sorted and x.count == x.inputs[0].count == bare(x.inputs[1]).count)
        return self._least_moved(x.inputs[0]) if keeps_sum or x.op in families.REARRANGEMENTS else x

    def _running_total(self, node: Node) -> Numbers | None:
        scan = node.inputs[0] if node.op == "part" and node["index"] == 1 else node
        if not _is_running_total(scan) or not self._counts_rows(scan["turns"]):
            return None
        sequence = scan.inputs[1]
        if (numbers := self._repeated(sequence)) or sequence in self:
            return numbers
        self.ordered.add(sequence)
        return Numbers(self._total(sequence), is_shifted=True)

    def _repeated(self, marks: Node) -> Numbers | None:
        """Each row's number so many times, as `builders/sorting.py` makes it: by a running total
        of marks at the places where the rows end."""
        if marks.op != "slice" or (marks["starts"], marks["steps"]) != ((0,), (1,)):
            return None
        sums = marks.inputs[0]
        if sums.op != "scatter" or sums["how"] != "sum" or _uniform(sums.inputs[0]) != 1:
            return None
        steps, ends = [marks, sums], sums.inputs[1]
        for function, bound in (("minimum", marks.count), ("maximum", 0)):
            if ends.attributes.get("function") != function or _uniform(ends.inputs[1]) != bound:
                return None
            steps, ends = [*steps, ends], ends.inputs[0]
        if ends.op != "part" or ends not in self.local or self._found[ends].base != marks.count:
            return None
        self._hide(steps)
        return Numbers(ends.count)

    def _hide(self, steps: Sequence[Node]) -> None:
        self._found.update(dict.fromkeys(steps, _LOST))
        self.inner.update(steps)

    def _sorted(self, node: Node) -> Numbers | None:
        """Each rank's keys are above those of the ranks before it."""
        if node.op != "argsort" or node["descending"] or node.count != node.shape[node["axis"]]:
            return None
        keys = self._found.get(node.inputs[0], _LOST)
        if keys.base in (Source.HALO, Source.LOST) or keys[1:] != (1, False):
            return None
        self.ordered.add(node.inputs[0])
        return Numbers(node.count)

    def _picked(self, node: Node) -> Numbers | None:
        """The places at which a mask is true, as `builders/masks.py` finds them."""
        order = node.inputs[0] if node.op == "slice" and node.rank == 1 else None
        if not order or order.op != "argsort" or not order["descending"]:
            return None
        ones = order.inputs[0]
        is_mask = ones.op == "cast" and ones.inputs[0].dtype == "bool" and ones not in self
        is_all = (node["starts"], node["steps"]) == ((0,), (1,)) and self._counts_rows(node.count)
        if not (is_mask and is_all and self._total(ones) == node.count):
            return None
        self._hide([order])
        self.ordered.add(ones)
        return Numbers(order.count)
