from native.conftest import load, seeded_and_on_one_thread  # noqa: F401
