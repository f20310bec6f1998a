import subprocess
from pathlib import Path

import pytest
import torch

from ferrule._host.toolchain import find_compiler
from support.fortran import assert_checks_passed

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def is_gfortran():
    version = subprocess.run([*find_compiler("FC"), "--version"], capture_output=True, text=True)
    return "GNU Fortran" in version.stdout


@pytest.fixture(scope="session")
def traps(is_gfortran):
    """Flags for a host that dies of any floating-point fault, where the compiler has them."""
    return ["-ffpe-trap=invalid,zero,overflow"] if is_gfortran else []


@pytest.fixture(scope="session")
def run_checks(build):
    """Run a program that uses checks.inc to its end, and fail with the checks that failed."""

    def run(name, *arguments, flags=(), **options):
        assert_checks_passed(build(HERE / name, *flags).run(*arguments, **options))

    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def save(folder):
    """Script a module into `folder`."""

    def save(name, module, **metadata):
        torch.jit.save(torch.jit.script(module), folder / name, _extra_files=metadata)
        return folder / name

    return save


@pytest.fixture(scope="session")
def linear():
    """A layer with the given weights and no bias."""

    def make(weights):
        weights = torch.as_tensor(weights, dtype=torch.float32)
        layer = torch.nn.Linear(weights.shape[1], weights.shape[0], bias=False)
        layer.weight.data = weights
        return layer

    return make
