"""What a job's launcher says about this process. It needs no MPI."""

from __future__ import annotations

import glob
import os

# The schedulers' come last: under `mpirun` in a job, they number the launcher's daemons. Flux often
# runs inside a Slurm job.
_LOCAL_RANKS = (
    "POPDIST_LOCAL_INSTANCE_INDEX",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "JSM_NAMESPACE_LOCAL_RANK",
    "FLUX_TASK_LOCAL_ID",
    "SLURM_LOCALID",
)


def local_rank() -> int:
    """This process's number among the job's processes on its node. 0 outside a job."""
    settings = (os.environ.get(name, "").strip() for name in _LOCAL_RANKS)
    return next((int(text) for text in settings if text.isdecimal()), 0)


def gpu_of_this_rank(count: int | None = None) -> int:
    """The ranks of a node take its visible GPUs in turn. `count` is their number, if known."""
    if count is None:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        count = len(glob.glob("/dev/nvidia[0-9]*") if listed is None else listed.split(","))
    return local_rank() % max(count, 1)


def has_visible_gpu() -> bool:
    """Whether NVIDIA's driver offers this process one, natively or under WSL."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    return not is_hidden and bool(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/dev/dxg"))
