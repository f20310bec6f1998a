"""Usage: convert_for_pair.py ALLOW_PICKLE FILE LINK

The pair style runs this for a maker's file that it has not seen. LINK then leads to the converted
file. After a failure, the standard output holds the message.
"""

from __future__ import annotations

import contextlib
import os
import sys

from ferrule._base.errors import as_error
from ferrule._potentials import cache
from ferrule._potentials.maker_file import Request


def _say(text: str) -> None:
    print(f"ferrule lammps: {text}", file=sys.stderr, flush=True)


def main(allow_pickle: str, path: str, link: str) -> None:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            entry = cache.converted(path, Request(allow_pickle == "1"), _say)
        # Renamed into place, since another job may make the same link, or have left a stale one.
        partial = f"{link}.{os.urandom(4).hex()}"
        os.symlink(os.path.abspath(entry), partial)
        os.replace(partial, link)
    except Exception as error:
        print(as_error(error, path), end="")


if __name__ == "__main__":
    main(*sys.argv[1:])
