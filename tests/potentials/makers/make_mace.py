"""Usage: make_mace.py SHAPE. It also writes the model as `mace_create_lammps_model` does."""

import sys

import mace.modules
import numpy as np
import torch
from crystal import NUMBERS, record
from e3nn.o3 import Irreps
from e3nn.util import jit
from mace.calculators import LAMMPS_MACE, MACECalculator


def blocks(first, later):
    classes = mace.modules.interaction_classes
    return {
        "interaction_cls_first": classes[f"RealAgnostic{first}InteractionBlock"],
        "interaction_cls": classes[f"RealAgnostic{later}InteractionBlock"],
    }


def embedded(classes, offset):
    return dict(type="categorical", per="graph", emb_dim=4, num_classes=classes, offset=offset)


SHAPES = {
    # Two heads and pair repulsion, as in the foundation models for materials.
    "heads": dict(
        blocks("Density", "DensityResidual"),
        heads=["first", "second"],
        atomic_energies=-np.arange(6.0).reshape(2, 3),
        atomic_inter_scale=[0.7, 1.3],
        atomic_inter_shift=[0.1, -0.2],
        distance_transform="Agnesi",
        pair_repulsion=True,
    ),
    "unscaled": dict(
        blocks("", "Residual"),
        num_interactions=3,
        correlation=3,
        hidden_irreps=Irreps("4x0e + 4x1o + 4x2e"),
        radial_type="gaussian",
        distance_transform="Soft",
    ),
    # It takes a charge and a spin, as the foundation models for molecules do.
    "charged": dict(
        blocks("ResidualNonLinear", "ResidualNonLinear"),
        atomic_inter_scale=1.2,
        atomic_inter_shift=0.0,
        edge_irreps=Irreps("2x0e + 2x1o"),
        use_agnostic_product=True,
        use_last_readout_only=True,
        use_embedding_readout=True,
        apply_cutoff=False,
        readout_cls=mace.modules.NonLinearBiasReadoutBlock,
        embedding_specs={"total_spin": embedded(5, 0), "total_charge": embedded(9, 4)},
    ),
}
COMMON = dict(
    atomic_numbers=NUMBERS,
    num_elements=len(NUMBERS),
    atomic_energies=-np.arange(3.0),
    r_max=4.0,
    num_bessel=4,
    num_polynomial_cutoff=5,
    max_ell=2,
    correlation=2,
    num_interactions=2,
    hidden_irreps=Irreps("4x0e + 4x1o"),
    MLP_irreps=Irreps("4x0e"),
    gate=torch.nn.functional.silu,
    avg_num_neighbors=3.0,
)

shape = {**COMMON, **SHAPES[sys.argv[1]]}
is_scaled = "atomic_inter_scale" in shape
dtype = "float64" if is_scaled else "float32"
torch.manual_seed(0)
torch.set_default_dtype(getattr(torch, dtype))
model = (mace.modules.ScaleShiftMACE if is_scaled else mace.modules.MACE)(**shape)
torch.save(model, "mace.model")
if not is_scaled:
    jit.compile(LAMMPS_MACE(model)).save("mace-lammps.pt")
record(MACECalculator("mace.model", device="cpu", default_dtype=dtype, head=model.heads[-1]))
