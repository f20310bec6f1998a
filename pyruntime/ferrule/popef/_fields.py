"""Records with getter and setter pairs, each declared as `name, setName = field(TEXT)`.

As in the SDK, a setter copies its argument. A getter returns a new list or dict, but the records
themselves, so that `anchor.tensorInfo().setShape(...)` takes effect.
"""

from __future__ import annotations

import copy
import enum
import operator
import reprlib
from dataclasses import dataclass
from typing import Any, Callable, ClassVar, Generic, TypeVar

_T = TypeVar("_T")
_Record = TypeVar("_Record", bound="Record")
_Enum = TypeVar("_Enum", bound=enum.Enum)


@dataclass(frozen=True)
class FieldType(Generic[_T]):
    """The values that a field takes. Its functions raise TypeError or ValueError for others."""

    default: Callable[[], _T]
    #: A checked copy of a setter's argument.
    accept: Callable[[Any], _T]
    #: The same from JSON, or from the SDK's object of the same name.
    convert: Callable[[Any], _T]


class Getter(Generic[_T]):
    def __init__(self, kind: FieldType[_T]) -> None:
        self.kind = kind

    def __set_name__(self, owner: type[Record], name: str) -> None:
        self.name = name
        owner._fields = {**owner._fields, name: self.kind}

    def __get__(self, record: Any, owner: Any = None) -> Callable[[], _T]:
        def get() -> _T:
            value: Any = record._values[self.name]
            return value if isinstance(value, Record) else copy.copy(value)  # type: ignore[return-value]

        return get


class Setter(Generic[_T]):
    def __init__(self, getter: Getter[_T]) -> None:
        self.getter = getter

    def __get__(self, record: Any, owner: Any = None) -> Callable[[_T], None]:
        return lambda value: record._store(self.getter.name, self.getter.kind.accept, value)


def field(kind: FieldType[_T]) -> tuple[Getter[_T], Setter[_T]]:
    getter = Getter(kind)
    return getter, Setter(getter)


class Record:
    """Takes its fields as keywords too, as in `Option(name="a", value="b")`."""

    _fields: ClassVar[dict[str, FieldType[Any]]] = {}

    def __init__(self, **values: Any) -> None:
        self._values = {name: kind.default() for name, kind in self._fields.items()}
        for name, value in values.items():
            if name not in self._fields:
                raise TypeError(f'{type(self).__name__} has no field "{name}"')
            self._store(name, self._fields[name].accept, value)

    def _store(self, name: str, check: Callable[[Any], Any], value: Any) -> None:
        try:
            self._values[name] = check(value)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{type(self).__name__}.{name}: {error}") from None

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self._values.items())
        return f"{type(self).__name__}({values})"


def convert(cls: type[_Record], source: Any) -> _Record:
    """A record from its JSON or from the SDK's counterpart. Absent fields keep their defaults."""
    record = cls()
    is_json = isinstance(source, dict)
    if not is_json and not any(hasattr(source, name) for name in cls._fields):
        raise TypeError(f"{reprlib.repr(source)} is no {cls.__name__}")
    for name, kind in cls._fields.items():
        if name in source if is_json else hasattr(source, name):
            record._store(name, kind.convert, source[name] if is_json else getattr(source, name)())
    return record


def to_json(value: Any) -> Any:
    if isinstance(value, Record):
        value = value._values
    if isinstance(value, dict):
        return {str(key): to_json(member) for key, member in value.items()}
    if isinstance(value, list):
        return [to_json(member) for member in value]
    return value.name if isinstance(value, enum.Enum) else value


def expect(value: Any, cls: type[_T]) -> _T:
    if not isinstance(value, cls):
        raise TypeError(f"expected {cls.__name__}, but got {reprlib.repr(value)}")
    return value


def _plain(default: _T, check: Callable[[Any], _T]) -> FieldType[_T]:
    return FieldType(lambda: default, check, check)


def _text(value: Any) -> str:
    try:
        return expect(value, str).encode().decode()
    except UnicodeError:
        raise ValueError(f"{reprlib.repr(value)} is not valid Unicode") from None


def flag(default: bool = False) -> FieldType[bool]:
    def check(value: Any) -> bool:
        if value not in (False, True):
            raise TypeError(f"expected bool, but got {reprlib.repr(value)}")
        return bool(value)

    return _plain(default, check)


def integer(default: int = 0, least: int = 0) -> FieldType[int]:
    def check(value: Any) -> int:
        number = int(operator.index(value))
        if not least <= number < 2**63:
            raise ValueError(f"expected {least} to 2**63 - 1, but got {number}")
        return number

    return _plain(default, check)


TEXT = _plain("", _text)


def member_of(default: _Enum) -> FieldType[_Enum]:
    cls = type(default)

    def by_name(value: Any) -> _Enum:
        name = _text(getattr(value, "name", value))
        if name not in cls.__members__:
            raise ValueError(f"{reprlib.repr(name)} is no {cls.__name__}")
        return cls[name]

    return FieldType(lambda: default, lambda value: expect(value, cls), by_name)


def record_of(cls: type[_Record]) -> FieldType[_Record]:
    return FieldType(
        cls, lambda value: copy.deepcopy(expect(value, cls)), lambda v: convert(cls, v)
    )


def list_of(kind: FieldType[_T]) -> FieldType[list[_T]]:
    def members(value: Any) -> Any:
        return expect(value, list) if isinstance(value, (str, bytes, dict)) else value

    return FieldType(
        list,
        lambda value: [kind.accept(member) for member in members(value)],
        lambda value: [kind.convert(member) for member in members(value)],
    )


def _names_by_index(value: Any, read_index: Callable[[Any], Any]) -> dict[int, str]:
    index = integer().accept
    return {index(read_index(key)): _text(name) for key, name in expect(value, dict).items()}


NAMES_BY_INDEX: FieldType[dict[int, str]] = FieldType(
    dict,
    lambda value: _names_by_index(value, lambda key: key),
    lambda value: _names_by_index(value, lambda key: int(str(key)[:20])),
)
