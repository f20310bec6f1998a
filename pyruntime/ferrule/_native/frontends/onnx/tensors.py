"""ONNX's element types, and its tensors as nodes."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ferrule._native.builders.dtypes import HELD, in_graph
from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Graph, Node


def dtype_of(code: int) -> str:
    is_known = code != TensorProto.UNDEFINED and code in TensorProto.DataType.values()
    dtype = helper.tensor_dtype_to_np_dtype(code).name if is_known else "unknown"
    if dtype not in HELD:
        raise NotLowerable(f"it has {'string' if dtype == 'object' else dtype} values")
    return dtype


def code_of(dtype: str) -> int:
    if dtype == "bfloat16":  # NumPy itself lacks it.
        return TensorProto.BFLOAT16
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def held_dtype(code: int) -> str:
    """The dtype in which the graph holds that type."""
    return in_graph(dtype_of(code))


def constant(graph: Graph, tensor: TensorProto) -> Node:
    return graph.constant(values_of(tensor))


def values_of(tensor: TensorProto) -> np.ndarray:
    """In the graph's dtype."""
    dtype = held_dtype(tensor.data_type)
    return numpy_helper.to_array(tensor).astype(dtype, copy=False)
