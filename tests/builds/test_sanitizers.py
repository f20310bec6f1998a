"""The C library under AddressSanitizer, UndefinedBehaviorSanitizer and ThreadSanitizer."""

import json
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ferrule._cli import main
from support.programs import ROOT, cases_in, run

ADDRESS, THREAD = "address,undefined", "thread"
INCLUDES = [f"-I{ROOT / name}" for name in ("capi", "capi/include", "capi/native", "tests/support")]
HERE = Path(__file__).parent
# Python never frees its start-up memory.
WITH_PYTHON = {"ASAN_OPTIONS": "detect_leaks=0", "FERRULE_PYTHON": sys.executable}


def sanitize(sanitizers):
    return [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g"] if sanitizers else []


class Library:
    """Compiles the library with Meson's own commands, but with sanitizers chosen for each file."""

    def __init__(self, folder):
        run(["meson", "setup", "-Dpackage=enabled", "-Doptimization=0", folder, ROOT])
        commands = json.loads((folder / "compile_commands.json").read_text())
        shared = re.compile(r"capi/(?!libstand_ins)")
        self.commands = [entry for entry in commands if shared.match(entry["output"])]
        self.folder = folder

    def compile(self, entry, sanitizers):
        output = self.folder / f"{entry['output']}.{sanitizers}.o"
        if not output.exists():
            output.parent.mkdir(exist_ok=True)
            command = shlex.split(entry["command"])
            command[command.index("-o") + 1] = output
            run([*command, *sanitize(sanitizers)], cwd=self.folder)
        return output

    def objects(self, sanitizers, with_kernels=False):
        """The kernels take ten times as long to instrument as all the rest."""

        def compile_one(entry):
            plain = "/kernels/" in entry["file"] and not with_kernels
            return self.compile(entry, "" if plain else sanitizers)

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(compile_one, self.commands))

    def link_shared(self, folder, with_kernels=False):
        path, objects = folder / "libferrule.so", self.objects(ADDRESS, with_kernels)
        run(
            [
                "cc",
                "-shared",
                *sanitize(ADDRESS),
                f"-Wl,-soname,{path.name}",
                *objects,
                "-lm",
                "-o",
                path,
            ]
        )
        return path


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Library(tmp_path_factory.mktemp("sanitized"))


@pytest.mark.parametrize("sanitizers", [THREAD, ADDRESS])
def test_racing_threads_share_no_data_and_leak_none(library, small_models, tmp_path, sanitizers):
    bundle, program = tmp_path / "dense.fpef", tmp_path / "stress"
    assert main(["compile", str(small_models / "dense.pt"), "-o", str(bundle)]) == 0
    sources = [HERE / "stress.c", *library.objects(sanitizers)]
    run(["cc", *sanitize(sanitizers), *INCLUDES, *sources, "-pthread", "-lm", "-o", program])
    # GCC 12's sanitizers cannot cope with the address randomisation of newer kernels.
    done = run(["setarch", "-R", program, bundle])
    assert (done.stdout, done.stderr) == ("done\n", "")


def test_the_whole_abi_has_no_memory_fault_or_undefined_behaviour(library, small_models, tmp_path):
    shared = library.link_shared(tmp_path)
    link = [shared, f"-Wl,-rpath,{tmp_path}", "-pthread", "-lm"]
    # The interceptor of __cxa_throw needs the C++ library from the start.
    link += ["-Wl,--no-as-needed", "-l:libstdc++.so.6"]
    source = HERE / "abi_without_time_loop.c"
    run(["cc", *sanitize(ADDRESS), *INCLUDES, source, *link, "-o", tmp_path / "abi"])
    done = run(["setarch", "-R", tmp_path / "abi"], cwd=small_models, env=WITH_PYTHON)
    cases = [name for name in cases_in(ROOT / "tests" / "c" / "abi.c") if "time_loop" not in name]
    assert (done.stdout.split()[1::2], done.stderr) == (cases, "")


@pytest.mark.slow
def test_the_native_engines_tests_pass_with_instrumented_kernels(library, tmp_path):
    runtime = run(["cc", "-print-file-name=libasan.so"]).stdout.strip()
    preload = [runtime, "libstdc++.so.6", str(library.link_shared(tmp_path, with_kernels=True))]
    # Preloaded for the tests' own process, and not for the compilers that it starts.
    script = (
        "import os, sys, pytest; del os.environ['LD_PRELOAD']; sys.exit(pytest.main(sys.argv[1:]))"
    )
    settings = {**WITH_PYTHON, "LD_PRELOAD": " ".join(preload)}
    run([sys.executable, "-c", script, "-q", "-s", "tests/native"], env=settings, cwd=ROOT)
