"""Why a model does not lower."""

from __future__ import annotations


class NotLowerable(Exception):
    """The native engine cannot run this model. The text is a clause that says why."""


class NeedsExamples(NotLowerable):
    """The model may lower once the shapes of its inputs are known."""


class Misfit(NotLowerable):
    """Inputs of other shapes might do. The subclasses tell the search for them what to change."""

    #: The keys of the inputs that led to it, if they are known.
    sources: frozenset[str] = frozenset()


class WrongExtent(Misfit):
    def __init__(self, found: int, expected: int) -> None:
        super().__init__(f"an axis has extent {found} where the model needs {expected}")
        self.found, self.expected = found, expected


class WrongRank(Misfit):
    def __init__(self) -> None:
        super().__init__("an array has the wrong number of axes for the model")


class MixesRows(Misfit):
    def __init__(self) -> None:
        super().__init__("it mixes the rows of a batch, or fixes their number")


class WrongKind(NotLowerable):
    def __init__(self, found: str, expected: str) -> None:
        super().__init__(f"it gives {found} values to a layer whose weights are {expected}")
