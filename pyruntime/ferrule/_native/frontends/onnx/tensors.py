"""ONNX's element types, and its tensors as nodes."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Graph, Node
from ferrule._native.ir.node import DTYPES

#: The integers that the graph holds as int64.
NARROW = ("int8", "uint8", "int16", "uint16", "int32", "uint32")


def dtype_of(code: int) -> str:
    is_known = code != TensorProto.UNDEFINED and code in TensorProto.DataType.values()
    dtype = helper.tensor_dtype_to_np_dtype(code).name if is_known else "unknown"
    if dtype not in (*DTYPES, *NARROW):
        raise NotLowerable(f"it has {'string' if dtype == 'object' else dtype} values")
    return dtype


def code_of(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def in_graph(dtype: str) -> str:
    return "int64" if dtype in NARROW else dtype


def constant(graph: Graph, tensor: TensorProto) -> Node:
    dtype = in_graph(dtype_of(tensor.data_type))
    return graph.constant(numpy_helper.to_array(tensor), dtype)


def wrapped(x: Node, dtype: str) -> Node:
    """What is left of int64 values in a narrower integer."""
    limits = np.iinfo(dtype)
    return ((x - limits.min) & (limits.max - limits.min)) + limits.min
