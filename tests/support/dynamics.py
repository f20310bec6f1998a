"""The molecular-dynamics example, for its own tests and for those of the inductor engine."""

import functools
import re

import numpy as np
import torch

from ferrule._host.imports import import_file
from support.programs import ROOT

EXAMPLE = ROOT / "examples" / "md"
#: What a program needs before its own source.
MODULES = (EXAMPLE / "neighbours.f90", EXAMPLE / "atoms.f90")


@functools.lru_cache(maxsize=None)
def potential():
    return import_file(str(EXAMPLE / "potential.py")).Potential()


def reference(model, inputs):
    """What plain torch gives for a dict of arrays."""
    results = model({key: torch.from_numpy(array) for key, array in inputs.items()})
    return {key: value.detach().numpy() for key, value in results.items()}


def read_log(output):
    """The columns of the program's table, and the largest change in energy per atom."""
    rows = np.array([line.split() for line in re.findall(r"^ +\d.*", output, re.M)], float)
    columns = dict(zip(("step", "edges", "temperature", "pressure", "energy"), rows.T))
    return columns, float(re.search(r"per atom: *(\S+)", output)[1])
