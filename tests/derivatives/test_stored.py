"""Derivatives without Python: from a bundle, or from the cache."""

from pathlib import Path

import numpy as np
import pytest
import torch

import ferrule
from derivatives import models
from derivatives.models import by_row, dense, saved, whole_jacobian
from ferrule._cli import main

X, WEIGHTS = np.array([[1.0, 2, 3], [-1, 0, 1]]), np.array([[1.0, 2], [3, 4]])


@pytest.fixture
def path(tmp_path):
    return saved(dense(3, 8, 2), tmp_path / "net.pt")


@pytest.fixture
def runs_alone(build):
    """Checks what stored.c prints, and says whether it did without Python."""
    module = dense(3, 8, 2)
    jacobian = by_row(whole_jacobian(module, X), 2)
    gradient, tangent = np.einsum("rij,ri->rj", jacobian, WEIGHTS), jacobian @ X[..., None]
    expected = jacobian, module(torch.tensor(X)).detach(), tangent, gradient, 2 * gradient

    def run(model, **variables):
        program = build(Path(__file__).with_name("stored.c"), "-D_GNU_SOURCE")
        *lines, last = program.run(model, env=variables).stdout.splitlines()
        assert len(lines) == len(expected)
        for line, values in zip(lines, expected):
            np.testing.assert_allclose(np.array(line.split(), float), values.flatten(), 1e-10)
        return last == "alone"

    return run


def test_a_bundle_differentiates_without_python(path, runs_alone):
    assert main(["compile", str(path), "--derivatives"]) == 0
    assert runs_alone(path.with_suffix(".fpef"))


def test_a_second_run_takes_its_derivatives_from_the_cache(path, runs_alone, tmp_path):
    variables = {"FERRULE_CACHE": tmp_path / "cache", "FERRULE_PLAN_CACHE": 100}
    assert not runs_alone(path, **variables)
    assert runs_alone(path, **variables)


def test_a_bundle_compiles_a_derivative_that_it_lacks(path):
    ferrule.compile(path, None, path.with_suffix(".fpef"), derivatives="tangent")
    net = ferrule.load(path.with_suffix(".fpef"), engine="native")
    np.testing.assert_allclose(net.jacobian(X), by_row(whole_jacobian(dense(3, 8, 2), X), 2))


def test_results_and_inputs_are_chosen_by_key(tmp_path):
    path, examples = saved(models.Several(), tmp_path / "net.pt"), (X, WEIGHTS)
    chosen = {"derivatives": ["gradient"], "of": ["output_1"]}
    ferrule.compile(path, examples, tmp_path / "net.fpef", **chosen, by=["b"])
    assert b"gradient\nby b\nof output_1" in (tmp_path / "net.fpef").read_bytes()
    with pytest.raises(ferrule.Error, match='no real input "c"'):
        ferrule.compile(path, examples, tmp_path / "net.fpef", **chosen, by=["c"])
