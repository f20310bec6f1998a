"""How a model's weights differ from those that it was loaded with. A restart must keep that."""

from __future__ import annotations

from typing import Any, Mapping

from ferrule._base.errors import Error, listing
from ferrule._engines import Engine
from ferrule._values.storage import have_same_bits


class Learned:
    """Every method needs the model's turn."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        #: The torch engine that has the weights, and their first values, once any may change.
        self._owner: Any = None
        self._first: dict[str, Any] = {}

    def remember_start(self) -> None:
        if self._owner is None:
            try:
                owner = self._engine.trainable().engine
            except Error:  # Its weights never change.
                return
            self._first, self._owner = owner.read_weights(), owner

    def get(self) -> dict[str, Any]:
        """Copies of the weights that have changed, by path."""
        return _differing(self._owner.read_weights(), self._first) if self._owner else {}

    def changes_to_reach(self, learned: Mapping[str, Any]) -> dict[str, Any]:
        """What `assign` needs in order to bring back a result of `get`."""
        if learned:
            self.remember_start()
        present = self._owner.read_weights() if self._owner else {}
        if unknown := learned.keys() - present.keys():
            raise ValueError(f"it holds the weights {listing(sorted(unknown))}, which are unknown")
        return _differing({**self._first, **learned}, present)

    def assign(self, changes: Mapping[str, Any]) -> None:
        self._owner.assign_weights(changes)


def _differing(values: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    return {
        path: value
        for path, value in values.items()
        if path not in others or not have_same_bits(value, others[path])
    }
