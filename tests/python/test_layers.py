"""The package keeps its shape."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_imports_follow_the_layers_in_pyproject():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "pyruntime")}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def private_names_of_torch(path):
    """Those that show in the text: paths from `torch`, and well-known attributes of its objects."""
    attributes = {"_c", "_schema", "_version", "_get_method", "_forward_pre_hooks", "_buffers"}
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            paths = [
                f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names
            ]
        elif isinstance(node, ast.Attribute):
            paths = [ast.unparse(node)]
            if node.attr in attributes and ast.unparse(node.value) != "self":
                yield paths[0]
        else:
            continue
        yield from (name for name in paths if re.match(r"torch\.(\w+\.)*_[a-zA-Z]", name))


def test_private_names_of_torch_have_one_home():
    package = ROOT / "pyruntime" / "ferrule"
    found = {
        str(path.relative_to(package)): names
        for path in package.rglob("*.py")
        if (names := set(private_names_of_torch(path)))
    }
    assert "_torch/jit.py" in found
    assert {k: v for k, v in found.items() if not k.startswith("_torch/")} == {}
