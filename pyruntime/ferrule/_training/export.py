"""Writes a model with its trained weights."""

from __future__ import annotations

import contextlib
import io
from typing import Any, Iterator, List, Mapping, Optional, Tuple

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._base.files import refuse_foreign_name, replacing
from ferrule._export.programs import serialise_program, to_program
from ferrule._export.scripting import from_program, to_archive
from ferrule._graphcore import export as popef_export
from ferrule._host import imports
from ferrule._torch import jit
from ferrule._torch.script_archive import read_module
from ferrule._training.learner import Learner
from ferrule._values.arrays import dtype_name, is_real
from ferrule._values.flat import Inputs
from ferrule.popef._conventions import Facts

#: Each input's key, dtype and shape, and its value if it is a scalar.
Layout = List[Tuple[Optional[str], str, Tuple[int, ...], Any]]


def layout_of(inputs: Inputs) -> Layout:
    """What a PopEF file's anchors will be made from. It keeps none of the data."""
    return [
        (key, dtype_name(value.dtype), tuple(value.shape), None if value.ndim else value.item())
        for key, value in inputs
    ]


def _examples(layout: Layout) -> tuple[Any, ...]:
    random, positional, named = np.random.default_rng(0), [], {}
    for key, dtype, shape, scalar in layout:
        # This rank may never have had a row.
        array = np.full([extent or 1 for extent in shape], scalar or 0, dtype)
        if is_real(array) and shape:
            array[...] = random.uniform(0.1, 0.9, array.shape)
        if key is None:
            positional.append(array)
        else:
            named[key] = array
    return (*positional, named) if named else tuple(positional)


@contextlib.contextmanager
def _marked_as_trained(learner: Learner) -> Iterator[None]:
    """The file says which weights are trained, as the one that they came from did."""
    try:
        learner.track_weights()
        yield
    finally:
        learner.track_weights(False)


def export(path: str, learner: Learner, metadata: Mapping[str, bytes], layout: Layout) -> None:
    refuse_foreign_name(path, "a .pt2, TorchScript or .fpef file")
    is_popef = path.lower().endswith(".fpef")
    if not layout and (is_popef or (learner.program and not path.lower().endswith(".pt2"))):
        raise Error(
            Status.ARGUMENT,
            "this format needs the shapes of the inputs, and no step has shown them. Take a step "
            "first, or export a .pt2 file.",
        )
    extras = metadata.own_blobs() if isinstance(metadata, Facts) else dict(metadata)
    examples = _examples(layout)
    with imports.undisturbed():
        if path.lower().endswith(".pt2"):
            with _marked_as_trained(learner):
                # A program's module, which was trained, has the program's very tensors.
                program = learner.program or to_program(learner.module, examples or None)
                content = serialise_program(program, extras)
            with replacing(path) as file:
                file.write(content)
            return
        with _marked_as_trained(learner):
            if learner.program:
                source = from_program(learner.program, examples, path, {})
            else:
                source = to_archive(learner.module, examples, path)
            module = read_module(source, "cpu")
        if is_popef:
            popef_export.export(module, examples, path, opaque=extras)
            return
        with replacing(path) as file:
            archive = io.BytesIO()  # Through torch's writer, a full disk would be no OSError.
            jit.save(module, archive, _extra_files=extras)
            file.write(archive.getbuffer())
