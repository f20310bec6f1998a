"""Usage: make_pet.py SHAPE. Each has a scale and the energies of single atoms."""

import sys

import torch
from crystal import NUMBERS, record
from metatensor.torch import TensorBlock, TensorMap
from metatomic_ase import MetatomicCalculator
from metatrain.pet import PET
from metatrain.utils.architectures import get_default_hypers
from metatrain.utils.data import DatasetInfo
from metatrain.utils.data.target_info import get_energy_target_info


def filled(tensor, values):
    block = tensor.block()
    values = torch.tensor(values, dtype=block.values.dtype).reshape(block.values.shape)
    return TensorMap(tensor.keys, [TensorBlock(values, block.samples, [], block.properties)])


SHAPES = {
    "default": {},
    "residual": dict(
        featurizer_type="residual",
        transformer_type="PostLN",
        normalization="LayerNorm",
        activation="SiLU",
        cutoff_function="Cosine",
        d_node=8,
        cutoff=3.0,  # The repulsion of two Na reaches further.
        zbl=True,
    ),
    "adaptive": dict(num_neighbors_adaptive=10, cutoff=6.0, system_conditioning=True),
    "grid": dict(num_neighbors_adaptive=8, adaptive_cutoff_method="grid", num_gnn_layers=3),
}
shape = sys.argv[1]
sizes = dict(d_pet=8, d_head=8, d_node=16, d_feedforward=8, num_heads=2, cutoff=4.0)
unit = "kcal/mol" if shape == "default" else "eV"
names = ["energy", "energy/second"] if shape == "adaptive" else ["energy"]
targets = {name: get_energy_target_info(name, dict(quantity="energy", unit=unit)) for name in names}

torch.manual_seed(0)
hypers = {**get_default_hypers("pet")["model"], **sizes, **SHAPES[shape]}
pet = PET(hypers, DatasetInfo("angstrom", NUMBERS, targets))
with torch.no_grad():  # Some layers start at zero, which would hide them.
    for weight in pet.backend.parameters():
        weight += 0.1 * torch.randn_like(weight)
energies = pet.additive_models[0].model.weights
energies[names[-1]] = filled(energies[names[-1]], [-1.0, -2.0, -3.0])
for scales in (pet.scaler.model.scales, pet.scaler.model.per_target_scales):
    scales[names[-1]] = filled(scales[names[-1]], [30.0])
pet.to(torch.float64 if shape == "residual" else torch.float32).export().save("pet.pt")
variants = {"energy": "second"} if len(names) > 1 else None
record(MetatomicCalculator("pet.pt", device="cpu", variants=variants))
