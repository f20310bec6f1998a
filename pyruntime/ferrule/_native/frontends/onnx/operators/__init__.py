"""ONNX's operators. Importing a module enters its own in the table of `scope`."""

from ferrule._native.frontends.onnx.operators import (  # noqa: F401
    arithmetic,
    classical,
    control,
    fields,
    moving,
    resizing,
    sequences,
    trees,
)
