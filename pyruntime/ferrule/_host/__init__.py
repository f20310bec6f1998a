"""Living in somebody else's process: imports, the embedded Python, the launcher, the compilers."""
