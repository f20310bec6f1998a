from bundle.conftest import steps  # noqa: F401
from native.conftest import load, seeded_and_on_one_thread, verified_programs  # noqa: F401
