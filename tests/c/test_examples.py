import runpy
import sys

import numpy as np
import pytest
import torch

from support.programs import ROOT, run

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("example", ["c/forward.c", "cpp/forward.cpp", "python/through_cffi.py"])
def test_an_example_prints_what_torch_computes(build, tmp_path, monkeypatch, example):
    monkeypatch.chdir(tmp_path)
    network = runpy.run_path(str(EXAMPLES / "make_model.py"))["network"]
    source = EXAMPLES / example
    done = run([sys.executable, source]) if source.suffix == ".py" else build(source).run()
    expected = network(torch.tensor([[1.0, 2, 3], [4, 5, 6]])).detach()
    np.testing.assert_allclose(np.loadtxt(done.stdout.splitlines()), expected, atol=1e-5)
