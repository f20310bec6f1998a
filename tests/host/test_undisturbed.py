"""The host is left as it was found."""

import os
import re
import signal
from pathlib import Path

import pytest

import ferrule
from support.programs import run

HERE = Path(__file__).parent
TRAP_FLAGS = (
    ["-ffpe-trap=invalid,zero,overflow"] if "gfortran" in os.environ.get("FC", "gfortran") else []
)


@pytest.fixture(scope="module")
def host(build):
    return build(HERE / "host.c", "-fopenmp", "-pthread")


def test_traps_are_masked_during_calls_and_fire_afterwards(host, small_models):
    done = host.run("trap", cwd=small_models, check=False, env={"LC_ALL": "C.UTF-8"})
    assert (done.stdout, done.stderr, done.returncode) == ("unchanged\n", "", -signal.SIGFPE)


def test_an_interrupt_still_ends_the_host_even_if_a_module_installs_handlers(
    host, small_models, tmp_path
):
    greedy = tmp_path / "greedy.py"
    greedy.write_text("import signal\nfor n in (2, 10, 15): signal.signal(n, print)")
    done = host.run("interrupt", cwd=small_models, check=False, env={"FERRULE_PRELOAD": greedy})
    assert (done.stdout, done.stderr, done.returncode) == ("unchanged\n", "", -signal.SIGINT)


@pytest.mark.parametrize(("arguments", "status"), [((), 0), (("error",), 3)])
def test_a_fortran_stop_with_live_handles_keeps_its_status(build, small_models, arguments, status):
    program = build(HERE / "stops.f90", *TRAP_FLAGS)
    done = program.run(*arguments, cwd=small_models, check=False)
    assert done.returncode == status
    assert "signalling" not in done.stderr


def test_an_exit_handler_can_call_a_model(host, small_models):
    done = host.run("exit", "late", cwd=small_models, check=False)
    assert (done.stdout, done.returncode) == ("0 15\n", 5)


def test_an_exit_handler_that_outlives_torch_is_refused_and_can_release(host, small_models):
    done = host.run("exit", "early", cwd=small_models, check=False)
    assert (done.stdout, done.returncode) == (f"{ferrule.Status.RUNTIME:d} 0\n", 5)


def test_nothing_forks_at_start_up_load_or_forward(host, small_models, tmp_path):
    trace = tmp_path / "trace"
    calls = "trace=fork,vfork,clone,clone3,execve"
    run(
        ["strace", "-f", "--seccomp-bpf", "-e", calls, "-o", trace, host.path, "load"],
        cwd=small_models,
    )
    started = re.findall(r"^\d+ +(\w+\(.*)", trace.read_text(), re.MULTILINE)
    assert started[0].startswith("execve(")
    assert [call for call in started[1:] if "CLONE_THREAD" not in call] == []
