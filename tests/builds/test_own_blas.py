"""The host and torch each keep their own BLAS, though the routines have the same names."""

import re
from pathlib import Path

import pytest

from builds import algebra
from support.programs import ferrule_command, run


def run_host(folder, *libraries, env=None):
    expected = algebra.prepare(folder)
    ferrule_command("fc", algebra.SOURCE, *libraries, "-o", "host", cwd=folder)
    done = run([folder / "host"], cwd=folder, env=env)
    algebra.assert_right(done.stdout, expected)
    return done


@pytest.mark.parametrize("library", algebra.HOST_LIBRARIES)
def test_a_host_that_links_a_blas_library(tmp_path, library):
    assert run_host(tmp_path, *algebra.HOST_LIBRARIES[library]).stderr == ""


def test_a_host_that_exports_routines_of_its_own(tmp_path):
    run(["cc", "-c", Path(__file__).with_name("bundled_blas.c")], cwd=tmp_path)
    eager = tmp_path / "computes_at_import.py"
    eager.write_text("import torch\ntorch.ones(64, 64) @ torch.ones(64, 64)")
    flags = ["-DBLAS_INTEGER=int32", "bundled_blas.o", "-rdynamic"]
    done = run_host(tmp_path, *flags, env={"FERRULE_PRELOAD": eager})
    assert done.stderr == "our dgemm\n"


def fail_host(folder, sources, env=None):
    algebra.prepare(folder)
    run(["cc", "-c", *(Path(__file__).with_name(name) for name in sources)], cwd=folder)
    flags = ["-DBLAS_INTEGER=int32", *folder.glob("*.o"), "-rdynamic"]
    ferrule_command("fc", algebra.SOURCE, *flags, "-o", "host", cwd=folder)
    done = run([folder / "host"], cwd=folder, env=env, check=False)
    assert done.returncode != 0
    return done.stderr


@pytest.mark.parametrize(
    "setting, message", [("0", "torch called our"), ("no", 'FERRULE_REBIND_BLAS is "no"')]
)
def test_the_rebinding_can_be_switched_off(tmp_path, setting, message):
    assert message in fail_host(tmp_path, ["bundled_blas.c"], {"FERRULE_REBIND_BLAS": setting})


def test_a_rebinding_that_cannot_be_done_is_an_error(tmp_path):
    library = tmp_path / "hardened.so"
    (tmp_path / "hardened.c").write_text("void dgemm_(void) {} void use(void) { dgemm_(); }")
    run(
        ["cc", "-shared", "-fPIC", "-Wl,-z,relro,-z,now", "hardened.c", "-o", library], cwd=tmp_path
    )
    sources = ["bundled_blas.c", "sealed_pages.c"]
    message = fail_host(tmp_path, sources, {"FERRULE_PRELOAD": library})
    # conda's NumPy is hardened too, and is loaded first.
    assert re.search(r"(hardened\.so|numpy/\S+) would call this program's BLAS", message)
    assert "Permission denied" in message
