"""The Slack notifier, which uses an incoming webhook or a bot."""

import html
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from triage.domain.messages import Link, Message, MessageItem
from triage.domain.options import Option, make_secret_option, make_url_option, parse_text
from triage.domain.protocols import Notifier
from triage.domain.text import pluralize, shorten
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ConfigError, ServiceError, ToolError
from triage.http import Api, iter_pages
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.notifiers.formatting import MAX_HEADLINE, build_bounded_payload, build_tool_message, format_heading
from triage.skills.notifiers.webhook_client import (
    GENERIC_URL,
    call_webhook,
    create_webhook_api,
    create_webhook_option,
    detect_chat_service,
)

URL = create_webhook_option("slack-webhook-url", "A Slack incoming webhook.", "SLACK_WEBHOOK_URL")
TOKEN = make_secret_option(
    "slack-bot-token", "A Slack bot's token, to read channels and post to slack-channel.", "SLACK_BOT_TOKEN"
)
CHANNEL = Option(
    "slack-channel", "The one channel that the bot posts to.", parse_text, env=("SLACK_CHANNEL",), trust="guarded"
)
TEAM = Option(
    "slack-team-id", "Refuse a bot or webhook of any other Slack workspace.", parse_text, env=("SLACK_TEAM_ID",)
)
API_URL = make_url_option(
    "slack-api-url", "The URL of Slack's Web API.", "SLACK_API_URL", default="https://slack.com/api"
)

_ERROR_HINTS = {
    "channel_not_found": "check the channel's name or id, and invite the bot to it",
    "not_in_channel": "invite the bot to the channel",
    "is_archived": "choose a channel that is not archived",
    "missing_scope": "give the bot the scope {needed}",
}
_MESSAGE_SCHEMA = build_parameter_schema({"text": "string: plain text", "channel?": "string"})
_REPLY_SCHEMA = build_parameter_schema(
    {"channel": "string", "thread_ts": "string: the first message's ts", "text": "string: plain text"}
)
_HISTORY_SCHEMA = build_parameter_schema(
    {"channel": "string: its id", "thread_ts?": "string: read this thread", "limit?": "integer"}
)


def _escape_text(text: str) -> str:
    return html.escape(text, quote=False)


def _build_plain_block(block_type: str, text: str, limit: int) -> Json:
    """Build a plain_text block. Untrusted text never goes in mrkdwn, which cannot escape its markup."""
    return {
        "type": block_type,
        "text": {"type": "plain_text", "text": shorten(_escape_text(text), limit), "emoji": False},
    }


def _build_link_blocks(links: tuple[Link, ...]) -> list[Json]:
    elements = [
        {"type": "mrkdwn", "text": f"<{_escape_text(link.url)}|{_escape_text(link.label)}>", "verbatim": True}
        if link.url
        else {"type": "plain_text", "text": _escape_text(link.label), "emoji": False}
        for link in links
    ]
    return [{"type": "context", "elements": elements}] if links else []


def _build_blocks(message: Message) -> Json:
    blocks = [_build_plain_block("header", message.headline, MAX_HEADLINE)]
    for item in message.items:
        blocks += [
            _build_plain_block("section", f"{format_heading(item)}\n{item.detail}".strip() or "-", 3_000),
            *_build_link_blocks(item.links),
        ]
    display_options = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return {
        "text": _escape_text(message.headline),
        "blocks": blocks + _build_link_blocks(message.links),
        **display_options,
    }


def _build_payload(message: Message) -> Json:
    # two blocks per item; the limit is 50
    return build_bounded_payload(message, _build_blocks, max_items=24, max_size=12_000)


def _build_form(message: Message) -> Json:
    """Build the payload as form fields for the Web API."""
    payload = _build_payload(message)
    return payload | {"blocks": json.dumps(payload["blocks"])}


@dataclass(frozen=True)
class SlackWebhook:
    context: SkillContext
    api: Api

    def send(self, message: Message) -> None:
        call_webhook(self.api, json=_build_payload(message))

    def check_webhook(self) -> str:
        """Post an empty message. Slack looks up the webhook before it rejects the message."""
        call_webhook(self.api, json={}, allow=(400,))
        return "the webhook exists"

    def send_text(self, text: str, channel: str = "") -> str:
        self.send(build_tool_message(self.context, text))
        return "Sent to the webhook's own channel, the only one that it can reach." if channel else "Sent."


class SlackBot:
    def __init__(self, context: SkillContext) -> None:
        self._context = context
        headers = {"authorization": f"Bearer {context.settings[TOKEN]}"}
        self._api = context.create_api("Slack", context.settings[API_URL], f"check {TOKEN.label}", headers=headers)
        self._channel = context.settings.get(CHANNEL)
        self._channel_id = self._channel  # if this is a name, Slack's response supplies the id

    def send(self, message: Message) -> None:
        self._post(message)

    def send_to(self, channel: str, message: Message) -> None:
        self._call_method("chat.postMessage", channel=channel, **_build_form(message))

    def send_text(self, text: str, channel: str = "", thread_ts: str | None = None) -> Json:
        if not self._channel:
            raise ToolError(f"Nothing can be sent until the user sets {CHANNEL.label}.")
        if channel.lstrip("#") not in ("", self._channel.lstrip("#"), self._channel_id):
            raise ToolError(f"Messages go only to {self._channel}, which is the run's {CHANNEL.name}.")
        return {"ts": self._post(build_tool_message(self._context, text), thread_ts), "channel": self._channel_id}

    def list_channels(self) -> list[Json]:
        def fetch_page(cursor: str | None) -> tuple[list[Json], str | None]:
            page = self._call_method("users.conversations", exclude_archived="true", limit=200, cursor=cursor)
            return page["channels"], page.get("response_metadata", {}).get("next_cursor") or None

        return [{"id": channel["id"], "name": channel["name"]} for channel in iter_pages(fetch_page)]

    def read_history(self, channel: str, thread_ts: str | None = None, limit: int = 20) -> Json:
        method = "conversations.replies" if thread_ts else "conversations.history"
        page = self._call_method(method, channel=channel, ts=thread_ts, limit=max(1, min(limit, 100)))
        messages = [
            {key: message[key] for key in ("ts", "text", "reply_count") if key in message}
            for message in page["messages"]
        ]
        return {"messages": messages, "has_more": page.get("has_more", False)}

    def check_token(self) -> str:
        identity, scopes = self._identity
        if self._channel and scopes and "chat:write" not in scopes.replace(" ", "").split(","):
            raise ServiceError("The Slack bot cannot post: give it the scope chat:write.")
        return f"{identity.get('user')} in {identity.get('team')}"

    @cached_property
    def _identity(self) -> tuple[Json, str]:
        response = self._api.request("GET", "/auth.test")
        identity, team = self._require_ok(response.json()), self._context.settings.get(TEAM)
        if team and identity.get("team_id") != team:
            raise ServiceError(
                f"{TOKEN.label} is for the workspace {identity.get('team_id')}, but {TEAM.name} is {team}."
            )
        return identity, response.headers.get("x-oauth-scopes", "")

    def _post(self, message: Message, thread_ts: str | None = None) -> str:
        response = self._call_method(
            "chat.postMessage", channel=self._channel, thread_ts=thread_ts, **_build_form(message)
        )
        self._channel_id = response["channel"]
        return str(response["ts"])

    def _call_method(self, method: str, **fields: Any) -> Json:
        if self._context.settings.is_set(TEAM):
            _ = self._identity
        form = {name: value for name, value in fields.items() if value is not None}
        response = self._api.request("POST", f"/{method}", data=form, repeatable=True)
        return self._require_ok(response.json())

    def _require_ok(self, payload: Json) -> Json:
        """Return `payload`, or raise `ServiceError` if it is not ok. Slack reports failures with HTTP 200."""
        if not payload.get("ok"):
            hint = _ERROR_HINTS.get(payload.get("error", ""), self._api.hint).format(needed=payload.get("needed"))
            raise ServiceError(self._context.redact(f"Slack rejected the request ({payload.get('error')}): {hint}."))
        return payload


@dataclass(frozen=True)
class SlackChannelRouter:
    """Sends each service's items to that service's channel, and the rest to the default channel."""

    context: SkillContext
    default_notifier: Notifier
    bot: SlackBot | None

    def send(self, message: Message) -> None:
        channels = dict.fromkeys(item.slack_channel for item in message.items if item.slack_channel)
        delivered_channels = [channel for channel in channels if self._send_to_channel(channel, message)]
        if not delivered_channels:
            self.default_notifier.send(message)
        elif remaining_items := tuple(item for item in message.items if item.slack_channel not in delivered_channels):
            self.default_notifier.send(_build_partial_message(message, remaining_items))

    def _send_to_channel(self, channel: str, message: Message) -> bool:
        """Send the items for `channel`. Return False on failure, so that they go to the default channel."""
        try:
            if self.bot is None:
                raise ServiceError(f"A webhook reaches only its own channel: set {TOKEN.label}.")
            self.bot.send_to(
                channel, _build_partial_message(message, tuple(i for i in message.items if i.slack_channel == channel))
            )
        except ServiceError as error:
            self.context.warn(f"Could not post to Slack's {channel}, so the default channel was used. {error}")
            return False
        return True


def _build_partial_message(message: Message, items: tuple[MessageItem, ...]) -> Message:
    """Return `message` with only `items`, and a new headline, since the original counts all items."""
    if items == message.items:
        return message
    return replace(message, headline=f"sweny: {pluralize(len(items), 'update')}", items=items)


def _create_webhook(context: SkillContext) -> SlackWebhook:
    api, team = create_webhook_api(context, "Slack", URL), context.settings.get(TEAM)
    if (
        team
        and detect_chat_service(api.base_url) == "slack"
        and not urlsplit(api.base_url).path.startswith(f"/services/{team}/")
    ):
        raise ConfigError(f"The Slack webhook is not for the workspace {team}: {api.hint} and {TEAM.name}.")
    return SlackWebhook(context, api)


def connect_webhook(context: SkillContext) -> Connection:
    webhook = _create_webhook(context)
    tool = Tool("slack_send_message", "Post to the team's Slack channel.", _MESSAGE_SCHEMA, webhook.send_text, "write")
    bot = SlackBot(context) if context.settings.is_set(TOKEN) else None
    probes = (Probe("find the webhook", webhook.check_webhook),)
    return Connection(notifier=SlackChannelRouter(context, webhook, bot), tools=(tool,), probes=probes)


def connect(context: SkillContext) -> Connection:
    is_set = context.settings.is_set
    if not is_set(TOKEN):
        return connect_webhook(context)
    bot = SlackBot(context)
    if not is_set(CHANNEL) and (is_set(URL) or (is_set(GENERIC_URL) and "notifier" in context.roles)):
        sender = connect_webhook(context)
    else:
        write_tools = (
            Tool("slack_send_message", "Post to the team's Slack channel.", _MESSAGE_SCHEMA, bot.send_text, "write"),
            Tool("slack_send_thread_reply", "Reply in a Slack thread.", _REPLY_SCHEMA, bot.send_text, "write"),
        )
        sender = Connection(
            notifier=SlackChannelRouter(context, bot, bot) if is_set(CHANNEL) else None, tools=write_tools
        )
    read_tools = (
        Tool(
            "slack_list_channels",
            "The public Slack channels that can be read.",
            build_parameter_schema(),
            bot.list_channels,
        ),
        Tool(
            "slack_read_channel",
            "A Slack channel's newest messages.",
            _HISTORY_SCHEMA,
            bot.read_history,
            truncation_hint="Lower `limit`.",
        ),
    )
    probes = (*sender.probes, Probe("sign in as the bot", bot.check_token))
    return Connection(notifier=sender.notifier, tools=read_tools + sender.tools, probes=probes)


SKILL = Skill(
    "slack",
    "Slack",
    (URL, TOKEN, CHANNEL, TEAM, API_URL),
    {"notifier": ((URL,), (TOKEN, CHANNEL)), "tools": ((TOKEN,),)},
    connect,
    required_options_if_named={"notifier": ((GENERIC_URL,),)},
)
