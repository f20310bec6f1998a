"""Annotations that place work on IPUs. They are checked and recorded, and change no result."""

from __future__ import annotations

import functools
import textwrap
from typing import Any, Callable, Mapping, Sequence

import torch

from ferrule._torch import modules
from ferrule.poptorch import _context
from ferrule.poptorch._errors import (
    Error,
    Invalid,
    integer,
    logger,
    of_type,
    proportion,
    warn_of_rule,
)
from ferrule.poptorch._strategies import Strategy
from ferrule.poptorch.enums import MultiConvPlanType


class Placement:
    """The annotations that one run of a model meets."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        self._blocks: dict[str, dict[str, int]] = {}
        self._notes: list[dict[str, Any]] = []
        self._automatic: dict[object, str] = {}
        self.next_id = 0
        self.in_multi_conv = self.is_between_blocks = False
        self._broken_rules: set[str] = set()

    def begin_block(self, user_id: str | None, ipu_id: int | None, owner: object = None) -> None:
        """A block without an id gets the next number, which its `owner` then keeps."""
        self.is_between_blocks = False
        if user_id is None:
            if owner is None or owner not in self._automatic:
                self._automatic[owner] = str(self.next_id)
                self.next_id += 1
            user_id = self._automatic[owner]
        earlier = [place for block, place in self._blocks.items() if block != user_id]
        place = self._strategy._place(user_id, ipu_id, earlier)
        if self._blocks.setdefault(user_id, place)["ipu"] != place["ipu"] and ipu_id is not None:
            self._blocks[f"{user_id}@{ipu_id}"] = place

    def note(self, kind: str, **details: Any) -> None:
        if {"type": kind, **details} not in self._notes:
            self._notes.append({"type": kind, **details})

    def warn_once(self, rule: str, remedy: str) -> None:
        if rule not in self._broken_rules:
            self._broken_rules.add(rule)
            warn_of_rule(rule, remedy)

    def meet_operator(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        # The executor itself copies what each submodule returns.
        if self.is_between_blocks and name not in ("detach", "clone"):
            self.warn_once("after a Block has ended, all work must be in another", "Put it in one.")
        if name == "one_hot":
            width = args[1] if len(args) > 1 else kwargs.get("num_classes", -1)
            if isinstance(width, torch.Tensor) or width == -1:
                self.warn_once("one_hot needs a constant width", "Pass a number as num_classes.")

    def describe(self, replicas: int, rounds_up: bool) -> dict[str, Any]:
        used = 1 + max((place["ipu"] for place in self._blocks.values()), default=0)
        whole = 1 << (used - 1).bit_length()
        if whole != used and not rounds_up:
            logger.warning(
                "The model uses %d IPUs, but hardware comes in powers of two: an IPU would need "
                "Options.autoRoundNumIPUs(True).",
                used,
            )
        return {
            "ipus": (whole if rounds_up else used) * replicas,
            "strategy": self._strategy._describe(),
            "blocks": self._blocks,
            "annotations": self._notes,
        }


def note(kind: str, **details: Any) -> None:
    placement = _context.placement()
    if placement:
        placement.note(kind, **details)


class Block:
    """A context whose operations form a block."""

    def __init__(self, user_id: str | None = None, ipu_id: int | None = None) -> None:
        self._user_id = None if user_id is None else str(of_type("user_id", user_id, str, int))
        self._ipu_id = None if ipu_id is None else integer("ipu_id", ipu_id, 0)

    @staticmethod
    def useAutoId() -> None:
        """Number the blocks that have no id from "0" again."""
        placement = _context.placement()
        if placement:
            placement.next_id = 0

    @staticmethod
    def start(user_id: str | None = None, ipu_id: int | None = None) -> None:
        """Begin a block that lasts until the next one."""
        Block(user_id, ipu_id)._begin()

    def _begin(self, owner: object = None) -> None:
        placement = _context.placement()
        if placement:
            placement.begin_block(self._user_id, self._ipu_id, owner)

    def __enter__(self) -> None:
        self._begin()

    def __exit__(self, *exception: object) -> None:
        placement = _context.placement()
        if placement:
            placement.is_between_blocks = True


class _BlockHook(Block):
    def __call__(self, module: torch.nn.Module, inputs: Any) -> None:
        self._begin(self)


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def _block_hooks(module: torch.nn.Module) -> list[int]:
    hooks = modules.forward_pre_hooks(module)
    return [key for key, hook in hooks.items() if isinstance(hook, _BlockHook)]


def BeginBlock(
    layer_to_call: Any, user_id: str | None = None, ipu_id: int | None = None
) -> torch.nn.Module:
    """Make a block begin at this module, which is changed in place and returned."""
    if not callable(layer_to_call):
        raise Invalid(f"BeginBlock got a {type(layer_to_call).__name__}. Pass a module.")
    is_module = isinstance(layer_to_call, torch.nn.Module)
    module = layer_to_call if is_module else _Function(layer_to_call)
    if _block_hooks(module):
        raise Error("a block already begins at this module. Call poptorch.removeBlocks first.")
    module.register_forward_pre_hook(_BlockHook(user_id, ipu_id))
    return module


def removeBlocks(module: torch.nn.Module) -> None:
    """Undo `BeginBlock` on this module and all inside it."""
    for member in of_type("module", module, torch.nn.Module).modules():
        for key in _block_hooks(member):
            del modules.forward_pre_hooks(member)[key]


def module_repr(module: torch.nn.Module) -> str:
    """Like `repr`, with each `BeginBlock` before the module at which it begins."""
    hooks = modules.forward_pre_hooks(module)
    blocks = [hooks[key] for key in _block_hooks(module)]
    start = "".join(f"BeginBlock(user_id={b._user_id}, ipu_id={b._ipu_id}) " for b in blocks)
    children = [f"({name}): {module_repr(child)}" for name, child in module.named_children()]
    if not children:
        return start + repr(module)
    body = textwrap.indent("\n".join([*module.extra_repr().splitlines(), *children]), "  ")
    return f"{start}{type(module).__name__}(\n{body}\n)"


def BlockFunction(user_id: str | None = None, ipu_id: int | None = None) -> Callable[[Any], Any]:
    """A decorator that runs a function in a `Block`."""
    block = Block(user_id, ipu_id)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def in_block(*args: Any, **kwargs: Any) -> Any:
            with block:
                return function(*args, **kwargs)

        return in_block

    return decorate


class NameScope:
    """A context that names its operations for Graphcore's profiler."""

    def __init__(self, name: str) -> None:
        self.name = of_type("name", name, str)

    def __enter__(self) -> None:
        note("NameScope", name=self.name)

    def __exit__(self, *exception: object) -> None:
        pass


class MultiConv:
    """A context whose convolutions an IPU would plan together."""

    def __init__(self) -> None:
        self._settings: dict[str, Any] = {}

    def _set(self, name: str, value: Any, check: Callable[[str, Any], Any]) -> MultiConv:
        """`value` is one for all convolutions, or a sequence with one for each."""
        values = value if isinstance(value, (list, tuple)) else [value]
        self._settings[name] = [check(name, each) for each in values if value is not None]
        return self

    def availableMemoryProportions(self, value: Any) -> MultiConv:
        return self._set("availableMemoryProportions", value, proportion)

    def partialsTypes(self, value: Any) -> MultiConv:
        return self._set("partialsTypes", value, partials_name)

    def enableConvDithering(self, value: Any) -> MultiConv:
        return self._set("enableConvDithering", value, lambda name, on: of_type(name, on, bool))

    def planType(self, value: MultiConvPlanType | None) -> MultiConv:
        return self._set("planType", value, lambda n, v: of_type(n, v, MultiConvPlanType).name)

    def perConvReservedTiles(self, value: int) -> MultiConv:
        return self._set("perConvReservedTiles", value, lambda name, n: integer(name, n, 0))

    def cycleBackOff(self, value: float) -> MultiConv:
        return self._set("cycleBackOff", value, proportion)

    def __enter__(self) -> None:
        placement = _context.placement()
        if placement:
            if placement.in_multi_conv:
                raise Error("a MultiConv is inside another one. Use them one after the other.")
            placement.in_multi_conv = True
            placement.note("MultiConv", **self._settings)

    def __exit__(self, *exception: object) -> None:
        placement = _context.placement()
        if placement:
            placement.in_multi_conv = False


def partials_name(name: str, dtype: torch.dtype) -> str:
    if dtype not in (torch.float32, torch.float16):
        raise Invalid(f"{name} is {dtype!r}. Pass torch.float or torch.half.")
    return "float" if dtype is torch.float32 else "half"
