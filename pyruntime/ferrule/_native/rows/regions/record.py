"""Writes a region's record, which capi/native/rows/sweeps.h defines, and its tables and values."""

from __future__ import annotations

import itertools
import struct
from dataclasses import dataclass
from typing import Iterable, Sequence, cast

import numpy as np

from ferrule._native import packing
from ferrule._native.format import ALIGNMENT, Address, Data, aligned, bytes_of
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.rows.regions.batches import (
    ONE,
    PIECE_PANEL,
    PIECE_TERMS,
    TILE_CHANNELS,
    Array,
    Batch,
    Chosen,
    Dense,
    Index,
    Item,
    Map,
    Pieces,
    Read,
    Sums,
    TileMove,
    Tiles,
    Write,
)
from ferrule._native.rows.regions.coefficients import Coefficients
from ferrule._native.rows.regions.lines import WASTE, Lines
from ferrule._native.rows.regions.sweeps import Sweep, orders_of
from ferrule._native.rows.steps import OPS, Gaps
from ferrule._values.arrays import dtype_code

KINDS = (
    "dense",
    "sums",
    "map",
    "gather",
    "store",
    "scatter",
    "save",
    "restore",
    "barrier",
    "chosen",
    "tiles",
    "items",
    "pieces",
)
_LINE_BYTES, _PANEL, _MOVE_GROUP, _TERM_COUNT_BITS = 192, 8, 16, 10
_ITEM_KINDS = "sum", "give", "total", "take"
_CELL_BYTES = _LINE_BYTES // 3
_SLOT_BYTES = TILE_CHANNELS * _CELL_BYTES
_OWN_ROWS, _FIRST_ROW = 0xFFFFFFFF, 0xFFFFFFFE
#: A cycle for a vector of rows, in real32 multiply-adds for one row.
_COST_OF_CYCLE = {"float32": 2, "float64": 4}
_NOWHERE = Address()
#: The line that says which rows lie in the pieces of a table.
_IS_INSIDE = WASTE + 1


@dataclass
class _Step:
    kind: str
    count: int = 0
    op: int = 0
    needs: int = 0
    depth: int = 0
    repeats: int = 0
    table: int = 0
    values: Address = _NOWHERE
    biases: Address = _NOWHERE
    array: int = 0
    index: int = _OWN_ROWS
    column: int = 0

    def pack(self, tables: int) -> bytes:
        sizes = self.count, self.depth, self.repeats, tables + self.table
        constants = *self.values, *self.biases
        moved = self.array, self.index, self.column
        return struct.pack(
            "<2IQ11I", KINDS.index(self.kind), self.op, self.needs, *sizes, *constants, *moved
        )


def _needs(sweeps: Sequence[Sweep], element_count: int) -> dict[tuple[Sweep, Batch], int]:
    """The bits of the results that need each batch."""
    of_arrays: dict[Array, int] = {}
    found = {}
    for sweep in reversed(sweeps):
        of_elements = np.zeros(element_count, np.uint64)
        for batch in reversed(sweep.batches):
            bits = int(np.bitwise_or.reduce(of_elements[batch.outputs.ravel()]))
            for array in (move.array for move in batch.moves if isinstance(move, Write)):
                bits |= 1 << min(array.operand, 63) if array.is_result else of_arrays.get(array, 0)
            for array in (move.array for move in batch.moves if isinstance(move, Read)):
                of_arrays[array] = of_arrays.get(array, 0) | bits
            of_elements[batch.inputs] |= np.uint64(bits)
            found[sweep, batch] = bits
    return found


def _lines_of_exact(batch: Pieces) -> Lines:
    """They come first in a sweep, and all its functions share them."""
    lines = Lines(batch.exact, batch.exact_element_count, _IS_INSIDE + 1)
    for number, each in enumerate(batch.exact):
        lines.assign(each, number)
    return lines


class Recorder:
    def __init__(
        self,
        kind: str,
        coefficients: Coefficients,
        element_count: int,
        input_count: int,
        data: Data,
    ) -> None:
        self._kind, self._coefficients, self._data = kind, coefficients, data
        self._element_count, self._input_count = element_count, input_count
        self._size = np.dtype(kind).itemsize
        self._tables: list[np.ndarray] = []
        self._table_bytes = self._line_count = 0
        #: The steps of sums, with their coefficients, and those of layers, with their biases.
        self._summing: list[tuple[_Step, np.ndarray]] = []
        self._biased: list[tuple[_Step, Node]] = []
        self._arrays: dict[Array, int] = {}
        self._indices: dict[Index, int] = {}
        #: The first column or line of each array that is the region's own.
        self._starts: dict[Array, int] = {}
        self._memory: dict[tuple[str, int], Gaps] = {}

    def _table(self, words: np.ndarray) -> int:
        self._tables.append(words.astype(np.uint32).ravel())
        self._table_bytes += self._tables[-1].nbytes
        return self._table_bytes - self._tables[-1].nbytes

    def _width(self, array: Array) -> int:
        """The rows of a table are whole vectors."""
        return array.width + (-array.width % (ALIGNMENT // self._size)) * (array.place == "table")

    def _index(self, index: Index) -> int:
        return self._indices.setdefault(index, len(self._indices))

    def _array(self, array: Array) -> int:
        return self._arrays.setdefault(array, len(self._arrays))

    def read_operands(self) -> set[int]:
        arrays = (a for a in self._arrays if a.place == "operand" and not a.is_result)
        return {array.operand for array in arrays} | {index.operand for index in self._indices}

    def _layer(self, kind: str, batch: Dense | Chosen, lines: np.ndarray) -> _Step:
        (repeats, count), depth = batch.outputs.shape, batch.terms.shape[1]
        table = self._table(lines[np.concatenate([batch.terms, batch.outputs], 1)] * _LINE_BYTES)
        return _Step(kind, count, depth=depth, repeats=repeats, table=table)

    def _chosen(self, batch: Chosen, lines: np.ndarray) -> _Step:
        step = self._layer("chosen", batch, lines)
        step.array, step.index = self._array(batch.matrices), self._index(batch.index)
        return step

    def _dense(self, batch: Dense, lines: np.ndarray) -> _Step:
        step = self._layer("dense", batch, lines)
        matrix = p.permute(p.cast(batch.matrix, self._kind), (1, 0))
        step.values = self._data.address(packing.panels(matrix, _PANEL))
        if batch.bias is None:
            step.biases = Address(0, self._data.place(np.zeros(step.count, self._kind)))
        else:
            self._biased.append((step, p.cast(batch.bias, self._kind)))
        return step

    def _sums(self, batch: Sums, lines: np.ndarray) -> _Step:
        count = batch.outputs.size
        owners, degrees = np.repeat(np.arange(count), batch.counts), (batch.factors != ONE).sum(1)
        degrees = np.maximum(degrees, 1)
        order = np.argsort(owners * 4 + degrees, kind="stable")
        degrees, coefficients = degrees[order], batch.coefficients[order]
        words = lines[batch.factors[order][np.arange(3) < degrees[:, None]]] * _LINE_BYTES
        firsts = np.cumsum(batch.counts) - batch.counts
        counts = np.add.reduceat(1 << _TERM_COUNT_BITS * (degrees - 1), firsts)
        heads = np.column_stack([lines[batch.outputs] * _LINE_BYTES, counts]).ravel()
        table = self._table(
            np.insert(words, np.repeat((np.cumsum(degrees) - degrees)[firsts], 2), heads)
        )
        return self._with_values(_Step("sums", count, table=table), coefficients)

    def _with_values(self, step: _Step, coefficients: np.ndarray) -> _Step:
        if self._coefficients.are_fixed(coefficients):
            step.values = Address(0, self._data.place(self._coefficients.fixed(coefficients)))
        else:
            self._summing.append((step, coefficients))
        return step

    def _map(self, batch: Map, lines: np.ndarray) -> _Step:
        return self._function(
            batch.function, lines[np.column_stack([batch.outputs, batch.operands])]
        )

    def _function(self, name: str, lines: np.ndarray) -> _Step:
        """Each row of `lines` has an output and its operands."""
        op, table = OPS["map"].index(name), self._table(lines * _LINE_BYTES)
        return _Step("map", len(lines), op, depth=lines.shape[1] - 1, table=table)

    def _aside(self, kind: str, array: Array, lines: np.ndarray) -> _Step:
        table, is_held = self._table(lines * _LINE_BYTES), array.place == "held"
        return _Step(kind, lines.size, is_held, table=table, column=self._starts[array])

    def _move(
        self, batch: Read | Write, column: int, lines: np.ndarray, unit: int = _LINE_BYTES
    ) -> _Step:
        index = _OWN_ROWS if batch.array.domain == batch.domain else _FIRST_ROW
        spare = np.full(-lines.size % _MOVE_GROUP, WASTE)
        return _Step(
            "gather" if isinstance(batch, Read) else "scatter" if batch.index else "store",
            lines.size,
            table=self._table(np.concatenate([lines, spare]) * unit),
            array=self._array(batch.array),
            index=self._index(batch.index) if batch.index else index,
            column=column,
        )

    def _reads(self, batch: Read, lines: np.ndarray) -> list[_Step]:
        targets = np.full(batch.array.width, WASTE)
        targets[batch.columns] = lines[batch.outputs]
        if batch.array.place in ("kept", "held"):
            return [self._aside("restore", batch.array, targets)]
        columns = np.sort(batch.columns)
        runs = np.split(columns, np.flatnonzero(np.diff(columns) > _MOVE_GROUP) + 1)
        return [self._move(batch, run[0], targets[run[0] : run[-1] + 1]) for run in runs]

    def _write(self, batch: Write, lines: np.ndarray) -> _Step:
        sources = lines[batch.sources]
        if batch.array.place in ("kept", "held"):
            return self._aside("save", batch.array, sources)
        sources = np.pad(sources, (0, self._width(batch.array) - sources.size))
        return self._move(batch, 0, sources)

    def _items(self, items: Sequence[Item], lines: np.ndarray) -> _Step:
        rows = []
        for kind, slot, elements, _, factors in items:
            offsets = lines[elements] * _LINE_BYTES
            place = offsets[0] if kind == "total" else slot * _SLOT_BYTES
            own_lines = self._data.place(offsets.astype(np.uint32)) if offsets.size > 1 else 0
            rows.append(np.array([[_ITEM_KINDS.index(kind), place, len(factors), own_lines]]))
            is_own = factors < 0
            places = np.where(is_own, ~factors * _SLOT_BYTES, lines[factors.clip(0)] * _LINE_BYTES)
            rows.append(np.column_stack([is_own.sum(1), places]))
        step = _Step("items", len(items), table=self._table(np.concatenate(rows)))
        return self._with_values(step, np.concatenate([item.coefficients for item in items]))

    def _tiles(self, batch: Tiles, lines: np.ndarray) -> list[_Step]:
        steps, repeats = [], batch.channels // TILE_CHANNELS
        for is_item, run in itertools.groupby(batch.steps, lambda step: isinstance(step, Item)):
            if is_item:
                steps.append(self._items(cast("list[Item]", list(run)), lines))
                continue
            for move in cast("Iterable[TileMove]", run):
                steps.append(self._move(*move, _CELL_BYTES))
                steps[-1].depth = move.cells.size * (repeats - 1)
        return [_Step("tiles", len(steps), depth=batch.slot_count, repeats=repeats), *steps]

    def _computing(self, batch: Batch, lines: np.ndarray) -> _Step:
        return getattr(self, f"_{type(batch).__name__.lower()}")(batch, lines)

    def _pieces(self, batch: Pieces, lines: np.ndarray, own: np.ndarray) -> list[_Step]:
        """`own` has the lines of the exact function."""
        exact = []
        for each in batch.exact:
            if isinstance(each, Read):
                given, always = (
                    lines[batch.arguments[2:][each.columns]],
                    np.full_like(each.columns, ONE),
                )
                copies = np.column_stack([own[each.outputs], always, given, given])
                exact.append(self._function("where", copies))
            elif isinstance(each, Write):
                results, outputs = own[each.sources], lines[batch.outputs]
                choices = (
                    outputs,
                    np.full_like(outputs, _IS_INSIDE),
                    outputs,
                    results[batch.columns],
                )
                exact.append(self._function("where", np.column_stack(choices)))
            else:
                exact.append(self._computing(each, own))
        targets = np.full(results.size + -results.size % PIECE_PANEL, WASTE)
        targets[batch.columns] = outputs
        first, last = batch.columns[[0, -1]] // PIECE_PANEL * PIECE_PANEL
        targets = targets[first : last + PIECE_PANEL]
        table = self._table(
            np.array([*lines[batch.arguments[:2]], _IS_INSIDE, *targets]) * _LINE_BYTES
        )
        step = _Step("pieces", targets.size, depth=batch.piece_count, table=table)
        (form, start), row = self._data.address(batch.values), batch.piece_count * self._size
        step.repeats, step.biases = len(exact), Address(form, start)
        step.values = Address(form, start + aligned(4 * row) + int(first) * PIECE_TERMS * row)
        return [step, *exact]

    def _steps(self, sweep: Sweep, needs: dict[tuple[Sweep, Batch], int]) -> list[_Step]:
        functions = {b: _lines_of_exact(b) for b in sweep.batches if isinstance(b, Pieces)}
        first = max((own.count for own in functions.values()), default=WASTE + 1)
        lines, found = Lines(sweep.batches, self._element_count, first), []
        for number, batch in enumerate(sweep.batches):
            lines.assign(batch, number)
            if isinstance(batch, Read):
                steps = self._reads(batch, lines.of)
            elif isinstance(batch, Tiles):
                steps = self._tiles(batch, lines.of)
            elif isinstance(batch, Pieces):
                steps = self._pieces(batch, lines.of, functions[batch].of)
            else:
                steps = [self._computing(batch, lines.of)]
            for step in steps:
                step.needs = needs[sweep, batch]
            found += steps
        slot_lines = 0
        for step in (step for step in found if step.kind == "tiles"):
            step.column = lines.count
            slot_lines = max(slot_lines, -(-step.depth * _SLOT_BYTES // _LINE_BYTES))
        self._line_count = max(self._line_count, lines.count + slot_lines)
        return found

    def _place_arrays(self, bands: Sequence[Sequence[Sweep]]) -> None:
        """Tables and kept lines last from band to band, and held lines from sweep to sweep."""

        def gaps(array: Array, band: int) -> Gaps:
            owner = band if array.place == "held" else array.domain
            return self._memory.setdefault((array.place, owner), Gaps())

        sweeps = [sweep for band in bands for sweep in band]
        ends = {move.array: s for s in sweeps for batch in s.batches for move in batch.moves}
        for number, band in enumerate(bands):
            for sweep in band:
                moves = (move for batch in sweep.batches for move in batch.moves)
                for array in dict.fromkeys(move.array for move in moves if isinstance(move, Write)):
                    if array.place != "operand":
                        self._starts[array] = gaps(array, number).allocate(self._width(array))
                for array, last in ends.items():
                    is_over = (
                        last is sweep
                        if array.place == "held"
                        else last in band and sweep is band[-1]
                    )
                    if is_over and array.place != "operand":
                        gaps(array, number).free(self._starts[array])

    def _extent(self, place: str, owner: int) -> int:
        return self._memory.get((place, owner), Gaps()).size

    def _place_values(self) -> None:
        """One form has all coefficients and biases that depend on weights, each run once."""
        runs = {numbers.tobytes(): numbers for _, numbers in self._summing}
        biases = list(dict.fromkeys(bias for _, bias in self._biased))
        parts = list(biases)
        if runs:
            coefficients = self._coefficients.node(np.concatenate(list(runs.values())))
            parts.append(p.cast(coefficients, self._kind))
        if not parts:
            return
        form, offset = self._data.address(p.concat(parts, 0))
        sizes = [*map(bytes_of, biases), *(run.size * self._size for run in runs.values())]
        starts = dict(zip([*biases, *runs], itertools.accumulate([offset, *sizes])))
        for step, bias in self._biased:
            step.biases = Address(form, starts[bias])
        for step, numbers in self._summing:
            step.values = Address(form, starts[numbers.tobytes()])

    def record(self, sweeps: Sequence[Sweep], domain_count: int, result_count: int) -> bytes:
        bands = [list(band) for _, band in itertools.groupby(sweeps, lambda sweep: sweep.band)]
        self._place_arrays(bands)
        needs = _needs(sweeps, self._element_count)
        steps: list[_Step] = []
        band_words = []
        for number, band in enumerate(bands):
            first = len(steps)
            for sweep in band:
                if sweep is not band[0]:
                    steps.append(_Step("barrier"))
                steps += self._steps(sweep, needs)
            cost = sum(b.cost for sweep in band for b in sweep.batches) * _COST_OF_CYCLE[self._kind]
            band_words += [
                band[0].domain,
                first,
                len(steps) - first,
                self._extent("held", number),
                int(cost),
            ]

        orders = orders_of(batch for sweep in sweeps for batch in sweep.batches)
        words = []
        for domain in range(domain_count):
            words.append(self._index(orders[domain]) if domain in orders else _OWN_ROWS)
            words += [self._extent("table", domain), self._extent("kept", domain)]
        words += [word for index in self._indices for word in index]
        for array in self._arrays:
            place = self._starts.get(array, array.operand + self._input_count * array.is_result)
            words += [array.place == "table", array.domain, self._width(array), place]
        header = [dtype_code(self._kind), self._line_count, self._input_count, result_count]
        header += [domain_count, len(self._indices), len(self._arrays), len(bands), len(steps)]
        tables = self._data.place(np.concatenate(self._tables))
        self._place_values()
        front = np.array([*header, *words, *band_words], "<u4").tobytes()
        return front + b"".join(step.pack(tables) for step in steps)
