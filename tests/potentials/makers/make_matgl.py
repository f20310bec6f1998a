"""Usage: make_matgl.py M3GNet|TensorNet. Neither has the default shape."""

import sys

import matgl
import matgl.models
import torch
from crystal import ELEMENTS, record
from matgl.apps.pes import Potential
from matgl.ext.ase import PESCalculator
from matgl.ext.lammps import export_lammps_model

SHAPES = {
    "M3GNet": dict(max_l=4, max_n=2, threebody_cutoff=3.5, dim_node_embedding=8),
    "TensorNet": dict(
        rbf_type="SphericalBessel", equivariance_invariance_group="SO(3)", use_warp=False
    ),
}

dtype = torch.float64 if sys.argv[1] == "M3GNet" else torch.float32
matgl.set_default_dtype("float", 8 * dtype.itemsize)
torch.manual_seed(0)
common = dict(cutoff=4.5, units=8, nblocks=2, is_intensive=False, use_smooth=True)
network = getattr(matgl.models, sys.argv[1])(tuple(ELEMENTS), **common, **SHAPES[sys.argv[1]])
references = torch.tensor([-1.0, -2.0, -3.0])
potential = Potential(network, data_mean=0.5, data_std=30.0, element_refs=references)
record(PESCalculator(potential, stress_unit="eV/A3", use_voigt=True))
export_lammps_model(potential, "exported.pt", dtype)
