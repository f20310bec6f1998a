"""Real MPI jobs on this machine: shared memory and loopback only."""

import re

from ferrule._host.toolchain import find_compiler
from support.programs import run

LOOPBACK = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # containers forbid the others
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
_ENDS_A_HANG = 500


def mpirun(ranks, *command, bind_to="none", env=None, **options):
    launcher = ["mpirun", "--oversubscribe", "--timeout", _ENDS_A_HANG, "--bind-to", bind_to]
    done = run([*launcher, "-n", ranks, *command], env={**LOOPBACK, **(env or {})}, **options)
    done.stderr = re.sub(r"mpirun: Forwarding signal.*\n", "", done.stderr)  # after a pause
    return done


def mpi_flags(wrapper):
    """What `mpicc` or `mpif90` adds to a compiler's arguments."""
    return run([wrapper, "--showme"]).stdout.split()[1:]


def has_fortran_modules():
    """Open MPI's module files come from gfortran, and no other compiler reads them."""
    return "GNU Fortran" in run([*find_compiler("FC"), "--version"]).stdout
