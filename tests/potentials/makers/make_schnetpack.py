"""Usage: make_schnetpack.py PaiNN|SchNet|SO3net.

In kcal/mol with offsets. Like most, the deployed model gives no stress."""

import importlib
import os
import sys
import typing

import torch
from crystal import record

torch.utils.data.dataloader.T_co = typing.TypeVar("T_co")  # It imports what torch has renamed.
spk = importlib.import_module("schnetpack")


def network(with_stress):
    torch.manual_seed(0)
    basis, envelope = spk.nn.GaussianRBF(6, 4.0), spk.nn.CosineCutoff(4.0)
    offsets = spk.transform.AddOffsets("energy", add_mean=True, add_atomrefs=True)
    offsets.mean, offsets.atomref = torch.tensor([0.5]), -torch.arange(100.0) / 10
    if sys.argv[1] == "SO3net":
        representation = spk.representation.SO3net(8, 2, 2, basis, envelope)
    else:
        representation = getattr(spk.representation, sys.argv[1])(8, 2, basis, cutoff_fn=envelope)
    outputs = [spk.atomistic.Atomwise(8, output_key="energy")]
    if sys.argv[1] == "SchNet":
        outputs = [
            spk.atomistic.Atomwise(8, output_key="learned"),
            spk.atomistic.ZBLRepulsionEnergy("kcal/mol", "Ang", "zbl", cutoff_fn=envelope),
            spk.atomistic.Aggregation(["learned", "zbl"], "energy"),
        ]
    return spk.model.NeuralNetworkPotential(
        representation,
        [spk.atomistic.Strain()] * with_stress + [spk.atomistic.PairwiseDistances()],
        [*outputs, spk.atomistic.Forces(calc_stress=with_stress)],
        [offsets],
    )


# What spkdeploy does, which cannot read a pickle under today's torch.
torch.jit.save(torch.jit.script(network(False)), "deployed.pt", _extra_files={"cutoff": "4.0"})
neighbours = spk.transform.ASENeighborList(4.0)
torch.save(network(True), "with_stress.pt")
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
options = dict(stress_key="stress", energy_unit="kcal/mol")
record(spk.interfaces.SpkCalculator("with_stress.pt", neighbours, **options))
