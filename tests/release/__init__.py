"""The gate that keeps programs written against the latest release working.

`recorded/` holds the release's interface. Each module here has `record`, which describes the
installed package in lines of text, and `broken`, which says what no longer holds of such lines.
"""

from pathlib import Path

RECORDED = Path(__file__).with_name("recorded")
PARTS = ("c_abi", "fortran", "python", "commands", "variables")


def recorded(name):
    lines = (RECORDED / f"{name}.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]
