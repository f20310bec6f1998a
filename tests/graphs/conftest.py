from native.conftest import load, seeded_and_on_one_thread  # noqa: F401
from support.verifier import verified_programs  # noqa: F401
