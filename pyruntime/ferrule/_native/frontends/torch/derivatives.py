"""What torch's autograd gives for a trial of a derivative's plan."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np
import torch

from ferrule._native.frontends.torch.constants import as_result
from ferrule._native.requests import Request
from ferrule._torch import differentiation


def by_autograd(
    request: Request,
    leaves: Mapping[str, torch.Tensor],
    results: Mapping[str, Any],
    seeds: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """The request's outputs. The rows of a Jacobian are known not to mix."""
    ys = {key: torch.as_tensor(value) for key, value in results.items()}
    given = [torch.from_numpy(np.array(seed)) for seed in seeds]
    wanted = [line for line in request.outputs if line.word != "y"]
    if request.kind == "gradient":
        ends = [ys[line.result] for line in request.seeds]
        found = differentiation.gradients(ends, [leaves[line.input] for line in wanted], given)
    elif request.kind == "tangent":
        moved = [leaves[line.input] for line in request.seeds]
        found = differentiation.tangents([ys[line.result] for line in wanted], moved, given)
    else:
        found = []
        for line in wanted:
            y, x = ys[line.result], leaves[line.input]
            row_axes = x.ndim - line.inner_axes
            kind = torch.promote_types(y.dtype, torch.float32)
            matrix = differentiation.jacobian(y, x, row_axes).to(kind)
            is_matrix = line.word == "matrix"
            found.append(matrix if is_matrix else matrix.reshape(y.shape + x.shape[row_axes:]))
    values = dict(zip(wanted, found))
    outputs = (values[line] if line in values else ys[line.result] for line in request.outputs)
    return list(map(as_result, outputs))
