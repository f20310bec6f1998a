"""Installing the checkout as users do, and running a Fortran program against the result."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from support.programs import ROOT, run

PROGRAM = Path(__file__).with_name("engines.f90")
PRINTED = ["native 15 0 8 4", "torch 15 0 8 4", "torch 5 1 0 1 2 3"]

# Root obeys permissions only without this capability.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"]


def commit_copy(folder, extra_files=()):
    """A git repository with the working tree as it stands, committed or not. Gives its URL."""
    listing = run(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT).stdout
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for name in extra_files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in ("init", "add --force .", "commit --no-gpg-sign --message copy"):
        run([*git, *step.split()], cwd=folder)
    return f"git+{folder.as_uri()}"


def pip(python, *arguments, **options):
    return run([sys.executable, "-m", "pip", "--python", python, *arguments], **options)


def borrowed_packages():
    """The folders of this environment's torch, which is too large to install for each test."""
    return "\n".join(path for path in sys.path if path.endswith("-packages"))


@dataclass(frozen=True)
class Install:
    """An environment that holds Ferrule."""

    prefix: Path

    @classmethod
    def in_new_venv(cls, prefix, requirement, python=sys.executable, options=()):
        run([python, "-m", "venv", "--without-pip", *options, prefix])
        pip(prefix / "bin" / "python", "install", "--no-deps", "--no-compile", requirement)
        return cls.borrowing_torch(prefix)

    @classmethod
    def borrowing_torch(cls, prefix):
        (packages,) = prefix.glob("lib/python*/site-packages")
        (packages / "borrowed.pth").write_text(borrowed_packages())
        return cls(prefix)

    @property
    def command(self):
        return self.prefix / "bin" / "ferrule"

    def config(self, option, **options):
        return run([self.command, "config", option], **options).stdout.strip()

    def compile(self, folder, source=PROGRAM, flags=(), wrapper=(), **options):
        program = folder / source.stem
        run([*wrapper, self.command, "fc", source, *flags, "-o", program], cwd=folder, **options)
        return program

    def assert_runs(self, program, models, wrapper=()):
        """With no environment variable at all, it runs both engines from this prefix."""
        done = run([*wrapper, program], cwd=models, clean_env=True)
        assert (done.stdout.splitlines(), done.stderr) == (PRINTED, "")
        assert f"libferrule.so => {self.prefix}/" in run(["ldd", program], clean_env=True).stdout
