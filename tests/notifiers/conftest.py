import pytest


@pytest.fixture(autouse=True)
def retry_delays(retry_delays):
    return retry_delays
