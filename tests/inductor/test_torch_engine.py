"""What makes potentials quick on the torch engine. These count events, and time nothing."""

import json
import sys

import numpy as np
import pytest
import torch

import ferrule
from support.programs import ROOT, run


class Scratch(torch.nn.Module):
    """Its temporaries are too large for glibc ever to keep."""

    def forward(self, x):
        wide = x.expand(x.shape[0], 10_000)
        return ((wide + 1) * (wide - 1)).mean(1)


@pytest.fixture(scope="module")
def scratch_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("scratch") / "scratch.pt"
    torch.jit.script(Scratch()).save(str(path))
    return path


@pytest.fixture(scope="module")
def measure(build, scratch_model):
    host = build(ROOT / "tests/inductor/page_faults.c")
    return lambda **env: json.loads(host.run(scratch_model, env=env).stdout)


@pytest.fixture(scope="module")
def by_default(measure):
    return measure()


def test_scratch_memory_is_not_faulted_in_again_as_sizes_change(measure, by_default):
    assert by_default["faults"] < measure(FERRULE_TORCH_MEMORY=0)["faults"] / 10


def test_the_hosts_own_large_blocks_still_go_back_to_the_system(by_default):
    assert by_default["megabytes_kept_of_hosts_block"] < 1


def test_releasing_the_model_gives_its_scratch_memory_back(by_default):
    assert by_default["megabytes_freed_by_release"] > 100


def test_a_bad_setting_is_an_error(scratch_model):
    command = [sys.executable, "-c", "import ferrule, sys; ferrule.load(sys.argv[1])"]
    done = run([*command, scratch_model], env={"FERRULE_TORCH_MEMORY": "1G"}, check=False)
    assert 'FERRULE_TORCH_MEMORY is "1G"' in done.stderr


def test_changing_sizes_do_not_make_torch_optimise_again(scratch_model):
    model = ferrule.load(scratch_model, engine="torch")
    graphs = []
    for rows in range(2, 30):
        model(np.ones((rows, 1), np.float32))
        graphs.append(str(torch.jit.last_executed_optimized_graph()))
    assert len(set(graphs[2:])) == 1
    assert "prim::profile" not in graphs[-1]
