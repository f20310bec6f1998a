from pathlib import Path

from spack.package import depends_on, license, requires, version
from spack_repo.builtin.build_systems.python import PythonPackage


class PyFerrule(PythonPackage):
    """Call machine-learned models from Fortran, C and C++ simulations, in process."""

    # Ferrule has no public address yet, so this builds the checkout that it lies in.
    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT")
    version("main", branch="main")

    requires("platform=linux")

    depends_on("c", type="build")
    depends_on("binutils", type="build")
    depends_on("py-meson-python@0.15:", type="build")
    depends_on("python@3.8: +shared", type=("build", "link", "run"))
    depends_on("py-cffi@1.15:", type=("build", "run"))
    depends_on("py-numpy@1.21:", type="run")
    depends_on("py-torch@2.0:", type="run")

    def setup_run_environment(self, env):
        # No interpreter lies in this prefix. Spack puts the other packages on PYTHONPATH.
        env.set("FERRULE_PYTHON", self.spec["python"].command.path)
