"""Records the installed package as the latest release: `PYTHONPATH=tests python -m release`."""

import importlib
import sys

from release import PARTS, RECORDED, recorded

_HEADING = "# The latest release. `PYTHONPATH=tests python -m release` writes this file.\n"


def main():
    parts = {name: importlib.import_module(f"release.{name}") for name in PARTS}
    records = {name: list(dict.fromkeys(part.record())) for name, part in parts.items()}
    for name, part in parts.items():
        earlier = recorded(name) if (RECORDED / f"{name}.txt").exists() else []
        faults = part.broken(list(dict.fromkeys(earlier + records[name])))
        if faults:
            sys.exit("Nothing was recorded, because this does not hold:\n" + "\n".join(faults))
    for name, facts in records.items():
        (RECORDED / f"{name}.txt").write_text(_HEADING + "".join(f"{fact}\n" for fact in facts))


main()
