"""Fresh Python environments with the checkout installed, as a user would have them."""

import os
import shutil
import sys
from pathlib import Path

from support.programs import ROOT, run


def find_python(version, folder):
    """That Python from PATH or pyenv, or else made in `folder` by micromamba. None if all fail."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]
    for python in filter(None, candidates):
        # pyenv puts a name on PATH even for a version that is not selected.
        if run([python, "-c", "import ensurepip"], check=False).returncode == 0:
            return Path(python)
    if shutil.which("micromamba"):
        create = ["micromamba", "create", "-y", "-p", folder, "-c", "conda-forge"]
        if run([*create, f"python={version}"], check=False).returncode == 0:
            return Path(folder, "bin", "python")
    return None


def install_checkout(folder, python=sys.executable, packages=()):
    """A new environment in `folder` with `packages` and, without its dependencies, the checkout."""
    run([python, "-m", "venv", folder])
    python = Path(folder, "bin", "python")
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    if packages:
        run([*install, *packages])
    run([*install, "--no-deps", ROOT])
    return python
