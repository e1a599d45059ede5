"""The Alertmanager source: alerts that are firing and not silenced."""

from dataclasses import dataclass

from triage.domain.clock import from_iso
from triage.domain.events import Query, SourceResult
from triage.domain.options import Option, make_secret_option, make_url_option, parse_lines
from triage.domain.tools import Json, Tool, build_parameter_schema
from triage.errors import ServiceError
from triage.http import Api, translate_schema_errors
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.sources import queries
from triage.skills.sources.alert_records import parse_labelled_alert
from triage.skills.sources.queries import build_source_result

URL = make_url_option("alertmanager-url", "Alertmanager's URL.", "ALERTMANAGER_URL")
TOKEN = make_secret_option("alertmanager-token", "A bearer token for Alertmanager.", "ALERTMANAGER_TOKEN")
QUERY = Option(
    "alertmanager-query",
    'Label matchers that alerts must match, one per line, such as team="shop".',
    parse_lines,
    env=("ALERTMANAGER_QUERY",),
)


@dataclass(frozen=True)
class AlertmanagerSource:
    api: Api
    extra_matchers: tuple[str, ...]

    def fetch(self, query: Query) -> SourceResult:
        _, end = queries.get_time_range(query)
        with translate_schema_errors("Alertmanager"):
            records = [
                parse_labelled_alert(alert, from_iso(alert["startsAt"]), end)
                for alert in self.list_alerts(list(self.extra_matchers))
            ]
        return build_source_result(records, query, self.api.redact, alerts=True)

    def list_alerts(self, matchers: list[str] | None = None) -> list[Json]:
        response = self.api.get("/api/v2/alerts", silenced="false", inhibited="false", filter=matchers)
        if not isinstance(response, list):
            raise ServiceError("Alertmanager's response is not a list: check ALERTMANAGER_URL.")
        return [queries.pick_fields(alert, "labels", "annotations", "startsAt", "generatorURL") for alert in response]


def connect(context: SkillContext) -> Connection:
    settings = context.settings
    headers = queries.build_bearer_headers(settings.get(TOKEN))
    api = context.create_api("Alertmanager", settings[URL], "check ALERTMANAGER_TOKEN", headers=headers)
    source = AlertmanagerSource(api, settings.get(QUERY) or ())
    tool = Tool(
        "alertmanager_list_alerts",
        "List the alerts that are firing now.",
        build_parameter_schema({"matchers?": 'string[]: label matchers, such as service="shop"'}),
        source.list_alerts,
        truncation_hint="Give matchers.",
    )
    return queries.build_connection(
        "Alertmanager", source, (tool,), (Probe("alerts", queries.build_request_check(source.list_alerts)),)
    )


SKILL = Skill("alertmanager", "Alertmanager", (URL, TOKEN, QUERY), {"source": ((URL,),)}, connect)
