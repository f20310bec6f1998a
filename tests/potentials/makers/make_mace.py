"""Two heads and pair repulsion, as in MACE's foundation models."""

import mace.modules
import numpy as np
import torch
from crystal import NUMBERS, record
from e3nn.o3 import Irreps
from mace.calculators import MACECalculator

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
blocks = mace.modules.interaction_classes
model = mace.modules.ScaleShiftMACE(
    atomic_numbers=NUMBERS,
    num_elements=len(NUMBERS),
    heads=["first", "second"],
    atomic_energies=-np.arange(6.0).reshape(2, 3),
    atomic_inter_scale=[0.7, 1.3],
    atomic_inter_shift=[0.1, -0.2],
    r_max=4.0,
    num_bessel=4,
    num_polynomial_cutoff=5,
    distance_transform="Agnesi",
    pair_repulsion=True,
    max_ell=2,
    correlation=2,
    num_interactions=2,
    interaction_cls_first=blocks["RealAgnosticDensityInteractionBlock"],
    interaction_cls=blocks["RealAgnosticDensityResidualInteractionBlock"],
    hidden_irreps=Irreps("4x0e + 4x1o"),
    MLP_irreps=Irreps("4x0e"),
    gate=torch.nn.functional.silu,
    avg_num_neighbors=3.0,
)
torch.save(model, "mace.model")
record(MACECalculator("mace.model", device="cpu", default_dtype="float64", head="second"))
