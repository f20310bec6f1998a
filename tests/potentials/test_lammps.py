"""`ferrule lammps` and `pair_style ferrule`, on the LAMMPS from PyPI."""

import shutil
import sys
from typing import Dict

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.lj import LennardJones

from ferrule._cli import main
from potentials import toy
from potentials.runs import REPORT, TYPES, pair, system
from support.programs import ferrule_command, run

slow = pytest.mark.slow

IN_CI = [("triclinic", 1, 2), ("triclinic", 2, 2), ("smaller than the cutoff", 2, 1)]
CASES = [
    pytest.param(name, layers, ranks, marks=() if (name, layers, ranks) in IN_CI else slow)
    for name in toy.SYSTEMS
    for layers in (1, 2)
    for ranks in (1, 2, 4)
]


@pytest.mark.parametrize(("name", "layers", "ranks"), CASES)
def test_energies_forces_and_virials_are_torchs(lammps, toy_bundle, name, layers, ranks):
    atoms = toy.SYSTEMS[name]()
    done = lammps.run(system(atoms) + pair(toy_bundle(layers)) + REPORT, ranks)
    lammps.assert_reported(atoms, toy.expected(atoms, layers))
    assert "first rank" not in done.stdout


@slow
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize(
    ("unit_style", "settings"),
    [("real", ""), ("metal", "newton off"), ("metal", "comm_style tiled")],
)
def test_units_and_ways_to_communicate(lammps, toy_bundle, layers, unit_style, settings):
    atoms = toy.rattled()
    lammps.run(system(atoms, unit_style, settings) + pair(toy_bundle(layers)) + REPORT, 2)
    lammps.assert_reported(atoms, toy.expected(atoms, layers), unit_style)


@slow
@pytest.mark.parametrize("layers", [1, 2])
def test_an_overlay_adds_to_a_potential_that_leaves_a_type_out(lammps, toy_bundle, layers):
    atoms = toy.rattled()
    styles = f"""
        pair_style hybrid/overlay lj/cut 4.5 ferrule
        pair_coeff * * lj/cut 0.01 2.0
        pair_coeff * * ferrule {toy_bundle(layers)} Cl Na NULL
        pair_modify pair lj/cut shift yes
    """
    lammps.run(system(atoms) + styles + REPORT, 2)
    atoms.calc = LennardJones(epsilon=0.01, sigma=2.0, rc=4.5)
    virials = -atoms.get_stresses(voigt=False) * atoms.get_volume()
    energies, forces = atoms.get_potential_energies(), atoms.get_forces()
    seen = atoms.numbers != 8  # not oxygen
    learned = toy.expected(atoms[seen], layers)
    energies[seen] += learned.energies
    forces[seen] += learned.forces
    virials[seen] += learned.atomic_virials
    lammps.assert_reported(atoms, toy.Expected(energies, forces, virials.sum(0), virials))


MOVES = {
    "minimize": "fix 1 all box/relax tri 1000 vmax 0.001\nminimize 0 0 40 80",
    "npt": "velocity all create 3000 1\nfix 1 all npt temp 3000 3000 0.1 tri 0 0 0.5\nrun 300",
}


@slow
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("move", MOVES)
def test_results_are_torchs_after_atoms_and_box_have_moved(lammps, toy_bundle, move, layers):
    atoms = toy.rattled()
    end = """
        unfix 1
        write_dump all custom moved.txt x y z modify sort id format float %.17g
        print "$(lx) 0 0 $(xy) $(ly) 0 $(xz) $(yz) $(lz)" file cell.txt
    """
    lammps.run(system(atoms) + pair(toy_bundle(layers)) + MOVES[move] + end + REPORT, 2)
    moved = atoms.copy()
    moved.positions = np.loadtxt(lammps.folder / "moved.txt", skiprows=9)
    moved.cell = lammps.read("cell.txt").reshape(3, 3)
    assert np.abs(moved.cell - atoms.cell).max() > 0.01
    lammps.assert_reported(moved, toy.expected(moved, layers))


@slow
@pytest.mark.parametrize("layers", [1, 2])
def test_dynamics_conserves_energy_alike_on_any_number_of_ranks(lammps, toy_bundle, layers):
    script = system(toy.rattled()) + pair(toy_bundle(layers))
    script += """
        neighbor 0.3 bin
        velocity all create 3000 1
        fix 1 all nve
        fix 2 all print 100 "$(etotal) $(pe)" file energy.txt
        run 600
    """
    histories = []
    for ranks in (1, 2):
        lammps.run(script, ranks)
        histories.append(lammps.read("energy.txt"))
    total, potential = histories[0].T
    assert np.ptp(total) < 1e-3 * np.ptp(potential)
    np.testing.assert_allclose(*histories, rtol=1e-9)


def test_a_makers_file_is_converted_once_and_then_needs_no_python(lammps):
    atoms, cache = toy.rattled(), {"FERRULE_CACHE": lammps.folder / "cache"}
    model = toy.save(toy.AsSevenNet(2), lammps.folder / "it's a `model`.pt")
    script = system(atoms) + pair(model.name) + REPORT
    assert "compiling it's a `model`.pt" in lammps.run(script, env=cache).stderr
    lammps.assert_reported(atoms, toy.expected(atoms, 2))

    done = lammps.run(script + 'shell "cat /proc/$PPID/maps >maps.txt"', env=cache)
    assert done.stderr == "" and "on the native engine" in done.stdout
    maps = (lammps.folder / "maps.txt").read_text()
    assert "libferrule" in maps and "libpython" not in maps


@slow
def test_a_file_that_has_changed_is_converted_again(lammps):
    atoms = toy.rattled()
    for layers in (1, 2):
        model = toy.save(toy.AsSevenNet(layers), lammps.folder / "model.pt")
        lammps.run(system(atoms) + pair(model) + REPORT, 2)
        lammps.assert_reported(atoms, toy.expected(atoms, layers))


@slow
def test_each_rank_may_run_the_command_itself(lammps, toy_bundle):
    atoms = toy.rattled()
    (lammps.folder / "in.test").write_text(system(atoms) + pair(toy_bundle(1)) + REPORT)
    ferrule = [sys.executable, "-m", "ferrule", "lammps", lammps.programs / "lmp", "-in", "in.test"]
    cold = {"FERRULE_CACHE": lammps.folder / "cache"}
    done = run([lammps.programs / "mpiexec", "-n", 2, *ferrule], cwd=lammps.folder, env=cold)
    assert done.stderr.count("building the plugin") == 1 and "on 2 procs" in done.stdout
    lammps.assert_reported(atoms, toy.expected(atoms, 1))


@slow
def test_lammps_may_be_a_module_of_python_and_be_cleared(lammps, toy_bundle):
    atoms = toy.rattled()
    setup = system(atoms) + pair(toy_bundle(2))
    (lammps.folder / "in.test").write_text(f"{setup}clear\n{setup}{REPORT}")
    command = [lammps.programs / "python", "-c", "import lammps; lammps.lammps().file('in.test')"]
    libraries = {"LD_LIBRARY_PATH": lammps.programs.with_name("lib")}
    ferrule_command("lammps", *command, cwd=lammps.folder, env=libraries)
    lammps.assert_reported(atoms, toy.expected(atoms, 2))


def test_an_unknown_element_stops_all_ranks_with_the_known_ones(lammps, toy_bundle):
    message = lammps.error(system(toy.rattled()) + pair(toy_bundle(1), ["Cl", "Xe", "O"]), 2)
    assert 'has no element "Xe"' in message and "Na O Cl" in message


@slow
@pytest.mark.parametrize(
    ("unit_style", "elements", "words"),
    [
        ("lj", TYPES, "Use metal or real"),
        ("metal", TYPES[:2], "an element for each of the 3 atom types"),
        ("metal", ["Cl", "Na", "NULL"], "coeffs are not set"),
    ],
)
def test_bad_input_is_refused(lammps, toy_bundle, unit_style, elements, words):
    script = system(toy.rattled(), unit_style) + pair(toy_bundle(1), elements)
    assert words in lammps.error(script + "run 0", 2)


@slow
@pytest.mark.parametrize(
    ("path", "words"),
    [("absent.pt", "cannot be opened"), (".", "Is a directory"), ("in.test", "a known family")],
)
def test_a_bad_file_is_refused(lammps, path, words):
    assert words in lammps.error(system(toy.rattled()) + pair(path), 2)


@slow
def test_a_family_without_a_virial_for_each_atom_says_so(lammps):
    model = toy.save(toy.AsNequip(1), lammps.folder / "model.pt")
    message = lammps.error(system(toy.rattled()) + pair(model) + REPORT, 2)
    assert "but not that of each atom" in message


class WithMedian(toy.AsSevenNet):
    """No rank knows the median energy, although the floor is far above it."""

    def forward(self, data: Dict[str, torch.Tensor]) -> Dict[str, torch.Tensor]:
        energies = self.energies(data["edge_vec"], data["edge_index"], data["x"])
        return {"atomic_energy": energies * energies.median().clamp(min=1024.0) / 1024}


@slow
@pytest.mark.parametrize(
    ("name", "ranks"),
    [("triclinic", 1), ("triclinic", 2), ("smaller than the cutoff", 2), ("vacuum", 4)],
)
def test_the_first_rank_evaluates_a_potential_that_cannot_be_split(lammps, name, ranks):
    atoms, model = toy.SYSTEMS[name](), toy.save(WithMedian(2), lammps.folder / "model.pt")
    done = lammps.run(system(atoms) + pair(model) + REPORT, ranks)
    lammps.assert_reported(atoms, toy.expected(atoms, 2))
    assert ("cannot be split over ranks, since it " in done.stdout) == (ranks > 1)


class WithOneEdgeApart(toy.AsSevenNet):
    """It has a branch for one edge, as `squeeze` gives some models, and that cannot be split."""

    def forward(self, data: Dict[str, torch.Tensor]) -> Dict[str, torch.Tensor]:
        energies = self.energies(data["edge_vec"], data["edge_index"], data["x"])
        if data["edge_vec"].size(0) == 1:
            energies = energies / energies.max()
        return {"atomic_energy": energies}


@slow
def test_the_first_rank_evaluates_only_the_steps_that_cannot_be_split(lammps):
    atoms = Atoms("NaCl", [(19, 2, 2), (21, 3, 2)], cell=[40, 9, 9], pbc=True)
    model = toy.save(WithOneEdgeApart(2), lammps.folder / "model.pt")
    aside = "displace_atoms all move 5 0 0\nrun 2\ndisplace_atoms all move -5 0 0\n"
    script = system(atoms) + pair(model) + aside + REPORT + "undump atoms\nrun 2"
    output = lammps.run(script, 2).stdout
    lammps.assert_reported(atoms, toy.expected(atoms, 2))
    assert output.count("The first rank evaluates all atoms in step 2") == 2
    assert output.count("The first rank evaluates") == 2  # once for each of the last two runs


class WithTwoAtoms(toy.AsSevenNet):
    """It has no plan for fewer than two atoms."""

    def forward(self, data: Dict[str, torch.Tensor]) -> Dict[str, torch.Tensor]:
        assert data["x"].size(0) > 1
        return {"atomic_energy": self.energies(data["edge_vec"], data["edge_index"], data["x"])}


@slow
@pytest.mark.parametrize(("name", "ranks"), [("vacuum", 4), ("one atom", 1)])
def test_a_rank_may_have_fewer_atoms_than_the_model_takes(lammps, name, ranks):
    atoms, model = toy.SYSTEMS[name](), toy.save(WithTwoAtoms(2), lammps.folder / "model.pt")
    assert "first rank" not in lammps.run(system(atoms) + pair(model) + REPORT, ranks).stdout
    lammps.assert_reported(atoms, toy.expected(atoms, 2))


class WithTable(toy.AsSevenNet):
    """Its table has no row for atoms that are closer than 1 Å."""

    def forward(self, data: Dict[str, torch.Tensor]) -> Dict[str, torch.Tensor]:
        rows = (1 / data["edge_vec"].detach().norm(2, dim=1)).long()
        vectors = data["edge_vec"] * data["edge_vec"].new_ones(1, 1).index_select(0, rows)
        return {"atomic_energy": self.energies(vectors, data["edge_index"], data["x"])}


@slow
def test_a_failure_between_exchanges_on_one_rank_ends_all(lammps):
    places = [(5, 2, 2), (7, 2, 2), (30, 2, 2), (30.4, 2, 2)]
    atoms = Atoms("NaClNaCl", places, cell=[40, 9, 9], pbc=True)
    model = toy.save(WithTable(2), lammps.folder / "model.pt")
    message = lammps.error(system(atoms) + pair(model) + "run 0", 2)
    assert "out of range" in message and "first rank" not in message


@slow
def test_a_failure_to_load_on_one_rank_ends_all(lammps, toy_bundle):
    (lammps.folder / "in.test").write_text(system(toy.rattled()) + pair(toy_bundle(1)) + "run 0")
    lmp = [lammps.programs / "lmp", "-in", "in.test"]
    ranks = ["-n", 1, *lmp, ":", "-n", 1, "env", "FERRULE_ENGINE=nonsense", *lmp]
    done = ferrule_command(
        "lammps", lammps.programs / "mpiexec", *ranks, cwd=lammps.folder, check=False
    )
    assert done.returncode and "nonsense" in done.stdout


def source_tree(lammps, version):
    """The installed headers, with the file that only a source tree has."""
    (headers,) = lammps.programs.parent.glob("lib/python*/site-packages/lammps/include/lammps")
    sources = shutil.copytree(headers, lammps.folder / "tree" / "src")
    defines = '#define LAMMPS_VERSION "{}"\n#define LAMMPS_UPDATE "{}"\n'
    (sources / "version.h").write_text(defines.format(*version))
    return sources.parent


def test_the_source_of_another_release_is_refused(lammps):
    tree = source_tree(lammps, ("29 Aug 2024", "Update 1"))
    message = lammps.error("", options=["--source", tree])
    assert "29 Aug 2024 (Update 1)" in message and "22 Jul 2025 (Update 4)" in message


@slow
def test_the_plugin_builds_from_a_named_source(lammps, toy_bundle):
    atoms, tree = toy.rattled(), source_tree(lammps, ("22 Jul 2025", "Update 4"))
    script, cold = system(atoms) + pair(toy_bundle(1)) + REPORT, {"FERRULE_CACHE": tree / "cache"}
    lammps.run(script, options=["--source", tree], env=cold)
    lammps.assert_reported(atoms, toy.expected(atoms, 1))


@pytest.mark.parametrize(
    ("packages", "date", "words"),
    [
        ("KSPACE", "22 Jul 2025", "without the PLUGIN package"),
        ("PLUGIN", "7 Jan 2022", "23 Jun 2022 or a later one"),
        ("PLUGIN", "22 Jul 2025", "name its folder with --source"),
        ("PLUGIN", "", "does not print LAMMPS's help"),
    ],
)
def test_a_lammps_that_cannot_take_the_plugin_is_refused(tmp_path, capsys, packages, date, words):
    program = tmp_path / "lmp_other"
    program.write_text(f"#!/bin/sh\necho 'Massively Parallel Simulator - {date}'; echo {packages}")
    program.chmod(0o755)
    assert main(["lammps", str(program), "-in", "in.test"]) == 1
    assert words in capsys.readouterr().err
