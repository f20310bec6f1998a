from pathlib import Path

from spack.package import depends_on, license, requires, variant, version
from spack_repo.builtin.build_systems.meson import MesonPackage


class FerruleRuntime(MesonPackage):
    """Ferrule without Python: runs bundles from Fortran, C and C++ simulations."""

    # Ferrule has no public address yet, so this builds the checkout that it lies in.
    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT")
    version("main", branch="main")

    variant("fortran", default=True, description="Build the Fortran modules")

    requires("platform=linux")

    depends_on("c", type="build")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("binutils", type="build")
    depends_on("meson@1.0:", type="build")

    def meson_args(self):
        fortran = "enabled" if self.spec.satisfies("+fortran") else "disabled"
        return ["-Dpackage=disabled", f"-Dfortran={fortran}"]
