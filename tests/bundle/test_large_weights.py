"""Offsets into a bundle and into the store need all 64 bits."""

import os
import sys

import numpy as np
import pytest

import ferrule
from support.programs import ferrule_command, run

ROWS, WIDTH = 1_050_000, 1024
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

MAKE = f"""
import torch
torch.manual_seed(0)
table = torch.zeros({ROWS}, {WIDTH})
table[-2:] = torch.randn(2, {WIDTH})
layers = torch.nn.Embedding.from_pretrained(table), torch.nn.Linear({WIDTH}, 3)
net = torch.nn.Sequential(*layers).requires_grad_(False)
rows = torch.tensor([0, {ROWS} - 2, {ROWS} - 1])
import numpy
from ferrule._torch import jit
numpy.savez("inputs.npz", input=rows), numpy.save("expected.npy", net(rows))
jit.script(net).save("net.pt")
"""


@pytest.mark.slow
@pytest.mark.skipif(MEMORY < 22e9, reason="compiling takes four times the model's size in memory")
def test_a_bundle_may_hold_more_than_4_gb_of_weights(tmp_path):
    try:
        run([sys.executable, "-c", MAKE], cwd=tmp_path)
        command = ["compile", "net.pt", "--inputs", "inputs.npz", "-o", "net.fpef"]
        ferrule_command(*command, cwd=tmp_path, env={"FERRULE_PLAN_CACHE": "off"})
        with ferrule.load(tmp_path / "net.fpef", engine="native") as net:
            found = net(np.load(tmp_path / "inputs.npz")["input"])
        np.testing.assert_allclose(found, np.load(tmp_path / "expected.npy"), atol=1e-5)
    finally:
        for name in ("net.pt", "net.fpef"):
            (tmp_path / name).unlink(missing_ok=True)


def test_a_weight_that_is_mostly_zeros_is_not_stored_a_third_time(tmp_path):
    run([sys.executable, "-c", MAKE.replace(str(ROWS), "1000")], cwd=tmp_path)
    ferrule.compile(tmp_path / "net.pt", np.arange(3), tmp_path / "net.fpef")
    assert (tmp_path / "net.fpef").stat().st_size < 2.1 * (tmp_path / "net.pt").stat().st_size
