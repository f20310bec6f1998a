"""The arguments of a call, and what compilation fixes about them."""

from __future__ import annotations

import inspect
from typing import Any, Callable, Mapping

import numpy as np
import torch

from ferrule._base.errors import Status
from ferrule._values import batching
from ferrule._values.arrays import dtype_name
from ferrule.poptorch import _trees
from ferrule.poptorch._errors import Error, Invalid, translated

_Parameter = inspect.Parameter


def signature_of(model: Any) -> inspect.Signature:
    if not isinstance(model, torch.jit.ScriptModule):
        return inspect.signature(model.forward)
    method: Any = model.forward
    return inspect.Signature(
        [
            _Parameter(
                formal.name,
                _Parameter.POSITIONAL_OR_KEYWORD,
                default=formal.default_value if formal.has_default_value() else _Parameter.empty,
            )
            for formal in method.schema.arguments[1:]
        ]
    )


def narrowed(tensor: torch.Tensor, what: str) -> torch.Tensor:
    """In an IPU's types. What does not fit is an error."""
    dtype = batching.narrow_dtype(dtype_name(tensor.dtype))
    with translated():
        return batching.cast(tensor.detach(), dtype, what)


def to_device(tensor: torch.Tensor, device: str, what: str) -> torch.Tensor:
    """A copy. Integers must fit int32, but keep their type, as torch's indices need int64."""
    narrow = narrowed(tensor, what)
    return (narrow if narrow.is_floating_point() else tensor.detach()).to(device, copy=True)


class Call:
    def __init__(
        self, signature: inspect.Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        self.signature = signature
        try:
            self._arguments = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise Invalid(f"the call does not fit forward{signature}: {error}.") from None
        leaves = _trees.leaves(self._arguments)
        self.tensors = {p: leaf for p, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}
        #: What no later call may change. Passing a default is the same as leaving it out.
        self.form = {path: _describe(path, leaf) for path, leaf in leaves.items()}
        for name, value in self._arguments.items():
            default = signature.parameters[name].default
            if default is not _Parameter.empty and _is_same_constant(value, default):
                self.form = {path: text for path, text in self.form.items() if path[0] != name}

    def tensor_defaults(self) -> dict[str, torch.Tensor]:
        parameters = self.signature.parameters.items()
        return {name: p.default for name, p in parameters if isinstance(p.default, torch.Tensor)}

    def check_form(self, compiled: Mapping[_trees.Path, str]) -> None:
        """A tensor that is a parameter's default is an input, which any call may give or not."""
        for name, default in self.tensor_defaults().items():
            own, described = (name,), _describe((name,), default)
            if name in self._arguments and not any(path[0] == name for path in compiled):
                compiled = {**compiled, own: described}
            elif name not in self._arguments and own in compiled:
                self._arguments[name] = self.tensors[own] = default
                self.form[own] = described
        for path in {**compiled, **self.form}:
            found, expected = self.form.get(path, "left out"), compiled.get(path, "left out")
            if found != expected:
                raise Error(
                    f'the argument "{_trees.name_of(path)}" is {found}, but it was {expected} when '
                    "the model was compiled. Keep shapes, types and all arguments that are not "
                    "tensors the same, or wrap the model again.",
                    Status.SHAPE,
                )

    def apply(self, function: Callable[..., Any], tensors: Mapping[_trees.Path, Any]) -> Any:
        """Call `function` with these tensors in place of the caller's."""
        bound = self.signature.bind_partial()
        bound.arguments.update(_trees.with_tensors(self._arguments, tensors))
        return function(*bound.args, **bound.kwargs)

    def anchor_names(self) -> dict[_trees.Path, str]:
        """As `ferrule.export` gives them: the entries of a lone dict go by their keys alone."""
        dicts = [name for name, value in self._arguments.items() if isinstance(value, Mapping)]
        names = {p: _trees.name_of(p[1:] if dicts == [p[0]] else p) for p in self.tensors}
        if len(set(names.values())) < len(names):
            return {path: ".".join(map(str, path)) for path in self.tensors}
        return names


def _is_same_constant(value: Any, default: Any) -> bool:
    return not _trees.tensors(value) and repr(value) == repr(default)


def _describe(path: _trees.Path, leaf: Any) -> str:
    if isinstance(leaf, torch.Tensor):
        return f"{dtype_name(leaf.dtype)} of shape {list(leaf.shape)}"
    members = getattr(leaf, "__dict__", {}).values()
    if isinstance(leaf, np.ndarray) or any(isinstance(m, torch.Tensor) for m in members):
        raise Invalid(
            f'the argument "{_trees.name_of(path)}" is a {type(leaf).__name__}, which cannot be '
            "split into micro-batches. Pass tensors, or use poptorch.registerCustomArgParser."
        )
    return repr(leaf)
