"""Generate the source of `ferrule._cffi`. Usage: build_cffi.py HEADER... OUTPUT"""

import re
import sys
from pathlib import Path

import cffi

EXTRA_DECLARATIONS = """
extern "Python" ferrule_status dispatch(const char *, const char *, ferrule_internal_value *,
                                        const ferrule_internal_value *);
void *malloc(size_t);
void free(void *);
"""


def declarations(header: Path) -> str:
    """The header without its preprocessor lines, which cffi does not read."""
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text(), flags=re.DOTALL)
    return re.sub(r"^#.*$", "", text, flags=re.MULTILINE)


def main() -> None:
    *headers, output = map(Path, sys.argv[1:])
    builder = cffi.FFI()
    builder.cdef("\n".join(map(declarations, headers)) + EXTRA_DECLARATIONS)
    includes = "".join(f'#include "{path.parent.name}/{path.name}"\n' for path in headers)
    builder.set_source("ferrule._cffi", "#include <stdlib.h>\n" + includes)
    builder.emit_c_code(str(output))


if __name__ == "__main__":
    main()
