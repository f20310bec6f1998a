"""Nested tuples, lists and dicts, as torch takes them apart."""

from typing import Any

from torch.utils import _pytree
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

__all__ = ["read_spec", "tree_flatten", "tree_map", "tree_unflatten"]


def read_spec(text: str) -> Any:
    """What `tree_unflatten` takes, from its serialised form."""
    return _pytree.treespec_loads(text)
