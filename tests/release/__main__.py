"""Records the installed C ABI as the latest release's: `PYTHONPATH=tests python -m release`."""

import re
import sys

from release import RECORDED, c_abi
from release.installed import header

_HEADING = "# The latest release. `PYTHONPATH=tests python -m release` writes this file.\n"
_CPP_USES = RECORDED / "wrapper.cpp"


def _unused_cpp_names():
    text = header().with_suffix(".hpp").read_text()
    text = re.sub(r"namespace detail \{.*?// namespace detail", "", text, flags=re.S)
    declared = re.findall(r"^(?:class|struct) (\w+)|^(?:  )?\w[\w:<>, ]* [*&]?(\w+)\(", text, re.M)
    return sorted({*map("".join, declared)} - {*re.findall(r"\w+", _CPP_USES.read_text())})


def main():
    facts = list(dict.fromkeys(c_abi.record()))
    faults = c_abi.broken(list(dict.fromkeys(c_abi.recorded() + facts)))
    if faults:
        sys.exit("Nothing was recorded, because this does not hold:\n" + "\n".join(faults))
    for name in _unused_cpp_names():
        print(f"ferrule.hpp may have a new name, {name}. Add a use of it to {_CPP_USES}.")
    c_abi.RECORD.write_text(_HEADING + "".join(f"{fact}\n" for fact in facts))


main()
