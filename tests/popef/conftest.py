import sys
import types
from pathlib import Path

import pytest

SDK_DOUBLE = Path(__file__).with_name("sdk_double")


@pytest.fixture
def sdk(monkeypatch):
    """The double of the Poplar SDK, enabled in this process and in those that it starts."""
    names = [path.stem for path in SDK_DOUBLE.glob("*.py")]
    # pytest may have put this folder into sys.modules, under the name of the SDK's module.
    sys.modules.pop("popef", None)
    monkeypatch.syspath_prepend(SDK_DOUBLE)
    monkeypatch.setenv("PYTHONPATH", str(SDK_DOUBLE))
    import compiler_double
    import model_runtime

    yield types.SimpleNamespace(
        compile=compiler_double.compile_file, log=model_runtime._log, runners=model_runtime._runners
    )
    for name in names:
        sys.modules.pop(name, None)
