"""torch's operators as its dispatcher and `torch.fx` show them."""

import functools
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class DispatchMode(TorchDispatchMode):
    """Sees every operator in `__torch_dispatch__`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would import its compiler, which takes seconds.


def schema_of(operator: Any) -> Any:
    """None for a target that is no operator of torch's, such as `operator.getitem`."""
    return getattr(operator, "_schema", None)


def runs_subgraphs(operator: Any) -> bool:
    """As `cond` and `while_loop` do."""
    return isinstance(operator, getattr(torch._ops, "HigherOrderOperator", ()))  # from torch 2.1


def is_custom(operator: Any) -> bool:
    schema = schema_of(operator)
    return schema is not None and not schema.name.startswith(("aten::", "prims::", "quantized::"))


@functools.lru_cache(maxsize=None)
def is_autocast(name: str) -> bool:
    """Whether `torch.autocast` on the CPU converts the arguments of this ATen operator."""
    known = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCPU")
    return any(each.partition(".")[0] == f"aten::{name}" for each in known)
