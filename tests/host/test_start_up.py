"""Python starts in the right environment, or says why it cannot."""

import shutil
import sys
from pathlib import Path

import pytest

import ferrule
from support.programs import run

HERE = Path(__file__).parent
PACKAGE = Path(ferrule.__file__).parent


@pytest.fixture(scope="module")
def host(build):
    return build(HERE / "host.c", "-fopenmp", "-pthread")


@pytest.fixture
def bare_environment(tmp_path):
    """A virtual environment that holds Ferrule and nothing else. Gives its site-packages."""
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"])
    (packages,) = (tmp_path / "bare" / "lib").glob("python*/site-packages")
    shutil.copytree(PACKAGE, packages / "ferrule")
    return packages


def assert_three_errors(done, *words):
    lines = done.stdout.splitlines()
    assert len(lines) == 3 and len(set(lines)) == 1
    assert lines[0].startswith(f"{ferrule.Status.RUNTIME:d} ")
    for word in words:
        assert word in lines[0]


def test_a_missing_python_is_reported_by_every_call(host, small_models):
    done = host.run("load", cwd=small_models, env={"FERRULE_PYTHON": "/nowhere/python"})
    assert_three_errors(done, "Python cannot start", "/nowhere/python")


def test_a_library_copied_out_of_its_package_says_so(host, small_models, tmp_path):
    shutil.copy(PACKAGE / "lib" / "libferrule.so", tmp_path)
    done = host.run("load", cwd=small_models, env={"LD_LIBRARY_PATH": tmp_path})
    assert_three_errors(done, "outside its Python package", "FERRULE_PYTHON")
    settings = {"LD_LIBRARY_PATH": tmp_path, "FERRULE_PYTHON": sys.executable}
    assert host.run("load", cwd=small_models, env=settings).stdout == "0 \n" * 3


def test_a_missing_dependency_is_reported_by_every_call(host, small_models, bare_environment):
    library = bare_environment / "ferrule" / "lib"
    done = host.run("load", cwd=small_models, env={"LD_LIBRARY_PATH": library})
    assert_three_errors(done, "Python cannot start", "No module named")


def test_a_broken_torch_is_reported_by_every_call(host, small_models, bare_environment):
    (bare_environment / "torch.py").write_text("raise OSError('libtorch is for another CPU')")
    (bare_environment / "others.pth").write_text("\n".join(sys.path))
    settings = {"LD_LIBRARY_PATH": bare_environment / "ferrule" / "lib"}
    done = host.run("load", cwd=small_models, env=settings)
    assert_three_errors(done, "torch cannot be imported", "another CPU", "pip install torch")


def test_the_users_environment_is_ignored(host, small_models, tmp_path):
    shutil.copy(small_models / "dense.pt", tmp_path)
    for name in ("torch.py", "numpy.py", "sitecustomize.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    (tmp_path / "python3").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "python3").chmod(0o755)
    misleading = {"PATH": tmp_path, "PYTHONHOME": "/stale", "PYTHONPATH": f".:{tmp_path}"}
    for settings in ({}, misleading):
        done = host.run("load", cwd=tmp_path, env=settings, clean_env=True)
        assert (done.stdout, done.stderr) == ("0 \n" * 3, "")


def test_any_python_exception_becomes_a_status_and_a_message(host, small_models, tmp_path):
    unprintable = "class Mute(Exception):\n  def __str__(self): raise RuntimeError\nraise Mute"
    failures = {
        "ValueError: bad value": "raise ValueError('bad value')",
        "SystemExit: 4": "raise SystemExit(4)",
        "KeyboardInterrupt": "raise KeyboardInterrupt",
        "Mute": unprintable,
    }
    scripts = [tmp_path / f"fails_{index}.py" for index in range(len(failures))]
    for script, code in zip(scripts, failures.values()):
        script.write_text(code)
    lines = host.run("preload", *scripts, cwd=small_models).stdout.splitlines()
    assert len(lines) == len(failures)
    for line, words in zip(lines, failures):
        assert not line.startswith("0") and words in line


def test_the_first_call_may_come_from_eight_threads_at_once(host, small_models):
    assert host.run("threads", cwd=small_models).stderr == ""


def test_the_first_call_may_come_from_a_thread_with_a_small_stack(host, small_models):
    assert host.run("small-stack", cwd=small_models).stderr == ""


def test_the_library_can_be_opened_privately_closed_and_reopened(small_models, tmp_path):
    program = tmp_path / "plugin_host"
    run(["cc", HERE / "plugin_host.c", f"-I{PACKAGE / 'include'}", "-ldl", "-o", program])
    assert run([program, PACKAGE / "lib" / "libferrule.so"], cwd=small_models).stdout == "15\n15\n"
