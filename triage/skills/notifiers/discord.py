"""The Discord notifier, which uses a channel's webhook."""

import re
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, urlsplit

from triage import __version__
from triage.domain.messages import Message
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.http import Api, HttpResponse, get_rate_limit_delay
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.notifiers.formatting import (
    build_bounded_payload,
    build_tool_message,
    escape_markdown,
    format_markdown_item,
    format_markdown_links,
)
from triage.skills.notifiers.webhook_client import GENERIC_URL, call_webhook, create_webhook_api, create_webhook_option

URL = create_webhook_option("discord-webhook-url", "A Discord channel's webhook.", "DISCORD_WEBHOOK_URL")

_COLOURS = {"critical": 0xB60205, "high": 0xD93F0B, "medium": 0xFBCA04, "low": 0x0E8A16, None: 0x8B949E}


def _parse_retry_delay(response: HttpResponse) -> float | None:
    match = response.status == 429 and re.search(r'"retry_after": *([0-9]+(\.[0-9]+)?)', response.text)
    return float(match[1]) if match else get_rate_limit_delay(response)


def _build_payload(message: Message) -> Json:
    embeds = [
        {"description": format_markdown_item(item) or "-", "color": _COLOURS[item.severity]} for item in message.items
    ]
    if message.links:  # in `content`, Discord would unfurl them
        embeds.append({"description": format_markdown_links(message.links)})
    return {"content": f"**{escape_markdown(message.headline)}**", "embeds": embeds, "allowed_mentions": {"parse": []}}


def _measure_embeds(payload: Json) -> int:
    return sum(len(embed["description"]) for embed in payload["embeds"])


@dataclass(frozen=True)
class DiscordNotifier:
    api: Api

    def send(self, message: Message) -> None:
        # Without `wait`, Discord returns HTTP 204 even when it drops the message.
        query = dict(parse_qsl(urlsplit(self.api.base_url).query)) | {"wait": "true"}
        call_webhook(
            self.api,
            params=query,
            json=build_bounded_payload(message, _build_payload, max_items=9, max_size=6_000, measure=_measure_embeds),
        )

    def check_webhook(self) -> str:
        return f"the webhook {call_webhook(self.api, 'GET').json().get('name')!r}"


def _build_api(context: SkillContext) -> Api:
    api = create_webhook_api(context, "Discord", URL)
    # A URL with no version gets the deprecated version 6, whose retry delays are in milliseconds.
    url = re.sub(r"/api/(v\d+/)?webhooks/", "/api/v10/webhooks/", api.base_url)
    # Discord may block a user agent of any other form.
    headers = {"user-agent": f"DiscordBot (sweny-triage, {__version__})"}
    return replace(api, base_url=url, headers=headers, rate_limit=_parse_retry_delay)


def connect(context: SkillContext) -> Connection:
    notifier = DiscordNotifier(_build_api(context))

    def send_text(content: str) -> str:
        notifier.send(build_tool_message(context, content))
        return "Sent."

    tool = Tool(
        "notify_discord",
        "Post to the team on Discord.",
        build_parameter_schema({"content": "string: plain text"}),
        send_text,
        "write",
    )
    return Connection(notifier=notifier, tools=(tool,), probes=(Probe("find the webhook", notifier.check_webhook),))


SKILL = Skill(
    "discord", "Discord", (URL,), {"notifier": ((URL,),)}, connect, {"notifier": ((GENERIC_URL,),)}, ("notification",)
)
