"""The insides of plain modules, tensors, optimisers and data loaders."""

from __future__ import annotations

import copy
from typing import Any

import torch

_TORCH_OWN = frozenset(vars(torch.nn.Module())) | {"_flat_weights", "_flat_weight_refs"}


def own_attributes(module: torch.nn.Module) -> dict[str, Any]:
    """Its buffers and plain attributes, without those in which torch keeps its books."""
    every = {**module._buffers, **vars(module)}
    return {name: value for name, value in every.items() if name not in _TORCH_OWN}


def tensor_tables(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """The very dicts that hold its own parameters and its own buffers."""
    return module._parameters, module._buffers


def has_child(module: torch.nn.Module, name: str) -> bool:
    return name in module._modules


def forward_pre_hooks(module: torch.nn.Module) -> dict[int, Any]:
    """The very dict that holds them."""
    return module._forward_pre_hooks


def keeps_statistics(module: torch.nn.Module) -> bool:
    """Whether it is a batch norm or an instance norm."""
    return isinstance(module, torch.nn.modules.batchnorm._NormBase)


def write_count(tensor: torch.Tensor) -> int:
    """It grows with each write in place that autograd sees."""
    return tensor._version


def note_step(optimizer: Any) -> None:
    """Keep a scheduler from warning that there was no step. Older torches read the count."""
    optimizer._opt_called = True
    optimizer._step_count = getattr(optimizer, "_step_count", 0) + 1


def stop_workers(loader: Any) -> None:
    iterator, loader._iterator = loader._iterator, None
    if iterator is not None:
        iterator._shutdown_workers()


def shut_down(group: Any) -> None:
    """A process group. Older torches have this under a private name, or only as the destructor."""
    end = getattr(group, "shutdown", None) or getattr(group, "_shutdown", None)
    if end:
        end()


def without_export_checks(program: Any) -> torch.nn.Module:
    """A `torch.export` program as a module that can be traced, and that shares its tensors."""
    checked = program.module()
    graph = copy.deepcopy(checked.graph)
    for node in list(graph.nodes):
        if node.op == "call_module" and node.target == "_guards_fn":
            graph.erase_node(node)
        elif node.target is torch.ops.aten.sym_size.int:  # A trace would take it for a constant.
            node.op, node.target = "call_method", "size"
    return torch.fx.GraphModule(checked, graph)
