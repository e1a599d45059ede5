import pytest


@pytest.fixture(autouse=True)
def delays(retry_delays):
    """Return the requested retry delays, which are recorded instead of slept."""
    return retry_delays
