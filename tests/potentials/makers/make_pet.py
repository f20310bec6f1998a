"""In other units than the convention's, and with a scale and the energies of single atoms."""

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


torch.manual_seed(0)
sizes = dict(d_pet=8, d_head=8, d_node=16, d_feedforward=8, num_heads=2, cutoff=4.0)
target = get_energy_target_info("energy", {"quantity": "energy", "unit": "kcal/mol"})
info = DatasetInfo("angstrom", NUMBERS, {"energy": target})
pet = PET({**get_default_hypers("pet")["model"], **sizes}, info)
energies = pet.additive_models[0].model.weights
energies["energy"] = filled(energies["energy"], [-1.0, -2.0, -3.0])
for scales in (pet.scaler.model.scales, pet.scaler.model.per_target_scales):
    scales["energy"] = filled(scales["energy"], [30.0])
pet.export().save("pet.pt")
record(MetatomicCalculator("pet.pt", device="cpu"))
