import pytest

from tests.fakes import proxies
from tests.sources.support import CASES


@pytest.fixture(autouse=True)
def retry_delays(retry_delays):
    return retry_delays


@pytest.fixture(scope="session")
def opensearch():
    with proxies.run_opensearch_server() as url:
        yield url


@pytest.fixture
def service(name, request):
    """Start the fake server for the source in the test's `name` parameter or fixture."""
    if name == "cloudwatch":
        pytest.importorskip("boto3")
    server = [request.getfixturevalue("opensearch")] if name.startswith("opensearch") else []
    with CASES[name].server_class(*server) as fake_server:
        yield fake_server
