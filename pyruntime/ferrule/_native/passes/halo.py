"""Makes a graph network's program into that of one rank: docs/graphs.md.

The rank's arrays have its own nodes alone, so all work on rows stays as it is. Only what reaches
across rows changes, and what cannot be done on one rank's rows is refused.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Collection, Mapping, NoReturn, Sequence

import numpy as np

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Check, Input, Node, Program, Size, families, in_order, sizes
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import remake, replay
from ferrule._native.ir.sizes import Symbol, product
from ferrule._native.passes.axes import attribute_sizes
from ferrule._native.passes.row_numbers import RowNumbers, bare, summed_in, target_extent
from ferrule._native.passes.simplify import simplify
from ferrule._native.requests import Request

#: The key of a split call's last input goes on with the name of the index that reaches the halo.
#: Its extent is the number of own and halo nodes. capi/native/halo.h has the same.
PREFIX = "halo:"
_LARGEST_EXACT = 2**53


def is_key(key: str | None) -> bool:
    return bool(key and key.startswith(PREFIX))


class Split:
    """For the calls that have the input `key`."""

    def __init__(self, key: str, request: Request) -> None:
        self._key, self._seed_count = key, len(request.seeds)

    def of(self, program: Program) -> Program:
        if program.updates:
            raise NotLowerable("it has state, or draws random numbers without a `noise_key`")
        splitter = _Splitter(simplify(program).rewritten(_without_wrap), self._key)
        self._node_axes = splitter.node_axes
        given = [entry for entry in program.inputs if entry.node]
        place = len(given) - self._seed_count if self._seed_count else len(program.inputs)
        own = Input(self._key, splitter.halo, needs_key=True)
        inputs = (*program.inputs[:place], own, *program.inputs[place:])
        return replace(splitter.program(), inputs=inputs)

    def alone(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """For the check: the inputs of a whole graph, as those of a rank that has no halo."""
        count = max(inputs[key].shape[axis] for key, axis in self._node_axes)
        own, items = (self._key, np.zeros(count, np.int64)), list(inputs.items())
        items.insert(len(items) - self._seed_count, own)
        return dict(items)


def _without_wrap(node: Node, inputs: Sequence[Node]) -> Node | None:
    """A rank cannot count nodes from the end, so a negative index is out of range."""
    if node.dtype != "int64" or node.attributes.get("function") != "where":
        return None
    test, shifted, index = node.inputs
    functions = [each.attributes.get("function") for each in (test, shifted)]
    if functions != ["less", "add"] or not test.inputs[0] is index is shifted.inputs[0]:
        return None
    zero, extent = test.inputs[1], bare(shifted.inputs[1])
    is_wrap = extent.op == "size" and zero.is_constant and not node.graph.known(zero).any()
    return inputs[2] if is_wrap else None


def _refuse(node: Node, what: str) -> NoReturn:
    raise NotLowerable(f"it {what}" + (f" ({node.origin})" if node.origin else ""))


def _exchanged(x: Node, axis: int, way: str, count: Size, each_has: Size = 1) -> Node:
    """With `count` nodes along the axis, where each has so many rows."""
    order = [axis, *(each for each in range(x.rank) if each != axis)]
    row = [x.shape[each] for each in order[1:]]
    nodes, width = x.shape[axis] // each_has, each_has * product(row)
    flat = p.reshape(p.permute(x, order), [nodes, width])
    flat = flat if x.is_real else p.cast(flat, "float64")
    found = x.graph.node("exchange", [flat], flat.dtype, [count, width], way=way)
    found = p.reshape(p.cast(found, x.dtype), [count * each_has, *row])
    return p.permute(found, np.argsort(order).tolist())


def _total(share: Node, way: str = "sum") -> Node:
    return p.reshape(_exchanged(p.reshape(share, [1, share.count]), 0, way, 1), share.shape)


def _extreme(how: str, own: Node) -> Node:
    reals = p.cast(own, "float64")
    return p.cast(
        _total(reals, "largest") if how == "max" else -_total(-reals, "largest"), own.dtype
    )


class _Splitter:
    def __init__(self, program: Program, key: str) -> None:
        self._program, graph = program, program.graph
        self._nodes = in_order(program.roots)
        links = [
            node
            for node in self._nodes
            if node.op in families.INDEXED
            and not node.inputs[1].is_constant
            and not isinstance(target_extent(node), int)
        ]
        #: Those that count nodes and edges. Any other is the same on all ranks.
        self._symbols = _symbols_of(links, program.measures)
        self._counted: dict[Symbol, Node] = {}
        for symbol, scalar in program.measures.items():
            if (terms := summed_in(scalar)) and self._row_axes(terms):
                self._symbols.add(symbol)
                self._counted[symbol] = terms
        links = [node for node in links if self._counts_rows(target_extent(node))]
        name = key[len(PREFIX) :]
        self._numbers = RowNumbers(program, name, links, self._counts_rows, self._counted)
        #: The links that reach it, and how many rows each node has there.
        self._through_halo = {
            node: rows
            for node in links
            if (rows := self._numbers.rows_of_a_halo_node(node.inputs[1])) is not None
        }
        counts = {target_extent(node) // rows for node, rows in self._through_halo.items()}
        #: The inputs and their axes that have a row for each node.
        self.node_axes = [
            (entry.key, axis)
            for entry in program.inputs
            for axis, extent in enumerate(entry.node.shape if entry.node else ())
            if extent in counts
        ]
        if not self.node_axes:
            raise NotLowerable(f'"{name}" is no index into an input of any length')
        for link in links:
            if not self._counts_rows(link.inputs[1].shape[link["axis"]]):
                _refuse(link, "has an index of a fixed length, so its edges cannot be dealt out")
        #: The rest serves only the model's checks, which each rank makes of its own rows.
        self._for_results = set(in_order([*program.results.values(), *program.measures.values()]))
        self._all_rows = graph.conditions.symbol("rows with halo")
        self.halo = graph.input(key, "int64", [self._all_rows])
        #: The old nodes whose new values add up, over the ranks, to their own.
        self._shares: set[Node] = set()
        #: For each with rows, how many blocks of them lie one after the other in row-major order.
        self._blocks: dict[Node, Size] = {}
        self._checks: list[Check] = []

    def program(self) -> Program:
        program = self._program
        new = replay(self._nodes, {}, self._rule)
        for node, check in self._numbers.checks.items():
            if node in self._for_results:
                replay(in_order([check.holds]), new)
                self._checks.append(check._replace(holds=new[check.holds]))
        measures = {
            symbol: _total(new[old])
            if old in self._shares and symbol not in self._counted
            else new[old]
            for symbol, old in program.measures.items()
        }
        parted = replace(
            program.with_roots([new[root] for root in program.roots]), measures=measures
        )
        results = {key: self._result(key, old, new[old]) for key, old in program.results.items()}
        return replace(parted, results=results, checks=(*parted.checks, *self._checks))

    def _result(self, key: str, old: Node, new: Node) -> Node:
        """One without rows is a share, also where every rank knows the whole."""
        if self._numbers.is_made_here(old):
            raise NotLowerable(f'its result "{key}" holds numbers that differ from rank to rank')
        if self._row_axes(old) or old in self._shares:
            return new
        if not old.is_real:
            raise NotLowerable(f'its result "{key}" is not real, and has no row for each node')
        return new / _total(new.graph.constant(1, new.dtype))

    def _counts_rows(self, size: Size) -> bool:
        return not self._symbols.isdisjoint(sizes.symbols_in(size))

    def _adds_up(self, size: Size) -> bool:
        """Whether the ranks' values of a size add up to that of the whole graph."""
        return all(
            [type(each) for each in factors if self._counts_rows(sizes.of_factor(each))] == [Symbol]
            for factors in sizes.terms_of(size)
        )

    def _row_axes(self, node: Node) -> list[int]:
        return [axis for axis, extent in enumerate(node.shape) if self._counts_rows(extent)]

    def _rule(self, node: Node, inputs: Sequence[Any]) -> Node | None:
        if node in self._numbers.inner:
            return None
        if node in self._for_results:
            self._require_own_rows(node)
            if self._is_linear_in_shares(node):
                self._shares.add(node)
            else:
                pairs = zip(node.inputs, inputs)
                inputs = [_total(new) if old in self._shares else new for old, new in pairs]
            if self._combines_rows(node) and node.attributes.get("how") in ("max", "min"):
                self._require_exact(inputs[0])
                return _extreme(node["how"], remake(node, inputs))
            if self._combines_rows(node):
                self._shares.add(node)
        return self._across(node, *inputs) if node in self._through_halo else remake(node, inputs)

    def _across(self, node: Node, x: Node, index: Node) -> Node:
        axis, rows = node["axis"], self._through_halo[node]
        if node.inputs[0] in self._numbers:
            _refuse(node, "looks up one index with another that reaches the halo")
        if node.op == "scatter" and (node["how"] != "sum" or node.dtype == "bool"):
            _refuse(node, "combines values at the halo's end in another way than a sum")
        self._require_exact(x)
        if node.op == "gather":
            return p.gather(_exchanged(x, axis, "forward", self._all_rows, rows), index, axis)
        sums = p.scatter("sum", x, index, axis, self._all_rows * rows)
        return _exchanged(sums, axis, "back", node.shape[axis] // rows, rows)

    def _require_exact(self, x: Node) -> None:
        if x.dtype == "int64":
            message = "an integer that goes to another rank is beyond 2**53. Use smaller ones."
            self._checks.append(Check((x <= _LARGEST_EXACT) & (x >= -_LARGEST_EXACT), message))

    # ---- Sums over all rows ----

    def _combines_rows(self, node: Node) -> bool:
        if node.op == "size":
            return self._counts_rows(node.graph.conditions.resolve(node["size"]))
        combines = node.op in ("reduce", "contract", "scatter")
        return combines and not self._row_axes(node) and any(map(self._row_axes, node.inputs))

    def _is_linear_in_shares(self, node: Node) -> bool:
        are_shares = [each in self._shares for each in node.inputs]
        if not any(are_shares) or any(map(self._row_axes, (node, *node.inputs))):
            return False
        function = node.attributes.get("function")
        if node.op == "contract" or function == "mul":
            return not all(are_shares)
        if node.op in families.INDEXED or function == "div":
            return are_shares == [True, False] and node.attributes.get("how", "sum") == "sum"
        return all(are_shares) and (
            node.op in families.MOVES
            or function in ("add", "sub", "neg")
            or (node.op == "cast" and node.is_real)
            or (node.op == "reduce" and node["how"] == "sum")
        )

    # ---- What a rank cannot know ----

    def _require_own_rows(self, node: Node) -> None:
        axes, counts = self._row_axes(node), list(filter(self._counts_rows, attribute_sizes(node)))
        if len(axes) > 1 or not all(map(self._adds_up, [*(node.shape[a] for a in axes), *counts])):
            _refuse(node, "has an array or a size that is not a number of nodes or edges")
        self._require_known_numbers(node)
        is_local = node in self._numbers.local
        sources = [] if is_local else [each for each in node.inputs if each in self._blocks]
        if sources and node.op in families.COMPOUNDS:
            _refuse(node, "has a loop or a running sum over an array of nodes or edges")
        if sources and self._meets_other_rows(node):
            _refuse(node, f"has a {node.op} along all nodes or edges that is no sum or extreme")
        if axes:
            before = product(node.shape[: axes[0]])
            self._blocks[node] = self._blocks_of(node, before, sources)
            if node in self._numbers.ordered and self._blocks[node] != before:
                _refuse(node, "counts along an array that joins several sets of nodes or edges")

    def _require_known_numbers(self, node: Node) -> None:
        numbers = self._numbers
        if numbers.is_lost(node):
            _refuse(node, "computes with the numbers of nodes or edges, which differ among ranks")
        is_link = node.op in families.INDEXED and self._counts_rows(target_extent(node))
        if is_link and not numbers.fits(node):
            _refuse(node, "picks nodes or edges by numbers that a rank cannot know")

    def _meets_other_rows(self, node: Node) -> bool:
        if set(self._row_axes(node.inputs[0])).isdisjoint(node.primitive.touched(node)):  # type: ignore[misc]
            return False
        if node.op in ("slice", "update"):  # It may only undo a concatenation.
            (axis,) = self._row_axes(node.inputs[0])
            start, count = node["starts"][axis], node.inputs[-1].shape[axis]
            count = node.shape[axis] if node.op == "slice" else count
            return node["steps"][axis] != 1 or not self._adds_up(start) or not self._adds_up(count)
        if node.op in ("reduce", "scatter"):
            return node["how"] == "product" and not self._row_axes(node)
        return node.op not in ("contract", "gather")

    def _blocks_of(self, node: Node, before: Size, sources: Collection[Node]) -> Size:
        """A reshape must not cut through rows, and operands must have theirs in the same places."""
        if node.op == "reshape":
            if sizes.exact_quotient(self._blocks[node.inputs[0]], before) is None:
                _refuse(node, "reshapes an array across its nodes or edges")
            return self._blocks[node.inputs[0]]
        if node.op == "scatter":
            return before
        within = [
            sizes.exact_quotient(self._blocks[x], product(x.shape[: self._row_axes(x)[0]])) or 1
            for x in (node.inputs[1:] if node.op == "gather" else sources)
            if x in self._blocks
        ]
        is_joined = node.op == "concat" and [node["axis"]] == self._row_axes(node)
        return before * (sum(within) if is_joined else next((n for n in within if n != 1), 1))


def _symbols_of(links: Sequence[Node], measured: Collection[Symbol]) -> set[Symbol]:
    """An index with several neighbours for each node has no symbol for edges."""

    def given(size: Size) -> set[Symbol]:
        return set(sizes.symbols_in(size)).difference(measured)

    found = {symbol for node in links for symbol in given(target_extent(node))}
    lengths = [node.inputs[1].shape[node["axis"]] for node in links]
    terms = [sizes.from_terms({factors: 1}) for n in lengths for factors in sizes.terms_of(n)]
    return found.union(*(each for each in map(given, terms) if each.isdisjoint(found)))
