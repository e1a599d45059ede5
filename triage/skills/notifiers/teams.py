"""The Microsoft Teams notifier, which uses a Workflows webhook."""

import json
from dataclasses import dataclass
from typing import Any

from triage.domain.messages import Link, Message
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ServiceError
from triage.http import Api
from triage.skills.base import Connection, Skill, SkillContext
from triage.skills.notifiers.formatting import build_bounded_payload, build_tool_message, format_heading
from triage.skills.notifiers.webhook_client import (
    GENERIC_URL,
    build_host_probe,
    call_webhook,
    create_webhook_api,
    create_webhook_option,
)

URL = create_webhook_option("teams-webhook-url", "A Microsoft Teams Workflows webhook.", "TEAMS_WEBHOOK_URL")


def _build_text_block(text: str, **style: Any) -> list[Json]:
    """Build a block with a TextRun, which unlike a TextBlock is not parsed as Markdown."""
    return [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}] if text else []


def _build_link_blocks(links: tuple[Link, ...]) -> list[Json]:
    actions = [{"type": "Action.OpenUrl", "title": link.label, "url": link.url} for link in links if link.url]
    labels = _build_text_block(" · ".join(link.label for link in links if not link.url))
    return labels + ([{"type": "ActionSet", "actions": actions}] if actions else [])


def _build_card(message: Message) -> Json:
    body = _build_text_block(message.headline, weight="Bolder", size="Medium")
    for item in message.items:
        color = "Attention" if item.severity in ("critical", "high") else "Default"
        parts = (
            _build_text_block(format_heading(item), weight="Bolder", color=color)
            + _build_text_block(item.detail)
            + _build_link_blocks(item.links)
        )
        body.append({"type": "Container", "separator": True, "items": parts})
    card = {"type": "AdaptiveCard", "version": "1.2", "body": body + _build_link_blocks(message.links)}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


@dataclass(frozen=True)
class TeamsNotifier:
    api: Api

    def send(self, message: Message) -> None:
        card = build_bounded_payload(
            message,
            _build_card,
            max_items=20,
            max_size=24_000,
            measure=lambda card: len(json.dumps(card, ensure_ascii=False).encode()),
        )
        response = call_webhook(self.api, json=card)
        if "delivery failed" in response.text:  # legacy connectors report failure with HTTP 200
            raise ServiceError(
                f"Teams did not deliver the message: {self.api.hint}, which must be a Workflows webhook."
            )


def connect(context: SkillContext) -> Connection:
    notifier = TeamsNotifier(create_webhook_api(context, "Teams", URL))

    def send_text(text: str, title: str = "") -> str:
        notifier.send(build_tool_message(context, text, title))
        return "Sent."

    fields = build_parameter_schema({"text": "string: plain text", "title?": "string"})
    tool = Tool("notify_teams", "Post to the team on Microsoft Teams.", fields, send_text, "write")
    return Connection(notifier=notifier, tools=(tool,), probes=(build_host_probe(notifier.api),))


SKILL = Skill(
    "teams",
    "Microsoft Teams",
    (URL,),
    {"notifier": ((URL,),)},
    connect,
    {"notifier": ((GENERIC_URL,),)},
    ("notification",),
)
