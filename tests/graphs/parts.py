"""Cuts a graph into the parts of ranks, and makes split calls with a thread for each rank."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import ferrule
from ferrule._base.errors import check
from ferrule._values.arrays import descriptor
from ferrule.capi import ffi, lib
from support.programs import TIMEOUT


class Part(NamedTuple):
    #: By their numbers in the whole graph.
    own: np.ndarray
    halo: np.ndarray
    edges: np.ndarray
    #: The ends of those edges, by the rank's numbers.
    ends: np.ndarray


def cut(ends, owners, ranks):
    """An edge goes to the owner of its first end."""
    parts = []
    for rank in range(ranks):
        own, edges = np.flatnonzero(owners == rank), np.flatnonzero(owners[ends[0]] == rank)
        halo = np.setdiff1d(ends[1, edges], own)
        numbers = np.full(len(owners), -1)
        numbers[np.concatenate([own, halo])] = np.arange(own.size + halo.size)
        parts.append(Part(own, halo, edges, numbers[ends[:, edges]]))
    return parts


class Ranks:
    def __init__(self, parts, index="ends[1]"):
        self.parts, self.index = parts, index
        #: For each rank, the way and the width of each exchange of rows.
        self.logs = [[] for _ in parts]
        self._barrier = threading.Barrier(len(parts), timeout=TIMEOUT)
        self._rows = [None] * len(parts)

    def exchange(self, rank, way, pointer, width):
        part = self.parts[rank]
        count = 1 if way == lib.FERRULE_EXCHANGE_SUM else part.own.size + part.halo.size
        rows = np.frombuffer(ffi.buffer(pointer, 8 * count * width)).reshape(count, width)
        self._rows[rank] = rows.copy()
        self._barrier.wait()
        if way == lib.FERRULE_EXCHANGE_SUM:
            rows[:] = sum(self._rows)
        else:
            self.logs[rank].append((way, width))
            whole = np.zeros((sum(each.own.size for each in self.parts), width))
            for each, given in zip(self.parts, self._rows):
                whole[each.own] += given[: each.own.size]
                if way == lib.FERRULE_EXCHANGE_BACK:
                    whole[each.halo] += given[each.own.size :]
            if way == lib.FERRULE_EXCHANGE_FORWARD:
                rows[part.own.size :] = whole[part.halo]
            else:
                rows[: part.own.size] = whole[part.own]
        self._barrier.wait()
        return 0

    def call(self, verb, model, arguments):
        """`arguments` has each rank's lists of arrays, or dicts of them by key. Gives each rank's
        error, or None."""

        def on_rank(rank):
            part, index = self.parts[rank], ffi.new("char[]", self.index.encode())
            exchange = ffi.callback(
                "int32_t(void *, int32_t, double *, int64_t)",
                lambda _, *rest: self.exchange(rank, *rest),
                error=1,
            )
            halo = ffi.new("ferrule_halo *", [index, part.own.size, part.halo.size, exchange])
            keys, lists = [], []
            for given in arguments[rank]:
                arrays = ffi.new("ferrule_array[]", len(given))
                pairs = given.items() if isinstance(given, dict) else [("", x) for x in given]
                for place, (key, array) in enumerate(pairs):
                    keys.append(ffi.new("char[]", key.encode()))
                    arrays[place] = descriptor(array)[0]
                    arrays[place].key = keys[-1]
                lists += [arrays, len(given)]
            try:
                check(getattr(lib, f"ferrule_model_{verb}_split")(model._handle[0], halo, *lists))
            except ferrule.Error as error:
                return error
            return None

        with ThreadPoolExecutor(len(self.parts)) as pool:
            return list(pool.map(on_rank, range(len(self.parts))))

    def joined(self, arrays, rows="own"):
        """The whole graph's array, from those of the ranks."""
        order = np.concatenate([getattr(part, rows) for part in self.parts])
        return np.concatenate(arrays)[np.argsort(order)]
