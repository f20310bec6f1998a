"""The recipes for Spack and conda. Spack itself is replaced by a recorder of its directives."""

import re
import runpy
import shutil
import sys
from types import SimpleNamespace

import pytest

import ferrule
from builds.installs import PRINTED, Install, borrowed_packages, commit_copy, pip
from support.programs import ROOT, run

CONDA = ROOT / "packaging" / "conda"
SPACK = ROOT / "packaging" / "spack" / "spack_repo" / "ferrule" / "packages"
PROJECT = (ROOT / "pyproject.toml").read_text()
LISTS = re.findall(r"^(?:requires|dependencies) = \[.*\]", PROJECT, re.M)
REQUIREMENTS = set(re.findall(r'"([\w-]+)>=([\d.]+)"', "".join(LISTS)))


@pytest.fixture
def read_spack_package(monkeypatch):
    needs = []
    directives = SimpleNamespace(
        depends_on=lambda spec, when=None, type=None: needs.append(spec),
        license=lambda identifier: None,
        requires=lambda spec: None,
        variant=lambda name, default, description: None,
        version=lambda name, branch: None,
    )
    bases = SimpleNamespace(PythonPackage=object, MesonPackage=object)
    monkeypatch.setitem(sys.modules, "spack.package", directives)
    for name in ("python", "meson"):
        monkeypatch.setitem(sys.modules, f"spack_repo.builtin.build_systems.{name}", bases)

    def read(folder):
        names = runpy.run_path(str(SPACK / folder / "package.py"))
        package = names[folder.title().replace("_", "")]()  # the name that Spack looks for
        assert package.git == ROOT.as_uri()
        return package, needs

    return read


def test_the_recipes_ask_for_what_pip_does(read_spack_package):
    _, needs = read_spack_package("py_ferrule")
    recipe = (CONDA / "recipe.yaml").read_text()
    assert len(REQUIREMENTS) >= 4 and f"version: {ferrule.__version__}\n" in recipe
    for name, oldest in REQUIREMENTS:
        assert f"py-{name}@{oldest}:" in needs
        assert f"- {name.replace('torch', 'pytorch')} >={oldest}\n" in recipe


def test_meson_takes_the_arguments_of_the_spack_package(read_spack_package, tmp_path):
    package, _ = read_spack_package("ferrule_runtime")
    package.spec = SimpleNamespace(satisfies=lambda condition: False)
    assert "bundles only" in run(["meson", "setup", tmp_path, ROOT, *package.meson_args()]).stdout


@pytest.mark.slow
def test_a_prefix_of_its_own_serves_as_under_spack(
    read_spack_package, wheel, small_models, tmp_path
):
    python, install = sys._base_executable, Install(tmp_path / "prefix")
    pip(python, "install", "--no-deps", "--ignore-installed", "--prefix", install.prefix, wheel)
    folders = [*install.prefix.glob("lib/*/site-packages"), *borrowed_packages().split("\n")]
    settings = {"PYTHONPATH": ":".join(map(str, folders))}
    package, _ = read_spack_package("py_ferrule")
    package.spec = {"python": SimpleNamespace(command=SimpleNamespace(path=python))}
    package.setup_run_environment(SimpleNamespace(set=settings.__setitem__))
    program = install.compile(tmp_path, env=settings)
    done = run([program], cwd=small_models, env=settings, clean_env=True)
    assert done.stdout.splitlines() == PRINTED


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("micromamba"), reason="it installs rattler-build")
def test_the_conda_recipe_builds_and_passes_its_tests(tmp_path):
    channel = ["--channel", "conda-forge"]
    run(["micromamba", "create", "-y", "-p", tmp_path / "tools", *channel, "rattler-build"])
    commit_copy(tmp_path / "checkout")
    recipe = tmp_path / "checkout" / CONDA.relative_to(ROOT)
    build = [tmp_path / "tools" / "bin" / "rattler-build", "build", "--recipe", recipe]
    run([*build, *channel, "--output-dir", tmp_path / "output"])
    assert list(tmp_path.glob("output/linux-*/ferrule-*.conda"))
