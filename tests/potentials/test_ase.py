"""`ferrule.ase.FerruleCalculator`"""

import sys

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress

import ferrule
from ferrule.ase import FerruleCalculator
from potentials import toy
from support.programs import run


@pytest.fixture(scope="module")
def calculator(toy_bundle):
    return FerruleCalculator(toy_bundle(2), engine="native")


@pytest.mark.parametrize("name", toy.SYSTEMS)
def test_results_are_torchs(calculator, name):
    atoms = toy.SYSTEMS[name]()
    atoms.positions[0] += 3 * atoms.cell[0] * atoms.pbc[0]  # ASE lets atoms leave the cell.
    atoms.calc, expected = calculator, toy.expected(atoms, 2)
    assert atoms.get_potential_energy() == pytest.approx(expected.energies.sum(), rel=1e-13)
    np.testing.assert_allclose(atoms.get_potential_energies(), expected.energies, atol=1e-13)
    np.testing.assert_allclose(atoms.get_forces(), expected.forces, atol=1e-13)
    virial = -atoms.get_stress(voigt=False) * atoms.get_volume()
    np.testing.assert_allclose(virial, expected.virial, atol=1e-12)


def test_forces_and_stress_are_the_derivatives_that_ase_means(calculator):
    atoms = toy.rattled((2, 2, 1))
    atoms.calc = calculator
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms), atol=1e-8)
    np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms), atol=1e-9)


@pytest.mark.parametrize("formula", ["O", "NaCl"])
def test_a_molecule_without_a_cell_has_no_stress(calculator, formula):
    atoms = Atoms(formula, calculator=calculator)
    atoms.positions[-1] = (1.0, 1.5, -0.5)
    assert atoms.get_potential_energy() == pytest.approx(toy.expected(atoms, 2).energies.sum())
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_stress()


def test_a_bare_import_reaches_it_and_loads_ase_only_then():
    code = "import sys, ferrule; print('ase' in sys.modules, *ferrule.ase.__all__)"
    assert run([sys.executable, "-c", code]).stdout.split() == ["False", "FerruleCalculator"]


def test_no_atoms_have_no_energy(calculator):
    assert Atoms(calculator=calculator).get_potential_energy() == 0


@pytest.mark.parametrize(
    ("atoms", "words"),
    [
        (Atoms("Xe"), 'no element "Xe". Its species are Na O Cl'),
        (Atoms("O", pbc=True), "has no cell vector"),
        (Atoms("O", [[np.nan, 0, 0]]), "not finite"),
    ],
)
def test_bad_atoms_are_refused(calculator, atoms, words):
    with pytest.raises(ferrule.Error, match=words):
        calculator.get_potential_energy(atoms)


def test_a_makers_file_is_converted_once(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path))
    model, atoms = toy.save(toy.AsNequip(1), tmp_path / "model.pt"), toy.rattled()
    for _ in range(2):
        forces = FerruleCalculator(model).get_forces(atoms)
        np.testing.assert_allclose(forces, toy.expected(atoms, 1).forces, atol=1e-13)
        monkeypatch.setattr("ferrule._potentials.cache.convert", None)


@pytest.mark.slow
@pytest.mark.parametrize(("bound", "kept"), [("1", 2), ("off", 1)])
def test_converted_files_stay_within_the_bound_of_the_cache(tmp_path, monkeypatch, bound, kept):
    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path))
    monkeypatch.setenv("FERRULE_PLAN_CACHE", bound)
    stale, atoms = tmp_path / "potentials" / "stale.fpef", toy.rattled()
    stale.parent.mkdir()
    stale.write_bytes(bytes(2**20))
    for layers in (1, 2):
        model = toy.save(toy.AsNequip(layers), tmp_path / "model.pt")
        forces = FerruleCalculator(model).get_forces(atoms)
        np.testing.assert_allclose(forces, toy.expected(atoms, layers).forces, atol=1e-13)
    assert not stale.exists() and len(list(stale.parent.glob("*.fpef"))) == kept
