"""Compiling and running host programs against the installed package."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT = 600  # only ends a hang


def run(command, env=None, check=True, cwd=None, clean_env=False):
    """Run to the end, with `env` added to this process's environment or, if `clean_env`, alone."""
    extra = {name: str(value) for name, value in (env or {}).items()}
    done = subprocess.run(
        [word if isinstance(word, bytes) else str(word) for word in command],
        env=extra if clean_env else {**os.environ, **extra},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=TIMEOUT,
    )
    if check:
        assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def ferrule_command(*arguments, **options):
    return run([sys.executable, "-m", "ferrule", *arguments], **options)


@dataclass(frozen=True)
class Program:
    path: Path

    def run(self, *arguments, **options):
        return run([self.path, *arguments], **options)


class Builder:
    def __init__(self, folder):
        self.folder = folder
        self.programs = {}

    def __call__(self, source, *flags):
        key = (Path(source), *map(str, flags))
        if key not in self.programs:
            self.programs[key] = self.compile(*key)
        return self.programs[key]

    def compile(self, source, *flags):
        folder = self.folder / f"{source.stem}-{len(self.programs)}"
        folder.mkdir(exist_ok=True)
        output = folder / source.stem
        if source.suffix.lower() == ".f90":
            ferrule_command("fc", *flags, source, "-o", output, cwd=folder)
        else:
            strict = ["-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'tests' / 'support'}"]
            ferrule_command("cc", *strict, source, *flags, "-lm", "-o", output, cwd=folder)
        return Program(output)


def cases_in(source):
    """The names of the CASEs in a C program that uses check.h."""
    return re.findall(r"^\s+CASE\((\w+)\);", Path(source).read_text(), re.MULTILINE)


def assert_case_passed(done, case):
    assert f"ok {case}\n" in done.stdout, f"status {done.returncode}\n{done.stderr}"
