"""`ferrule cp2k` on a program that calls CP2K's C functions. test_real_program.py has CP2K."""

import os
from pathlib import Path
from typing import Dict

import numpy as np
import pytest
import torch
from torch import Tensor

from ferrule._cli.cp2k.input_files import models_of
from support.programs import ferrule_command, run

HERE = Path(__file__).parent
STIFFNESS = 1.5


class Springs(torch.nn.Module):
    """Each edge holds stiffness * length**2."""

    def __init__(self):
        super().__init__()
        self.stiffness, self.levels, self.label, self.elements = STIFFNESS, 7, "spring", ["H", "O"]

    def forward(self, data: Dict[str, Tensor]) -> Dict[str, Tensor]:
        positions, edges = data["pos"].requires_grad_(True), data["edge_index"]
        vectors = positions[edges[1]] - positions[edges[0]] + data["edge_cell_shift"] @ data["cell"]
        pairs = self.stiffness * vectors.square().sum(1, keepdim=True)
        atomic = positions.new_zeros(positions.size(0), 1).index_add(0, edges[0], pairs)
        slope = torch.autograd.grad([atomic.sum()], [positions])[0]
        assert slope is not None
        virial = -2 * self.stiffness * vectors.T @ vectors
        return {"pairs": pairs, "atomic_energy": atomic, "forces": -slope, "virial": virial[None]}


def build_host(folder, *flags):
    wrapper, host = folder / "libown.so", folder / "host"
    run(["cc", "-shared", "-fPIC", *flags, HERE / "own_wrapper.c", "-o", wrapper])
    run(["cc", "-D_GNU_SOURCE", "-Wall", "-Werror", HERE / "host.c", wrapper, "-ldl", "-o", host])
    return host


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cp2k")
    torch.jit.save(torch.jit.script(Springs()), folder / "springs.pth", {"r_max": "4.5"})
    (folder / "md.inp").write_text("&NEQUIP\n  POT_FILE_NAME springs.pth\n&END NEQUIP\n")
    build_host(folder)
    return folder


def under_ferrule(folder, *words, check=True, **variables):
    variables = {"FERRULE_CACHE": folder / "cache", "FERRULE_PLAN_CACHE": "", **variables}
    return ferrule_command("cp2k", *words, cwd=folder, env=variables, check=check)


def assert_dynamics(lines):
    cutoff, *energies, forces, virial = ([*map(float, line.split())] for line in lines)
    assert cutoff == [4.5]
    assert energies == [[STIFFNESS * length**2] * 2 for length in (1, 2, 3)]
    assert forces == [4 * STIFFNESS * 3, 0, 0, -4 * STIFFNESS * 3, 0, 0]
    assert virial == [-4 * STIFFNESS * 9] + [0] * 8


def test_the_host_alone_calls_its_own_wrapper(folder):
    assert "CP2K's own" in run([folder / "host", "attributes", "x"], check=False).stdout


def test_a_prepared_model_runs_without_python(folder):
    done = under_ferrule(folder, "./host", "dynamics", "springs.pth", "-i", "md.inp")
    assert "springs.pth runs on the native engine" in done.stderr
    *lines, python = done.stdout.splitlines()
    assert_dynamics(lines)
    assert python == "no Python"


def test_a_model_that_no_input_names_runs_too(folder):
    done = under_ferrule(folder, "./host", "dynamics", "springs.pth", FERRULE_PLAN_CACHE="off")
    assert_dynamics(done.stdout.splitlines()[:-1])


def test_attributes(folder):
    done = under_ferrule(folder, "./host", "attributes", "springs.pth", "md.inp")
    assert done.stdout == "7 1.5 2 [spring  ] [O  ]\n"


def test_views_and_gradients(folder):
    total, gradient = under_ferrule(folder, "./host", "gradients", "none").stdout.splitlines()
    assert float(total) == 3 * 101 + 4 * 1010
    assert [*map(float, gradient.split())] == [1, 10, 100 + 101, 1000 + 1010]


def test_a_host_with_a_function_that_we_lack_is_refused(folder, tmp_path):
    host = build_host(tmp_path, "-DLATER_RELEASE")
    done = under_ferrule(folder, host, "attributes", "springs.pth", check=False)
    assert done.returncode == 1 and not done.stdout
    assert "torch_c_tensor_yet_unheard_of" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the command"),
        (["./absent"], "cannot be started"),
        (["./host", "attributes", "absent.pth"], "in torch_c_model_load: "),
    ],
)
def test_mistakes_are_named(folder, words, message):
    done = under_ferrule(folder, *words, check=False)
    assert done.returncode and message in done.stderr


def test_another_libtorch_in_the_host_is_named_with_the_cure(folder, tmp_path):
    other = tmp_path / "libtorch_cpu.so"
    run(["cc", "-shared", "-fPIC", "-xc", "/dev/null", "-Wl,-soname,libtorch_cpu.so", "-o", other])
    words = "env", "sh", "-c", f'LD_PRELOAD="$LD_PRELOAD:{other}" ./host dynamics springs.pth $0'
    assert "no Python" in under_ferrule(folder, *words, "md.inp").stdout
    done = under_ferrule(folder, *words, check=False, FERRULE_ENGINE="torch")
    assert done.returncode == 1
    for part in (str(other), str(Path(torch.__file__).parent), "ferrule compile"):
        assert part in done.stderr


def test_models_are_found_through_variables_includes_and_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CP2K_DATA_DIR", "data")
    Path("data").mkdir()
    for name in ("a b.pth", "data/c.pth", "d.pt", "comment.pth", "output.pth"):
        Path(name).write_bytes(b"\0")
    Path("kinds.inc").write_text("pao_model_file ${KIND}.pt ! for oxygen\n")
    Path("old.out").write_text("&NEQUIP\nPOT_FILE_NAME output.pth\n")
    Path("md.inp").write_text(
        '@SET name c\n&NEQUIP\n POT_FILE_NAME "a b.pth"\n POT_FILE_NAME $NAME.pth\n'
        "# POT_FILE_NAME comment.pth\nPOT_FILE_NAME absent.pth\n@INCLUDE 'kinds.inc'\n"
    )
    found = models_of(
        ["mpiexec", "-n", "2", "cp2k", "-E", "KIND=d", "-i", "md.inp", "-o", "old.out"]
    )
    assert found == [(Path("a b.pth"), False), (Path("data/c.pth"), False), (Path("d.pt"), True)]


NAMES_IT = "&NEQUIP\n  POT_FILE_NAME ${M}\n&END NEQUIP\n"


@pytest.mark.parametrize(
    "text",
    [
        "&NEQUIP\n MODEL_FILE_NAME 'my a.pth'\n",
        "&ALLEGRO\r\n\tparm_file_name = my a.pth # it's old\r\n",
        '&NEQUIP\n POT_FILE_NAME \\ ! continued\n  "my a.pth"\n',
        '\ufeff@SET M "my a.pth"\n' + NAMES_IT,
        "@SET M my a.pth\n@IF 0\n@SET M b.pth\n@ENDIF\n" + NAMES_IT,
        "@SET K 1\n@IF ( $K == 1 )\n@SET M my a.pth\n@endif\n@IF ${K} /= 1\n@SET M b.pth\n@ENDIF\n"
        + NAMES_IT,
        "@IF ${UNSET-} == 1\n POT_FILE_NAME b.pth\n@ENDIF\n POT_FILE_NAME ${M-my a.pth}\n",
        "@INCLUDE my part.sec\n",
        "@INCLUDE 'forcefield_section/shared.sec'\n",
        "@FFTYPE 'my part'\n",
        "@FFTYPE shared\n",
        f"@INCLUDE md.inp\n FILE {'x' * 5000}\n POT_FILE_NAME my a.pth\n",
    ],
    ids=lambda text: text[:40],
)
def test_the_input_is_read_as_cp2k_reads_it(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CP2K_DATA_DIR", "data")
    Path("data/forcefield_section").mkdir(parents=True)
    for name in ("my a.pth", "b.pth", "my part.sec", "data/forcefield_section/shared.sec"):
        Path(name).write_text('POT_FILE_NAME "my a.pth"\n')
    Path("md.inp").write_bytes(text.encode())
    assert models_of(["sh", "-c", "cp2k -i 'md.inp'"]) == [(Path("my a.pth"), False)]


def test_cp2k_starts_whatever_its_input_names(folder, tmp_path):
    (tmp_path / "ace.yaml").write_text("species: []\n")
    torch.jit.script(torch.nn.ReLU()).save(str(tmp_path / "deepmd.pth"))
    (tmp_path / "md.inp").write_text(
        f"&ACE\n POT_FILE_NAME {tmp_path}/ace.yaml\n&END\n"
        f"&DEEPMD\n POT_FILE_NAME {tmp_path}/deepmd.pth\n&END\n@INCLUDE md.inp\n"
    )
    done = under_ferrule(folder, "echo", tmp_path / "md.inp")
    assert done.stdout == f"{tmp_path}/md.inp\n" and "ace.yaml" not in done.stderr
    assert "deepmd.pth is left to CP2K" in done.stderr and "springs.pth runs on" in done.stderr


def test_cp2k_starts_without_a_cache(folder):
    done = under_ferrule(folder, "echo", "md.inp", FERRULE_CACHE=folder / "md.inp" / "cache")
    assert done.stdout == "md.inp\n" and "cannot hold Ferrule's cache" in done.stderr


class Flat(torch.nn.Module):
    """`Springs` as nequip-compile would package it: flat inputs and results, a cell per frame."""

    def forward(self, positions, edges, types, cell, shifts):
        vectors = positions[edges[1]] - positions[edges[0]] + shifts @ cell[0]
        pairs = STIFFNESS * vectors.square().sum(1, keepdim=True)
        atomic = torch.zeros_like(positions[:, :1]).index_add(0, edges[0], pairs)
        forces = torch.zeros_like(positions).index_add(0, edges[0], 4 * STIFFNESS * vectors)
        stress = 2 * STIFFNESS * vectors.T @ vectors / cell[0].diagonal().prod()
        return atomic + 0 * types[:, None], forces, stress[None]


@pytest.mark.slow
def test_a_package_from_nequip_compile_takes_and_gives_dicts(folder):
    ones, indices = torch.ones(2, 3).double(), torch.eye(2).long()
    inputs = ones, indices, indices[0].clone(), torch.eye(3).double()[None], ones.clone()
    metadata = {
        "r_max": "4.5",
        "nequip_aoti_inputs": "pos edge_index atom_types cell edge_cell_shift",
        "nequip_aoti_outputs": "atomic_energy forces stress",
    }
    torch._inductor.aoti_compile_and_package(
        torch.export.export(Flat(), inputs),
        package_path=str(folder / "flat.nequip.pt2"),
        inductor_configs={"aot_inductor.metadata": metadata},
    )
    lines = under_ferrule(folder, "./host", "dynamics", "flat.nequip.pt2").stdout.splitlines()
    assert_dynamics(" ".join(map(str, np.array(x.split(), float).round(9))) for x in lines[:-1])


COUNTS_THREADS = """
import torch

class Threads(torch.nn.Module):
    def forward(self, pos, edge_index, edge_cell_shift, cell, atom_types):
        count = pos.new_full((1, 1), torch.get_num_threads())
        return {"atomic_energy": count, "forces": count, "virial": count[None]}
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("variables", "threads"),
    [({}, 2), ({"CP2K_TORCH_NUM_THREADS": 1}, 1), ({"FERRULE_THREADS": 1}, 1)],
)
def test_a_rank_takes_the_threads_that_libtorch_would(folder, variables, threads):
    (folder / "threads.py").write_text(COUNTS_THREADS)
    rank = {"OMPI_COMM_WORLD_RANK": 0, "OMP_NUM_THREADS": 2}
    done = under_ferrule(
        folder, "./host", "steps", "python:threads.py:Threads", **rank, **variables
    )
    assert done.stdout.split()[:3] == [str(threads)] * 3
