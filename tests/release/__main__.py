"""Records the installed package as the latest release: `PYTHONPATH=tests python -m release`."""

import importlib
import re
import sys

from release import PARTS, RECORDED, recorded
from release.installed import header

_HEADING = "# The latest release. `PYTHONPATH=tests python -m release` writes this file.\n"
_CPP_USES = RECORDED / "wrapper.cpp"


def _unused_cpp_names():
    text = header().with_suffix(".hpp").read_text()
    text = re.sub(r"namespace detail \{.*?// namespace detail", "", text, flags=re.S)
    declared = re.findall(r"^(?:class|struct) (\w+)|^(?:  )?\w[\w:<>, ]* [*&]?(\w+)\(", text, re.M)
    return sorted({*map("".join, declared)} - {*re.findall(r"\w+", _CPP_USES.read_text())})


def main():
    parts = {name: importlib.import_module(f"release.{name}") for name in PARTS}
    records = {name: list(dict.fromkeys(part.record())) for name, part in parts.items()}
    for name, part in parts.items():
        earlier = recorded(name) if (RECORDED / f"{name}.txt").exists() else []
        faults = part.broken(list(dict.fromkeys(earlier + records[name])))
        if faults:
            sys.exit("Nothing was recorded, because this does not hold:\n" + "\n".join(faults))
    for name in _unused_cpp_names():
        print(f"ferrule.hpp may have a new name, {name}. Add a use of it to {_CPP_USES}.")
    for name, facts in records.items():
        (RECORDED / f"{name}.txt").write_text(_HEADING + "".join(f"{fact}\n" for fact in facts))


main()
