"""Writes a stage as the words that capi/native/tensors/record.h defines."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Iterable, NamedTuple, Sequence

import numpy as np

from ferrule._native.errors import NotLowerable
from ferrule._native.format import MAX_RANK, Data
from ferrule._native.ir import sizes
from ferrule._native.ir.conditions import Condition
from ferrule._native.ir.sizes import Factor, Size, Symbol
from ferrule._native.passes.bands import Band
from ferrule._native.tensors import memory
from ferrule._native.tensors.steps import KINDS, Parameter, Step
from ferrule._native.views import Buffer, View, itemsize, typical
from ferrule._values.arrays import dtype_code

_NUMBER, _ADD, _MULTIPLY, _DIVIDE, _MAX = range(5)
_RELATIONS = ("==", "!=", ">=")
_SCRATCH, _FORM, _WINDOW = range(3)
_NEVER_FAILS, _FAILS_ANYWHERE, _FAILS_EARLY = range(3)

#: How many lines of a product or a sort should go through it together.
_LINES_ABREAST = 24
#: The elements of an input that should lie together in a chunk.
_LEAST_RUN = 48
#: Of a band's work, how much may go to cells that its neighbour computes too.
_REPEATED_SHARE = 0.03
_OWN_TO_REPEATED_COST = 8
_MOST_LINES = 1 << 20
_LIGHT_STEPS = ("move", "iota", "map", "reduce", "gather", "scatter", "check", "running", "sort")
#: The scratch memory of a chunk that serves only to keep memory bounded.
_UNCHUNKED_BYTES = 16 << 20


class StagePort(NamedTuple):
    key: str
    dtype: str
    view: View


@dataclass
class Stage:
    inputs: list[StagePort]
    slots: list[StagePort]
    results: list[StagePort]
    updates: list[StagePort]
    steps: list[Step]
    conditions: list[Condition]
    #: What the earlier stages give, in order.
    measured: list[Symbol]
    row_symbol: Symbol | None
    band: Band | None

    @property
    def ports(self) -> list[StagePort]:
        return self.inputs + self.slots + self.results + self.updates


class _Sizes:
    """Numbers the symbols and formulas, each once."""

    def __init__(self, stage: Stage) -> None:
        self.symbols: dict[Symbol, tuple[int, int]] = {}
        self.symbols.update((symbol, (-1, number)) for number, symbol in enumerate(stage.measured))
        for number, port in enumerate(stage.inputs + stage.slots):
            for axis, extent in enumerate(port.view.shape):
                if isinstance(symbol := sizes.lone_factor(extent), Symbol):
                    self.symbols.setdefault(symbol, (number, axis))
        self.formulas: dict[tuple[int, int, int], int] = {}
        self._numbers: dict[Size, int] = {sizes.of_factor(s): i for i, s in enumerate(self.symbols)}

    def _formula(self, op: int, a: int, b: int = 0) -> int:
        return self.formulas.setdefault((op, a, b), len(self.symbols) + len(self.formulas))

    def _factor(self, factor: Factor) -> int:
        if not isinstance(factor, Symbol):
            return self._formula(
                _MAX if factor.op == "max" else _DIVIDE, self(factor.left), self(factor.right)
            )
        if factor not in self.symbols:
            raise NotLowerable(f"its size {factor} follows from no axis of an input")
        return self(sizes.of_factor(factor))

    def _combined(self, op: int, numbers: Iterable[int]) -> int:
        return functools.reduce(functools.partial(self._formula, op), numbers)

    def __call__(self, size: Size) -> int:
        if size not in self._numbers:
            if isinstance(size, sizes.Formula):
                terms = [
                    self._combined(
                        _MULTIPLY, [*map(self._factor, f), *([] if f and c == 1 else [self(c)])]
                    )
                    for f, c in size.terms.items()
                ]
                self._numbers[size] = self._combined(_ADD, terms)
            elif abs(size) >= 1 << 63:
                raise NotLowerable("one of its sizes does not fit 64 bits")
            else:
                self._numbers[size] = self._formula(_NUMBER, int(size))
        return self._numbers[size]


def _with_extent(size: Size, symbol: Symbol | None, extent: int) -> Size:
    return sizes.substitute(size, lambda factor: extent if factor is symbol else None)


def _axis_of(view: View, symbol: Symbol | None) -> int:
    along = (axis for axis, n in enumerate(view.shape) if symbol and symbol in sizes.symbols_in(n))
    return next(along, -1)


def _bytes_of(buffer: Buffer) -> Size:
    return buffer.count * itemsize(buffer.dtype)


class _StageWriter:
    def __init__(self, stage: Stage, data: Data) -> None:
        self.stage, self.data, self.size = stage, data, _Sizes(stage)
        self.steps = list(memory.flattened(stage.steps))
        ends: dict[Buffer, int] = {}
        for index, port in enumerate(stage.results + stage.updates):
            bit = memory.result_bit(index) if index < len(stage.results) else memory.ALWAYS
            ends[port.view.buffer.root] = ends.get(port.view.buffer.root, 0) | bit
        self.needs = memory.find_needs(stage.steps, ends)
        self.failing = (
            _FAILS_ANYWHERE if any(step.may_fail for step in self.steps) else _NEVER_FAILS
        )
        if self.failing and (needs := memory.needs_for_screening(stage.steps, ends)):
            self.needs, self.failing = needs, _FAILS_EARLY
        given = [port.view.buffer for port in stage.inputs + stage.slots]
        self.places = memory.assign_places(stage.steps, given, list(ends))
        self.place_of = {buffer: i for i, place in enumerate(self.places) for buffer in place}
        # A scan's windows are numbered together, and after what they look into.
        windows = [window for step in self.steps for window in step.windows]
        used = [view.buffer for step in self.steps for view in (*step.written, *step.read)]
        roots = [buffer.root for buffer in (*used, *ends, *windows)]
        for root in roots:
            if root.constant is None and root not in self.place_of:
                self.place_of[root] = len(self.places)
                self.places.append([root])
        self.buffers = {buffer: i for i, buffer in enumerate(dict.fromkeys(roots + windows))}
        self.regions: list[tuple[int, int]] = []
        self.cut_symbols = stage.row_symbol, stage.band and stage.band.symbol

    def for_one_row(self, size: Size) -> Size:
        return _with_extent(size, self.stage.row_symbol, 1)

    def least_rows(self) -> int:
        """Enough for every costly product and sort, and that a chunk of an inner axis is whole
        vectors and cache lines."""
        total, least = typical(self.for_one_row(sum(step.cost for step in self.stage.steps))), 1
        for port in self.stage.inputs:
            axis = _axis_of(port.view, self.stage.row_symbol)
            if axis > 0:
                least = max(least, _LEAST_RUN // max(typical(port.view.strides[axis]), 1))
        for outer in self.stage.steps:
            for step in memory.flattened([outer]):
                if step.lines is not None and typical(self.for_one_row(outer.cost)) * 16 > total:
                    least = max(
                        least,
                        -(-_LINES_ABREAST // max(typical(self.for_one_row(step.lines)), 1)),
                    )
        return least

    def gains_little_from_chunks(self) -> bool:
        """A chunk along an inner axis must be copied in and out, which light steps do not repay."""
        ports = self.stage.inputs + self.stage.results
        is_inner = any(_axis_of(port.view, self.stage.row_symbol) > 0 for port in ports)
        return is_inner and all(step.kind in _LIGHT_STEPS for step in self.steps)

    def own_row_bytes(self) -> Size:
        """What each row adds to the scratch memory that no caller's array can stand in for."""
        ports = {port.view.buffer for port in self.stage.ports}
        own = ([buffer for buffer in place if buffer not in ports] for place in self.places)
        total = sum(_bytes_of(max(place, key=memory.typical_bytes)) for place in own if place)
        return self.for_one_row(total) - _with_extent(total, self.stage.row_symbol, 0)

    def rows_like_the_rest(self, amount: Size) -> Size:
        """How many rows take as much of it as all that does not run along them."""
        rest = _with_extent(amount, self.stage.row_symbol, 0)
        return rest // sizes.larger(self.for_one_row(amount) - rest, 1)

    def cuts(self, scratch: Size, cost: Size) -> list[int]:
        """A stage_cut for the rows, and one for the band."""
        row, band, symbols = self.stage.row_symbol, self.stage.band, list(self.size.symbols)
        rows = bands = [-1, 0, self.size(1), self.size(0)]
        if row is not None:
            # Each chunk repeats what does not run along the rows, which must be its lesser part.
            enough = sizes.larger(self.least_rows(), self.rows_like_the_rest(scratch))
            enough = sizes.larger(enough, self.rows_like_the_rest(cost) * _OWN_TO_REPEATED_COST)
            if self.gains_little_from_chunks():
                enough = sizes.larger(
                    enough, _UNCHUNKED_BYTES // sizes.larger(self.own_row_bytes(), 1)
                )
            rows = [symbols.index(row), 0, self.size(enough), self.size(self.for_one_row(scratch))]
        if band is not None:

            def for_lines(size: Size, count: int) -> Size:
                return _with_extent(size, band.symbol, band.margin + count)

            one, two = (typical(for_lines(cost, count)) for count in (1, 2))
            repeated = max(one / max(two - one, 1) - 1, 0)  # lines' worth, in each band
            least = min(int(repeated / _REPEATED_SHARE) + 1, _MOST_LINES)
            line_bytes = self.size(for_lines(scratch, 2) - for_lines(scratch, 1))
            bands = [symbols.index(band.symbol), band.margin, self.size(least), line_bytes]
        return rows + bands

    def port(self, port: StagePort) -> list[int]:
        shape = list(map(self.size, port.view.shape))
        head = (
            self.data.text(port.key),
            dtype_code(port.dtype),
            len(shape),
            *(_axis_of(port.view, symbol) for symbol in self.cut_symbols),
        )
        return [*head, *shape, *[0] * (MAX_RANK - len(shape))]

    def view(self, view: View) -> list[int]:
        if len(view.shape) > MAX_RANK:
            raise NotLowerable(f"it has an array of more than {MAX_RANK} axes")
        head = self.buffers.get(view.buffer, -1), self.size(view.offset), len(view.shape)
        return [*head, *map(self.size, view.shape + view.strides)]

    def buffer(self, buffer: Buffer) -> list[int]:
        start = buffer.start
        if buffer.parent is not None:
            store, where = _WINDOW, self.buffers[buffer.parent]
        elif buffer.constant is not None:
            store, (where, start) = _FORM, self.data.address(buffer.constant)
        else:
            store, where = _SCRATCH, self.place_of[buffer]
        extents = map(self.size, (buffer.count, start, buffer.stride))
        return [store, dtype_code(buffer.dtype), where, self.needs[buffer.root], *extents]

    def parameter(self, value: Parameter) -> int:
        if isinstance(value, bytes):
            record = np.frombuffer(value, np.uint8)
            self.regions.append((self.data.place(record), len(value)))
            return self.size(len(self.regions) - 1)
        return self.size(self.data.text(value) if isinstance(value, str) else value)

    def step(self, step: Step) -> list[int]:
        views = [*step.read, *step.written] if step.kind == "rows" else [*step.written, *step.read]
        parameters = list(step.parameters)
        if step.kind == "scan":
            body = sum(1 for _ in memory.flattened(step.body))
            first = self.buffers[step.windows[0]] if step.windows else 0
            parameters += [body, first, len(step.windows)]
        if step.kind == "iota" and _axis_of(views[0], self.stage.row_symbol) == 0:
            parameters.append(self.for_one_row(views[0].shape[0]))
        head = (
            KINDS.index(step.kind),
            dtype_code(step.dtype),
            self.needs[step],
            len(views),
            len(parameters),
        )
        return [
            *head,
            *(word for view in views for word in self.view(view)),
            *map(self.parameter, parameters),
        ]

    def words(self) -> list[int]:
        stage, size = self.stage, self.size
        ports = [self.port(port) for port in stage.ports]
        conditions = [
            (size(each.size), _RELATIONS.index(each.relation), self.data.text(str(each)))
            for each in stage.conditions
        ]
        largest = [max(place, key=memory.typical_bytes) for place in self.places]
        scratch = sum(map(_bytes_of, largest))
        total = sum(step.cost for step in stage.steps)
        cuts, cost = self.cuts(scratch, total), size(total)
        early = len(size.formulas)
        buffers = [self.buffer(buffer) for buffer in self.buffers]
        stream = [*(self.view(port.view) for port in stage.ports), *map(self.step, self.steps)]
        header = [
            *(len(size.symbols), len(size.formulas), early, len(conditions)),
            *map(len, (stage.inputs, stage.slots, stage.results, stage.updates)),
            *(len(buffers), len(self.places), len(self.regions), len(self.steps)),
            *(self.failing, *cuts, cost),
        ]
        rows: list[Sequence[int]] = [header, *size.symbols.values(), *size.formulas, *conditions]
        return [word for row in (*rows, *ports, *buffers, *self.regions, *stream) for word in row]


def write_record(stages: Sequence[Stage], data: Data) -> np.ndarray:
    written = [_StageWriter(stage, data).words() for stage in stages]
    return np.array(
        [len(written), *map(len, written), *(w for words in written for w in words)], "<i8"
    )
