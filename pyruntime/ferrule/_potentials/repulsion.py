"""The screened repulsion of nuclei by Ziegler, Biersack and Littmark, in eV and Å."""

from typing import Sequence

import torch
from torch import Tensor

_COULOMB = 14.399645478425668
_SCREENING_LENGTH = 0.4685
_AMPLITUDES = (0.02817, 0.28022, 0.50986, 0.18175)
_DECAYS = (0.20162, 0.4029, 0.94229, 3.1998)


def _screened(lengths: Tensor, strengths: Tensor, decays: Tensor) -> Tensor:
    return (strengths * torch.exp(-decays * lengths)).sum(1, keepdim=True) / lengths


class Repulsion(torch.nn.Module):
    """A pair's energy and its first two derivatives end at the sum of the atoms' radii. As in
    LAMMPS's `pair_style zbl`, a constant, a cubic and a quartic term see to that."""

    def __init__(self, numbers: Sequence[int], radii: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.species = len(numbers)
        pairs = torch.cartesian_prod(*2 * [torch.arange(self.species)])
        charges, radii = torch.tensor(numbers, dtype=torch.float64)[pairs], radii.double()[pairs]
        strengths = _COULOMB * charges.prod(1, keepdim=True) * charges.new_tensor(_AMPLITUDES)
        decays = (charges**0.23).sum(1, keepdim=True) * charges.new_tensor(_DECAYS)
        decays /= _SCREENING_LENGTH
        end = radii.sum(1, keepdim=True).requires_grad_()
        value = _screened(end, strengths, decays)
        (slope,) = torch.autograd.grad(value.sum(), end, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), end)
        cubic = (end * curvature - 3 * slope) / (3 * end**2)
        quartic = (2 * slope - end * curvature) / (4 * end**3)
        constant = -value - cubic * end**3 - quartic * end**4
        columns = [strengths, decays, end, constant, cubic, quartic]
        self.table = torch.cat(columns, 1).detach().to(dtype)

    def forward(self, vectors: Tensor, edges: Tensor, types: Tensor) -> Tensor:
        pairs = types.index_select(0, edges[0]) * self.species + types.index_select(0, edges[1])
        rows = self.table.index_select(0, pairs)
        strengths, decays, end, constant, cubic, quartic = rows.split([4, 4, 1, 1, 1, 1], 1)
        lengths = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
        switch = constant + lengths**3 * (cubic + quartic * lengths)
        energies = torch.where(lengths > end, 0.0, _screened(lengths, strengths, decays) + switch)
        return vectors.new_zeros(types.size(0)).index_add(0, edges[0], energies[:, 0] / 2)
