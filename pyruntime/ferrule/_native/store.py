"""Python's side of a store, which capi/model/store.h describes. This is the one packer of weights:
it compiles the subgraph that makes each form into a plan, and C runs that."""

from __future__ import annotations

from typing import Any, Callable, Hashable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._base.errors import check
from ferrule._native.errors import NotLowerable
from ferrule._native.format import ASSUMED, Data, Plan, Variant, bytes_of, write_plan
from ferrule._native.frontends.source import Source
from ferrule._native.ir import Graph, Node, Program, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import remake, rewrite
from ferrule._native.probe import described
from ferrule._native.tensors import tensor_variant
from ferrule.capi import ffi, lib

#: Compiling a packer costs more than running it, and small forms share much of their work. A large
#: one gets a packer of its own, since all of a packer's results are in memory at once.
_LARGE_FORM_BYTES, _MOST_TOGETHER = 1 << 20, 1024
#: What is made from a longer `iota`, such as a Jacobian's directions, may outgrow the weights.
_LONG_COUNT_BYTES = 1024


class Packer(NamedTuple):
    plan: bytes
    #: The names of the weights that it reads.
    weights: tuple[str, ...]


class Store:
    def __init__(self, address: Any = None) -> None:
        """Without the address of a model's store, it has one of its own."""
        own = address or lib.ferrule_internal_store_new()
        if not own:
            raise MemoryError
        self.address = address or ffi.gc(own, lib.ferrule_internal_store_free)
        #: Of the forms that have been defined here, by name.
        self.packers: dict[str, Packer] = {}
        #: The steps and constants of the direct plans that have passed the check.
        self.checked: set[Hashable] = set()
        #: Each gives a weight's present value.
        self.readers: dict[str, Callable[[], np.ndarray]] = {}

    def plan_of(self, variant: Variant, data: Data, graph: Graph) -> Plan:
        """The serialised variant, for which the store now has all that it reads and assumes."""
        forms = {graph.recipe(node): node for node in data.forms}
        forms.update((ASSUMED + graph.recipe(node), node) for node in graph.assumed)
        while missing := {name: x for name, x in forms.items() if name not in self.packers}:
            for group in _groups(missing):
                forms.update((ASSUMED + graph.recipe(x), x) for x in self._define(group))
        return write_plan(variant, data, forms)

    def _add_weight(self, name: str, read: Callable[[], np.ndarray], value: np.ndarray) -> None:
        if name not in self.readers:
            with described({name: value}) as array:
                check(lib.ferrule_internal_store_add_weight(self.address, array))
            self.readers[name] = read

    def add_parameters(self, source: Source) -> None:
        """A trainer needs them all here, whether a plan reads them or not."""
        for name, read in source.weight_readers().items():
            self._add_weight(name, read, read())

    def _define(self, forms: Mapping[str, Node]) -> list[Node]:
        """Returns the weights that must keep their values, since no packer can read them."""
        weights = [each for each in in_order(forms.values()) if each.op == "weight"]
        for weight in weights:
            self._add_weight(weight["name"], weight["read"], weight.graph.value(weight))
        try:
            plan, frozen = _packer_of(forms), []
        except NotLowerable:
            if len(forms) > 1:
                return [x for name in forms for x in self._define({name: forms[name]})]
            plan, frozen, weights = _plan_of(forms, {}), weights, []
        check(lib.ferrule_internal_store_add_packer(self.address, ffi.from_buffer(plan), len(plan)))
        packer = Packer(plan if weights else b"", tuple(each["name"] for each in weights))
        self.packers.update(dict.fromkeys(forms, packer))
        return frozen

    def form(self, name: str) -> memoryview:
        """It lasts until the store next changes."""
        data, size = ffi.new("void **"), ffi.new("size_t *")
        check(lib.ferrule_internal_store_read_form(self.address, name.encode(), data, size))
        return memoryview(ffi.buffer(data[0], size[0]))


def _groups(forms: Mapping[str, Node]) -> Iterator[dict[str, Node]]:
    small = [
        n for n, x in forms.items() if x.depends_on_weights and bytes_of(x) < _LARGE_FORM_BYTES
    ]
    for first in range(0, len(small), _MOST_TOGETHER):
        yield {name: forms[name] for name in small[first : first + _MOST_TOGETHER]}
    yield from ({name: forms[name]} for name in sorted(forms.keys() - small))


def _packer_of(forms: Mapping[str, Node]) -> bytes:
    slots: dict[str, Node] = {}

    def from_slots(old: Node, inputs: Sequence[Node]) -> Node | None:
        if old.op == "weight":
            slots[old["name"]] = old.graph.slot(old["name"], old.dtype, old.shape)
            return slots[old["name"]]
        if old.op == "iota" and slots and bytes_of(old) >= _LONG_COUNT_BYTES:
            return old + _zero_from(min(slots.values(), key=bytes_of))
        sums = old.op in families.PRODUCTS or old.op == "reduce"
        if sums and old.dtype == "float32":  # A folded weight is to be rounded only once.
            return p.cast(remake(old, [p.cast(x, "float64") for x in inputs]), old.dtype)
        return None

    return _plan_of(dict(zip(forms, rewrite(list(forms.values()), from_slots))), slots)


def _zero_from(slot: Node) -> Node:
    """No constant, so the plan computes what follows from it and does not hold it."""
    never = p.cast(p.apply("less", slot, slot), "int64")
    return p.reshape(p.reduce("sum", never, range(slot.rank)), ())


def _plan_of(results: Mapping[str, Node], slots: Mapping[str, Node]) -> bytes:
    data = Data(has_forms=False)
    # The graph of its own leaves the model's conditions behind.
    variant = tensor_variant(Program(Graph(), (), results, slots), data)
    return write_plan(variant, data, {}).content
