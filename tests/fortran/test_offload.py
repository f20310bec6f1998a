"""Device views and streams, with host memory passing for a GPU's."""

from pathlib import Path

import torch

from support.programs import ROOT

HERE = Path(__file__).parent


def test_device_views_run_on_the_callers_stream(build, save, linear, is_gfortran):
    # Without a GPU, gfortran's directives fall back to the host.
    flags = ["-fopenacc", "-fopenmp"] if is_gfortran else []
    program = build(HERE / "offload.f90", "-O2", *flags)
    env = {"FERRULE_PRELOAD": ROOT / "tests/gpu/cuda_double.py"}
    lines = program.run(save("doubles.pt", linear(2 * torch.eye(3))), env=env).stdout.splitlines()
    checks = [line[:4] for line in lines if line.startswith(("pass", "FAIL"))]
    assert checks == ["pass"] * 6
    asked = [line for line in lines if not line.startswith("pass")]
    assert asked == ["wait", "enter 1234 0", "leave", "wait"]
