"""PopEF models from compiled Fortran programs."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import ferrule
from support.environments import find_python, install_checkout
from support.programs import Program, run

HERE = Path(__file__).parent
ROWS = ("F32", [2, 3])
WEIGHT = np.float32([[1, 2, 3], [1, -1, 0]])
STEP = f"def step(state, x):\n return np.tanh(x @ np.float32({WEIGHT.T.tolist()})), x.argmax(1)"


class Column(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(WEIGHT))

    def forward(self, x):
        return torch.tanh(x @ self.weight.t()), x.argmax(1)


class Sums(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 3))

    def forward(self, x):
        self.total += x
        return self.total


def check_columns(program, path, engine):
    x = np.sin(np.arange(1, 126)).reshape(25, 5)[:, ::2]
    parts = [(np.tanh(x[:n] @ WEIGHT.T).ravel(), x[:n].argmax(1)) for n in (1, 7, 12, 25)]
    *numbers, found = program.run(path).stdout.split()
    np.testing.assert_allclose(np.float64(numbers), np.concatenate(sum(parts, ())), atol=1e-6)
    assert found == engine


def compile_columns(sdk, path):
    outputs = [("F32", [2, 2]), ("S32", [2])]
    return sdk.compile(str(path), STEP, [ROWS], outputs, iterations=3, replicas=2)


def test_one_program_runs_torchscript_its_export_and_the_ipu(build, sdk, tmp_path):
    program = build(HERE / "columns.f90")
    torch.jit.script(Column()).save(tmp_path / "m.pt")
    example = np.ones((2, 3))
    ferrule.export(tmp_path / "m.pt", example, tmp_path / "m.fpef", iterations=3, replicas=2)
    check_columns(program, tmp_path / "m.pt", "native")
    check_columns(program, tmp_path / "m.fpef", "torch")
    check_columns(program, compile_columns(sdk, tmp_path / "m.popef"), "ipu")


def test_state_survives_refused_calls_and_restarts(build, tmp_path):
    torch.jit.script(Sums()).save(tmp_path / "m.pt")
    ferrule.export(tmp_path / "m.pt", np.ones((2, 3)), tmp_path / "m.fpef")
    for name in ("m.pt", "m.fpef"):
        done = build(HERE / "restart.f90").run(tmp_path / name, tmp_path / "state")
        assert done.stdout.split() == ["0"]


def test_state_on_an_ipu_survives_refused_calls(build, sdk, tmp_path):
    code = "def step(state, x):\n state['sum'] = state.get('sum', 0) + x\n return [state['sum']]"
    path = sdk.compile(str(tmp_path / "m.popef"), code, [ROWS], [ROWS])
    done = build(HERE / "restart.f90").run(path, env={"FERRULE_IPU_COUNT": 4})
    assert done.stdout.split() == ["4"]


def test_torch_api_runs_a_graphcore_file_on_the_ipu(build, sdk, tmp_path):
    path = sdk.compile(
        str(tmp_path / "m.popef"), "def step(s, x):\n return [2 * x]", [ROWS], [ROWS]
    )
    found = build(HERE / "cp2k_style.f90").run(path).stdout.split()
    assert list(map(float, found)) == [*range(2, 32, 2)] * 2


@pytest.mark.slow
def test_the_ipu_path_runs_on_python_38_without_torch(sdk, tmp_path):
    python = find_python("3.8", tmp_path / "conda")
    if not python:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Python 3.8")
    python = install_checkout(tmp_path / "venv", python, ["cffi", "numpy"])
    assert run([python, "-c", "import torch"], check=False).returncode
    run([python, "-m", "ferrule", "fc", HERE / "columns.f90", "-o", "columns"], cwd=tmp_path)
    path = compile_columns(sdk, tmp_path / "m.popef")
    check_columns(Program(tmp_path / "columns"), path, "ipu")
    assert "Op:0/1" in run([python, "-m", "ferrule", "inspect", path]).stdout
    # What needs torch cannot run here, but it must at least be Python 3.8.
    run([python, "-m", "compileall", "-qf", *tmp_path.glob("venv/lib/*/site-packages/ferrule")])
