"""Carries calls from C to the functions marked `@entry`, and their results and failures back."""

from __future__ import annotations

import functools
import operator
import threading
from typing import Any, Callable, TypeVar

import numpy as np

from ferrule._base.errors import Error, Status, as_error
from ferrule._host import imports
from ferrule._runtime import origins
from ferrule._values import arrays, cuda, places
from ferrule._values.arrays import Value
from ferrule._values.assigned import Assigned
from ferrule._values.flat import Inputs
from ferrule.capi import ffi, lib

_Function = TypeVar("_Function", bound=Callable[..., Any])
_entries: dict[bytes, Callable[..., Any]] = {}

#: The Python counterparts of C objects, by address, until C says `forget`.
peers: dict[Any, Any] = {}
_adopting = threading.RLock()


def entry(function: _Function, name: str = "") -> _Function:
    """Let C call the function by its own name, or by this one."""
    _entries[(name or function.__name__).encode()] = function
    return function


class Arrays:
    """The caller's arrays, which are valid for this call only."""

    __slots__ = ("_value",)

    def __init__(self, value: Any) -> None:
        self._value = value  # A repeated call never looks inside.

    @property
    def descriptors(self) -> Any:
        return ffi.cast("ferrule_array *", self._value.pointer)

    @property
    def count(self) -> int:
        return self._value.integer

    def views(self, reverse: bool = False) -> Inputs:
        """Keys and values. `reverse` turns the caller's axes around."""
        descriptors = self.descriptors
        return [arrays.view(descriptors + index, reverse) for index in range(self.count)]


def tensor_value(tensor: Any) -> Value:
    """The value behind a C tensor object, or None for NULL."""
    peer = peers.get(tensor)
    if peer is None:
        if not tensor:
            return None
        plain = lib.ferrule_internal_tensor_plain(tensor)
        if plain:
            return arrays.view(plain)[1]
        with _adopting:
            if tensor not in peers:
                peers[tensor] = _adopt(tensor)
        peer = peers[tensor]
    elif getattr(peer, "is_cuda", False):
        cuda.wait_for_caller(peer)
    if type(peer) is Assigned:
        with imports.require_torch().enable_grad():
            peer = peers[tensor] = peer.joined()
    return peer


def _read_operand(value: Any) -> Value:
    """The same for what only reads the value, and so can do with an equal one elsewhere."""
    peer = peers.get(value.pointer)
    stand_in = peer.stand_in() if type(peer) is Assigned else None
    return tensor_value(value.pointer) if stand_in is None else stand_in


def _adopt(tensor: Any) -> Value:
    requires_grad, owned = ffi.new("int32_t *"), ffi.new("void **")
    release = ffi.new("void (**)(void *)")
    descriptor = lib.ferrule_internal_tensor_adopt(tensor, requires_grad, owned, release)
    owner = ffi.gc(owned[0], release[0]) if owned[0] else None
    _, value = arrays.view(descriptor, owner=owner)
    if not requires_grad[0]:
        return value
    if isinstance(value, np.ndarray) and not arrays.torch_can_alias(value):
        raise Error(
            Status.ARGUMENT,
            "A tensor that requires gradients has reversed or unaligned strides, which torch "
            "cannot alias. Make it from a contiguous copy.",
        )
    return origins.tracked(tensor, value, tensor_value)


def new_tensor(value: Value) -> Any:
    """A new C tensor object that keeps `value` alive."""
    tracked = False
    if not isinstance(value, np.ndarray):
        tracked = value.requires_grad
        if value.is_conj() or value.is_neg():
            value = value.resolve_conj().resolve_neg()
        if value.is_cuda:
            cuda.wait_unless_queued(value)
    address = lib.ferrule_internal_tensor_new(arrays.descriptor(value), tracked)
    if not address:
        raise MemoryError
    peers[address] = value
    return address


@entry
def forget(address: Any) -> None:
    peer = peers.pop(address, None)
    if hasattr(peer, "close"):
        peer.close()


def _read_entries(value: Any) -> Inputs:
    entries = ffi.cast("ferrule_internal_entry *", value.pointer)[0 : value.integer]
    return [(arrays.text(e.key) if e.key else None, tensor_value(e.tensor)) for e in entries]


def _write_text(value: Any, text: str | bytes) -> None:
    data = text.encode() if isinstance(text, str) else text
    value.pointer, value.integer = lib.malloc(len(data) + 1), len(data)
    if not value.pointer:
        raise MemoryError
    ffi.memmove(value.pointer, data, len(data))


_locking: set[Callable[..., Any]] = set()
_TEXT = ffi.typeof("char *")
_READERS: dict[str, Callable[[Any], Any]] = {
    "i": operator.attrgetter("integer"),
    "d": operator.attrgetter("real"),
    "s": lambda value: arrays.text(ffi.cast(_TEXT, value.pointer)),
    "b": lambda value: ffi.buffer(value.pointer, value.integer)[:],
    "p": operator.attrgetter("pointer"),
    **dict.fromkeys("Tt", lambda value: tensor_value(value.pointer)),
    **dict.fromkeys("Vv", _read_operand),
    **dict.fromkeys("MRO", lambda value: peers[value.pointer]),
    **dict.fromkeys("AW", Arrays),
    "E": _read_entries,
}
_WRITERS: dict[str, Callable[[Any, Any], None]] = {
    "i": lambda value, result: setattr(value, "integer", result),
    "d": lambda value, result: setattr(value, "real", result),
    "s": _write_text,
    "T": lambda value, result: setattr(value, "pointer", new_tensor(result)),
}


@functools.lru_cache(maxsize=None)
def _route(name: Any, signature: Any) -> tuple[Any, ...]:
    """Both are C string constants, so their addresses identify them."""
    arguments, _, result = arrays.text(signature).replace("#", "").partition(">")
    readers = [(index, _READERS[code]) for index, code in enumerate(arguments)]
    function = _entries[ffi.string(name)]
    if arguments.startswith("M") and function not in _locking:
        function = functools.partial(_between_steps, function)
    return function, readers, _WRITERS.get(result), arguments.startswith(("M", "R"))


def locks_for_itself(function: Callable[..., Any]) -> Callable[..., Any]:
    """For an entry that needs its model alone. Any other shares the model's `weights`."""
    _locking.add(function)
    return function


def _between_steps(function: Callable[..., Any], model: Any, *arguments: Any) -> Any:
    with model.weights:
        return function(model, *arguments)


def _reverses(arguments: list[Any]) -> bool:
    """Whether the call is on the caller's arrays, of a model that reverses their axes."""
    if not any(isinstance(argument, Arrays) for argument in arguments):
        return False
    options = getattr(getattr(arguments[0], "model", arguments[0]), "options", None)
    return bool(options and options.reversed_axes)


def _dispatch(name: Any, signature: Any, values: Any, stream: Any) -> int:
    arguments: list[Any] = []
    on_model = False
    try:
        function, readers, writer, on_model = _route(name, signature)
        arguments = [read(values[index]) for index, read in readers]
        if stream:
            with cuda.on_stream(stream.integer, int(ffi.cast("uintptr_t", stream.pointer))):
                result = function(*arguments)
        else:
            result = function(*arguments)
        if writer:
            writer(values[len(readers)], result)
    except BaseException as caught:
        error = as_error(caught, arguments[0].name if on_model and arguments else "")
        text = places.with_axes_reversed(str(error)) if _reverses(arguments) else str(error)
        message = text.encode(errors="backslashreplace").replace(b"\0", b"\\0")
        return lib.ferrule_internal_fail(error.status, message)
    return lib.FERRULE_OK


def connect() -> None:
    # Should even the handler above fail, the caller must not read that as success.
    ffi.def_extern(name="dispatch", error=Status.RUNTIME)(_dispatch)
    lib.ferrule_internal_connect(lib.dispatch)
