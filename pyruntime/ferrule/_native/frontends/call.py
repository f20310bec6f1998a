"""What a front end may ask about the call that it reads a model for."""

from __future__ import annotations

from typing import Protocol, Sequence

import numpy as np

from ferrule._native.ir import Graph, Node, Size


class Call(Protocol):
    """The call that one interpretation is for. It makes the graph's inputs."""

    graph: Graph
    #: The keys that the caller passes, or None before any call has been seen.
    offered: tuple[str, ...] | None
    #: Counts the operations read so far, which tells a better guess from a worse one.
    progress: int

    def array(
        self, key: str, dtype: str | None = None, shape: Sequence[Size | str | None] | None = None
    ) -> Node:
        """The input `key`. What the model does not declare is guessed, or comes from an example.

        A string in `shape` names a symbol that inputs may share, and None is a symbol of its own.
        An integer of any width is int64 in the graph.
        """

    def flag(self, key: str) -> bool:
        """The value of a `bool` parameter. The program takes only calls that pass the same."""

    def start_again(self) -> None:
        """Take a new graph, since the front end has learned something that it needed earlier."""

    def example(self, key: str) -> tuple[str, int] | None:
        """The dtype and rank that the caller is known to pass."""

    def slot(self, name: str, present: np.ndarray) -> Node:
        """A part of the state. Its shape is the present one, or one that a call leaves."""
