"""Behavior specific to Slack, Discord, Teams, the signed webhook and files."""

import hashlib
import hmac
import time

import pytest
import time_machine
from markdown_it import MarkdownIt

from tests.fakes.chat import HOOK_SECRET, FakeDiscord, FakeSlack, FakeTeams, FakeWebhook
from tests.fakes.server import Response
from tests.notifiers.support import ISSUE, MESSAGE, RUN, NotificationFiles, connect_notifier
from tests.support import commit_files, run_git
from tests.trackers.support import call_tool, get_probe_failures
from triage.domain.messages import Message, MessageItem
from triage.errors import ConfigError, ServiceError, ToolError

MARKUP = Message("*a*", (MessageItem("_b_ `c`", "# d\n- e\n1. f\n> g\n```\n||h|| ~~i~~ &amp; [j][k]\n\n    l*\n==="),))
SLACK_HOOK = f"https://hooks.slack.com/services/T0ACME/B0HOOK/{HOOK_SECRET}"
DISCORD_HOOK = f"https://discord.com/api/webhooks/1/{HOOK_SECRET}"
TEAMS_HOOK = f"https://prod-1.westus.logic.azure.com:443/workflows/1?sig={HOOK_SECRET}"


@pytest.fixture
def slack():
    with FakeSlack() as service:
        yield service


def test_slack_sends_only_plain_text(slack):
    connect_notifier("slack", slack.env).notifier.send(MARKUP)
    (message,) = slack.messages
    assert {block["text"]["type"] for block in message["blocks"]} == {"plain_text"}
    assert message["mrkdwn"] is False
    assert "&gt; g" in slack.texts[0] and "&amp;amp;" in slack.texts[0]


@pytest.mark.parametrize(
    ("env", "expected_message"),
    [
        ({"SLACK_CHANNEL": "#nowhere"}, "channel_not_found.*invite the bot"),
        ({"SLACK_BOT_TOKEN": "xoxb-wrong-token"}, "invalid_auth.*SLACK_BOT_TOKEN"),
        ({"SLACK_TEAM_ID": "T0OTHER"}, "is for the workspace T0ACME"),
    ],
)
def test_slack_error_in_200_response_raises(slack, env, expected_message):
    with pytest.raises(ServiceError, match=expected_message):
        connect_notifier("slack", slack.bot_env | env).notifier.send(MESSAGE)
    assert slack.messages == []


def test_rejects_slack_webhook_of_other_workspace():
    with pytest.raises(ConfigError, match="not for the workspace T0OTHER"):
        connect_notifier("slack", {"SLACK_WEBHOOK_URL": SLACK_HOOK, "SLACK_TEAM_ID": "T0OTHER"})


def test_probe_detects_missing_write_scope(slack):
    slack.scopes = "channels:read"
    (failure,) = get_probe_failures(connect_notifier("slack", slack.bot_env)).values()
    assert "chat:write" in failure


@pytest.mark.parametrize(("skill", "fake_class"), [("slack", FakeSlack), ("discord", FakeDiscord)])
def test_probe_detects_deleted_webhook(skill, fake_class):
    with fake_class() as fake:
        (failure,) = get_probe_failures(connect_notifier(skill, {fake.variable: fake.hook_url + "x"})).values()
    assert "invalid or deleted" in failure and fake.variable in failure


def test_the_bot_replies_in_threads_and_only_in_its_channel(slack):
    connection = connect_notifier("slack", slack.bot_env)
    result = call_tool(connection, "slack_send_message", text="Found it")
    call_tool(connection, "slack_send_thread_reply", channel=result["channel"], thread_ts=result["ts"], text="Fixed it")
    with pytest.raises(ToolError, match="only to #alerts"):
        call_tool(connection, "slack_send_message", channel="general", text="Hello")
    assert [message.get("thread_ts") for message in slack.messages] == [None, result["ts"]]


def test_the_bot_reads_while_the_webhook_posts(slack):
    slack.history["C02"] = [{"ts": "2", "text": "Deployed", "user": "U1"}, {"ts": "1", "text": "Deploying"}]
    connection = connect_notifier("slack", slack.env | slack.bot_env | {"SLACK_CHANNEL": None})
    assert [item["name"] for item in call_tool(connection, "slack_list_channels")] == ["alerts", "deploys", "general"]
    history = call_tool(connection, "slack_read_channel", channel="C02", limit=1)
    assert history == {"messages": [{"ts": "2", "text": "Deployed"}], "has_more": True}
    connection.notifier.send(MESSAGE)
    assert slack.requests[-1].path == slack.path
    slack.scopes = ""
    with pytest.raises(ServiceError, match="scope channels:history"):
        call_tool(connection, "slack_read_channel", channel="C02")


def test_discord_disables_mentions_and_sends_wait_and_thread_id():
    with FakeDiscord() as fake:
        connect_notifier("discord", {fake.variable: f"{fake.hook_url}?thread_id=42"}).notifier.send(MESSAGE)
    assert fake.messages[0]["allowed_mentions"] == {"parse": []}
    assert fake.requests[0].query == {"thread_id": "42", "wait": "true"}


@pytest.mark.parametrize("api_path", ["/api/", "/api/v6/", "/api/v10/"])
def test_discord_retries_after_the_delay_in_the_response_body(retry_delays, api_path):
    with FakeDiscord() as fake:
        fake.rate_limit_seconds = 2.25
        connect_notifier("discord", {fake.variable: fake.hook_url.replace("/api/", api_path)}).notifier.send(MESSAGE)
    assert retry_delays == [2.25]
    assert len(fake.messages) == 1


def test_escapes_markdown(tmp_path):
    connect_notifier("notification-file", {}, tmp_path).notifier.send(MARKUP)
    with FakeDiscord() as fake:
        connect_notifier("discord", fake.env).notifier.send(MARKUP)
    for text in (NotificationFiles(tmp_path).texts[0].removeprefix("# "), fake.messages[0]["embeds"][0]["description"]):
        blocks = MarkdownIt().enable("strikethrough").parse(text)
        assert {token.tag for block in blocks for token in (block, *(block.children or ()))} <= {
            "",
            "p",
            "strong",
            "br",
        }


def test_teams_card_has_no_markdown_block():
    with FakeTeams() as fake:
        connect_notifier("teams", fake.env).notifier.send(MARKUP)
    assert "TextBlock" not in fake.texts[0].split("\n") and "```\n||h|| ~~i~~ &amp; [j][k]" in fake.texts[0]


def test_teams_connector_error_in_200_response_raises():
    with FakeTeams() as fake, pytest.raises(ServiceError, match="Workflows webhook"):
        fake.fail(Response("Webhook message delivery failed with error: 410"))
        connect_notifier("teams", fake.env).notifier.send(MESSAGE)


@pytest.mark.parametrize(
    ("skill", "fake_class"), [("slack", FakeSlack), ("discord", FakeDiscord), ("teams", FakeTeams)]
)
def test_named_provider_uses_generic_url(skill, fake_class):
    with fake_class() as fake:
        connect_notifier(skill, {"NOTIFICATION_WEBHOOK_URL": fake.hook_url}).notifier.send(MESSAGE)
    assert len(fake.messages) == 1


@pytest.mark.parametrize(
    ("url", "provider", "tool"),
    [
        (SLACK_HOOK, None, "slack_send_message"),
        (DISCORD_HOOK, None, "notify_discord"),
        (TEAMS_HOOK, None, "notify_teams"),
        (TEAMS_HOOK, "webhook", "notify_webhook"),
        ("https://hooks.slack.com.example.com/services/x", None, "notify_webhook"),
    ],
)
def test_detects_provider_from_generic_url(url, provider, tool):
    connection = connect_notifier("webhook", {"NOTIFICATION_WEBHOOK_URL": url, "SWENY_NOTIFICATION_PROVIDER": provider})
    assert [item.name for item in connection.tools] == [tool]


def test_duplicate_url_creates_no_second_notifier():
    assert (
        connect_notifier("webhook", {"NOTIFICATION_WEBHOOK_URL": SLACK_HOOK, "SLACK_WEBHOOK_URL": SLACK_HOOK}).notifier
        is None
    )


def test_rejects_other_services_url_without_leaking_it():
    with pytest.raises(ConfigError, match="is a slack URL") as caught:
        connect_notifier("discord", {"NOTIFICATION_WEBHOOK_URL": SLACK_HOOK})
    assert HOOK_SECRET not in str(caught.value)


def test_webhook_payload_format():
    with FakeWebhook() as fake:
        connect_notifier("webhook", fake.env).notifier.send(MESSAGE)
    item = {"title": "KeyError in größe", "detail": "A guest has no id.", "severity": "high"}
    assert fake.messages == [
        {
            "version": 1,
            "text": f"sweny: 1 new issue\n  Run: {RUN}\n\nHigh: KeyError in größe\n  A guest has no id.\n  #7: {ISSUE}",
            "headline": "sweny: 1 new issue",
            "items": [item | {"links": [{"label": "#7", "url": ISSUE}]}],
            "links": [{"label": "Run", "url": RUN}],
        }
    ]
    assert "x-sweny-signature" not in fake.requests[0].headers


def test_webhook_signs_timestamp_and_body_and_reuses_delivery_id():
    with FakeWebhook() as fake:
        fake.fail(Response("Bad gateway", 502), times=1, after=True)
        connection = connect_notifier("webhook", fake.env | {"WEBHOOK_SIGNING_SECRET": "dummy-schlüssel"})
        connection.notifier.send(MESSAGE)
        call_tool(connection, "notify_webhook", payload={"count": 3})
    for request in fake.requests:
        timestamp = request.headers["x-sweny-timestamp"]
        digest = hmac.new(
            "dummy-schlüssel".encode(), timestamp.encode() + b"." + request.body, hashlib.sha256
        ).hexdigest()
        assert request.headers["x-sweny-signature"] == f"sha256={digest}"
        assert abs(int(timestamp) - time.time()) < 60
    first, repeat, other = (request.headers["x-sweny-delivery"] for request in fake.requests)
    assert first == repeat != other


def test_files_with_same_timestamp_are_kept_and_gitignored(tmp_path):
    commit_files(tmp_path, {"README": "shop"})
    with time_machine.travel("2027-01-02T09:00:00Z", tick=False):
        for headline in ("First", "Second"):
            connect_notifier("notification-file", {}, tmp_path).notifier.send(Message(headline))
    assert NotificationFiles(tmp_path).texts == ["# First\n", "# Second\n"]
    assert (NotificationFiles(tmp_path).directory / "summary-2027-01-02T09-00-00Z.md").exists()
    assert run_git(tmp_path, "status", "--porcelain") == ""


def test_unwritable_output_directory_raises(tmp_path):
    (tmp_path / "output").touch()
    connection = connect_notifier("notification-file", {}, tmp_path)
    with pytest.raises(ServiceError, match="output-dir"):
        connection.notifier.send(MESSAGE)
    assert len(get_probe_failures(connection)) == 1
