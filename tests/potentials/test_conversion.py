"""`ferrule potential`, on models of our own."""

import zipfile
from typing import Dict

import numpy as np
import pytest
import torch
from ase.neighborlist import neighbor_list

import ferrule
from ferrule._cli import main
from ferrule.ase import FerruleCalculator
from potentials import toy


def test_the_bundle_has_the_documented_keys_and_shapes(toy_bundle):
    atoms = toy.rattled()
    centres, neighbours, shifts = neighbor_list("ijS", atoms, toy.CUTOFF)
    order = np.random.default_rng(0).permutation(len(centres))
    model, expected = ferrule.load(toy_bundle(2), engine="native"), toy.expected(atoms, 2)
    results = model(
        pos=atoms.positions,
        edge_index=np.stack([centres, neighbours])[:, order],
        edge_cell_shift=shifts[order].astype(float),
        cell=atoms.cell.array,
        atom_types=np.array([toy.ELEMENTS.index(symbol) for symbol in atoms.symbols]),
    )
    for key, wanted in {
        "total_energy": expected.energies.sum().reshape(1, 1),
        "atomic_energy": expected.energies[:, None],
        "forces": expected.forces,
        "virial": expected.virial[None],
        "atomic_virial": expected.atomic_virials,
    }.items():
        np.testing.assert_allclose(results[key], wanted, atol=1e-12, strict=True)
    assert (model.metadata("r_max"), model.metadata("type_names")) == (b"3.6", b"Na O Cl")


def test_stated_units_are_converted_and_assumed_ones_are_named(tmp_path, capsys):
    model = toy.save(toy.AsNequip(2), tmp_path / "own.pt", {})
    described = ["--cutoff", str(toy.CUTOFF), "--elements", *toy.ELEMENTS]
    assert main(["potential", str(model), "--length-unit", "Bohr", *described]) == 0
    assert "taken to use eV." in capsys.readouterr().out
    atoms, bohr = toy.rattled(), 0.529177210903
    expected = toy.expected(atoms, 2)
    atoms.set_cell(atoms.cell * bohr, scale_atoms=True)
    forces = FerruleCalculator(tmp_path / "own.fpef").get_forces(atoms)
    np.testing.assert_allclose(forces, expected.forces / bohr, atol=1e-12)


def refusal(capsys, model, *options):
    assert main(["potential", str(model), *options, "-o", str(model.parent / "out.fpef")]) == 1
    assert not (model.parent / "out.fpef").exists()
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("metadata", "options", "words"),
    [
        ({}, [], "not a potential of a known family"),
        ({"r_max": "3.6"}, [], "does not name its species"),
        (None, ["--cutoff", "5"], "states a cutoff of 3.6"),
        (None, ["--elements", "H"], "the model has 3 species"),
        (None, ["--elements", "H", "O", "H"], "a name repeats"),
        (None, ["--head", "first"], "Leave out --head"),
        ({**toy.SEVENNET_METADATA, "comm_size": "8"}, [], "without --get_parallel"),
        (toy.SEVENNET_METADATA, [], "looks like a model of SevenNet"),
    ],
)
def test_a_wrong_description_gets_its_cure(tmp_path, capsys, metadata, options, words):
    model = toy.save(toy.AsNequip(1), tmp_path / "model.pt", metadata)
    assert words in refusal(capsys, model, *options)


def test_a_virial_of_the_wrong_sign_is_refused(tmp_path, capsys):
    model = toy.save(toy.AsNequip(1, virial_sign=1.0), tmp_path / "model.pt")
    assert "its virial is not minus the derivative" in refusal(capsys, model)


class Unlowerable(toy.AsSevenNet):
    def forward(self, data: Dict[str, torch.Tensor]) -> Dict[str, torch.Tensor]:
        energies = self.energies(data["edge_vec"], data["edge_index"], data["x"])
        return {"atomic_energy": energies * torch.special.zeta(energies.detach() * 0 + 2, 1.0)}


def test_what_the_native_engine_refuses_has_no_bundle_but_runs_on_torch(tmp_path, capsys):
    model, atoms = toy.save(Unlowerable(1), tmp_path / "model.pt"), toy.rattled()
    message = refusal(capsys, model)
    assert "zeta" in message and "Give the file as it is to pair_coeff" in message
    forces = FerruleCalculator(model).get_forces(atoms)
    np.testing.assert_allclose(forces, np.pi**2 / 6 * toy.expected(atoms, 1).forces, atol=1e-12)


def test_a_converted_potential_is_not_converted_again(toy_bundle, capsys):
    assert "converted already" in refusal(capsys, toy_bundle(2))


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"data.pkl": b"cmace.modules.models\nMACE\n."}, "add --allow-pickle"),
        ({"data.pkl": b"Vnequip.train.EMALightningModule\n."}, "add --allow-pickle"),
        ({"model/package_metadata.txt": b""}, "add --allow-pickle"),
        ({"data.pkl": b"cschnetpack.model.base\nNeuralNetworkPotential\n."}, "spkdeploy"),
        ({"archive_format": b"pt2", "data/aotinductor/model/a.so": b""}, "only machine code"),
    ],
)
def test_a_file_that_cannot_be_taken_as_it_is_gets_its_cure(tmp_path, capsys, members, words):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        for name, content in members.items():
            archive.writestr(f"archive/{name}", content)
    assert words in refusal(capsys, tmp_path / "model")
