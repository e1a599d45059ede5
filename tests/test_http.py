"""Tests the timeouts and redirects of `Api` against a real server."""

import pytest

from tests.fakes.server import FakeService, Response
from triage.domain.clock import Deadline
from triage.errors import DeadlineError, IndeterminateWriteError, ServiceError
from triage.http import Api

SLOW_RESPONSE = Response(" " * 2000, byte_delay=0.02)


@pytest.fixture
def server(retry_delays):
    with FakeService() as service:
        yield service


def make_api(server, timeout_seconds=60, **api_options):
    return Api(
        "Shop", server.url, Deadline(timeout_seconds), str, "check the key", {"authorization": "dummy"}, **api_options
    )


def test_deadline_interrupts_slow_response(server):
    server.fail(SLOW_RESPONSE)
    with pytest.raises(DeadlineError):
        make_api(server, timeout_seconds=0.3).get("/")


def test_slow_response_times_out_before_run_deadline(server, monkeypatch):
    monkeypatch.setattr("triage.http.RESPONSE_TIMEOUT_SECONDS", 0.1)
    server.fail(SLOW_RESPONSE)
    with pytest.raises(ServiceError, match="no complete response"):
        make_api(server).get("/")
    with pytest.raises(IndeterminateWriteError):
        make_api(server).request("POST", "/")


def test_cross_host_redirect_is_rejected_or_drops_credential(server):
    with FakeService() as storage:
        storage.fail(Response("the log"))
        server.fail(Response("", 302, {"location": f"{storage.url}/log"}))
        with pytest.raises(ServiceError, match="another host"):
            make_api(server).request("GET", "/log")
        assert not storage.requests
        assert make_api(server, allow_cross_host_redirects=True).request("GET", "/log").text == "the log"
        assert "authorization" not in storage.requests[0].headers
