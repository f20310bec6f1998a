"""The C calls on a model's state and attributes, for a model from `ferrule.load`."""

import os

from ferrule._base.errors import check
from ferrule._client.values import read_tensor
from ferrule.capi import ffi, lib


def save_state(model, path):
    check(lib.ferrule_model_save_state(model._handle[0], os.fsencode(path)))


def restore_state(model, path):
    check(lib.ferrule_model_restore_state(model._handle[0], os.fsencode(path)))


def reset_state(model):
    check(lib.ferrule_model_reset_state(model._handle[0]))


def attribute(model, key):
    tensor = ffi.gc(ffi.new("ferrule_tensor *"), lib.ferrule_tensor_release)
    check(lib.ferrule_model_attribute_tensor(model._handle[0], key.encode(), tensor))
    return read_tensor(tensor)
