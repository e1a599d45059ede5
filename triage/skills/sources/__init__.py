"""Error sources: one module per service, and their shared helpers."""

from triage.skills.base import Skill
from triage.skills.sources import (
    alert,
    alertmanager,
    betterstack,
    cloudwatch,
    datadog,
    elastic,
    log_command,
    logfile,
    loki,
    newrelic,
    pagerduty,
    prometheus,
    sentry,
    splunk,
)

SKILLS: tuple[Skill, ...] = (
    logfile.SKILL,
    log_command.SKILL,
    alert.SKILL,
    sentry.SKILL,
    datadog.SKILL,
    betterstack.SKILL,
    loki.SKILL,
    newrelic.SKILL,
    prometheus.SKILL,
    alertmanager.SKILL,
    elastic.SKILL,
    cloudwatch.SKILL,
    splunk.SKILL,
    pagerduty.SKILL,
)
