"""One interpretation of a model, under a supposition about its inputs."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import Hashable, Iterable, Mapping, Sequence, Tuple, Union

import numpy as np

from ferrule._native.builders.dtypes import in_graph
from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import Misfit, NotLowerable
from ferrule._native.frontends.source import Source
from ferrule._native.ir import Formula, Graph, Node, Program, Size, in_order, sizes
from ferrule._native.ir.node import DTYPES
from ferrule._native.ir.sizes import Symbol
from ferrule._native.passes import axes
from ferrule._native.variants import widths
from ferrule._native.variants.signature import Array, Signature


@dataclass(frozen=True)
class Open:
    """An extent that gets a symbol."""

    #: Its value in a call, if one is known.
    example: int | None = None
    #: Extents with the same name share their symbol.
    name: str = ""


Extents = Tuple[Union[int, Open], ...]


@dataclass(frozen=True)
class Supposition:
    #: By key. An input that is not listed is of `kind`, with `rank` open axes.
    dtypes: Mapping[str, str] = field(default_factory=dict)
    shapes: Mapping[str, Extents] = field(default_factory=dict)
    kind: str = "float32"
    rank: int = 2
    #: The keys that the caller passes, if they are known.
    offered: tuple[str, ...] | None = None
    #: The dtype and shape of each slot that is not as the model has it now.
    slots: Mapping[str, tuple[str, Extents]] = field(default_factory=dict)
    #: The values of `bool` parameters. One that is not listed is false.
    flags: Mapping[str, bool] = field(default_factory=dict)

    def with_shapes(self, shapes: Mapping[str, Extents]) -> Supposition:
        return replace(self, shapes={**self.shapes, **shapes})

    def with_dtypes(self, dtypes: Mapping[str, str]) -> Supposition:
        return replace(self, dtypes={**self.dtypes, **dtypes})


class Attempt:
    """It keeps the failure, if there is one, with how far the front end came."""

    program: Program

    def __init__(self, source: Source, supposition: Supposition) -> None:
        self.source, self.supposition, self.offered = source, supposition, supposition.offered
        self.failure: NotLowerable | None = None
        self._others: dict[str, Attempt] = {}
        #: The integer inputs whose width shows, with that dtype. The others are read as int64.
        self.narrow: dict[str, str] = {}
        self.start_again()
        try:
            self.program = widths.guarded(source.interpret(self), self.declared)
            self.narrow = widths.untaken(self.program, supposition.dtypes)
            if self.narrow:
                self.start_again()
                self.program = widths.narrowed(source.interpret(self), self.program, self.narrow)
        except NotLowerable as failure:
            self.failure = failure

    # ---- For the front end ----

    def start_again(self) -> None:
        self.graph, self.progress = Graph(), 0
        #: The inputs that have been read, and their extents before any was solved for.
        self.arrays: dict[str, Node] = {}
        self.first_shapes: dict[str, Sequence[Size]] = {}
        #: Those whose dtype the model declares.
        self.declared: set[str] = set()
        self.slots: dict[str, Node] = {}
        self.flags: dict[str, bool] = {}
        self._named: dict[str, Size] = {}
        self._shared: dict[str, Size] = {}

    def example(self, key: str) -> tuple[str, int] | None:
        if self.offered is None or key not in self.supposition.shapes:
            return None
        given, rank = self.supposition.dtypes[key], len(self.supposition.shapes[key])
        return given if given in HALVES else self.narrow.get(key, in_graph(given)), rank

    def flag(self, key: str) -> bool:
        return self.flags.setdefault(key, self.supposition.flags.get(key, False))

    def array(
        self, key: str, dtype: str | None = None, shape: Sequence[Size | str | None] | None = None
    ) -> Node:
        if key in self.arrays:
            return self.arrays[key]
        supposition, conditions = self.supposition, self.graph.conditions
        self.declared.update([key] if dtype else [])
        dtype = in_graph(dtype or supposition.dtypes.get(key, supposition.kind))
        if dtype not in DTYPES:
            raise NotLowerable(f'its input "{key}" is {dtype}')
        rank = supposition.rank if shape is None else len(shape)
        supposed = supposition.shapes.get(key, (Open(),) * rank)
        if shape is not None and len(supposed) != rank:
            raise Misfit(f'"{key}" has {len(supposed)} axes where the model needs {rank}')
        extents: list[Size] = []
        for axis, (own, declared) in enumerate(zip(supposed, shape or [None] * len(supposed))):
            if isinstance(declared, str) and declared in self._named:
                declared = self._named[declared]
            is_given = isinstance(declared, (int, Formula))
            if is_given and own in (Open(), Open(declared)):  # type: ignore[arg-type]
                extents.append(declared)  # type: ignore[arg-type]
                continue
            is_first = not axis and not self.arrays
            extents.append(self._extent("batch" if is_first else f"{key}_{axis}", own))
            if is_given:
                conditions.require_equal(extents[-1], declared)  # type: ignore[arg-type]
            elif isinstance(declared, str):
                self._named[declared] = extents[-1]
        self.arrays[key], self.first_shapes[key] = self.graph.input(key, dtype, extents), extents
        return self.arrays[key]

    def slot(self, name: str, present: np.ndarray) -> Node:
        dtype, shape = self.supposition.slots.get(name, (present.dtype.name, present.shape))
        extents = [self._extent(f"{name}[{axis}]", own) for axis, own in enumerate(shape)]
        self.slots[name] = self.graph.slot(name, dtype, extents)
        return self.slots[name]

    def _extent(self, name: str, own: int | Open) -> Size:
        if isinstance(own, int):
            return own
        if own.name in self._shared:
            return self._shared[own.name]
        size = self.graph.conditions.symbol(name, own.example)
        self._shared.update({own.name: size} if own.name else {})
        return size

    # ---- What it has found ----

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return in_order(self.program.roots)

    @functools.cached_property
    def symbols(self) -> list[Symbol]:
        """Those of the inputs that are still free."""
        shapes = (node.shape for node in self.arrays.values())
        return list(
            dict.fromkeys(s for shape in shapes for n in shape for s in sizes.symbols_in(n))
        )

    @functools.cached_property
    def independent(self) -> list[Symbol]:
        return axes.independent(self.program)

    def pinned(self, values: Mapping[Symbol, int] | None = None) -> Supposition:
        """With the extents that are static, or that these values make so, as plain numbers."""
        conditions, known = self.graph.conditions, values or {}

        def extent(size: Size) -> int | Open:
            size = sizes.substitute(size, known.get)  # type: ignore[arg-type]
            if isinstance(size, int):
                return size
            return Open(None if conditions.is_guessed(size) else conditions.hint(size))

        shapes = {key: tuple(map(extent, node.shape)) for key, node in self.arrays.items()}
        dtypes = {key: self.dtype_of(key) for key in self.arrays}
        return self.supposition.with_shapes(shapes).with_dtypes(dtypes)

    def dtype_of(self, key: str) -> str:
        """An integer has the width that the caller gave it, and a real its 16-bit kind."""
        own, given = self.arrays[key].dtype, self.supposition.dtypes.get(key, "")
        return given if in_graph(given) == own else own

    def one_call(self) -> Signature:
        """A call that its program takes."""
        hint = self.graph.conditions.hint

        def array(key: str, dtype: str, node: Node) -> Array:
            dtype = "float32" if dtype == "bfloat16" else dtype  # No caller has such an array.
            return Array(key, dtype, tuple(map(hint, node.shape)), self.flags.get(key))

        inputs = [
            array(e.key, self.dtype_of(e.key) if e.key in self.arrays else e.node.dtype, e.node)
            for e in self.program.inputs
            if e.node
        ]
        slots = [array(name, node.dtype, node) for name, node in sorted(self.slots.items())]
        return Signature(tuple(inputs), changed_slots(self.source, slots))

    def again(self, supposition: Supposition) -> Attempt:
        """Reading a model is costly, and several steps may ask about the same inputs."""
        key = repr(supposition)
        if key not in self._others:
            self._others[key] = Attempt(self.source, supposition)
        return self._others[key]

    @functools.cached_property
    def coverage(self) -> Hashable:
        """Equal for two attempts whose programs take the same calls."""
        places = {symbol: _place(number) for number, symbol in enumerate(self.symbols)}

        def plain(size: Size) -> str:
            return repr(sizes.substitute(size, places.get))  # type: ignore[arg-type]

        ports = [(e.key, e.node) for e in self.program.inputs] + [*self.program.slots.items()]
        return (
            tuple((key, node and (node.dtype, *map(plain, node.shape))) for key, node in ports),
            (*self.flags.items(), *self.narrow.items()),
            frozenset((plain(size), relation) for size, relation in self.graph.conditions),
        )


def changed_slots(source: Source, slots: Iterable[Array]) -> tuple[Array, ...]:
    """Those that have another kind or shape than the model was loaded with."""
    first = source.first_slots
    return tuple(x for x in slots if first.get(x.key or "", x[1:3]) != (x.dtype, x.shape))


@functools.lru_cache(maxsize=None)
def _place(number: int) -> Formula:
    return sizes.of_factor(Symbol(f"#{number}"))
