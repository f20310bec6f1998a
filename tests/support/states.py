"""The C calls that Python's own interface lacks, for a model from `ferrule.load`."""

import contextlib

import numpy as np
import torch

from ferrule._base.errors import check
from ferrule._client.values import borrow, new_handle, read_tensor
from ferrule._values.arrays import descriptor
from ferrule.capi import ffi, lib


def _list(descriptors):
    return [each[0] for each in descriptors], len(descriptors)


def forward_into(model, outputs, *inputs):
    """Through the call on the caller's arrays, which can refuse the results."""
    given, wanted = [descriptor(a) for a in inputs], [descriptor(a) for a in outputs]
    check(lib.ferrule_model_forward(model._handle[0], *_list(given), *_list(wanted)))
    return outputs


def gradients(model, inputs, weights):
    found = [np.full_like(array, -7) for array in inputs]
    sides = [[descriptor(array) for array in side] for side in (inputs, weights, found)]
    check(lib.ferrule_model_gradient(model._handle[0], *(x for s in sides for x in _list(s))))
    return found


def assign_parameter(model, name, value):
    with contextlib.ExitStack() as stack:
        parameters, weight = new_handle("dict", stack), new_handle("tensor", stack)
        check(lib.ferrule_model_parameters(model._handle[0], parameters))
        check(lib.ferrule_dict_get(parameters[0], name.encode(), weight))
        check(lib.ferrule_tensor_assign(weight[0], borrow(value, stack)))


def saved(module, path):
    torch.jit.script(module).save(str(path))
    return path


def attribute(model, key):
    tensor = ffi.gc(ffi.new("ferrule_tensor *"), lib.ferrule_tensor_release)
    check(lib.ferrule_model_attribute_tensor(model._handle[0], key.encode(), tensor))
    return read_tensor(tensor)
