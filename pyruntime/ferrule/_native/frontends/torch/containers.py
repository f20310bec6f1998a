"""Lists, dicts and strings in a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Collection, Iterator, MutableMapping, Sequence

from ferrule._native.errors import DependsOnValues, Misfit, NeedsExamples, NotLowerable
from ferrule._native.frontends.torch import scalars
from ferrule._native.frontends.torch.rules import Number
from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import Formula


class OwnList(list):
    """A list of the module's own, which would be state if the model changed it."""


class OwnDict(dict):
    """The same for a dict."""


class Message(str):
    """Text that has gaps for what only a call gives, so that it serves only to be raised."""


@dataclass(frozen=True)
class Run:
    """In a list, the tensors that a scan has appended, along the first axis of one.
    While the scan's body is being read they are not there yet, and this holds None."""

    stacked: Tensor | None


def has_run(items: Any) -> bool:
    return type(items) is list and any(isinstance(item, Run) for item in items)


def require_plain(items: Any) -> None:
    if has_run(items):
        raise NotLowerable("it takes apart a list whose length only a call gives")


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


CONTAINERS = (list, tuple, dict, InputDict)


def leaves(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, (list, tuple)):
            yield from leaves(value)
        else:
            yield value


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """With `function` applied to whatever is no container."""
    if isinstance(value, (list, tuple)):
        members = [mapped(function, member) for member in value]
        return members if isinstance(value, list) else tuple(members)
    if isinstance(value, (dict, InputDict)):
        entries = value.whole() if isinstance(value, InputDict) else value
        return {key: mapped(function, member) for key, member in entries.items()}
    return function(value)


def text(value: Any) -> str:
    if type(value) in (int, str, bool, Message) or value is None:
        return value if isinstance(value, str) else str(value)
    if isinstance(value, (list, tuple)):
        return Message(f"[{', '.join(map(text, value))}]")
    return Message(f"{value:g}" if isinstance(value, float) else "...")


def joined(*parts: str) -> str:
    whole = "".join(parts)
    return Message(whole) if any(isinstance(part, Message) for part in parts) else whole


def formatted(pattern: str, *values: Any) -> str:
    first, *others = pattern.split("{}")
    return joined(first, *(part for pair in zip(map(text, values), others) for part in pair))


def _equal(walk: Walk, left: Any, right: Any) -> Any:
    if not isinstance(left, (list, tuple)):
        is_symbolic = scalars.is_symbolic(left) or scalars.is_symbolic(right)
        return scalars.calculate(walk, "eq", left, right) if is_symbolic else left == right
    if all(isinstance(each, (int, Formula)) for each in (*left, *right)):
        return scalars.all_equal(walk, list(left), list(right))
    if all(isinstance(each, (int, float, str)) for each in (*left, *right)):
        return list(left) == list(right)
    raise NotLowerable("it compares lists whose values only a call gives")


def _contains(walk: Walk, items: Any, item: Any) -> bool:
    if not isinstance(items, (list, tuple)):
        return as_key(walk, item) in items
    return any(_truth(walk, _equal(walk, member, item)) for member in items)


def _truth(walk: Walk, answer: Any) -> bool:
    if isinstance(answer, Number):
        raise NotLowerable("it looks in a list for a number that only a call gives")
    return answer.settle(walk.graph.conditions) if isinstance(answer, scalars.Claim) else answer


def as_key(walk: Walk, key: Any) -> Any:
    key = scalars.from_sizes(walk, key)
    if isinstance(key, (Number, Message)):
        raise DependsOnValues("it picks from a list or dict by a value that only a call gives")
    return walk.graph.conditions.fix(key) if isinstance(key, Formula) else key


def _sum(walk: Walk, items: list[Any]) -> Any:
    total = 0
    for item in items:
        total = scalars.calculate(walk, "add", total, item)
    return total


#: Each takes the walk, the container and then the other arguments.
_READERS: dict[str, Callable[..., Any]] = {
    "len": lambda walk, items: len(items),
    "__getitem__": lambda walk, items, key: items[as_key(walk, key)],
    "get": lambda walk, entries, key, default=None: entries.get(as_key(walk, key), default),
    "__contains__": _contains,
    "eq": _equal,
    "ne": lambda walk, left, right: scalars.negated(_equal(walk, left, right)),
    "list": lambda walk, items: list(items),
    "dict": lambda walk, entries: dict(entries),
    "copy": lambda walk, items: list(items) if isinstance(items, list) else dict(items),
    "keys": lambda walk, entries: list(entries.keys()),
    "values": lambda walk, entries: list(entries.values()),
    "items": lambda walk, entries: list(entries.items()),
    "add": lambda walk, items, more: [*items, *more],
    "mul": lambda walk, items, count: list(items) * as_key(walk, count),
    "slice": lambda walk, items, *ends: list(items[slice(*(as_key(walk, end) for end in ends))]),
    "sum": _sum,
    "any": lambda walk, items: any(_truth(walk, each) for each in items),
    "all": lambda walk, items: all(_truth(walk, each) for each in items),
}
#: The method that does it, and whether its first argument is a key or an index.
_WRITERS = {
    **{name: (name, False) for name in ("append", "extend", "reverse", "update", "clear", "sort")},
    **{name: (name, True) for name in ("insert", "pop", "setdefault")},
    "add_": ("extend", False),
    "_set_item": ("__setitem__", True),
    "Delete": ("__delitem__", True),
}


def knows(name: str) -> bool:
    return name in _READERS or name in _WRITERS


def operate(walk: Walk, name: str, container: Any, *arguments: Any) -> Any:
    if name not in ("append", "extend", "add_"):
        require_plain(container)
    try:
        if name in _READERS:
            return _READERS[name](walk, container, *arguments)
        if isinstance(container, (OwnList, OwnDict)):
            raise NotLowerable("it keeps state in a list or dict of its own")
        walk.require_own(container, "changes a list or dict")
        method, takes_key = _WRITERS[name]
        if takes_key and arguments:
            arguments = (as_key(walk, arguments[0]), *arguments[1:])
        walk.changed.append((container, method))
        if name == "sort":
            return container.sort(key=lambda item: as_key(walk, item), reverse=arguments[0])
        result = getattr(container, method)(*arguments)
        return result if name in ("pop", "setdefault") else container
    except KeyError as error:
        raise Misfit(f"it looks up the key {error}, which is not there") from None
    except IndexError:
        raise Misfit("it takes more from a list or a shape than there is") from None
