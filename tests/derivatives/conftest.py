from support.verifier import verified_programs  # noqa: F401
