"""The drop-in for CP2K's `torch_api`."""

from pathlib import Path
from typing import Dict, List

import numpy as np
import pytest
import torch
from torch import Tensor

from support.fortran import ERROR_STOPS

HERE = Path(__file__).parent


class Potential(torch.nn.Module):
    """Differentiates inside `forward` and echoes an input, as NequIP does."""

    none: List[str]

    def __init__(self):
        super().__init__()
        self.stiffness = torch.nn.Parameter(torch.ones(1, dtype=torch.float64))
        self.version, self.seed, self.cutoff = 2, 2**40, 0.1
        self.label, self.kinds, self.none = "water", ["H", "Cu"], []

    def forward(self, data: Dict[str, Tensor]):
        x = data["x"].requires_grad_(True)
        gradient = torch.autograd.grad([(self.stiffness * x * x).sum()], [x])[0]
        assert gradient is not None
        return {"force": -gradient, "bulk": data["bulk"].t()}


class Plain(torch.nn.Module):
    def forward(self, left, right):
        return left + right, left - right


class Trainable(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1, dtype=torch.float64))

    def forward(self, x):
        return (self.weight * x).sum()


class Functional(torch.nn.Module):
    @torch.jit.export
    def table(self, mol: Dict[str, Tensor]):
        rows = mol["message"].shape[0]
        return torch.arange(2 * rows, dtype=torch.float64).view(2, rows).t()


class Wrapped(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)
        self.net = torch.nn.Sequential(*layers)

    def forward(self, data: Dict[str, Tensor]):
        return {"tendency": self.net(data["features"])}


@pytest.fixture(scope="module")
def potential(save):
    return save("potential.pt", Potential(), r_max="5.0", config="abcd" * 58000)


@pytest.mark.parametrize("flags", ["-O2", "-O0 -fdefault-integer-8 -fdefault-real-8"])
def test_every_name_keeps_its_contract(run_checks, save, folder, potential, traps, flags):
    save("plain.pt", Plain())
    save("functional.pt", Functional())
    gpus = torch.cuda.device_count()
    options = {"cwd": folder, "env": {"FERRULE_DEVICE": "cpu"} if gpus else {}}
    run_checks("cp2k_names.f90", gpus, flags=[*flags.split(), *traps], **options)


def test_a_dense_network_between_dicts_runs_natively(build, save):
    model = Wrapped()
    settings = {"FERRULE_ENGINE": "native", "FERRULE_DEVICE": "cpu"}
    done = build(HERE / "cp2k_dense.f90", "-O2").run(save("wrapped.pt", model), env=settings)
    steps = torch.stack([torch.arange(1.0, 16).view(5, 3) - 7 * step for step in (1, 2)])
    expected = model.net(steps).detach().numpy().reshape(2, 10)
    np.testing.assert_allclose(np.loadtxt(done.stdout.splitlines()), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("fault", "caller", "words"),
    [
        ("unallocated", "torch_tensor_from_array", "not allocated"),
        ("rank", "torch_tensor_data_ptr", "real64 of rank 2, but the pointer is real64 of rank 1"),
        ("kind", "torch_tensor_data_ptr", "real64 of rank 2, but the pointer is real32 of rank 2"),
        ("strided", "torch_tensor_data_ptr", "not contiguous"),
        ("stale", "torch_tensor_release", "stale"),
        ("key", "torch_dict_get", "energy"),
        ("inputs", "torch_model_forward", "inputs is null"),
        ("file", "torch_model_read_metadata", "no such.pt"),
        ("short", "torch_model_get_attr", "needs 5 characters, but dest has 4"),
    ],
)
def test_a_fault_ends_the_program_with_a_message(build, potential, fault, caller, words):
    done = build(HERE / "cp2k_faults.f90").run(fault, potential, check=False)
    assert done.returncode in ERROR_STOPS
    assert f"{caller}: " in done.stderr and words in done.stderr


def test_trainable_weights_keep_no_graph_alive(build, save, folder):
    save("trainable.pt", Trainable())
    done = build(HERE / "cp2k_faults.f90").run("graph", cwd=folder, check=False)
    assert done.returncode in ERROR_STOPS
    assert "torch_tensor_backward_scalar: " in done.stderr and "requires_grad" in done.stderr
