"""Notifiers: the services that send messages to the team."""

from collections.abc import Mapping

from triage.skills.base import Skill
from triage.skills.notifiers import discord, email, file, slack, teams, webhook

SKILLS: tuple[Skill, ...] = (slack.SKILL, discord.SKILL, teams.SKILL, email.SKILL, webhook.SKILL, file.SKILL)

# By skill id or alias, so that a workflow can be checked without any credential.
WRITE_TOOLS: Mapping[str, tuple[str, ...]] = {
    "slack": ("slack_send_message", "slack_send_thread_reply"),
    "discord": ("notify_discord",),
    "teams": ("notify_teams",),
    "webhook": ("notify_webhook",),
    "notification": ("notify_webhook", "notify_discord", "notify_teams"),
}
