import socket

import pytest

from tests.agent.support import AgentHarness
from tests.fakes.model import FakeModel


@pytest.fixture
def model():
    with FakeModel() as fake:
        yield fake


@pytest.fixture
def claude(model):
    return AgentHarness(model.env)


@pytest.fixture(params=["claude", "codex", "gemini", "openai-compatible"])
def harness(request, model):
    """Return a harness for each provider."""
    return AgentHarness(model.get_env(request.param))


@pytest.fixture
def only_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run these through test_isolated.py."
