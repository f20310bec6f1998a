import collections
import itertools
import runpy

import numpy as np
import pytest
import torch

from support import dynamics
from support.programs import ROOT


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("md") / "potential.pt2"
    runpy.run_path(str(dynamics.EXAMPLE / "potential.py"))["save"](str(path))
    return path


@pytest.fixture(scope="module")
def found(build, model_file):
    program = build(ROOT / "tests/examples/md_checks.f90", "-fcheck=bounds", *dynamics.MODULES)
    values = collections.defaultdict(list)
    for name, value in map(str.split, program.run(model_file).stdout.splitlines()):
        values[name].append(float(value))
    return {name: np.array(numbers) for name, numbers in values.items()}


def test_energy_is_conserved_while_the_edges_change(build, model_file):
    program = build(dynamics.EXAMPLE / "md.f90", "-O2", *dynamics.MODULES)
    log, drift = dynamics.read_log(program.run(model_file, 300, env={"FERRULE_THREADS": 1}).stdout)
    assert len(set(log["edges"])) > 5
    moved_into_potential_energy = 1.5 * (2 - log["temperature"].min())
    assert moved_into_potential_energy > 0.5
    assert drift < 1e-3 * moved_into_potential_energy


def test_the_neighbour_list_finds_every_periodic_image(found):
    positions, box = found["small_positions"].reshape(-1, 3), 1.7
    images = itertools.product(range(4), range(4), *[range(-3, 4)] * 3)
    edges = np.array(
        [
            (i, j, *shift)
            for i, j, *shift in images
            if 0 < np.linalg.norm(positions[j] + box * np.array(shift) - positions[i]) < 2.5
        ]
    )
    inputs = {
        "pos": positions,
        "edge_index": edges[:, :2].T,
        "edge_cell_shift": edges[:, 2:].astype(float),
        "cell": box * np.eye(3),
        "atom_types": np.array([1, 0, 1, 0]),
    }
    expected = dynamics.reference(dynamics.potential(), inputs)
    assert found["small_edges"] == len(edges)
    assert found["small_energy"] == pytest.approx(expected["atomic_energy"].sum(), rel=1e-12)
    np.testing.assert_allclose(found["small_forces"], expected["forces"].ravel(), atol=1e-10)


def test_eight_copies_of_a_box_have_eight_times_its_energy_and_the_same_forces(found):
    assert found["large_energy"] == pytest.approx(8 * found["small_energy"], rel=1e-12)
    np.testing.assert_allclose(found["large_forces"], np.tile(found["small_forces"], 8), atol=1e-10)


def test_an_atom_may_be_many_boxes_away(found):
    assert found["wrapped_energy"] == pytest.approx(found["small_energy"], rel=1e-12)


def test_the_virial_is_minus_the_derivative_of_the_energy_by_strain(found):
    assert np.abs(found["virial"]).min() > 0.1
    np.testing.assert_allclose(found["virial"], found["minus_strain_derivative"], rtol=1e-6)


def test_atoms_with_no_edges_feel_no_force(found):
    lone_atom = dynamics.potential().network(torch.zeros(8, dtype=torch.float64)).item()
    assert found["gas_edges"] == 0
    assert found["gas_energy"] == pytest.approx(4 * lone_atom, rel=1e-12)
    assert not found["gas_forces_and_virial"].any()
