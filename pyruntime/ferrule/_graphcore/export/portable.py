"""Writes a package as a `.fpef` file, with its weights moved out into tensor blobs."""

from __future__ import annotations

import collections
import copy
import os
from typing import Any

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._export import scripting
from ferrule._graphcore.export.package import LOAD, SAVE, Package, tensor_info
from ferrule._graphcore.formats import popef as popef_format
from ferrule._torch.script_archive import read_module
from ferrule._values.arrays import dtype_name, to_numpy
from ferrule.popef import Anchor, TensorDataInfo, TensorType, Writer, WritingMode
from ferrule.popef._metadata import DATA_TYPES


def _take_weights(module: Any) -> dict[str, Any]:
    """Empty the module's tensors, except any that share memory, which blobs cannot."""
    tensors = {path: t for path, t in scripting.tensor_attributes(module) if not t.is_sparse}
    users = collections.Counter(t.untyped_storage().data_ptr() for t in tensors.values())
    weights = {}
    for path, tensor in tensors.items():
        is_alone = users[tensor.untyped_storage().data_ptr()] == 1
        if is_alone and tensor.numel() and dtype_name(tensor.dtype) in DATA_TYPES:
            weights[path] = to_numpy(tensor.data)
            tensor.data = tensor.data.new_empty(0)
    return weights


def _blob_names(path: str) -> set[str]:
    reader = popef_format.read(Source(path))
    return {blob.info.name() for blob in reader.tensors()} | {b.info.name() for b in reader.feeds()}


def write(package: Package, path: str, compress: bool, append: bool) -> None:
    metadata = copy.deepcopy(package.metadata)
    anchors = metadata.anchors()
    names = {anchor.name() for anchor in anchors}
    extends = append and os.path.exists(path)
    clashes = names & _blob_names(path) if extends else set()
    if clashes:
        raise Error(
            Status.ARGUMENT,
            f'{path}: has a blob "{min(clashes)}", which would fill this model\'s anchor of that '
            "name. Export to another file.",
        )
    module = read_module(package.archive, "cpu")
    weights = []
    for handle, array in _take_weights(module).items():
        # All the models of a file share its tensor blobs, by name.
        name = f"{package.name}/{handle}" if extends or handle in names else handle
        info = tensor_info(name, array.dtype.name, array.shape)
        weights.append((TensorDataInfo(name=name, tensorInfo=info), array))
        link = {"name": name, "handle": handle, "tensorInfo": info}
        anchors.append(Anchor(type=TensorType.INPUT, programs=[LOAD], **link))
        if getattr(package.state.get(handle), "shape", None) == array.shape:
            anchors.append(Anchor(type=TensorType.OUTPUT, programs=[SAVE], **link))
    metadata.setAnchors(anchors)
    with Writer(path, WritingMode.APPEND if append else WritingMode.OVERWRITE) as writer:
        executable = scripting.serialise(module, package.name).content
        writer.createExecutable(package.name, compress).write(executable)
        writer.writeMetadata(metadata)
        for described, array in weights:
            writer.createTensorData(described).write(array)
        for key, content in package.opaque.items():
            writer.createOpaqueBlob(key, package.name).write(content)
