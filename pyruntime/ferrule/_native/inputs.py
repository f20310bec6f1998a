"""A model's parameters, and the arguments that stand for one call's inputs."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, replace
from typing import (
    Any,
    Callable,
    Collection,
    Iterator,
    Mapping,
    MutableMapping,
    Optional,
    Protocol,
    Sequence,
    Tuple,
)

from ferrule._native.constants import Constants
from ferrule._native.errors import NeedsExamples, NotLowerable
from ferrule._native.format import UNBOUNDED
from ferrule._native.graph import REALS, Graph
from ferrule._values.arrays import dtype_name

Examples = Sequence[Tuple[Optional[str], str, Tuple[int, ...]]]
Shape = Tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """What an interpretation supposes about the inputs."""

    #: The shape of one row of each input. Those not listed have `first_guess`.
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    first_guess: Shape = (2,)
    batch_rank: int = 1
    #: The batch axes are plain axes of extent 1.
    single_row: bool = False
    #: The extents that a batch axis may have.
    least_batch: int = 0
    most_batch: int = UNBOUNDED
    #: The inputs that have no batch axes.
    shared: frozenset[str] = frozenset()
    kind: str = "float32"
    #: The inputs that are of the other real kind.
    flipped: frozenset[str] = frozenset()
    #: The keys that the caller passes, if they are known.
    offered: tuple[str, ...] | None = None
    #: The shapes are guesses, or else the only ones that the model takes.
    guessing: bool = False
    is_declared: bool = False

    def with_shapes(self, changes: Mapping[str, Shape]) -> Layout:
        return replace(self, shapes={**self.shapes, **changes})


def other_kind(kind: str) -> str:
    return "float32" if kind == "float64" else "float64"


class Role(enum.Enum):
    TENSOR = enum.auto()
    FLOAT = enum.auto()
    DICT = enum.auto()
    TUPLE = enum.auto()
    OTHER = enum.auto()


@dataclass
class Parameter:
    name: str
    role: Role
    members: tuple[Parameter, ...] = ()
    has_default: bool = False
    default: Any = None


class Source(Protocol):
    """A model, as a front end presents it."""

    parameters: list[Parameter]
    constants: Constants
    #: The dtypes of its weights.
    weight_kinds: set[str]
    #: It has a call of autograd, though perhaps on a branch that is never taken.
    differentiates: bool
    #: Its parameters are a dict's entries, so inputs with other keys are left unread.
    ignores_other_keys: bool

    def declared_layouts(self, examples: Examples | None) -> Iterator[Layout]:
        """The layouts to try in turn, if the model declares its inputs."""

    def interpret(self, graph: Graph, arguments: Sequence[Any]) -> Any:
        """What the model returns for symbolic arguments."""

    def run(self, arguments: Sequence[Any]) -> Any:
        """What torch returns for real ones."""


def flat_parameters(parameters: Sequence[Parameter]) -> list[Parameter]:
    """In the order that inputs without keys fill them."""
    flat = []
    for parameter in parameters:
        is_spread = parameter.role is Role.TUPLE and not parameter.has_default
        flat += flat_parameters(parameter.members) if is_spread else [parameter]
    return flat


def build_arguments(
    parameters: Sequence[Parameter], argument: Callable[[Parameter], Any]
) -> list[Any]:
    """The arguments of a call, given one for each flat parameter."""
    return [
        tuple(build_arguments(parameter.members, argument))
        if parameter.role is Role.TUPLE and not parameter.has_default
        else argument(parameter)
        for parameter in parameters
    ]


def name_examples(
    parameters: Sequence[Parameter], examples: Examples
) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The dtype and shape of each example by key. A dict's only entry may have the dict's name."""
    keys = {key for key, _, _ in examples}
    unfilled = (p.name for p in flat_parameters(parameters) if p.name not in keys)
    named = {key or next(unfilled, ""): (dtype, tuple(shape)) for key, dtype, shape in examples}
    if "" in named or len(named) < len(examples):
        raise NotLowerable("the call's inputs do not match its parameters")
    return named


class InputDict(MutableMapping[str, Any]):
    """A dict parameter, whose entries come into being as the model asks for them."""

    def __init__(self, make: Callable[[str], Any], offered: Collection[str] | None) -> None:
        """`offered` is the caller's keys, or None to suppose that any key is there."""
        self._make = make
        self._offered = offered
        self._entries: dict[str, Any] = {}
        #: The keys that the caller must pass, and those that the caller must not.
        self.needed: list[str] = []
        self.absent: list[str] = []
        #: The model has seen all the keys in order, so the caller may pass no others.
        self.seen_whole = False

    def __contains__(self, key: Any) -> bool:
        if key in self._entries or key in self.needed or key in self.absent:
            return key in self._entries
        if self.seen_whole or (self._offered is not None and key not in self._offered):
            self.absent.append(key)
            return False
        self.needed.append(key)
        self._entries[key] = self._make(key)
        return True

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return self._entries[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if self._offered is not None and key in self._offered:
            self.get(key)
        self._entries[key] = value

    def __delitem__(self, key: str) -> None:
        self.get(key)
        del self._entries[key]

    def __iter__(self) -> Iterator[str]:
        if self._offered is None and not self.seen_whole:
            raise NeedsExamples("it goes through all the entries of its dict")
        return iter(self.whole())

    def __len__(self) -> int:
        return len(list(iter(self)))

    def whole(self) -> dict[str, Any]:
        """All entries, supposing that the caller passes none that have not been asked for."""
        if not self.seen_whole and self._offered is not None:
            for key in self._offered:
                self.get(key)
            self.needed = list(self._offered)
        self.seen_whole = True
        given = {key: self._entries[key] for key in self.needed if key in self._entries}
        return {**given, **self._entries}


def weight_kinds(module: Any) -> set[str]:
    weights = list(module.parameters()) or module.buffers()
    return {dtype_name(tensor.dtype) for tensor in weights} & set(REALS)
