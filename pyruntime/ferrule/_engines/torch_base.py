"""What all engines that compute with torch share: preparing inputs, and explaining failures."""

from __future__ import annotations

import abc
import functools
import re
from dataclasses import dataclass, field
from typing import Any, Callable, Collection, Mapping, Protocol

import numpy as np
import torch

from ferrule._base import profile
from ferrule._base.errors import Error, Status, describe, listing
from ferrule._engines import Engine, Trainable, attributes, input_copies
from ferrule._engines.attributes import ByPath, Slot
from ferrule._host import imports
from ferrule._torch import literals
from ferrule._torch.trees import tree_flatten
from ferrule._values import random_streams
from ferrule._values.arrays import Value, address, cast_real, dtype_name, is_real, to_torch
from ferrule._values.fills import Fills
from ferrule._values.flat import Inputs, Results, flatten
from ferrule._values.random_streams import NOISE_KEY


class Binder(Protocol):
    def bind(self, inputs: Inputs) -> list[Any]:
        """The arguments of the method's function."""


@dataclass
class Method:
    function: Callable[..., Any]
    signature: Binder
    #: It may write to an input or keep one, so it gets copies.
    touches_inputs: bool = True
    keeps_state: bool = False
    draws: bool = False
    #: A result may share memory with an attribute.
    returns_attributes: bool = False
    #: The same function with the same bits on every call, if `function` may be optimised later.
    unoptimised: Callable[..., Any] | None = None
    #: Optimising it changes no bits, unless gradients are tracked.
    may_optimise: bool = True
    #: It may set requires_grad on an input, so each call needs tensor objects of its own.
    marks_inputs: bool = True
    #: The real kind to convert inputs to ("" for none), by the dtypes that calls have come with.
    conversions: dict[tuple[Any, ...], str] = field(default_factory=dict)


class TorchEngine(Engine):
    """Runs the methods of a module, on the CPU or on CUDA."""

    name = "torch"
    #: Its signatures convert inputs to the right real kind, so none need be tried.
    declares_dtypes = False

    def __init__(self, module: torch.nn.Module, device: str) -> None:
        self.module = module
        self.device = device
        self._methods: dict[str, Method] = {}
        self._is_trained = False
        self._fills: Fills | None = None
        #: The parameters that were saved without requires_grad.
        self.fixed_weights = {name for name, p in module.named_parameters() if not p.requires_grad}
        self.disable_parameter_gradients()

    @abc.abstractmethod
    def find_method(self, name: str) -> Method:
        """Look the method up and analyse it. The result is kept."""

    def method(self, name: str) -> Method:
        return self._methods.get(name) or self._methods.setdefault(name, self.find_method(name))

    def writes_inputs(self) -> bool:
        return self.method("forward").touches_inputs

    def keeps_state(self, method: str = "forward") -> bool:
        return self.method(method).keeps_state

    def set_weights(self, weights: Mapping[str, Value]) -> None:
        own = self.module.state_dict()
        for name, value in weights.items():
            if name not in own or own[name].shape != tuple(value.shape):
                raise Error(Status.KEY, f'it has no weight "{name}" of that shape. Check its name.')
        for name, value in weights.items():
            own[name].copy_(to_torch(value))

    def _slots(self) -> list[Slot]:
        """The attributes in `get_state`."""
        return []

    def get_views(self) -> dict[str, Any]:
        return attributes.find_views(self._slots())

    def set_views(self, views: Mapping[str, Any]) -> None:
        attributes.make_views(self._slots(), views)

    def _trained_slots(self) -> list[Slot]:
        """All that training may change."""
        named = (*self.module.named_parameters(), *self.module.named_buffers())
        return [(path, ByPath(self.module), path) for path, x in named if attributes.is_plain(x)]

    def read_weights(self) -> dict[str, Any]:
        """A copy of all that training may change, but for the state."""
        state = {path for path, _, _ in self._slots()}
        return attributes.read(slot for slot in self._trained_slots() if slot[0] not in state)

    def assign_weights(self, weights: Mapping[str, Any]) -> None:
        """Some of those that `read_weights` gave."""
        for path, owner, name in (slot for slot in self._trained_slots() if slot[0] in weights):
            held, value = owner.getattr(name), attributes.copy_state(weights[path], self.device)
            if attributes.can_hold(held, value):
                held.detach().copy_(value)
            elif isinstance(held, torch.nn.Parameter):
                held.data = value
            else:
                owner.setattr(name, value)

    def trainable(self) -> Trainable:
        return Trainable(self, lambda inputs: TorchEngine.run(self, "forward", inputs, None))

    def outdate(self, weights: bool) -> None:
        self._is_trained |= weights
        self._fills = None

    @functools.cached_property
    def _literals(self) -> list[Any] | None:
        """The constants in its code, or None if that compares no tensors."""
        return None

    def fills(self) -> Fills | None:
        if self._fills is None and self._literals is not None:
            values = (*self._literals, *literals.in_attributes(self.module))
            self._fills = Fills(literals.numbers(values))
        return self._fills

    def disable_parameter_gradients(self) -> None:
        # Not no_grad: potentials differentiate inside forward. This keeps other models graph-free.
        for tensor in (*self.module.parameters(), *self.module.buffers()):
            if not tensor.is_leaf:
                tensor.detach_()
            else:
                tensor.requires_grad_(False)

    def run(self, method: str, inputs: Inputs, wanted: Collection[str] | None) -> Results:
        target = self.method(method)
        if any(key == NOISE_KEY for key, _ in inputs) and self._would_ignore_noise_key(method):
            raise Error(
                Status.ENGINE,
                f"this call runs on the {self.name} engine, and only the native engine can draw "
                f'by `{NOISE_KEY}`. Load it with engine="native" to see what is in the way.',
            )
        dtypes = tuple([getattr(value, "dtype", None) for _, value in inputs])
        conversion = target.conversions.get(dtypes)
        if conversion is not None:
            return self._call(target, inputs, conversion)
        *attempts, last = self._conversions_to_try(inputs)
        undo = self.snapshot(method) if attempts and target.keeps_state else lambda: None
        draw_again = random_streams.bookmark()
        for conversion in attempts:
            try:
                results = self._call(target, inputs, conversion)
                break
            except Error as error:
                if not re.search(r"dtype|[Ss]calar ?[Tt]ype|Double|Float|double|Half", str(error)):
                    raise
                undo()
                draw_again()
        else:
            conversion, results = last, self._call(target, inputs, last)
        target.conversions[dtypes] = conversion
        return results

    @abc.abstractmethod
    def _would_ignore_noise_key(self, method: str) -> bool:
        """Whether the method may draw, and has no input of its own by that name."""

    def _conversions_to_try(self, inputs: Inputs) -> list[str]:
        """Inputs are converted only if torch refuses them: a real32 1e20 is not the real64 one."""
        if self.declares_dtypes:
            return [""]
        given = {dtype_name(v.dtype) for _, v in inputs if v is not None and is_real(v)}
        own = {dtype_name(x.dtype) for x in (*self.module.parameters(), *self.module.buffers())}
        halves = [kind for kind in ("float16", "bfloat16") if kind in own]
        wide = ("float32", "float64") if "float16" in given else ("float64", "float32")
        return ["", *(kind for kind in (*wide, *halves) if given - {kind})]

    def arguments(self, method: str, inputs: Inputs) -> list[Any]:
        """What `run` passes to the method. With new dtypes, only running it shows that."""
        target = self.method(method)
        dtypes = tuple([getattr(value, "dtype", None) for _, value in inputs])
        if dtypes not in target.conversions:
            self.run(method, inputs, None)
        return self._bind(target, inputs, target.conversions[dtypes])

    def _bind(self, target: Method, inputs: Inputs, conversion: str) -> list[Any]:
        prepared: Inputs = [
            (key, None if value is None else self._prepare(value, target, conversion, index))
            for index, (key, value) in enumerate(inputs)
        ]
        if conversion == "float64" and (fills := self.fills()):
            given = [value for _, value in inputs]
            prepared = [
                (key, None if wide is None else fills.restored(value, wide, given))
                for value, (key, wide) in zip(given, prepared)
            ]
        if target.touches_inputs:
            input_copies.note(prepared)
        return target.signature.bind(prepared)

    def _call(self, target: Method, inputs: Inputs, conversion: str) -> Results:
        is_tracked = any(getattr(value, "requires_grad", False) for _, value in inputs)
        return self._invoke(target, inputs, self._bind(target, inputs, conversion), is_tracked)

    def repeater(
        self, method: str, inputs: Inputs, wanted: Collection[str] | None
    ) -> Callable[[], Results] | None:
        target = self.method(method)
        if target.touches_inputs or target.marks_inputs or self.device != "cpu":
            return None
        conversion = target.conversions[tuple(value.dtype for _, value in inputs)]
        for _, value in inputs:
            converts = conversion not in ("", dtype_name(value.dtype)) and is_real(value)
            if converts or not isinstance(value, np.ndarray) or not value.flags.carray:
                return None
        tensors: Inputs = [(key, torch.from_numpy(value)) for key, value in inputs]
        arguments = target.signature.bind(tensors)
        # An input that became a number was read at that moment.
        passed = set(map(id, tree_flatten(arguments)[0]))
        if not all(id(tensor) in passed for _, tensor in tensors):
            return None
        return functools.partial(self._invoke, target, inputs, arguments)

    def _invoke(
        self, target: Method, inputs: Inputs, arguments: list[Any], is_tracked: bool = False
    ) -> Results:
        imports.keep_call_threads()
        function = target.function
        if target.unoptimised and (is_tracked or self._is_trained or not target.may_optimise):
            function = target.unoptimised
        try:
            if torch.is_grad_enabled():
                returned = function(*arguments)
            else:
                with torch.enable_grad():
                    returned = function(*arguments)
        except Error:
            raise
        except Exception as error:
            raise _explain(error, inputs) from error
        results = flatten(returned)
        if target.keeps_state or target.returns_attributes:
            # A later call may change these in place, and the caller must not change the model.
            return {key: to_torch(value).clone() for key, value in results.items()}
        return results

    def _prepare(self, value: Value, target: Method, conversion: str, index: int) -> torch.Tensor:
        """A contiguous tensor on the device, which the method may do with as it will."""
        given = value
        if conversion and is_real(value):
            value = cast_real(value, conversion, f"input {index + 1}")
        must_copy = target.touches_inputs and value is given
        if isinstance(value, np.ndarray):
            tensor = torch.from_numpy(
                value.copy() if must_copy or not value.flags.carray else value
            )
        else:
            tensor = value.contiguous()
            if must_copy and tensor is value:
                tensor = value.clone()
        if self.device != "cpu" or tensor.is_cuda:
            tensor = tensor.to(self.device)
        if profile.enabled and tensor.data_ptr() != address(given):
            profile.count_copy(tensor)
        return tensor


def _explain(error: Exception, inputs: Inputs) -> Error:
    """torch's message with the cause first: TorchScript puts pages of traceback before it."""
    text = describe(error)
    causes = list(re.finditer(r"^[\w.]*(?:Error|Exception): (?!The following op)", text, re.M))
    cause = text[causes[-1].start() :] if causes else text
    missing = re.match(r"(?:RuntimeError: )?KeyError: '?(.*?)'?$", cause)
    if missing:
        keys = listing(key for key, _ in inputs if key is not None)
        return Error(
            Status.KEY,
            f'it needs an input with the key "{missing[1]}", but got {keys}. Add that one.',
        )
    given = "; ".join(
        f"{key or index + 1}: {'None' if v is None else f'{dtype_name(v.dtype)} {list(v.shape)}'}"
        for index, (key, v) in enumerate(inputs)
    )
    places = re.findall(r'File "(.*?)", line (\d+)', text)
    place = " at {}:{}".format(*places[-1]) if places else ""
    return Error(
        Status.MODEL,
        f"the model failed{place}: {cause.rstrip('.')}. Check its inputs, which in torch's axis "
        f"order are ({given}).",
    )
