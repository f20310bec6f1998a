"""Each family gives its maker's results, in every host."""

import functools
import re
import runpy
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.data import chemical_symbols

import ferrule
from ferrule._cli import main
from ferrule._potentials import cache, convention
from ferrule._potentials.maker_file import Request
from ferrule.ase import FerruleCalculator
from potentials import toy
from potentials.makers.crystal import crystal
from potentials.runs import REPORT, UNITS, pair, system
from support.programs import ROOT, ferrule_command, run

pytestmark = pytest.mark.slow

MAKERS = Path(__file__).with_name("makers")
PACKAGES = {
    "mace": ["mace-torch==0.3.17"],
    "nequip": ["nequip==0.19.1", "nequip-allegro==0.8.3"],
    "matgl": ["matgl==4.1.2"],
    "sevennet": ["sevenn==0.13.0"],
    "pet": ["metatrain==2026.4.1"],
    "schnetpack": [
        "fasteners",
        "matscipy",
        "h5py",
        "progressbar",
        "pytorch_lightning",
        "torch_ema",
    ],
}
#: Its pins would replace torch's own dependencies.
WITHOUT_DEPENDENCIES = {"schnetpack": ["schnetpack==2.1.1", "dirsync", "rich", "omegaconf"]}


def assert_close(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_makers(atoms, maker, tolerance):
    assert_close(atoms.get_potential_energy(), maker["energy"], tolerance)
    assert_close(atoms.get_forces(), maker["forces"], tolerance)
    assert_close(atoms.get_stress(voigt=maker["stress"].ndim == 1), maker["stress"], tolerance)


def assert_ranks_agree(lammps, path, calculator, tolerance):
    """Two ranks share the atoms, and the third has none."""
    atoms = toy.rattled((4, 2, 2), shear=0)
    atoms.set_cell([48, *atoms.cell.lengths()[1:]])
    atoms.translate([12, 0, 0])
    report = REPORT.replace("compute stress", "#").replace(" c_stress[*]", "")
    assert "first rank" not in lammps.run(system(atoms) + pair(path) + report, 3).stdout
    columns, totals = lammps.read("atoms.txt"), lammps.read("totals.txt")[0]
    stress = calculator.get_stress(atoms)[[0, 1, 2, 5, 4, 3]]
    assert_close(columns[:, 0], calculator.get_potential_energies(atoms), tolerance)
    assert_close(columns[:, 1:], calculator.get_forces(atoms), tolerance)
    assert_close(-totals[1:] / UNITS["metal"][1], stress, tolerance)


@pytest.fixture
def shared_crystal(shared_potentials):
    return Atoms(**np.load(shared_potentials / "crystal.npz"), pbc=True)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Converted potentials are large, and would pile up in the suite's cache."""
    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def forbid_compiling(monkeypatch):
    """Once it is called, a bundle must take other counts of atoms and edges with its own plan."""
    return lambda: monkeypatch.setattr("ferrule._native.lowering.compile", None)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("sevennet0", 1e-5),
        ("mace_medium", 1e-10),
        ("tensornet", 5e-5),
        ("m3gnet", 5e-5),
    ],
)
def test_an_exported_file_gives_its_makers_results(
    shared_potentials, shared_crystal, forbid_compiling, lammps, name, tolerance
):
    path = shared_potentials / name / "model.pt"
    shared_crystal.calc = FerruleCalculator(path, engine="native")
    forbid_compiling()
    shared_crystal.positions += 1e4  # float32 could not tell the distances there
    assert_makers(shared_crystal, np.load(shared_potentials / name / "maker.npz"), tolerance)
    assert_ranks_agree(lammps, path, shared_crystal.calc, tolerance)


def test_m3gnet_takes_atoms_that_form_no_triplet(shared_potentials, forbid_compiling):
    path = shared_potentials / "m3gnet" / "model.pt"
    dimer, calculator = Atoms("NaCl", [(0, 0, 0), (2.4, 0, 0)]), FerruleCalculator(path)
    forbid_compiling()
    expected = torch.jit.load(path)(
        torch.tensor(dimer.positions, dtype=torch.float32),
        torch.tensor([[0, 1], [1, 0]]),
        torch.zeros(2, 3, dtype=torch.int64),
        torch.eye(3),
        torch.tensor(dimer.numbers),
        torch.ones(2, dtype=torch.bool),
        False,
    )
    assert_close(calculator.get_forces(dimer), expected["forces"].numpy(), 5e-5)


def test_matgls_mean_counts_once(shared_potentials, shared_crystal, tmp_path):
    model = torch.jit.load(shared_potentials / "tensornet" / "model.pt")
    model.data_mean += 2.5
    model.save(str(tmp_path / "model.pt"))
    energy = FerruleCalculator(tmp_path / "model.pt").get_potential_energy(shared_crystal)
    assert_close(energy, np.load(shared_potentials / "tensornet/maker.npz")["energy"] + 2.5, 1e-6)


def test_a_graph_without_metadata_is_described_by_hand(
    shared_potentials, shared_crystal, forbid_compiling, tmp_path
):
    folder, bundle = shared_potentials / "allegro_graph", tmp_path / "allegro.fpef"
    elements = chemical_symbols[1:84] + chemical_symbols[89:95]
    options = ["-o", str(bundle), "--cutoff", "6", "--elements", *elements]
    assert main(["potential", str(folder / "model.pt2"), *options]) == 0
    shared_crystal.calc = calculator = FerruleCalculator(bundle)
    forbid_compiling()
    energies, forces, virial = np.load(folder / "outputs.npz").values()
    stress = -virial[0] / shared_crystal.get_volume()
    assert_makers(shared_crystal, dict(energy=energies.sum(), forces=forces, stress=stress), 1e-5)
    assert (calculator.model.engine, calculator.model.metadata("needs_one_rank")) == ("native", b"")
    assert calculator.get_potential_energy(Atoms("He")) == pytest.approx(-1.1)


def test_an_exported_program_with_a_dict_is_taken(tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "md" / "potential.py"))
    example["save"](str(tmp_path / "own.pt2"))
    request = Request(cutoff=2.5, elements=["A", "B"])
    converted = cache.converted(str(tmp_path / "own.pt2"), request, print)
    call = convention.cluster(2.5, 2, atoms=6)
    expected = example["Potential"]()({key: torch.tensor(x) for key, x in call.items()})
    found = ferrule.load(converted)(call)
    assert_close(found["forces"], expected["forces"].numpy(), 1e-12)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("nequip_molecule", 1e-5),
        ("nequip_water", 1e-12),
        ("allegro_water", 1e-12),
        ("mace_copper", 1e-12),
        ("mace_water", 1e-12),
    ],
)
def test_a_file_for_cp2k_keeps_its_results(
    shared_models, forbid_compiling, tmp_path, name, tolerance
):
    folder, bundle = shared_models / name, tmp_path / "model.fpef"
    assert main(["potential", str(folder / "model.pt"), "-o", str(bundle)]) == 0
    model = ferrule.load(bundle, engine="native")
    forbid_compiling()
    found = model(dict(np.load(folder / "inputs.npz")))
    for key, expected in np.load(folder / "outputs.npz").items():
        assert_close(found[key].reshape(expected.shape), expected, tolerance)
    assert model.metadata("needs_one_rank") == b""


@pytest.fixture(scope="module")
def python_of(tmp_path_factory):
    """An environment with a maker's packages, which also sees this one's torch and Ferrule."""

    @functools.lru_cache(maxsize=None)
    def python_of(maker):
        folder = tmp_path_factory.mktemp(maker)
        run([sys.executable, "-m", "venv", folder])
        (packages,) = folder.glob("lib/python*/site-packages")
        (packages / "suite.pth").write_text(sysconfig.get_path("purelib"))
        install = [folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
        run([*install, f"torch=={torch.__version__.partition('+')[0]}", *PACKAGES[maker]])
        if maker in WITHOUT_DEPENDENCIES:
            run([*install, "--no-deps", *WITHOUT_DEPENDENCIES[maker]])
        return folder / "bin" / "python"

    return python_of


@pytest.mark.parametrize(
    ("maker", "variant", "options", "tolerance"),
    [
        ("mace", "heads", "mace.model --allow-pickle --head second", 1e-7),
        ("mace", "unscaled", "mace-lammps.pt", 5e-5),
        ("mace", "charged", "mace.model --allow-pickle", 1e-12),
        ("sevennet", "7net-mf-0 R2SCAN", "deployed.pt", 5e-5),
        ("sevennet", "7net-l3i5", "deployed.pt", 5e-5),
        ("nequip", "NequIP", "model.ckpt --allow-pickle", 1e-12),
        ("nequip", "narrow", "model.nequip.zip --allow-pickle", 1e-5),
        ("nequip", "Allegro", "model.nequip.zip --allow-pickle", 1e-12),
        ("matgl", "M3GNet", "exported.pt", 1e-12),
        ("matgl", "TensorNet", "exported.pt", 5e-5),
        ("schnetpack", "PaiNN", "deployed.pt --energy-unit kcal/mol", 5e-5),
        ("schnetpack", "SchNet", "deployed.pt --energy-unit kcal/mol", 5e-5),
        ("schnetpack", "SO3net", "deployed.pt --energy-unit kcal/mol", 5e-5),
        ("pet", "default", "pet.pt", 5e-5),
        ("pet", "residual", "pet.pt", 1e-7),  # Its maker's repulsion has factors in float32.
        ("pet", "adaptive", "pet.pt --head second", 5e-5),
        ("pet", "grid", "pet.pt", 5e-5),
    ],
)
def test_a_bundle_no_longer_needs_its_makers_package(
    python_of, forbid_compiling, lammps, tmp_path, maker, variant, options, tolerance
):
    python = python_of(maker)
    run([python, MAKERS / f"make_{maker}.py", *variant.split()], cwd=tmp_path)
    run([python, "-m", "ferrule", "potential", *options.split(), "-o", "model.fpef"], cwd=tmp_path)
    atoms = crystal()
    atoms.calc = FerruleCalculator(tmp_path / "model.fpef", engine="native")
    forbid_compiling()
    assert_makers(atoms, np.load(tmp_path / "maker.npz"), tolerance)
    assert_ranks_agree(lammps, tmp_path / "model.fpef", atoms.calc, tolerance)


def test_cp2k_runs_sevennet_in_its_nequip_section(shared_models, shared_potentials, tmp_path):
    cp2k = run([ROOT / "tools" / "ensure-cp2k"]).stdout.strip()
    if not cp2k:
        pytest.skip("CP2K needs x86-64 and micromamba")
    folder = shutil.copytree(shared_models / "cp2k_inputs", tmp_path / "in") / "regtest-nequip"
    bundle = folder / "sevennet.fpef"
    assert (
        main(["potential", str(shared_potentials / "sevennet0/model.pt"), "-o", str(bundle)]) == 0
    )
    text = (folder / "water-bulk.inp").read_text()
    (folder / "own.inp").write_text(
        re.sub(r"POT_FILE_NAME .*", f"POT_FILE_NAME {bundle.name}", text)
    )
    output = ferrule_command("cp2k", cp2k, "-i", "own.inp", cwd=folder).stdout

    water = np.load(shared_models / "nequip_water" / "inputs.npz")
    atoms = Atoms(np.array([1, 8])[water["atom_types"]], water["pos"], cell=water["cell"], pbc=True)
    atoms.calc = FerruleCalculator(bundle)
    energy = float(re.findall(r"ENERGY\| Total FORCE_EVAL.*\s(\S+)$", output, re.M)[-1])
    pressure = float(re.findall(r"STRESS\| 1/3 Trace.*\s(\S+)$", output, re.M)[-1])
    assert energy * 27.211383856556296 == pytest.approx(atoms.get_potential_energy(), rel=1e-6)
    assert pressure == pytest.approx(-atoms.get_stress()[:3].mean() * 1602176.487, rel=1e-4)


def test_the_example_melts_salt(shared_potentials, lammps_programs, tmp_path):
    example = ROOT / "examples" / "md"
    model = shared_potentials / "sevennet0" / "model.pt"
    assert main(["potential", str(model), "-o", str(tmp_path / "sevennet0.fpef")]) == 0
    ferrule_command("lammps", lammps_programs / "lmp", "-in", example / "in.salt", cwd=tmp_path)
    run([sys.executable, example / "plot_salt.py"], cwd=tmp_path)
    read = runpy.run_path(str(example / "plot_salt.py"))["radial_distributions"]
    solid, *_, melt = read(str(tmp_path / "pairs.txt"))
    # In the crystal no Cl lies between the first shell, at a/2, and the second, at 0.87 a.
    gap = np.abs(solid[:, 0] - 3.9) < 0.2
    assert solid[gap, 1].max() < 0.01 and melt[gap, 1].min() > 0.25
    assert (tmp_path / "salt.png").exists()
