"""Build products, kept until what they were made from changes."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Callable, Sequence

ROOT = Path(__file__).resolve().parents[2]
FOLDER = Path(os.environ.get("BENCHMARK_FOLDER") or ROOT / "build" / "benchmarks")


def product(name: str, ingredients: Sequence[object], make: Callable[[Path], object]) -> Path:
    """The file that `make` writes. A path among the ingredients stands for its content."""
    digest = hashlib.sha256()
    for ingredient in ingredients:
        is_file = isinstance(ingredient, Path)
        digest.update(ingredient.read_bytes() if is_file else repr(ingredient).encode())
    shelf = FOLDER / "products" / name
    path = shelf / digest.hexdigest()[:12] / name
    if not path.exists():
        print(f"Making {name}", file=sys.stderr)
        shutil.rmtree(shelf, ignore_errors=True)
        path.parent.mkdir(parents=True)
        with tempfile.TemporaryDirectory(dir=shelf) as scratch:
            make(Path(scratch, name))
            Path(scratch, name).rename(path)
    return path


def ferrule_command(*arguments: object, cwd: Path | None = None) -> None:
    command = [sys.executable, "-m", "ferrule", *map(str, arguments)]
    subprocess.run(command, cwd=cwd, check=True, stdout=sys.stderr)
