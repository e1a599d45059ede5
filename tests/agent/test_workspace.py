"""Anthropic API keys that are not scoped to one workspace."""

import pytest

from tests.agent.support import AgentHarness
from triage.domain.agent import CredentialError
from triage.errors import ConfigError

WORKSPACE_ID = "wrkspc_01Triage"


def test_workspace_id_is_sent_with_the_key(model):
    model.workspace_ids = [WORKSPACE_ID]
    AgentHarness(model.env | {"ANTHROPIC_WORKSPACE_ID": WORKSPACE_ID}).agent.probe()
    assert [request.headers["anthropic-workspace-id"] for request in model.requests] == [WORKSPACE_ID]


def test_header_is_omitted_by_default(model, claude):
    claude.agent.probe()
    assert "anthropic-workspace-id" not in model.requests[0].headers


@pytest.mark.parametrize(
    "env", [{}, {"ANTHROPIC_WORKSPACE_ID": "Triage"}, {"ANTHROPIC_WORKSPACE_ID": "wrkspc_01Other"}]
)
def test_missing_or_wrong_workspace_id_names_the_option(model, env):
    model.workspace_ids = [WORKSPACE_ID]
    with pytest.raises(CredentialError, match="ANTHROPIC_WORKSPACE_ID"):
        AgentHarness(model.env | env).run()
    assert len(model.requests) == 1


def test_workspace_id_with_a_line_break_is_rejected(model):
    with pytest.raises(ConfigError, match="anthropic-workspace-id"):
        AgentHarness(model.env | {"ANTHROPIC_WORKSPACE_ID": "wrkspc_01\nTriage"})
