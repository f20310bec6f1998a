"""TorchScript modules. torch 2.16 dropped the entry points from `torch.jit`, but not its parts.

A later one may drop those too, so each is looked up only when it is used.
"""

from __future__ import annotations

import contextlib
import importlib
from typing import Any, Collection, ContextManager

import torch

from ferrule._base.errors import Error, Status
from ferrule._host import imports

HOMES = {"load": "_serialization", "save": "_serialization", "script": "_script", "trace": "_trace"}

if imports.embedded and hasattr(torch._C, "_jit_set_fusion_strategy"):
    # Where torch fuses kernels, its default compiles anew for each new size.
    torch._C._jit_set_fusion_strategy([("DYNAMIC", 10)])


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(name)
    try:
        return getattr(importlib.import_module(f"torch.jit.{HOMES[name]}"), name)
    except (ImportError, AttributeError) as error:
        raise Error(
            Status.RUNTIME,
            f"torch {torch.__version__} cannot {name} TorchScript. Use torch.export and .pt2 "
            "files, or an older torch.",
        ) from error


def functions_in(content: bytes) -> dict[str, Any]:
    """The functions that a saved module calls, by their full names in Python."""
    private: Any = torch._C
    unit = private.CompilationUnit()
    private.import_ir_module_from_buffer(unit, content, torch.device("cpu"), {}, False)
    return {each.qualified_name.partition(".")[2]: each for each in unit.get_functions()}


def is_script(module: Any) -> bool:
    return any(kind.__name__ == "ScriptModule" for kind in type(module).__mro__)


def unoptimised() -> ContextManager[None]:
    """Has TorchScript run graphs as they are, if this torch has TorchScript."""
    switch = getattr(getattr(torch, "jit", None), "optimized_execution", None)
    return switch(False) if switch else contextlib.nullcontext()


def compiled(module: Any) -> Any:
    """The object that methods get as `self`. It has `hasattr`, `getattr` and `setattr`."""
    return module._c


def method_names(module: Any) -> list[str]:
    return module._c._method_names()


def has_method(module: Any, name: str) -> bool:
    return module._c._has_method(name)


def method(module: Any, name: str = "forward") -> Any:
    """It can be called, and has a `schema` and an `inlined_graph`."""
    return module._c._get_method(name)


def frozen_methods(module: Any, names: Collection[str]) -> dict[str, Any]:
    """Those of a copy of the module, with the attributes folded into their code."""
    frozen = torch._C._freeze_module(module._c, sorted(names))
    methods = {name: frozen._get_method(name) for name in names}
    for function in methods.values():
        torch._C._jit_pass_optimize_frozen_graph(function.graph, True)
    return methods


def attribute_types(module: Any) -> dict[str, str]:
    """Of the attributes that hold data which Python can read: no objects, none of torch's own."""
    concrete: Any = torch._C.ConcreteModuleType.from_jit_type(module._c._type())
    return {
        name: str(declared)
        for name, (declared, _) in sorted(concrete.get_attributes().items())
        if name not in ("training", "_is_full_backward_hook") and "__torch__" not in str(declared)
    }


def remap_devices(module: Any, device: str, only_cuda: bool) -> bool:
    """Rewrite devices in attributes and constants, and say whether any changed.

    Unless `only_cuda`, a call such as `torch.zeros(3)`, which means the CPU, gets the device too.
    """
    target = torch.device(device)

    def is_wrong(value: Any) -> bool:
        baked = isinstance(value, torch.device) and value != target
        return baked and (value.type == "cuda" or not only_cuda)

    changed = False
    for submodule in module.modules():
        owner = submodule._c
        for name, declared in attribute_types(submodule).items():
            if "Device" in declared and is_wrong(owner.getattr(name)):
                owner.setattr(name, target)
                changed = True
        for name in owner._method_names():
            for node in owner._get_method(name).graph.findAllNodes("prim::Constant"):
                if node.output().type().kind() == "DeviceObjType" and is_wrong(
                    node.output().toIValue()
                ):
                    node.s_("value", device)
                    changed = True
            if not only_cuda and target.type != "cpu":
                changed |= _place_factories(owner._get_method(name).graph, target)
    return changed


def _place_factories(graph: Any, device: torch.device) -> bool:
    from ferrule._torch import graphs

    changed = False
    for node in list(graphs.all_nodes(graph)):
        schema, inputs = graphs.schema_of(node), list(node.inputs())
        if schema is None or any(value.type().kind() == "TensorType" for value in inputs):
            continue
        for index, (formal, value) in enumerate(zip(schema.arguments, inputs)):
            if formal.name == "device" and value.node().mustBeNone():
                constant = graph.insertConstant(device)
                constant.node().moveBefore(node)
                node.replaceInput(index, constant)
                changed = True
    return changed
