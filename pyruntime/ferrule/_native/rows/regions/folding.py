"""Saves multiply-adds: joins dense layers that have only sums between them, and moves layers from
behind a gather to before it."""

from __future__ import annotations

import collections
from dataclasses import replace
from typing import Sequence

import numpy as np

from ferrule._native import packing
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.sizes import product
from ferrule._native.rows.regions.arithmetic import Terms
from ferrule._native.rows.regions.batches import (
    ONE,
    Array,
    Batch,
    Dense,
    Read,
    Sums,
    Write,
    needed,
    owners_of,
    write,
)
from ferrule._native.rows.regions.coefficients import PLUS_ONE


def _wide(constant: Node) -> Node:
    return p.cast(constant, "float64")


def _on_columns(layer: Dense, columns: np.ndarray, has_bias: bool = True) -> Dense:
    matrix, bias = packing.taken(layer.matrix, columns, 1), layer.bias if has_bias else None
    return replace(layer, terms=layer.terms[:, columns], matrix=matrix, bias=bias)


def _joined(layer: Dense, other: Dense) -> Dense:
    """Their sum, in the outputs of the first."""
    terms = np.concatenate([layer.terms, other.terms], 1)
    matrix = p.concat([_wide(layer.matrix), _wide(other.matrix)], 1)
    bias = layer.bias or other.bias
    if layer.bias and other.bias:
        bias = _wide(layer.bias) + _wide(other.bias)
    return replace(layer, terms=terms, matrix=matrix, bias=bias)


def _times(left: Node, right: Node) -> Node:
    """The product of a matrix with a matrix or a vector."""
    count, depth = left.shape
    columns = p.reshape(_wide(right), (1, depth, product(right.shape[1:])))
    found = p.contract(p.reshape(_wide(left), (count, depth, 1)), columns, [1])
    return p.reshape(found, (count, *right.shape[1:]))


class _Folder:
    def __init__(self, batches: list[Batch], terms: Terms) -> None:
        self.batches, self.terms, count = batches, terms, terms.element_count
        self.owners = owners_of(batches, count)

        def uses(counted: Sequence[Batch]) -> np.ndarray:
            return np.bincount(
                np.concatenate([[ONE], *(b.inputs for b in counted)]), minlength=count
            )

        # A result that nobody may want does not hold a fold up.
        self.uses = uses([b for b in batches if not (isinstance(b, Write) and b.array.is_result)])
        self.layers = {
            n: b for n, b in enumerate(batches) if isinstance(b, Dense) and len(b.terms) == 1
        }
        self.is_for_layers = (self.uses > 0) & (self.uses == uses(list(self.layers.values())))

    def composed(
        self, later: Dense, earlier: Dense, links: np.ndarray, outputs: np.ndarray
    ) -> Dense:
        """What `later` makes of `earlier`, without its own bias. A link is one of its columns, a
        coefficient and a row of `earlier`."""
        columns, scales, rows = links.T
        left = self.terms.coefficients.scaled(packing.taken(later.matrix, columns, 1), scales)
        matrix = _times(left, packing.taken(earlier.matrix, rows))
        bias = earlier.bias and _times(left, packing.taken(earlier.bias, rows))
        return Dense(later.domain, outputs, earlier.terms, matrix, bias)

    def into_readers(self, number: int) -> dict[int, list[Batch]]:
        """Outputs that only layers read become part of those layers."""
        layer = self.layers[number]
        outputs, depth = layer.outputs[0], layer.terms.size
        is_folded = self.is_for_layers[outputs]
        if not is_folded.any():
            return {}
        marks = {
            n: np.isin(b.terms[0], outputs[is_folded]) for n, b in self.layers.items() if n > number
        }
        readers = {n: np.flatnonzero(columns) for n, columns in marks.items() if columns.any()}
        added = sum(self.layers[n].outputs.size * (depth - len(c)) for n, c in readers.items())
        if added >= is_folded.sum() * depth:
            return {}
        parts = [layer.part(each[None]) for each in (is_folded, ~is_folded) if each.any()]
        changes = {number: parts}
        for place, columns in readers.items():
            reader = self.layers[place]
            rows = np.searchsorted(outputs, reader.terms[0, columns])
            links = np.column_stack([columns, np.full_like(rows, PLUS_ONE), rows])
            addition = self.composed(reader, layer, links, reader.outputs)
            changes[place] = [_joined(_on_columns(reader, np.flatnonzero(~marks[place])), addition)]
        return changes

    def leaves(self, element: int) -> list[tuple[int, int, int]]:
        """The layers, coefficients and rows that add up to an element. Empty if more goes in."""
        found, pending = [], [(element, PLUS_ONE)]
        while pending:
            element, scale = pending.pop()
            number = self.owners[element]
            batch = self.batches[number]
            if number < 0 or self.uses[element] != 1:
                return []
            place = int(np.searchsorted(batch.outputs.ravel(), element))
            if number in self.layers:
                found.append((number, scale, place))
                continue
            if not isinstance(batch, Sums):
                return []
            terms = batch.counts[:place].sum() + np.arange(batch.counts[place])
            if (batch.factors[terms, 1] != ONE).any():
                return []
            scales = self.terms.coefficients.product(
                batch.coefficients[terms], np.full_like(terms, scale)
            )
            pending += zip(batch.factors[terms, 0], scales)
        return found

    def into_sources(self, number: int) -> dict[int, list[Batch]]:
        """A layer that reads sums of layers' outputs becomes a sum of layers, as in a gradient."""
        layer, links = self.layers[number], collections.defaultdict(list)
        is_other = np.ones(layer.terms.size, bool)
        for column, element in enumerate(layer.terms[0]):
            for source, scale, row in self.leaves(element):
                links[source].append((column, scale, row))
                is_other[column] = False
        count = layer.outputs.size
        added = sum(
            self.layers[n].terms.size * (count - len(rows)) + 4 * count for n, rows in links.items()
        )
        if added >= (~is_other).sum() * count:
            return {}
        parts = [
            self.composed(layer, self.layers[source], np.array(rows), self.terms.new(1, count))
            for source, rows in sorted(links.items())
        ]
        others = np.flatnonzero(is_other)
        if others.size:
            parts.append(replace(_on_columns(layer, others), outputs=self.terms.new(1, count)))
        else:
            parts[-1] = _joined(parts[-1], _on_columns(layer, others))
        return {number: self.added(parts, layer)}

    def before_gathers(self, number: int) -> dict[int, list[Batch]]:
        """What a layer makes of gathered rows is made once for each of those, and then gathered."""
        layer, parts = self.layers[number], []
        owners, count = self.owners[layer.terms[0]], layer.outputs.size
        stores = {b.array: b for b in self.batches if isinstance(b, Write) and not b.index}
        found: list[Batch] = []
        is_other = np.ones(owners.size, bool)
        for owner in np.unique(owners[owners >= 0]):
            read, columns = self.batches[owner], np.flatnonzero(owners == owner)
            if not isinstance(read, Read) or read.array not in stores or columns.size < count:
                continue
            places = read.columns[np.searchsorted(read.outputs, layer.terms[0, columns])]
            domain, sources = read.array.domain, stores[read.array].sources[places]
            is_other[columns], table = False, Array("table", domain, count)
            part = _on_columns(layer, columns, has_bias=not is_other.any())
            early = Dense(domain, self.terms.new(1, count), sources[None], part.matrix, part.bias)
            found += [early, write(domain, table, early.outputs[0])]
            parts.append(
                Read(layer.domain, self.terms.new(count), table, np.arange(count), read.index)
            )
        if not parts:
            return {}
        rest = replace(
            _on_columns(layer, np.flatnonzero(is_other)), outputs=self.terms.new(1, count)
        )
        return {number: found + self.added([*parts, rest] if is_other.any() else parts, layer)}

    def added(self, parts: Sequence[Batch], layer: Dense) -> list[Batch]:
        """The parts, and their sum in the layer's outputs. They are added one at a time, since they
        may be ready in different sweeps."""
        if len(parts) == 1:
            return [replace(parts[0], outputs=layer.outputs.reshape(parts[0].outputs.shape))]
        found, total, count = list(parts), parts[0].outputs.ravel(), layer.outputs.size
        for part in parts[1:]:
            factors = np.full((2 * count, 3), ONE)
            factors[:, 0] = np.column_stack([total, part.outputs.ravel()]).ravel()
            total = layer.outputs[0] if part is parts[-1] else self.terms.new(count)
            found.append(
                Sums(layer.domain, total, np.full(count, 2), np.full(2 * count, PLUS_ONE), factors)
            )
        return found


def folded(terms: Terms) -> list[Batch]:
    """The batches that the results need."""
    batches = needed(terms.batches, terms.element_count)
    for way in (_Folder.into_readers, _Folder.into_sources, _Folder.before_gathers):
        folder, start = _Folder(batches, terms), 0
        while later := [number for number in folder.layers if number >= start]:
            changes, start = way(folder, later[0]), later[0] + 1
            if changes:
                changed = [
                    new for n, batch in enumerate(batches) for new in changes.get(n, [batch])
                ]
                batches = needed(changed, terms.element_count)
                # What has gone lay before this point.
                start = max(start + len(batches) - len(folder.batches), 0)
                folder = _Folder(batches, terms)
    return batches
