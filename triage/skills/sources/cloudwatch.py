"""The CloudWatch Logs source, which uses Logs Insights."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from triage import retry
from triage.domain.clock import from_iso
from triage.domain.events import Record
from triage.domain.log_fields import SERVICE_FIELDS
from triage.domain.options import Option, make_url_option, parse_list, parse_text
from triage.domain.tools import Json
from triage.errors import ConfigError, ServiceError, import_extra
from triage.http import IDLE_TIMEOUT_SECONDS, Api, HttpResponse, UnreachableError, iter_pages
from triage.skills.base import Connection, Skill, SkillContext
from triage.skills.sources import queries
from triage.skills.sources.log_search.dialect import SearchHit, SearchScope, take_newest
from triage.skills.sources.log_search.error_filters import build_line_or_termination_regex
from triage.skills.sources.log_search.patterns import FrequentPattern, build_glob_regex
from triage.skills.sources.log_search.source import LogSearchSource
from triage.skills.sources.queries import get_first_field, quote_string

PREFIX = Option(
    "cloudwatch-log-group-prefix",
    "Log group name prefixes, as a comma list.",
    parse_list,
    env=("CLOUDWATCH_LOG_GROUP_PREFIX",),
    trust="guarded",
)
REGION = Option(
    "cloudwatch-region",
    "The log groups' region.",
    parse_text,
    env=("AWS_REGION", "AWS_DEFAULT_REGION"),
    trust="guarded",
)
URL = make_url_option(
    "cloudwatch-url", "The URL of CloudWatch Logs. Default: the region's.", "AWS_ENDPOINT_URL_CLOUDWATCH_LOGS"
)
QUERY = Option(
    "cloudwatch-query", "A Logs Insights condition that events must also meet.", parse_text, env=("CLOUDWATCH_QUERY",)
)

MAX_GROUPS_PER_QUERY = 50
# AWS returns HTTP 400 for all of these.
_STATUS_BY_ERROR_CODE = {
    "ThrottlingException": 429,
    "LimitExceededException": 429,
    "AccessDeniedException": 403,
    "UnrecognizedClientException": 401,
    "InvalidSignatureException": 401,
    "ExpiredTokenException": 401,
}


def _build_pattern_filter(pattern: FrequentPattern) -> str:
    return f"(@log = {quote_string(pattern.labels['log'])} and @message like /{pattern.texts['line'].regex}/)"


def _build_filters(scope: SearchScope) -> str:
    terms = [f"toMillis(@timestamp) >= {scope.start} and toMillis(@timestamp) < {scope.end}"]
    if line_pattern := build_line_or_termination_regex(scope.query):
        terms.append(f"@message like /{line_pattern}/")
    if globs := queries.get_service_globs(scope.query):
        terms.append(f"@log like /{build_glob_regex(globs)}/ or @message like /{build_glob_regex(globs)}/")
    if environments := queries.get_environment_globs(scope.query):
        condition = f"like /^{build_glob_regex(environments)}$/"
        terms += [f"not ispresent({name}) or {name} {condition}" for name in ("environment", "env")]
    if scope.extra_filter:
        terms.append(scope.extra_filter)
    terms += [f"not {_build_pattern_filter(pattern)}" for pattern in scope.excluded_patterns]
    if scope.required_pattern:
        terms.append(_build_pattern_filter(scope.required_pattern))
    return " | ".join(f"filter {term}" for term in terms)


def _parse_hit(row: Json) -> SearchHit:
    line, group = row["@message"], row.get("@log", "")
    service = get_first_field(queries.parse_json_fields(line), SERVICE_FIELDS) or re.split("[:/]", group)[-1]
    record = Record(
        line, _parse_timestamp(row["@timestamp"]), service or None, stream=f"{group} {row.get('@logStream')}"
    )
    return SearchHit(record, {"log": group}, {"line": line})


def _parse_timestamp(value: str | int) -> datetime:
    return queries.from_millis(int(value)) if str(value).isdigit() else from_iso(str(value))


@dataclass
class CloudWatchDialect:
    api: Api
    context: SkillContext
    name = "CloudWatch"
    max_exclusion_length = 8000  # a query is limited to 10,000 characters

    def fetch_hits(self, scope: SearchScope) -> list[SearchHit]:
        final_commands = f"fields @timestamp, @message, @logStream, @log | sort @timestamp desc | limit {scope.limit}"
        return take_newest([_parse_hit(row) for row in self._run_query(scope, final_commands)], scope.limit)

    def count_hits(self, scope: SearchScope) -> list[tuple[int, int]]:
        step = scope.bucket_seconds * 1000  # bin() caps minutes at 60
        rows = self._run_query(scope, f"stats count(*) as events by floor(toMillis(@timestamp) / {step}) as bucket")
        return [(int(float(row["bucket"])) * step, int(row["events"])) for row in rows]

    def _run_query(self, scope: SearchScope, final_commands: str) -> list[Json]:
        query = {"queryString": f"{_build_filters(scope)} | {final_commands}", "startTime": scope.start // 1000}
        rows = []
        for index in range(0, len(self._log_groups), MAX_GROUPS_PER_QUERY):
            groups = self._log_groups[index : index + MAX_GROUPS_PER_QUERY]
            started_query = self._call_api("start_query", logGroupNames=groups, endTime=scope.end // 1000 + 1, **query)
            response = self._wait_for_results(started_query["queryId"])
            if response["status"] != "Complete":
                scope.problems.append(f"CloudWatch returned partial results: the query status is {response['status']}.")
            rows += [{cell["field"]: cell["value"] for cell in row} for row in response["results"]]
        return rows

    def _wait_for_results(self, query_id: str) -> Json:
        delay = 0.5
        while (response := self._call_api("get_query_results", queryId=query_id))["status"] in ("Scheduled", "Running"):
            retry.sleep_for(self.api.deadline.get_remaining_seconds(delay))
            delay = min(delay * 3, 15)
        return response

    @cached_property
    def _log_groups(self) -> list[str]:
        def list_log_groups(prefix: str) -> list[str]:
            def fetch_page(token: str | None) -> tuple[list[Json], str | None]:
                page_params = {"nextToken": token} if token else {}
                response = self._call_api("describe_log_groups", logGroupNamePrefix=prefix, **page_params)
                return response["logGroups"], response.get("nextToken")

            if names := [group["logGroupName"] for group in iter_pages(fetch_page)]:
                return names
            raise ServiceError(f"No CloudWatch log group starts with {prefix!r}: check {PREFIX.label} and AWS_REGION.")

        return sorted({name for prefix in self.context.settings[PREFIX] for name in list_log_groups(prefix)})

    def _call_api(self, operation: str, **arguments: Any) -> Json:
        errors = import_extra("botocore.exceptions", "aws")

        def send_request() -> Json:
            try:
                return dict(getattr(self._client, operation)(**arguments))
            except errors.ClientError as error:
                status = _STATUS_BY_ERROR_CODE.get(error.response["Error"].get("Code"))
                status = status or error.response["ResponseMetadata"]["HTTPStatusCode"]
                raise self.api.classify_error(HttpResponse(status, {}, str(error))) from error
            except (errors.ConnectionError, errors.HTTPClientError) as error:
                raise UnreachableError(type(error).__name__, sent=True) from error
            except errors.BotoCoreError as error:
                raise ConfigError(
                    f"The CloudWatch request failed ({error}): check AWS_REGION and the credentials."
                ) from error

        return self.api.retry(send_request)

    @cached_property
    def _client(self) -> Any:
        env, settings = self.context.env, self.context.settings
        keys = {
            name.lower(): env.get(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        }
        timeout = self.api.deadline.get_remaining_seconds(IDLE_TIMEOUT_SECONDS)
        config = import_extra("botocore.config", "aws").Config(
            retries={"total_max_attempts": 1}, connect_timeout=timeout, read_timeout=timeout
        )
        session = import_extra("boto3", "aws").Session(region_name=settings.get(REGION), **keys)
        return session.client("logs", endpoint_url=settings.get(URL), config=config)


def connect(context: SkillContext) -> Connection:
    permissions = "logs:DescribeLogGroups, logs:StartQuery and logs:GetQueryResults"
    api = context.create_api("CloudWatch", "", f"the AWS credentials need {permissions}")
    logs = LogSearchSource(
        CloudWatchDialect(api, context), context.settings.get(QUERY) or "", context.redact, resumable=True
    )
    tool = logs.build_search_tool(
        "cloudwatch_search_logs", "a Logs Insights condition, such as @message like /timed out/"
    )
    return queries.build_connection("CloudWatch", logs, (tool,), (logs.build_probe(permissions),))


SKILL = Skill("cloudwatch", "CloudWatch Logs", (PREFIX, REGION, URL, QUERY), {"source": ((PREFIX,),)}, connect)
