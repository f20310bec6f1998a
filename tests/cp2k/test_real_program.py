"""An unmodified CP2K gives the values that its own regression tests publish."""

import re
import shutil
from pathlib import Path

import pytest

from builds.installs import commit_copy
from support.programs import ROOT, ferrule_command, run

pytestmark = pytest.mark.slow

ENERGY, PRESSURE = "ENERGY| Total FORCE_EVAL", "STRESS| 1/3 Trace"
LABELS = {"M011": ENERGY, "M031": PRESSURE}
PAO_INPUT = "2H2O_equivar_ML.inp"


@pytest.fixture(scope="module")
def cp2k():
    command = run([ROOT / "tools" / "ensure-cp2k"]).stdout.strip()
    return Path(command) if command else pytest.skip("CP2K needs x86-64 and micromamba")


@pytest.fixture(scope="module")
def inputs(shared_models, tmp_path_factory):
    return shutil.copytree(shared_models / "cp2k_inputs", tmp_path_factory.mktemp("cp2k") / "in")


def variables(inputs):
    cache = {"FERRULE_CACHE": inputs / "cache", "FERRULE_PLAN_CACHE": ""}
    return {**cache, "OMP_NUM_THREADS": 1}


def figures(output, label):
    """The last number of each line that has `label`."""
    return [float(x) for x in re.findall(rf"{re.escape(label)}.*\s(\S+)$", output, re.M)]


def assert_published(folder, output):
    text = (folder / "TEST_FILES.toml").read_text()
    published = re.findall(r'matcher="(\w+)", tol=(\S+), ref=([^}]+)', text)
    assert published
    for matcher, tolerance, value in published:
        found = figures(output, LABELS[matcher])[-1]
        assert found == pytest.approx(float(value), rel=float(tolerance), abs=0)


@pytest.mark.parametrize(("name", "ranks"), [("allegro", 0), ("nequip", 0), ("allegro", 2)])
def test_a_potential_runs_natively_beside_another_libtorch(cp2k, inputs, name, ranks):
    folder = inputs / f"regtest-{name}"
    launcher = (
        [cp2k.with_name("mpiexec"), "--oversubscribe", "--allow-run-as-root", "-n", ranks]
        if ranks
        else []
    )
    command = [*launcher, cp2k, "-i", "water-bulk.inp"]
    done = ferrule_command("cp2k", *command, cwd=folder, env=variables(inputs))
    assert "runs on the native engine" in done.stderr
    assert_published(folder, done.stdout)


def test_pao_runs_natively_and_the_torch_engine_says_that_it_needs_one_torch(cp2k, inputs):
    command, folder = ["cp2k", cp2k, "-i", PAO_INPUT], inputs / "regtest-pao-5"
    assert_published(folder, ferrule_command(*command, cwd=folder, env=variables(inputs)).stdout)
    on_torch = {**variables(inputs), "FERRULE_ENGINE": "torch"}
    done = ferrule_command(*command, cwd=folder, env=on_torch, check=False)
    assert done.returncode and "one process cannot hold both" in done.stderr


def test_pao_runs_where_they_share_one(cp2k, inputs, tmp_path):
    python, folder = cp2k.with_name("python"), inputs / "regtest-pao-5"
    run([python, "-m", "pip", "install", "--no-deps", "--force-reinstall", commit_copy(tmp_path)])
    command = [python, "-m", "ferrule", "cp2k", cp2k, "-i", PAO_INPUT]
    on_torch = {**variables(inputs), "FERRULE_ENGINE": "torch"}
    assert_published(folder, run(command, cwd=folder, env=on_torch).stdout)


def test_dynamics_follows_that_of_cp2k_as_it_comes(cp2k, inputs):
    folder = inputs / "regtest-allegro"
    text = (folder / "water-bulk.inp").read_text()
    (folder / "md.inp").write_text(text.replace("STEPS 0", "STEPS 10"))
    command, options = [cp2k, "-i", "md.inp"], dict(cwd=folder, env=variables(inputs))
    expected = figures(run(command, **options).stdout, ENERGY)
    found = figures(ferrule_command("cp2k", *command, **options).stdout, ENERGY)
    assert len(set(expected)) == 11 and found == pytest.approx(expected, rel=1e-13)
