"""Python's side of a store, which capi/model/store.h describes. This is the one packer of weights:
it compiles the subgraph that makes each form into a plan, and C runs that."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._base.errors import check
from ferrule._native.errors import NotLowerable
from ferrule._native.format import ASSUMED, Data, Plan, Variant, write_plan
from ferrule._native.ir import Graph, Node, Program, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import remake, rewrite
from ferrule._native.probe import described
from ferrule._native.tensors import tensor_variant
from ferrule.capi import ffi, lib


class Packer(NamedTuple):
    plan: bytes
    #: The names of the weights that it reads.
    weights: tuple[str, ...]
    #: It cannot read its weights, and so takes them for literals.
    is_literal: bool = False


class Store:
    def __init__(self, address: Any = None) -> None:
        """Without the address of a model's store, it has one of its own."""
        own = address or lib.ferrule_internal_store_new()
        if not own:
            raise MemoryError
        self.address = address or ffi.gc(own, lib.ferrule_internal_store_free)
        #: Of the forms that have been defined here, by name.
        self.packers: dict[str, Packer] = {}
        #: Each gives a weight's present value.
        self.readers: dict[str, Callable[[], np.ndarray]] = {}

    def plan_of(self, variant: Variant, data: Data, graph: Graph) -> Plan:
        """The serialised variant, for which the store now has all that it reads and assumes."""
        forms = {graph.recipe(node): node for node in data.forms}
        pending = list(graph.assumed)
        for name, node in forms.items():
            pending += self._define(name, node)
        while pending:
            name = ASSUMED + graph.recipe(node := pending.pop())
            if name not in forms:
                forms[name] = node
                pending += self._define(name, node)
        return write_plan(variant, data, forms)

    def _define(self, name: str, node: Node) -> list[Node]:
        """Returns the weights that must keep their values, since its packer cannot read them."""
        if name not in self.packers:
            for weight in _weights_of(node):
                if weight["name"] not in self.readers:
                    with described({weight["name"]: node.graph.value(weight)}) as array:
                        check(lib.ferrule_internal_store_add_weight(self.address, array))
                    self.readers[weight["name"]] = weight["read"]
            packer = _packer_of(node)
            plan = ffi.from_buffer(packer.plan), len(packer.plan)
            check(lib.ferrule_internal_store_add_packer(self.address, name.encode(), *plan))
            self.packers[name] = packer if packer.weights else packer._replace(plan=b"")
        return _weights_of(node) if self.packers[name].is_literal else []

    def form(self, name: str) -> memoryview:
        """It lasts until the store next changes."""
        data, size = ffi.new("void **"), ffi.new("size_t *")
        check(lib.ferrule_internal_store_read_form(self.address, name.encode(), data, size))
        return memoryview(ffi.buffer(data[0], size[0]))


def _weights_of(node: Node) -> list[Node]:
    return [each for each in in_order([node]) if each.op == "weight"]


def _packer_of(node: Node) -> Packer:
    names = tuple(weight["name"] for weight in _weights_of(node))
    slots: dict[str, Node] = {}

    def from_slots(old: Node, inputs: Sequence[Node]) -> Node | None:
        if old.op == "weight":
            slots[old["name"]] = old.graph.slot(old["name"], old.dtype, old.shape)
            return slots[old["name"]]
        sums = old.op in families.PRODUCTS or old.op == "reduce"
        if sums and old.dtype == "float32":  # A folded weight is to be rounded only once.
            return p.cast(remake(old, [p.cast(x, "float64") for x in inputs]), old.dtype)
        return None

    with contextlib.suppress(NotLowerable):
        (result,) = rewrite([node], from_slots)
        return Packer(_plan_of(result, slots), names)
    return Packer(_plan_of(node, {}), (), is_literal=True)


def _plan_of(result: Node, slots: Mapping[str, Node]) -> bytes:
    data = Data(has_forms=False)
    # The graph of its own leaves the model's conditions behind.
    variant = tensor_variant(Program(Graph(), (), {"form": result}, slots), data)
    return write_plan(variant, data, {}).content
