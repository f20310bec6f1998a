import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.programs import ROOT, Builder

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """The developer's own settings must not reach the tests, nor the tests the user's cache."""
    for name in [name for name in os.environ if name.startswith("FERRULE_")]:
        del os.environ[name]
    os.environ["FERRULE_CACHE"] = str(ROOT / "build" / "test-cache")
    os.environ["FERRULE_PLAN_CACHE"] = "off"  # or a test would differ from its second run on
    os.environ["OMP_WAIT_POLICY"] = "passive"  # tests share cores, where spinning threads starve
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports to its makers by default


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """`build(source, *flags)` compiles a C, C++ or Fortran file into a `Program`."""
    return Builder(tmp_path_factory.mktemp("programs"))


@pytest.fixture
def compilations(monkeypatch):
    """Gets the name of a program whenever this process compiles one for some signature."""
    from ferrule._native import lowering

    names, compile_one = [], lowering.compile

    def counted(source, name, *others):
        names.append(name)
        return compile_one(source, name, *others)

    monkeypatch.setattr(lowering, "compile", counted)
    return names


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Turns the cache of plans on. It is the folder of their entries."""
    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("FERRULE_PLAN_CACHE")
    return tmp_path / "cache" / "plans"


@pytest.fixture(scope="session")
def shared_models() -> Path:
    """Published models from other projects, which their licences keep out of this one."""
    folder = ROOT.parent / "shared" / "models"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is absent")
    return folder


@pytest.fixture(scope="session")
def small_models(tmp_path_factory) -> Path:
    """A folder with the models of `support.models`."""
    from support.models import save_all

    return save_all(tmp_path_factory.mktemp("models"))
