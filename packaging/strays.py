"""Usage: strays.py FOLDER PATTERN...

Lists the files under FOLDER that match no pattern, which the build leaves out of the wheel.
"""

import sys
from pathlib import Path

folder, patterns = Path(sys.argv[1]), sys.argv[2:]
for path in folder.rglob("*"):
    if not path.is_dir() and not any(map(path.match, patterns)):
        print(path.relative_to(folder))
