"""Why a model does not lower."""

from __future__ import annotations

from typing import Any, Sequence


class NotLowerable(Exception):
    """The native engine cannot run this model. The text is a clause that says why."""

    #: The place in the model's source, if it is known.
    origin: Any = None
    #: What else stands in the way, further on in the model.
    others: Sequence[NotLowerable] = ()

    def __str__(self) -> str:
        place = "" if self.origin is None else str(self.origin)
        return super().__str__() + (place and f" (at {place})")

    def recast(self, kind: type[NotLowerable]) -> NotLowerable:
        other = kind(*self.args)
        other.origin, other.others = self.origin, self.others
        return other

    @property
    def obstacles(self) -> list[str]:
        """Every reason, each with its place."""
        return list(dict.fromkeys(map(str, (self, *self.others))))


class NeedsExamples(NotLowerable):
    """The model may lower once the shapes of its inputs are known."""


class NoTrial(NeedsExamples):
    """The model refuses every input that the check has tried, so nothing is known of its plan."""


class Disagreement(NotLowerable):
    """The check has found a fault in Ferrule, which no other choice of sizes would mend."""


class DependsOnValues(NotLowerable):
    def __init__(self, what: str = "its control flow depends on the values of a tensor") -> None:
        super().__init__(what)


class BeyondRule(NotLowerable):
    """A rule cannot take its operands, which may be the fault of a guess at the inputs."""


class Misfit(NotLowerable):
    """Inputs of other shapes or dtypes might do."""


class WrongDtype(Misfit):
    """An input that was supposed to be real serves as an index or a mask."""

    def __init__(self, key: str, dtype: str) -> None:
        super().__init__(f'it needs {dtype} values for "{key}"')
        self.key, self.dtype = key, dtype


class WrongKind(Misfit):
    def __init__(self, found: str, expected: str) -> None:
        super().__init__(f"it gives {found} values to a layer whose weights are {expected}")
