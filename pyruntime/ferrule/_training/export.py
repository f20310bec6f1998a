"""Writes a model with its trained weights."""

from __future__ import annotations

import contextlib
import io
import os
from typing import Any, Iterator, List, Mapping, Optional, Tuple

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._base.files import refuse_foreign_name, replacing
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._export.bundles import write_bundle
from ferrule._export.derivatives import Wanted
from ferrule._export.programs import serialise_program, to_program
from ferrule._export.scripting import from_program, to_archive
from ferrule._host import imports
from ferrule._model.learner import Learner
from ferrule._torch import jit
from ferrule._torch.script_archive import read_module
from ferrule._values.arrays import dtype_name, is_real
from ferrule._values.flat import Inputs
from ferrule.popef._conventions import Facts

#: Each input's key, dtype and shape, and its value if it is a scalar.
Layout = List[Tuple[Optional[str], str, Tuple[int, ...], Any]]


def layout_of(inputs: Inputs) -> Layout:
    """What an export's examples will be made from. It keeps none of the data."""
    return [
        (key, dtype_name(value.dtype), tuple(value.shape), None if value.ndim else value.item())
        for key, value in inputs
    ]


def _inputs(layout: Layout) -> Inputs:
    random, inputs = np.random.default_rng(0), []
    for key, dtype, shape, scalar in layout:
        # This rank may never have had a row.
        array = np.full([extent or 1 for extent in shape], scalar or 0, dtype)
        if is_real(array) and shape:
            array[...] = random.uniform(0.1, 0.9, array.shape)
        inputs.append((key, array))
    return inputs


def _examples(inputs: Inputs) -> tuple[Any, ...]:
    named = {key: array for key, array in inputs if key is not None}
    positional = tuple(array for key, array in inputs if key is None)
    return (*positional, named) if named else positional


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
    suffix = os.path.splitext(path)[1].lower()
    if not layout and learner.program and suffix not in (".pt2", ".fpef"):
        raise Error(
            Status.ARGUMENT,
            "this format needs the shapes of the inputs, and no step has shown them. Take a step "
            "first, or export a .pt2 file.",
        )
    extras = metadata.own_blobs() if isinstance(metadata, Facts) else dict(metadata)
    inputs = _inputs(layout)
    examples = _examples(inputs)
    with imports.undisturbed(), _marked_as_trained(learner):
        if suffix == ".pt2" or (suffix == ".fpef" and not jit.is_script(learner.module)):
            # A program's module, which was trained, has the program's very tensors.
            program = learner.program or to_program(learner.module, examples or None)
            content = serialise_program(program, extras)
        else:
            if learner.program:
                source = from_program(learner.program, examples, path, {})
            else:
                source = to_archive(learner.module, examples, path)
            archive = io.BytesIO()  # Through torch's writer, a full disk would be no OSError.
            jit.save(read_module(source, "cpu"), archive, _extra_files=extras)
            content = archive.getvalue()
    if suffix == ".fpef":
        write_bundle(Source(path, content), Options(device="cpu"), inputs, path, {}, Wanted())
    else:
        with replacing(path) as file:
            file.write(content)
