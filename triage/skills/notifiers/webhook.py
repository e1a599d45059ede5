"""The generic webhook notifier, which posts JSON with an optional signature."""

import hmac
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from secrets import token_hex
from typing import Any

from triage.domain import general_options
from triage.domain.clock import now
from triage.domain.messages import Message
from triage.domain.options import Option, make_secret_option
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ToolError
from triage.http import Api
from triage.skills.base import Connection, Skill, SkillContext
from triage.skills.notifiers import discord, slack, teams
from triage.skills.notifiers.formatting import (
    build_bounded_payload,
    extract_trusted_links,
    format_plain_text,
    neutralize_text,
)
from triage.skills.notifiers.webhook_client import (
    GENERIC_URL,
    build_host_probe,
    call_webhook,
    create_webhook_api,
    detect_chat_service,
)

SIGNING_SECRET = make_secret_option(
    "webhook-signing-secret", "Signs the generic webhook's payloads.", "WEBHOOK_SIGNING_SECRET"
)
MAX_CHARACTERS = 100_000

_CHAT_SERVICES = {
    "slack": (slack.URL, slack.connect_webhook),
    "discord": (discord.URL, discord.connect),
    "teams": (teams.URL, teams.connect),
}


def _build_payload(message: Message) -> Json:
    payload: Json = {"version": 1, "text": format_plain_text(message), **asdict(message)}
    for item in payload["items"]:
        del item["slack_channel"]  # not part of this format
    return payload


@dataclass(frozen=True)
class WebhookNotifier:
    context: SkillContext
    api: Api

    def send(self, message: Message) -> None:
        self._post(build_bounded_payload(message, _build_payload, max_items=100, max_size=MAX_CHARACTERS))

    def send_payload(self, payload: Json) -> str:
        if len(json.dumps(payload, ensure_ascii=False)) > MAX_CHARACTERS:
            raise ToolError(f"Send at most {MAX_CHARACTERS:,} characters.")
        self._post(self._sanitize_value(payload))
        return "Sent."

    def _sanitize_value(self, value: Any) -> Any:
        """Redact and neutralize the strings in `value`, since receivers may forward them to a chat."""
        if isinstance(value, dict):
            return {self._sanitize_value(key): self._sanitize_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._sanitize_value, value))
        if not isinstance(value, str):
            return value
        value = self.context.redact(value)
        return (
            value
            if any(link.url == value for link in extract_trusted_links(self.context, value))
            else neutralize_text(value)
        )

    def _post(self, payload: Json) -> None:
        body, timestamp = json.dumps(payload).encode(), str(int(now().timestamp()))
        headers = {
            "content-type": "application/json",
            "x-sweny-timestamp": timestamp,
            "x-sweny-delivery": token_hex(16),
        }
        if key := self.context.settings.get(SIGNING_SECRET):
            signature = hmac.new(key.encode(), f"{timestamp}.".encode() + body, "sha256")
            headers["x-sweny-signature"] = f"sha256={signature.hexdigest()}"
        call_webhook(self.api, content=body, headers=headers)


def _connect_chat(
    context: SkillContext, service_option: Option[str], connect_chat: Callable[[SkillContext], Connection]
) -> Connection:
    settings = context.settings
    if settings.get(service_option) == settings[GENERIC_URL] and not settings.is_set(general_options.NOTIFIERS):
        return Connection()  # the chat service's skill already posts there
    other_values = {name: value for name, value in settings.values.items() if name != service_option.name}
    return connect_chat(replace(context, settings=replace(settings, values=other_values)))


def connect(context: SkillContext) -> Connection:
    settings = context.settings
    chat_service = detect_chat_service(settings[GENERIC_URL])
    # A Teams URL looks like that of any Power Automate flow, so naming `webhook` as the provider overrides it.
    if chat_service and not (chat_service == "teams" and "webhook" in (settings.get(general_options.NOTIFIERS) or ())):
        return _connect_chat(context, *_CHAT_SERVICES[chat_service])
    webhook = WebhookNotifier(context, create_webhook_api(context, "The webhook", GENERIC_URL))
    fields = build_parameter_schema({"payload": "object: the JSON to send"})
    tool = Tool("notify_webhook", "Send JSON to the team's webhook.", fields, webhook.send_payload, "write")
    return Connection(notifier=webhook, tools=(tool,), probes=(build_host_probe(webhook.api),))


SKILL = Skill(
    "webhook",
    "Webhook",
    (GENERIC_URL, SIGNING_SECRET),
    {"notifier": ((GENERIC_URL,),)},
    connect,
    aliases=("notification",),
)
