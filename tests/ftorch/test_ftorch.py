"""The drop-in for FTorch, from Fortran."""

import copy
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main
from support.fortran import assert_checks_passed
from support.programs import ROOT

HERE = Path(__file__).parent
X = torch.arange(1, 13, dtype=torch.float64).sin().reshape(3, 4).T
TRUTH = torch.arange(1, 9, dtype=torch.float64).cos().reshape(2, 4).T


@pytest.mark.parametrize("flags", ["-O0", "-O2 -fdefault-integer-8 -fdefault-real-8"])
def test_inference_on_bundles_needs_no_python(build, folder, flags, tmp_path):
    # Away from its package, the library cannot start Python.
    shutil.copy(Path(ferrule.__file__).with_name("lib") / "libferrule.so", tmp_path)
    program = build(HERE / "inference.f90", *flags.split())
    assert_checks_passed(program.run(cwd=folder, env={"LD_LIBRARY_PATH": tmp_path}))


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_calls_follow_ftorchs_rules(build, folder, engine):
    program = build(HERE / "rules.f90")
    done = program.run("recurrent.pt", "squeezed.pt", cwd=folder, env={"FERRULE_ENGINE": engine})
    assert_checks_passed(done)


def test_bundles_follow_them_too(build, folder):
    ones = np.ones((2, 3), "float32")
    for name, inputs in {"recurrent": [ones, ones], "squeezed": [ones]}.items():
        np.savez(folder / "inputs.npz", *inputs)
        assert main(["compile", f"{folder / name}.pt", "--inputs", str(folder / "inputs.npz")]) == 0
    done = build(HERE / "rules.f90").run("recurrent.fpef", "squeezed.fpef", cwd=folder)
    assert_checks_passed(done)


REFUSALS = {
    "broadcast": "output 1 has shape (4, 3), but the result has (1, 3)",
    "outputs": "the call has 2 outputs, but the model returns 1",
    "deleted": "torch_model_forward: A tensor was never made, or has been deleted",
    "stale": "The tensor handle is stale",
    "no model": "Load the model first",
    "cuda": "CUDA device 99 was asked for",
    "mps": "no device of type 13",
    "layout": "layout must list each axis from 1 to 2 once",
    "permutation": "permute_dims must list each axis from 1 to 2 once",
    "component": "not contiguous along its first axis",
    "gaps": "not contiguous along its axis 2",
    "unallocated": "data_in is not allocated",
    "dtype": "There is no dtype 8",
    "backward": "requires_grad=.true.",
    "assignment": "has shape [1, 3], but the tensor that is to take it has [4, 3]",
    "overflow": "holds 300.0 at index (1, 1), which overflows int8",
}


@pytest.mark.parametrize("mistake", REFUSALS)
def test_a_mistake_ends_the_program_with_its_cause(build, folder, mistake):
    done = build(HERE / "refusals.f90").run(mistake, cwd=folder, check=False)
    assert done.returncode > 0 and REFUSALS[mistake] in done.stderr


def test_operators_gradients_and_losses_match_closed_forms(build, folder):
    done = build(HERE / "autograd.f90", "-O2").run(cwd=folder)
    assert_checks_passed(done)
    assert re.search(
        r"\n +1\. +3\. +5\.\n +2\. +4\. +6\.\n\[ CPUFloatType\{2,3\} \]\n", done.stdout
    )


@pytest.fixture(scope="module")
def trained(build, folder):
    return build(HERE / "training.f90", "-O2").run(cwd=folder, env={"FERRULE_PROFILE": 1})


def test_the_native_engine_sees_every_change_of_the_weights(trained):
    assert_checks_passed(trained)
    native = re.findall(r"^forward +native +(\d+) .* (linear\.\w+)$", trained.stderr, re.MULTILINE)
    assert sorted(native) == [("3", "linear.fpef"), ("3", "linear.pt")]
    assert re.search(r"\nweight:\n( +0\.){3}\n( +0\.){3}\n\[ CPUDoubleType\{2,3\}", trained.stdout)


OPTIMIZERS = {
    "sgd": (torch.optim.SGD, dict(lr=1e-3)),
    "nesterov": (torch.optim.SGD, dict(lr=0.1, momentum=0.9, weight_decay=0.01, nesterov=True)),
    "adam": (torch.optim.Adam, {}),
    "amsgrad": (
        torch.optim.Adam,
        dict(lr=0.1, betas=(0.8, 0.5), eps=1e-3, weight_decay=0.1, amsgrad=True),
    ),
    "adamw": (torch.optim.AdamW, {}),
    "normed": (torch.optim.SGD, dict(lr=1e-3)),
}


@pytest.mark.usefixtures("trained")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_matches_torch(modules, folder, name):
    module = copy.deepcopy(modules.get(name, modules["net"]))
    kind, options = OPTIMIZERS[name]
    optimizer = kind(module.parameters(), **options)
    for _ in range(5):
        optimizer.zero_grad()
        nn.functional.mse_loss(module(X), TRUTH).backward()
        optimizer.step()
    saved = torch.jit.load(folder / f"{name}-trained.pt").state_dict()
    torch.testing.assert_close(dict(saved), dict(module.state_dict()), rtol=1e-11, atol=1e-13)


def test_the_manuals_listing_runs(build, folder):
    (listing,) = re.findall(r"```fortran\n(.*?)```", (ROOT / "docs/ftorch.md").read_text(), re.S)
    (folder / "listing.f90").write_text(listing)
    assert re.fullmatch(r"(\s+2\.0*){3}\s+", build(folder / "listing.f90").run(cwd=folder).stdout)


def test_assignment_decides_which_tensors_require_gradients(build, folder):
    assert_checks_passed(build(HERE / "tracking.f90").run(cwd=folder))
