"""Changes to a model that let ONNX Runtime run it as the standard says, or serve as its
reference."""

from __future__ import annotations

import functools
from typing import Any, Callable

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner, numpy_helper

from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.onnx import WIDENED
from ferrule._native.frontends.onnx.scope import (
    all_nodes,
    name_of,
    needed_nodes,
    subgraphs,
)
from ferrule._native.frontends.onnx.tensors import code_of
from ferrule._native.ir import REALS

#: The operator that stands for standard noise in float64, of the shape that it is given.
NOISE = "ferrule.Noise"

_RANDOM = frozenset(
    ["RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli"]
)

#: An array whose rank only the call can tell is resized as one with so many axes.
_MOST_RESIZED_AXES = 8
_ROUNDINGS = {
    "round_prefer_floor": ("Ceil", -0.5),
    "round_prefer_ceil": ("Floor", 0.5),
    "floor": ("Floor", 0),
    "ceil": ("Ceil", 0),
}


class _Writer:
    """Writes the nodes that take the place of one."""

    def __init__(self, node: onnx.NodeProto, dtypes: dict[str, int]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.node, self.result, self._dtypes = node, next(iter(node.output), ""), dtypes

    @functools.cached_property
    def given(self) -> dict[str, Any]:
        return {each.name: helper.get_attribute_value(each) for each in self.node.attribute}

    def add(self, kind: str, *inputs: Any, result: str = "", **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        result = result or f"{self.result}.ferrule{len(self.nodes)}"
        domain, _, kind = kind.rpartition(".")
        self.nodes.append(helper.make_node(kind, names, [result], domain=domain, **attributes))
        return result

    def constant(self, value: Any, dtype: str = "float64") -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def noise(self, distribution: str) -> str:
        is_like = bool(self.node.input)
        shape = (
            self.add("Shape", self.node.input[0])
            if is_like
            else self.constant(self.given["shape"], "int64")
        )
        return self.add(NOISE, shape, distribution=distribution)

    def finish(self, value: str) -> None:
        like = self._dtypes.get(self.node.input[0]) if self.node.input else TensorProto.FLOAT
        code = self.given.get("dtype", like)
        if not code:
            raise NotLowerable(f"its {self.node.op_type} gets values of an unknown type")
        self.add("Cast", value, to=code, result=self.result)

    def wide(self, name: str) -> str:
        return self.add("Cast", name, to=TensorProto.DOUBLE)


def _write_draw(writer: _Writer) -> None:
    add, node, given = writer.add, writer.node, writer.given
    if node.op_type == "Dropout":
        rate = writer.wide(node.input[1]) if node.input[1] else 0.5
        rate = add("Mul", rate, writer.wide(node.input[2]))
        mask = "".join(node.output[1:])
        kept = add("Not", add("Less", writer.noise("uniform"), rate), result=mask)
        scale = add("Div", writer.wide(kept), add("Sub", 1, rate))
        writer.finish(add("Mul", writer.wide(node.input[0]), scale))
    elif node.op_type == "Bernoulli":
        writer.finish(add("Less", writer.noise("uniform"), writer.wide(node.input[0])))
    elif "Normal" in node.op_type:
        spread = add("Mul", writer.noise("normal"), given.get("scale", 1))
        writer.finish(add("Add", spread, given.get("mean", 0)))
    else:
        low, high = given.get("low", 0), given.get("high", 1)
        # Rounding to float32 must not reach `high`.
        width = float(np.nextafter(np.float32(high), np.float32(low))) - low
        writer.finish(add("Add", add("Mul", writer.noise("uniform"), width), low))


def standardise_noise(model: onnx.ModelProto) -> dict[str, int]:
    """Makes the draws outside loops and branches from `NOISE`, and numbers them by name."""
    graph = model.graph
    literals = {tensor.name: tensor for tensor in graph.initializer}
    literals.update((n.output[0], n.attribute[0].t) for n in graph.node if n.op_type == "Constant")

    def draws(node: onnx.NodeProto) -> bool:
        if name_of(node) != "Dropout" or not any(node.input[2:]):
            return name_of(node) in _RANDOM
        return node.input[2] not in literals or bool(numpy_helper.to_array(literals[node.input[2]]))

    if not any(map(draws, graph.node)):
        return {}
    typed = onnx.shape_inference.infer_shapes(model).graph
    values = (*typed.input, *typed.value_info, *typed.output)
    dtypes = {each.name: each.type.tensor_type.elem_type for each in values}
    dtypes.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    nodes = []
    for node in needed_nodes(graph.node, [each.name for each in graph.output]):
        writer = _Writer(node, dtypes)
        if draws(node):
            _write_draw(writer)
        nodes += writer.nodes or [node]
    graph.CopyFrom(_with_nodes(graph, nodes))
    names = [node.output[0] for node in graph.node if name_of(node) == NOISE]
    return {name: number for number, name in enumerate(names)}


def _with_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> onnx.GraphProto:
    return helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)


def _write_erfc(writer: _Writer) -> None:
    """Keras writes its GELU with an Erfc, which ONNX does not have."""
    if name_of(writer.node) != "Erfc":
        return
    erf = writer.add("Erf", *writer.node.input)
    writer.add("Sub", writer.add("Cos", writer.add("Sub", erf, erf)), erf, result=writer.result)


def _write_nearest_cells(writer: _Writer, rank: int | None) -> None:
    """ONNX Runtime rounds the ratio of two sizes, and so may put a point in the next cell."""
    add, (x, _, _, wanted), given = writer.add, writer.node.input, writer.given
    transformation = given.get("coordinate_transformation_mode", b"half_pixel").decode()
    rounding = given.get("nearest_mode", b"round_prefer_floor").decode()
    counts, is_widened = wanted, not rank and "axes" not in given
    if is_widened:
        lacking = add("Sub", writer.constant([_MOST_RESIZED_AXES], "int64"), add("Shape", wanted))
        ones = add("Expand", writer.constant([1], "int64"), lacking)
        x = add("Reshape", x, add("Concat", ones, add("Shape", x), axis=0))
        counts = add("Concat", ones, wanted, axis=0)
    extents, counts = writer.wide(add("Shape", x)), writer.wide(counts)
    # Gathering along the last axis is the slowest, so it comes before the others grow.
    *others, last_axis = enumerate(given.get("axes", range(rank or _MOST_RESIZED_AXES)))
    for place, axis in (last_axis, *others):
        old = add("Gather", extents, writer.constant(axis, "int64"))
        new = add("Gather", counts, writer.constant(place, "int64"))
        steps, last, gaps = add("Range", 0, new, 1), add("Sub", old, 1), add("Sub", new, 1)
        if transformation == "align_corners":
            places = add("Div", add("Mul", steps, last), add("Max", gaps, 1))
        else:
            shift = 0.5 * (transformation != "asymmetric")
            places = add("Div", add("Mul", add("Add", steps, shift), old), new)
            places = add("Sub", places, shift * (transformation != "tf_half_pixel_for_nn"))
        if transformation == "pytorch_half_pixel":
            places = add("Mul", places, add("Min", gaps, 1))
        function, nudge = _ROUNDINGS[rounding]
        cells = add("Min", add("Max", add(function, add("Add", places, nudge)), 0), last)
        x = add("Gather", x, add("Cast", cells, to=TensorProto.INT64), axis=axis)
    add("Identity", add("Reshape", x, wanted) if is_widened else x, result=writer.result)


def _takes_nearest_by_sizes(node: onnx.NodeProto) -> bool:
    """With a crop or an aspect ratio to keep, the standard itself places points by a real scale."""
    others = {b"linear", b"cubic", b"tf_crop_and_resize", b"not_larger", b"not_smaller"}
    is_plain = others.isdisjoint(each.s for each in node.attribute)
    return name_of(node) == "Resize" and any(node.input[3:]) and is_plain


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    return inliner.inline_local_functions(model) if model.functions else model


def _graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    """Each comes before those that it holds."""
    return [model.graph, *(g for node in all_nodes(model.graph.node) for g in subgraphs(node))]


def _replace(model: onnx.ModelProto, write: Callable[[_Writer], None]) -> None:
    """A node for which `write` writes nothing stays."""
    for graph in reversed(_graphs(model)):
        nodes = []
        for node in graph.node:
            write(writer := _Writer(node, {}))
            nodes += writer.nodes or [node]
        replaced = onnx.GraphProto(node=nodes)
        graph.ClearField("node")
        graph.MergeFrom(replaced)


def gather_nearest_cells(model: onnx.ModelProto) -> bool:
    """Spells out each `Resize` to the nearest cells of given sizes. True if there was one."""
    if not any(map(_takes_nearest_by_sizes, all_nodes(model.graph.node))):
        return False
    typed = _graphs(onnx.shape_inference.infer_shapes(model, data_prop=True))
    values = (each for g in typed for each in (*g.input, *g.value_info, *g.output))
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in values}

    def write(writer: _Writer) -> None:
        if _takes_nearest_by_sizes(writer.node):
            _write_nearest_cells(writer, ranks.get(writer.node.input[0]))

    _replace(model, write)
    return True


def is_misread(model: onnx.ModelProto) -> bool:
    """Whether `for_runtime` has something to spell out."""
    nodes = all_nodes(model.graph.node)
    return any(name_of(node) == "Erfc" or _takes_nearest_by_sizes(node) for node in nodes)


def widen_unsigned_results(model: onnx.ModelProto) -> bool:
    """No caller has arrays for them. True if there was one."""
    graph, codes = model.graph, {code_of(own): code_of(wide) for own, wide in WIDENED.items()}
    unsigned = [each for each in graph.output if each.type.tensor_type.elem_type in codes]
    for output in unsigned:
        tensor, inner = output.type.tensor_type, f"{output.name}.unsigned"
        tensor.elem_type = codes[tensor.elem_type]
        for names in (side for node in all_nodes(graph.node) for side in (node.input, node.output)):
            names[:] = [inner if name == output.name else name for name in names]
        for value in graph.value_info:
            value.name = inner if value.name == output.name else value.name
        graph.node.append(helper.make_node("Cast", [inner], [output.name], to=tensor.elem_type))
    return bool(unsigned)


def split_transforms(model: onnx.ModelProto) -> bool:
    """What ends a `TreeEnsemble` becomes a node, since ONNX Runtime swaps these two."""
    ends, count = {1: "Softmax", 2: "Sigmoid"}, len(model.graph.node)
    for place, node in reversed(list(enumerate(model.graph.node))):
        code = next((each for each in node.attribute if each.name == "post_transform"), None)
        if node.op_type == "TreeEnsemble" and code and code.i in ends:
            scores = f"{node.output[0]} before its transform"
            end = helper.make_node(ends[code.i], [scores], [node.output[0]])
            node.output[0], code.i = scores, 0
            model.graph.node.insert(place + 1, end)
    return len(model.graph.node) > count


def unzip_maps(model: onnx.ModelProto) -> bool:
    """A classifier's dict for each row becomes a row of an array, in the order of sorted labels."""
    zips = {node.output[0]: node for node in model.graph.node if node.op_type == "ZipMap"}
    for node in zips.values():
        labels = list(helper.get_attribute_value(node.attribute[0]))
        order = numpy_helper.from_array(np.argsort(labels), f"{node.output[0]}.order")
        model.graph.initializer.append(order)
        node.CopyFrom(helper.make_node("Gather", [node.input[0], order.name], node.output, axis=-1))
    for output in model.graph.output:
        if output.name in zips:
            output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, None))
    return bool(zips)


def for_runtime(model: onnx.ModelProto, draws: dict[str, int]) -> bytes:
    """With its noise as inputs, and with the operators that ONNX Runtime misreads spelt out."""
    if not draws and not is_misread(model):
        return model.SerializeToString()
    graph = _with_nodes(model.graph, [node for node in model.graph.node if name_of(node) != NOISE])
    graph.input.extend(helper.make_tensor_value_info(n, TensorProto.DOUBLE, None) for n in draws)
    changed = helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version
    )
    gather_nearest_cells(changed)
    _replace(changed, _write_erfc)
    return changed.SerializeToString()


def in_kind(content: bytes, dtype: str) -> bytes:
    """With all reals as "float32" or as "float64"."""
    new, old = code_of(dtype), {code_of(kind) for kind in (*REALS, *HALVES) if kind != dtype}
    model = onnx.ModelProto.FromString(content)
    graphs = _graphs(model)
    attributes = [each for node in all_nodes(model.graph.node) for each in node.attribute]
    for tensor in (*(t for g in graphs for t in g.initializer), *(a.t for a in attributes)):
        if tensor.data_type in old:
            with np.errstate(over="ignore"):
                converted = numpy_helper.to_array(tensor).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(converted, tensor.name))
    for value in (each for g in graphs for each in (*g.input, *g.output, *g.value_info)):
        if value.type.tensor_type.elem_type in old:
            value.type.tensor_type.elem_type = new
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i in old:
            attribute.i = new
    return model.SerializeToString()


def with_bounded_loops(content: bytes, most: int) -> bytes:
    """A `Loop` with a condition fails after that many turns, by an index that is out of range."""
    model = onnx.ModelProto.FromString(content)
    for node in [each for each in all_nodes(model.graph.node) if each.op_type == "Loop"]:
        (body,) = subgraphs(node)
        going = body.output[0].name
        flat, limit, lone, place, own = (f"{going}.{name}" for name in "abcde")
        steps = [("Reshape", [going, flat], lone), ("Div", [body.input[0].name, limit], place)]
        steps.append(("Gather", [lone, place], own))
        body.initializer.append(numpy_helper.from_array(np.array([1], "int64"), flat))
        body.initializer.append(numpy_helper.from_array(np.array(most, "int64"), limit))
        body.node.extend(helper.make_node(kind, inputs, [name]) for kind, inputs, name in steps)
        body.output[0].CopyFrom(helper.make_tensor_value_info(own, TensorProto.BOOL, None))
    return model.SerializeToString()
