"""Walks the nodes of a program, or of a scan's body, and adds the steps that compute them."""

from __future__ import annotations

import collections
from typing import Iterable, Mapping, Sequence

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Node, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.functions import identity_of
from ferrule._native.ir.rewrite import split_inputs
from ferrule._native.ir.sides import sides_of
from ferrule._native.ir.sizes import Size, product
from ferrule._native.tensors import (
    attention,
    exchanges,
    fields,
    indexing,
    matrices,
    pairwise,
    products,
    running,
)
from ferrule._native.tensors.fusion import Values, view_of_constant
from ferrule._native.tensors.placement import Placement, overlapping, part_views, stored_dtype
from ferrule._native.tensors.steps import Step, Steps
from ferrule._native.views import Buffer, View, packed, view_through

_USUAL_TURNS = 8
#: A branch that is not taken skips what is costly or may fail. Its other steps run on whatever
#: those leave in memory, and their results are dropped.
_SKIPPED_OPS = families.INDEXED | families.COMPOUNDS | {"argsort", "forest"}
_SKIPPED_STEPS = (
    *("contract", "conv", "attention"),
    *("gather", "scatter", "scan", "rows", "sort", "forest"),
)


class Scheduler:
    def __init__(
        self,
        steps: Steps,
        given: Mapping[Node, View],
        roots: Sequence[Node],
        hints: Iterable[tuple[Node, View]] = (),
    ) -> None:
        """Each mention of a node in `roots` is one later call of `values.view` or one request to
        `values.write`."""
        self.steps = steps
        self._nodes = _needed(roots, given)
        users: dict[Node, list[Node | None]] = {node: [] for node in self._nodes}
        for user, inputs in [(None, roots), *((node, node.inputs) for node in self._nodes)]:
            for each in inputs:
                users.get(each, []).append(user)
        sides = sides_of(self._nodes, roots)
        self._users = users
        self._parts = collections.defaultdict(list)
        for node in self._nodes:
            if node.op == "part":
                self._parts[node.inputs[0]].append(node)

        self._done: set[Node] = set()
        self._attentions = self._find_attentions()
        self._distances = self._find_distances()
        taken = {*self._done, *self._attentions}
        only_user = {
            node: found[0]
            for node, found in users.items()
            if len(found) == 1 and found[0] and found[0] not in taken
        }
        self._products: dict[Node, products.Product] = {}
        for node in reversed(self._nodes):
            if node.op in families.PRODUCTS and node not in taken:
                found = products.find_product(node, only_user)
                self._products[found.nodes[-1]] = found
                self._done.update(found.nodes[:-1])
                if found.addend is not None:
                    only_user.pop(found.addend, None)  # a sum joins only one of its terms

        free = {*self._done, *self._products}.isdisjoint
        self._bases = indexing.find_bases(pair for pair in only_user.items() if free(pair))
        self._done.update(scatter for scatter, _ in self._bases.values())

        costly = {*self._products, *self._attentions, *self._distances, *self._bases}
        skipped = (n for n in self._nodes if n.op in _SKIPPED_OPS or n in costly)
        self._sides = {node: sides[node] for node in skipped if sides[node]}
        for condition in {side.condition for each in self._sides.values() for side in each}:
            users.get(condition, []).append(None)
        uses = {node: len(found) for node, found in users.items()}
        placement = Placement(steps, uses)
        for node, view in hints:
            placement.offer(node, view)
        placement.spread(self._nodes)
        self._hints = placement.hints
        self.values = Values(steps, uses, self._hints)
        self.values.views.update(given)
        self._done.update(given)

    def _find_attentions(self) -> dict[Node, attention.Attention]:
        """By their results. The other nodes that they stand for count as done."""
        attentions = {}
        for node in reversed(self._nodes):
            if node not in self._done and (found := attention.find_attention(node, self._users)):
                attentions[node] = found
                self._done.update(found.inner)
        for order in {found.order for found in attentions.values()}:
            if order and self._done.issuperset(self._users.get(order, ())):
                self._done.add(order)
        return attentions

    def _find_distances(self) -> dict[Node, Node]:
        """Those whose differences nothing else reads, each with the product that is like it."""
        distances = {}
        for node in self._nodes:
            if node not in self._done and (pairs := pairwise.as_product(node)):
                square = node.inputs[0]
                inner = {square: {node}, square.inputs[0]: {square}}
                if all(set(self._users.get(each, ())) == inner[each] for each in inner):
                    distances[node] = pairs
                    self._done.update(inner)
        return distances

    def compute(self, roots: Sequence[Node]) -> None:
        for node in _needed(roots, self.values.views):
            if node not in self._done:
                self._done.add(node)
                view = self._emit_if_taken(node) if node in self._sides else self._emit(node)
                if view is not None:
                    self.values.views[node] = view

    def _emit_if_taken(self, node: Node) -> View | None:
        sides = self._sides[node][::-1]
        self.compute([side.condition for side in sides])
        tests = [(self.values.view(side.condition).permuted([]), side.truth) for side in sides]
        first = len(self.steps.all)
        view = self._emit(node)
        for place, step in enumerate(self.steps.all[first:], first):
            if step.kind in _SKIPPED_STEPS:
                for test in tests:
                    self.steps.only_if(place, *test)
        return view

    def _emit(self, node: Node) -> View | None:
        """None if the node's value is noted in another way."""
        steps, values, op = self.steps, self.values, node.op
        if node in self._products:
            return self._emit_product(self._products[node])
        if node in self._attentions:
            hint = self._hints.get(node)
            return attention.emit_attention(steps, self._attentions[node], values.view, hint)
        if pairs := self._distances.get(node):
            points, hint = list(map(values.view, pairs.inputs)), self._hints.get(node)
            return products.emit_contract(steps, pairs, points, None, False, hint, of_gaps=True)
        if node in self._bases:
            scatter, base = self._bases[node]
            x, index = map(values.view, scatter.inputs)
            return indexing.emit_scatter(steps, scatter, x, index, values.view(base))
        if op in families.ELEMENTWISE:
            values.add_map(node)
        elif op == "reduce":
            values.add_reduce(node)
            self._add_sibling_reductions(node)
        elif op in families.VIEWS:
            return None if op == "reshape" and values.add_reshape(node) else self._emit_view(node)
        elif op == "concat":
            if windows := self._as_windows(node):
                return windows
            values.write(list(zip(node.inputs, part_views(node, self._hints[node]))))
            return self._hints[node]
        elif op == "update":
            (base, part), whole = node.inputs, self._hints[node]
            if part.shape != node.shape or not p.unexpanded(base).is_constant:
                values.write([(base, whole)])
            values.write([(part, whole.region(node["starts"], part.shape, node["steps"]))])
            return whole
        elif op in ("iota", "size"):
            line = steps.fresh("int64", (node.count,))
            steps.add(Step("iota", [line], [], [node.attributes.get("size", 0)], "int64"))
            return line.reshaped(node.shape)
        elif op == "gather":
            return indexing.emit_gather(steps, node, *map(values.view, node.inputs))
        elif op == "scatter":
            identity = node.graph.constant(identity_of(node["how"], node.dtype), node.dtype)
            start = view_of_constant(identity).reshaped((1,) * node.rank)
            assert start is not None
            return indexing.emit_scatter(steps, node, *map(values.view, node.inputs), start)  # type: ignore[call-arg]
        elif op == "argsort":
            return indexing.emit_sort(steps, node, values.view(node.inputs[0]), self._users[node])
        elif op == "forest":
            return indexing.emit_forest(steps, node, list(map(values.view, node.inputs)))
        elif op == "factor":
            found = matrices.emit_factors(steps, node, values.view(node.inputs[0]), self._nodes)
            values.views.update(found)
            self._done.update(found)
        elif op == "solve":
            return matrices.emit_solve(steps, node, list(map(values.view, node.inputs)))
        elif op == "fourier":
            return fields.emit_fourier(steps, node, *map(values.view, node.inputs))
        elif op in ("sample", "deposit"):
            x, *places = map(values.view, node.inputs)
            return fields.emit_sampling(steps, node, x, places)
        elif op == "pseudo_inverse":
            return values.view(node.inputs[0])
        elif op == "exchange":
            return exchanges.emit_exchange(steps, node, values.view(node.inputs[0]))
        elif op == "scan":
            (self._emit_open_loop if node["stops"] else self._emit_scan)(node)
        elif op == "rows":
            self._emit_rows(node)
        elif op != "part":
            raise NotLowerable(f"the native engine has no step for {op}")
        return None

    def _as_windows(self, node: Node) -> View | None:
        """A concat of views that only products read need not be copied."""
        readers = {user and user.op for user in self._users.get(node, ())}
        if readers != {"contract"} or any(x.op not in families.VIEWS for x in node.inputs):
            return None
        return overlapping(list(map(self.values.view, node.inputs)), node["axis"])

    def _add_sibling_reductions(self, node: Node) -> None:
        """A sum of squares is taken in the same pass as the sum, while that is still open."""
        (source,) = node.inputs
        for user in self._users.get(source, ()):
            if user is not None and user.op == "map" and set(user.inputs) == {source}:
                for other in self._users[user]:
                    if other is not None and other.op == "reduce" and other["axes"] == node["axes"]:
                        self.compute([other])

    def _emit_view(self, node: Node) -> View:
        source = self.values.view(node.inputs[0])
        view = view_through(node, source)
        if view is not None:
            return view
        hint = self._hints.get(node)
        target = hint and hint.dtype == source.dtype and hint.reshaped(source.shape)
        if hint and target:
            self.steps.move(target, source)
            return hint
        return self.steps.reshaped(source, node.shape)

    def _emit_product(self, found: products.Product) -> View:
        node, last, view = found.nodes[0], found.nodes[-1], self.values.view
        hint = self._hints.get(last)
        hint = hint and hint.reshaped(node.shape)
        if node.op == "conv":
            others = found.activation.inputs[1:] if found.activation else ()
            slope = view(others[0] if others else node.graph.constant(0, node.dtype)).permuted([])
            return products.emit_conv(self.steps, found, view(node.inputs[0]), slope, hint)
        addend = None
        if found.addend is not None:
            total = next(
                each for each in found.nodes if found.addend in each.inputs and each.op == "map"
            )
            addend = self.steps.reshaped(view(found.addend).expanded(total.shape), node.shape)
        operands = list(map(view, node.inputs))
        result = products.emit_contract(
            self.steps, node, operands, addend, bool(found.activation), hint
        )
        return self.steps.reshaped(result, last.shape)

    def _emit_rows(self, node: Node) -> None:
        read = []
        for each in node.inputs:
            view = self.values.view(each)
            line = view.reshaped((each.count,))
            read.append(
                line
                if line and line.is_adjacent(0)
                else self.steps.reshaped(self.steps.copy(view), (each.count,))
            )
        parts = {part["index"]: part for part in self._parts[node]}
        kinds = node.attributes.get("parts") or [
            (parts[i].dtype, parts[i].shape) for i in range(len(parts))
        ]
        written = [
            self.steps.fresh(dtype, (product(map(node.graph.conditions.resolve, shape)),))
            for dtype, shape in kinds
        ]
        for index, part in parts.items():
            self.values.views[part] = packed(written[index].buffer, part.shape)
        parameters = [node["record"], len(read), indexing.index_failure(node), *node["sizes"]]
        cost = node.attributes.get("cost", 0)
        may_fail = any(view.dtype == "int64" for view in read)
        self.steps.add(Step("rows", written, read, parameters, cost=cost, may_fail=may_fail))

    def _emit_scan(self, node: Node) -> None:
        body, steps, view = node["body"], self.steps, self.values.view
        turns: Size = node.graph.conditions.resolve(node["turns"])
        first, sequences, captured = split_inputs(body, node.inputs)
        parts = {part["index"]: part for part in self._parts[node]}
        if parts.keys() == {1} and running.is_running(node):
            totals = running.emit_running(steps, node, view(first[0]), view(sequences[0]))
            self.values.views[parts[1]] = totals
            return
        windows: list[Buffer] = []

        def moving(whole: View, count: Size, backwards: bool) -> View:
            """The view of each turn along the first axis."""
            stride = whole.strides[0]
            start, stride = ((count - 1) * stride, -stride) if backwards else (0, stride)
            windows.append(
                Buffer(whole.dtype, count, parent=whole.buffer, start=start, stride=stride)
            )
            return View(windows[-1], whole.offset, whole.shape[1:], whole.strides[1:])

        given = {each: view(each) for each in captured if not each.is_constant}
        for item, sequence in zip(body.items, sequences):
            given[item] = moving(view(sequence), turns, node["reverse"])
        targets: list[tuple[Node, View]] = []
        for index, (carried, start, following) in enumerate(
            zip(body.carried, first, body.following)
        ):
            # The two halves take turns, so that a turn never overwrites what it reads.
            pair = steps.fresh(stored_dtype(carried.dtype), (2, *carried.shape))
            half = pair.permuted(range(1, carried.rank + 1))
            self.values.write([(start, half)])
            given[carried] = moving(pair, 2, backwards=False)
            targets.append((following, moving(pair, 2, backwards=True)))
            if index in parts:
                self.values.views[parts[index]] = half._replace(offset=turns % 2 * pair.strides[0])
        for index, emitted in enumerate(body.emitted, len(first)):
            if index in parts:
                part = parts[index]
                stack = self._hints.get(part)
                if stack is None or (emitted.rank and not stack.is_adjacent(-1)):
                    stack = steps.fresh(stored_dtype(part.dtype), part.shape)
                self.values.views[part] = stack
                targets.append((emitted, moving(stack, turns, node["reverse"])))

        inner = self._turn(given, targets)
        cost = turns * sum(step.cost for step in inner.all)
        steps.add(Step("scan", [], [], [turns, 0], cost=cost, body=inner.all, windows=windows))

    def _emit_open_loop(self, node: Node) -> None:
        """Any turn may be the last, so each copies its results back."""
        body, steps, view = node["body"], self.steps, self.values.view
        first, _, captured = split_inputs(body, node.inputs)
        given = {each: view(each) for each in captured if not each.is_constant}
        present, following = (
            [steps.fresh(stored_dtype(x.dtype), x.shape) for x in body.carried] for _ in range(2)
        )
        self.values.write(list(zip(first, present)))
        given.update(zip(body.carried, present))
        inner = self._turn(given, list(zip(body.following, following)))
        for to, source in zip(present, following):
            inner.move(to, source)
        self.values.views.update((part, present[part["index"]]) for part in self._parts[node])
        cost = _USUAL_TURNS * sum(step.cost for step in inner.all)
        parameters = [node.graph.conditions.resolve(node["turns"]), 1]
        steps.add(Step("scan", [], present[:1], parameters, cost=cost, body=inner.all))

    def _turn(self, given: Mapping[Node, View], targets: Sequence[tuple[Node, View]]) -> Steps:
        inner, roots = Steps(self.steps.depth + 1), [each for each, _ in targets]
        scheduler = Scheduler(inner, given, roots, targets)
        scheduler.compute(roots)
        scheduler.values.write(targets)
        return inner


def _needed(roots: Sequence[Node], given: Mapping[Node, View]) -> list[Node]:
    return in_order(roots, stops=lambda node: node.is_constant or node in given)
