"""PaiNN in kcal/mol with offsets. Like most, the deployed model gives no stress."""

import importlib
import os
import typing

import torch
from crystal import record

torch.utils.data.dataloader.T_co = typing.TypeVar("T_co")  # It imports what torch has renamed.
spk = importlib.import_module("schnetpack")


def painn(with_stress):
    torch.manual_seed(0)
    basis, envelope = spk.nn.GaussianRBF(6, 4.0), spk.nn.CosineCutoff(4.0)
    offsets = spk.transform.AddOffsets("energy", add_mean=True, add_atomrefs=True)
    offsets.mean, offsets.atomref = torch.tensor([0.5]), -torch.arange(100.0) / 10
    return spk.model.NeuralNetworkPotential(
        spk.representation.PaiNN(8, 2, basis, envelope),
        [spk.atomistic.Strain()] * with_stress + [spk.atomistic.PairwiseDistances()],
        [
            spk.atomistic.Atomwise(8, output_key="energy"),
            spk.atomistic.Forces(calc_stress=with_stress),
        ],
        [offsets],
    )


# What spkdeploy does, which cannot read a pickle under today's torch.
torch.jit.save(torch.jit.script(painn(False)), "deployed.pt", _extra_files={"cutoff": "4.0"})
neighbours = spk.transform.ASENeighborList(4.0)
torch.save(painn(True), "with_stress.pt")
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
options = dict(stress_key="stress", energy_unit="kcal/mol")
record(spk.interfaces.SpkCalculator("with_stress.pt", neighbours, **options))
