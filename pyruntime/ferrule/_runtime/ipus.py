"""The entry point that counts IPUs."""

from __future__ import annotations

import os
import re

from ferrule._base.errors import Error, Status
from ferrule._base.options import variable
from ferrule._runtime.bridge import entry


@entry
def ipu_count() -> int:
    """By the SDK's inventory, which knows those of a Pod too, or else by PCIe device files."""
    from ferrule.popef import _sdk

    if not _sdk.is_enabled("model_runtime"):
        return 0
    stated = variable("FERRULE_IPU_COUNT")
    if stated:
        if not re.fullmatch(r"[0-9]{1,6}", stated):
            raise Error(Status.ARGUMENT, f'FERRULE_IPU_COUNT is "{stated}". Set it to a number.')
        return int(stated)
    if _sdk.is_enabled("gcipuinfo"):
        remedy = "Check the IPUs with gc-monitor, or set FERRULE_IPU_COUNT."
        with _sdk.failing_with(Status.DEVICE, "the IPUs cannot be listed", remedy):
            return len(_sdk.require("gcipuinfo").gcipuinfo().getDevices())
    devices = (f"/dev/{name}" for name in os.listdir("/dev") if re.fullmatch(r"ipu\d+", name))
    return sum(os.access(device, os.R_OK | os.W_OK) for device in devices)
