"""How the nodes of a program are used, which decides whether a rewrite pays and is exact."""

from __future__ import annotations

from collections import Counter
from typing import Iterator, Sequence

from ferrule._native.ir import Node, Program, families, in_order
from ferrule._native.ir import primitives as p

#: The operands at which -0 and +0 give different numbers.
_TELL_ZEROS_APART = {"div": (1,), "pow": (0,), "atan2": (0, 1)}
#: They give the same for both zeros.
_FORGET_SIGNS = frozenset(["abs", "exp", "cos", "cosh", "sigmoid", "log", "hypot", "softplus"])


def with_bodies(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.op == "scan":
            yield from with_bodies(node["body"].nodes)
        yield node


def literal(node: Node) -> float | None:
    """The one number that all of it always is, if it is."""
    node = p.unexpanded(node)
    if not node.is_constant or node.depends_on_weights or node.count == 0:
        return None
    values = node.graph.value(node)
    return values.flat[0] if node.count == 1 or (values == values.flat[0]).all() else None


class Usage:
    """Counted on the old nodes of one round of rewrites, and handed on to the new ones."""

    def __init__(self, program: Program) -> None:
        outer = in_order(program.roots)
        self._old = Counter(program.roots)
        self._new: Counter[Node] = Counter()
        self._products: Counter[tuple[Node, object]] = Counter()
        self._bases = set()
        for node in with_bodies(outer):
            self._old.update(set(node.inputs))
            if node.op == "scan":
                self._old.update([*node["body"].following, *node["body"].emitted])
            elif node.op == "update":
                self._bases.add(node.inputs[0])
            elif node.op in families.PRODUCTS:
                self._products.update((each, node.attributes.get("axes")) for each in node.inputs)
        self._hides_sign = set(outer) - _showing_signs(outer, list(program.updates.values()))

    def replace(self, old: Node, new: Node) -> None:
        for each in {new, p.unexpanded(new)}:
            self._new[each] += self._old[old]

    def is_private(self, new: Node) -> bool:
        """Whether it has one user at most, so that it goes if that user is rewritten."""
        return self._new[new] <= 1

    def is_shared_weight(self, weight: Node, product: Node) -> bool:
        return self._products[weight, product.attributes.get("axes")] > 1

    def is_updated_further(self, old: Node) -> bool:
        return old in self._bases

    def shows_sign_of_zero(self, old: Node) -> bool:
        return old not in self._hides_sign


def _showing_signs(nodes: Sequence[Node], kept: Sequence[Node]) -> set[Node]:
    """Those for which the sign of a zero may become that of an infinity or an angle."""
    found = set(kept)
    for node in reversed(nodes):
        function = node.attributes.get("function")
        found.update(node.inputs[place] for place in _TELL_ZEROS_APART.get(function or "", ()))
        if node.op == "scan" or (node in found and not _forgets_signs(node, function)):
            found.update(node.inputs)
    return found


def _forgets_signs(node: Node, function: str | None) -> bool:
    if function in ("add", "sub"):
        return any(literal(each) for each in node.inputs)
    if function == "mul" or node.op == "contract":
        return node.inputs[0] is node.inputs[1]
    return function in _FORGET_SIGNS or not node.is_real
