"""Slack, Discord, Teams and a generic webhook. Each enforces its limits and stores accepted payloads in `messages`."""

import json
import re
from urllib.parse import parse_qsl

from tests.fakes.contracts import check_contract
from tests.fakes.server import FakeService, Response, route
from tests.support import SHARED

HOOK_SECRET = "hook" + "Pa55w0rd" * 3
BOT_TOKEN = "xoxb" + "-1111-2222-" + "dummy" * 4


def collect_strings(value):
    """Return every string in a payload, recursively."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for item in value for text in collect_strings(item)]
    return [value] if isinstance(value, str) else []


class FakeChat(FakeService):
    variable = path = ""

    def __init__(self):
        super().__init__()
        self.messages = []
        self.hook_url = self.url + self.path
        self.env = {self.variable: self.hook_url}

    @property
    def texts(self):
        """The concatenated strings of each message."""
        return ["\n".join(collect_strings(message)) for message in self.messages]


class FakeSlack(FakeChat):
    """`env` sets up the webhook, and `bot_env` the bot."""

    variable, path = "SLACK_WEBHOOK_URL", f"/services/T0ACME/B0HOOK/{HOOK_SECRET}"

    def __init__(self):
        super().__init__()
        self.bot_env = {"SLACK_BOT_TOKEN": BOT_TOKEN, "SLACK_CHANNEL": "#alerts", "SLACK_API_URL": f"{self.url}/api"}
        self.channels = {"C01": "alerts", "C02": "deploys", "C03": "general"}
        self.history = {channel: [] for channel in self.channels}
        self.scopes = "chat:write,channels:read,channels:history"

    def check_request(self, request):
        if request.path.startswith("/api/") and request.headers.get("authorization") != f"Bearer {BOT_TOKEN}":
            return Response({"ok": False, "error": "invalid_auth"})
        return None

    @route("POST", path)
    def receive_webhook(self, request):
        if not request.json:
            return Response("no_text", 400)
        self._accept_message(request.json)
        return "ok"

    @route("GET", "/api/auth.test")
    def get_identity(self, request):
        identity = {"ok": True, "team": "Acme", "team_id": "T0ACME", "user": "triage"}
        return Response(identity, headers={"x-oauth-scopes": self.scopes})

    @route("POST", "/api/chat.postMessage")
    def post_message(self, request):
        form = _parse_form(request)
        if (contract := SHARED / "contracts/slack.openapi.json").exists():  # Swagger 2, which openapi-core cannot read
            fields = json.loads(contract.read_text())["paths"]["/chat.postMessage"]["post"]["parameters"]
            assert set(form) <= {field["name"] for field in fields}
        channel = next((key for key, name in self.channels.items() if form["channel"].lstrip("#") in (key, name)), None)
        if not channel:
            return {"ok": False, "error": "channel_not_found"}
        self._accept_message(form | {"blocks": json.loads(form["blocks"])})
        return {"ok": True, "channel": channel, "ts": f"1700000000.{len(self.messages):06}"}

    @route("POST", "/api/users.conversations")
    def list_conversations(self, request):
        start = int(_parse_form(request).get("cursor", 0))
        page = [{"id": key, "name": name} for key, name in self.channels.items()][start : start + 2]
        cursor = str(start + 2) if start + 2 < len(self.channels) else ""
        return {"ok": True, "channels": page, "response_metadata": {"next_cursor": cursor}}

    @route("POST", r"/api/conversations\.(history|replies)")
    def list_messages(self, request, kind):
        form = _parse_form(request)
        if "channels:history" not in self.scopes:
            return {"ok": False, "error": "missing_scope", "needed": "channels:history"}
        thread = form["ts"] if kind == "replies" else None
        messages = [message for message in self.history[form["channel"]] if message.get("thread_ts") == thread]
        return {"ok": True, "messages": messages[: int(form["limit"])], "has_more": len(messages) > int(form["limit"])}

    def _accept_message(self, message):
        assert message["text"]
        assert len(message["blocks"]) <= 50
        for block in message["blocks"]:
            texts = block["elements"] if block["type"] == "context" else [block["text"]]
            assert 1 <= len(texts) <= 10
            assert all(1 <= len(text["text"]) <= (150 if block["type"] == "header" else 3000) for text in texts)
        self.messages.append(message)


def _parse_form(request):
    return dict(parse_qsl(request.body.decode()))


class FakeDiscord(FakeChat):
    variable, path = "DISCORD_WEBHOOK_URL", f"/api/webhooks/123456789012345678/{HOOK_SECRET}"
    path_pattern = path.replace("/api", r"/api(?:/v(\d+))?")

    def __init__(self):
        super().__init__()
        self.rate_limit_seconds = None  # applies to the next post

    def check_request(self, request):
        if not re.match(r"DiscordBot \(\S+, \S+\)", request.headers.get("user-agent", "")):
            return Response("Blocked by Cloudflare", 403)
        return None

    @route("GET", path_pattern)
    def get_webhook(self, request, version):
        return {"name": "Triage", "token": HOOK_SECRET}

    @route("POST", path_pattern)
    def execute_webhook(self, request, version):
        if rejection := check_contract(self, "discord", request, self.path.removeprefix("/api")):
            return rejection
        if seconds := self.rate_limit_seconds:
            self.rate_limit_seconds = None
            # The default API version is 6. Before version 8, the unit is milliseconds.
            return Response({"retry_after": seconds * 1000 if int(version or 6) < 8 else seconds}, 429)
        message = request.json
        sizes = [len(embed["description"]) for embed in message["embeds"]]
        assert len(message["content"]) <= 2000
        assert len(sizes) <= 10 and sum(sizes) <= 6000 and all(1 <= size <= 4096 for size in sizes)
        self.messages.append(message)
        return {"id": "1"} if request.query.get("wait") == "true" else Response("", 204)


class FakeTeams(FakeChat):
    variable, path = "TEAMS_WEBHOOK_URL", f"/workflows/1/triggers/manual/paths/invoke?api-version=1&sig={HOOK_SECRET}"

    @route("POST", path.partition("?")[0])
    def invoke_workflow(self, request):
        (attachment,) = request.json["attachments"]
        assert request.query["sig"] == HOOK_SECRET
        assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
        assert len(request.body) <= 28_000
        self.messages.append(attachment["content"])
        return Response("", 202)


class FakeWebhook(FakeChat):
    variable, path = "NOTIFICATION_WEBHOOK_URL", f"/hooks/{HOOK_SECRET}/"

    @route("POST", path)
    def receive_webhook(self, request):
        self.messages.append(request.json)
        return Response("")
