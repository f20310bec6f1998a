import re

import numpy as np
import pytest

from ferrule._cli import main


@pytest.fixture(autouse=True)
def keep_torch_as_it_is(monkeypatch):
    monkeypatch.setenv("FERRULE_TORCH_MEMORY", "0")


def rows(output):
    found = re.findall(r"^ *(\w+) +([a-z]+) +([\d,.]+) +[\d,.]+$", output, re.M)
    assert all(float(time.replace(",", "")) > 0 for _, _, time in found)
    return [(batch, engine) for batch, engine, _ in found]


def test_a_dense_network_is_timed_on_both_engines_with_no_inputs_given(small_models, capsys):
    assert main(["bench", str(small_models / "dense.pt"), "--batches", "1,32"]) == 0
    expected = [("1", "native"), ("1", "torch"), ("32", "native"), ("32", "torch")]
    assert rows(capsys.readouterr().out) == expected


def test_given_inputs_are_timed_as_they_are(small_models, tmp_path, capsys):
    np.savez(tmp_path / "in.npz", a=np.ones(3), b=np.ones(3))
    options = ["--inputs", str(tmp_path / "in.npz"), "--engine", "torch", "--results"]
    assert main(["bench", str(small_models / "keyed.pt"), *options, "sum"]) == 0
    assert rows(capsys.readouterr().out) == [("given", "torch")]
    assert main(["bench", str(small_models / "keyed.pt"), *options, "mean"]) == 1
    assert 'Choose from: "sum", "product"' in capsys.readouterr().err


def test_a_model_that_implies_no_shapes_asks_for_inputs(small_models, capsys):
    assert main(["bench", str(small_models / "flip.pt")]) == 1
    assert "--inputs" in capsys.readouterr().err
