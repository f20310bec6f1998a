"""The parameters of a TorchScript method."""

from __future__ import annotations

from typing import Any, Iterable

from ferrule._values.binding import Parameter, ParameterKind

_KINDS = {
    "TensorType": ParameterKind.TENSOR,
    "AnyType": ParameterKind.TENSOR,
    "IntType": ParameterKind.INT,
    "FloatType": ParameterKind.FLOAT,
    "BoolType": ParameterKind.BOOL,
    "NumberType": ParameterKind.NUMBER,
    "ComplexType": ParameterKind.NUMBER,
    "ListType": ParameterKind.LIST,
    "TupleType": ParameterKind.TUPLE,
    "DictType": ParameterKind.DICT,
}


def parameters_of(method: Any, keys: Iterable[tuple[str, ...]] = ()) -> list[Parameter]:
    """`keys` are those that it is known to read from each."""
    known = iter(keys)
    return [
        _parameter(formal.name, formal.type, keys=next(known, ()), **_default(formal))
        for formal in method.schema.arguments[1:]
    ]


def _default(formal: Any) -> dict[str, Any]:
    return {"default": formal.default_value} if formal.has_default_value() else {}


def _parameter(name: str, declared: Any, **details: Any) -> Parameter:
    if declared.kind() == "OptionalType":
        return _parameter(name, declared.getElementType(), optional=True, **details)
    kind = _KINDS.get(declared.kind(), ParameterKind.OTHER)
    members: tuple[Parameter, ...] = ()
    if kind is ParameterKind.TUPLE:
        members = tuple(_parameter(f"{name}_{i}", t) for i, t in enumerate(declared.elements()))
    elif kind in (ParameterKind.LIST, ParameterKind.DICT):
        members = (_parameter(name, declared.containedTypes()[-1]),)
    return Parameter(name, kind, members, **details)
