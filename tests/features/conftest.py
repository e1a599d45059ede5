from tests.e2e.conftest import advance_clock, e2e  # noqa: F401
