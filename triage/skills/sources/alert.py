"""The source for a single alert that triggers the run, given as text or as a webhook's JSON payload."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from triage.domain.clock import from_iso, now
from triage.domain.events import Query, Record, SourceResult
from triage.domain.options import Option, parse_text
from triage.errors import ConfigError
from triage.skills.base import Connection, Skill, SkillContext
from triage.skills.sources.alert_records import apply_service_labels, parse_labelled_alert, parse_tags
from triage.skills.sources.queries import build_source_result, drop_default_time_range, get_first_field
from triage.skills.sources.sentry.stacks import build_event_stack


def _parse_alert_option(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, default=str)
    # An alert that was copied from a chat comes in a code fence.
    return re.sub(r"(?s)^```(?:\w*\r?\n)?(.*)```$", r"\1", parse_text(value).lstrip("\ufeff")).strip()


ALERT = Option("alert", "One alert to triage: its text, or the JSON of its webhook.", _parse_alert_option)

_JSON_START = re.compile(r'[\s\[]*\{\s*["}]|\[\s*\]$|null$')
# The fields in which GitHub, Amazon SNS, PagerDuty, Sentry, Opsgenie and Better Stack nest the alert.
_WRAPPER_FIELDS = ("client_payload", "Message", "event", "data", "issue", "error", "alert", "incident", "attributes")
_TITLE_FIELDS = ("title", "AlarmName", "event_title", "summary", "message", "name", "text")
_DETAIL_FIELDS = (
    "body",
    "description",
    "NewStateReason",
    "cause",
    "text",
    "message",
    "stack",
    "stack_trace",
    "stacktrace",
)
_STATE_FIELDS = ("status", "state", "NewStateValue", "alert_transition")


def _decode_if_json(value: Any) -> Any:
    """Decode `value` if it is JSON. Plain text such as "[FIRING:1] Disk is full" can also start with a bracket."""
    if not isinstance(value, str) or not _JSON_START.match(value):
        return value
    try:
        return json.loads(value, strict=False)  # a template may leave line breaks in a string
    except json.JSONDecodeError as error:
        raise ConfigError(f"`alert` is not valid JSON ({error}): pass all of the payload, or plain text.") from error


def _parse_records(alert: Any) -> list[Record]:
    if not alert:
        raise ConfigError("`alert` contains no alert: leave it unset on runs that should sweep.")
    if isinstance(alert, list):
        return [record for item in alert for record in _parse_records(item)]
    if not isinstance(alert, Mapping):
        return [Record("\n".join(str(alert).splitlines()), now(), level="error")]
    if isinstance(alert.get("alerts"), list):
        return _parse_records(alert["alerts"])
    if get_first_field(alert, _STATE_FIELDS).lower() in ("resolved", "ok", "recovered"):
        return []
    if isinstance(alert.get("labels"), Mapping) and "alertname" in alert["labels"]:
        starts_at = get_first_field(alert, ["startsAt"])
        return [parse_labelled_alert(alert, from_iso(starts_at) if starts_at else None, now())]
    if get_first_field(alert, _TITLE_FIELDS):
        return [_parse_titled_alert(alert)]
    nested_alert = next((alert[name] for name in _WRAPPER_FIELDS if alert.get(name)), None)
    return (
        _parse_records(_decode_if_json(nested_alert))
        if nested_alert
        else [Record(json.dumps(alert, ensure_ascii=False), now(), level="error")]
    )


def _parse_titled_alert(alert: Mapping[str, Any]) -> Record:
    parts = dict.fromkeys(
        [get_first_field(alert, _TITLE_FIELDS), *(get_first_field(alert, [name]) for name in _DETAIL_FIELDS)]
    )
    rule = get_first_field(alert, ["AlarmName", "alert_id", "monitor_id", "rule_id", "ruleId"])
    sentry_id = get_first_field(alert, ["issue_id"]) or (get_first_field(alert, ["id"]) if "shortId" in alert else "")
    record = Record(
        alert if "error" in alert else "\n".join(filter(None, parts)),
        now(),
        level="error",
        stack=build_event_stack(dict(alert)) if sentry_id else None,
        identity=rule or None,
        external_id=f"sentry:{sentry_id}" if sentry_id else None,
        url=get_first_field(alert, ["html_url", "web_url", "link", "url"]) or None,
    )
    service_label = {"service": get_first_field(alert, ["service", "service.summary", "service.name", "project.slug"])}
    return apply_service_labels(
        record, {**parse_tags(alert.get("tags")), **alert, **(service_label if service_label["service"] else {})}
    )


@dataclass(frozen=True)
class AlertSource:
    context: SkillContext

    def fetch(self, query: Query) -> SourceResult:
        try:
            records = _parse_records(_decode_if_json(self.context.settings[ALERT]))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ConfigError(
                f"`alert` is not a supported webhook payload ({type(error).__name__}): pass its text."
            ) from error
        # The user requested this alert, so its level is ignored. Its timestamp is after the run's time range.
        query = replace(drop_default_time_range(query, self.context.settings), focus="all", end=None)
        source_result = build_source_result(records, query, self.context.redact, alerts=True)
        source_result.notes += [] if records else ["The alert is already resolved."]
        return source_result


SKILL = Skill(
    "alert",
    "Alert",
    (ALERT,),
    {"source": ((ALERT,),)},
    lambda context: Connection(source=AlertSource(context)),
    is_local=True,
)
