"""The names of the derivatives' programs, which capi/api/routes.h defines."""

from __future__ import annotations

from typing import Iterable, NamedTuple

KINDS = ("gradient", "tangent", "jacobian")


class Line(NamedTuple):
    """One array of a call."""

    #: "by", "of", "y", "block" or "matrix".
    word: str
    result: str = ""
    input: str = ""
    #: For a Jacobian, the input's axes after those of its rows.
    inner_axes: int = 0

    @staticmethod
    def read(text: str) -> Line:
        word, _, rest = text.partition(" ")
        if word in ("block", "matrix"):
            inner_axes, _, rest = rest.partition(" ")
            result, _, key = rest.partition("\t")
            return Line(word, result, key, int(inner_axes))
        return Line(word, input=rest) if word == "by" else Line(word, rest)

    def __str__(self) -> str:
        if self.word in ("block", "matrix"):
            return f"{self.word} {self.inner_axes} {self.result}\t{self.input}"
        return f"{self.word} {self.result}{self.input}"


class Request(NamedTuple):
    kind: str
    lines: tuple[Line, ...]

    @staticmethod
    def of(kind: str, lines: Iterable[Line]) -> Request:
        return Request(kind, tuple(sorted(lines, key=lambda line: str(line).encode())))

    @staticmethod
    def read(name: str) -> Request:
        kind, *lines = name.split("\n")
        return Request(kind, tuple(map(Line.read, lines)))

    @property
    def name(self) -> str:
        return "\n".join([self.kind, *map(str, self.lines)])

    @property
    def seeds(self) -> list[Line]:
        """A gradient's weights or a tangent's directions, which follow the model's inputs."""
        word = {"gradient": "of", "tangent": "by"}.get(self.kind)
        return [line for line in self.lines if line.word == word]

    @property
    def outputs(self) -> list[Line]:
        return [line for line in self.lines if line not in self.seeds]
