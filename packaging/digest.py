"""Prints a short digest of the sources that decide what a plan holds."""

import hashlib
import sys
from pathlib import Path

root, digest = Path(sys.argv[1]), hashlib.sha256()
for folder, pattern in ("pyruntime", "*.py"), ("capi/native", "*.[ch]"):
    for path in sorted((root / folder).rglob(pattern)):
        digest.update(path.read_bytes())
print(digest.hexdigest()[:12])
