"""A TorchScript module as a plain one, which is all that `torch.export` takes."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from ferrule._engines.inductor.script import Interpreter
from ferrule._torch import jit
from ferrule._torch.trees import tree_map


class _Shared:
    """Holds what belongs to the TorchScript module, and must not be copied with the plain one."""

    def __init__(self, script: Any, root: Any) -> None:
        self.attributes = jit.compiled(script)
        named = (*root.named_parameters(), *root.named_buffers())
        self.paths = {tensor.data_ptr(): path for path, tensor in named if tensor.numel()}

    def __deepcopy__(self, memo: Any) -> _Shared:
        return self


class _Part(torch.nn.Module):
    """Has copies of a submodule's weights, under the same names."""

    def __init__(self, script: Any, root: Any) -> None:
        super().__init__()
        self._ferrule_shared = _Shared(script, root)
        for name, weight in script.named_parameters(recurse=False):
            self.register_parameter(
                name, torch.nn.Parameter(weight.detach().clone(), weight.requires_grad)
            )
        for name, buffer in script.named_buffers(recurse=False):
            self.register_buffer(name, buffer.detach().clone())
        for name, child in script.named_children():
            self.add_module(name, _Part(child, root))


class _Owner:
    """What the interpreter reads a part's attributes from."""

    def __init__(self, part: Any, root: Any) -> None:
        self._part, self._root = part, root

    def getattr(self, name: str) -> Any:
        child = dict(self._part.named_children()).get(name)
        if child is not None:
            return _Owner(child, self._root)
        return tree_map(self._own, self._part._ferrule_shared.attributes.getattr(name))

    def _own(self, value: Any) -> Any:
        """Also for a weight that is tied to another, or listed again as a recurrent layer's are."""
        if not isinstance(value, torch.Tensor):
            return value
        path = self._part._ferrule_shared.paths.get(value.data_ptr())
        parent, _, name = (path or "").rpartition(".")
        own = path and getattr(self._root.get_submodule(parent), name)
        return own if path and own.shape == value.shape else value.cpu()


def as_plain_module(script: Any) -> torch.nn.Module:
    method = jit.method(script)
    graph, formals = method.inlined_graph, method.schema.arguments[1:]
    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    parameters = [
        inspect.Parameter(
            a.name, kind, default=a.default_value if a.has_default_value() else required
        )
        for a in formals
    ]
    signature = inspect.Signature([inspect.Parameter("self", kind), *parameters])

    def forward(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        self, *values = bound.args
        return Interpreter(_Owner(self, self), graph)(*values)

    forward.__signature__ = signature  # type: ignore[attr-defined]
    return type(script.original_name, (_Part,), {"forward": forward})(script, script)
