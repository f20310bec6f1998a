"""Writing and reading PopEF files through the public `ferrule.popef` alone."""

import numpy as np

from ferrule import popef

INPUT, OUTPUT = popef.TensorType.INPUT, popef.TensorType.OUTPUT
LOAD, MAIN, SAVE = 0, 5, 7


def tensor_info(shape, dtype="float32"):
    dtype = np.dtype(dtype)
    letter = {"f": "F", "i": "S", "u": "U"}.get(dtype.kind)
    name = f"{letter}{8 * dtype.itemsize}" if letter else "BOOL"
    return popef.TensorInfo(dataType=popef.DataType[name], shape=shape)


def anchor(name, kind, shape, program=MAIN, dtype="float32", **more):
    fields = {"handle": f"stream_{name}", "tensorInfo": tensor_info(shape, dtype), **more}
    return popef.Anchor(name=name, type=kind, programs=[program], **fields)


def add_tensor(writer, name, array):
    info = popef.TensorDataInfo(name=name, tensorInfo=tensor_info(array.shape, array.dtype))
    writer.createTensorData(info).write(array.tobytes(), array.nbytes)


def add_feed(writer, name, arrays):
    described = tensor_info(arrays[0].shape, arrays[0].dtype)
    info = popef.FeedDataInfo(name=name, numTensors=len(arrays), tensorInfo=described)
    with writer.createFeedData(info) as blob:
        for array in arrays:
            blob.write(array)


def write_model(path, executable, anchors, tensors=(), feeds=(), opaque=(), name="net", **fields):
    flow = popef.ProgramFlow(load=[LOAD], main=[MAIN], save=[SAVE])
    with popef.Writer(path) as writer:
        writer.createExecutable(name, True).write(executable, len(executable))
        described = {"executable": name, "anchors": anchors, "programFlow": flow, **fields}
        writer.writeMetadata(popef.Metadata(**described))
        for key, array in dict(tensors).items():
            add_tensor(writer, key, array)
        for key, arrays in dict(feeds).items():
            add_feed(writer, key, arrays)
        for key, data in dict(opaque).items():
            writer.createOpaqueBlob(key, name).write(data, len(data))
    return path


def read(*paths):
    reader = popef.Reader()
    for path in paths:
        reader.parseFile(path)
    return reader
