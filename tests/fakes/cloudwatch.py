"""CloudWatch Logs Insights, with the filters and counts that moto lacks. botocore checks each request's schema."""

import json
import re

from tests.fakes.log_store import (
    QUOTED,
    SECOND,
    LogService,
    QueryError,
    compile_regex,
    format_iso,
    parse_boolean_query,
    split_pipeline,
    unquote,
)
from tests.fakes.server import Response, route

NAME = r"(@?\w+)"


def _get_log_group(log):
    return f"/ecs/{log.service or ''}"


def _build_fields(log):
    fields = {"@message": log.line, "@log": f"123456789012:{_get_log_group(log)}", "@logStream": "task-1"}
    if log.environment:
        fields["environment"] = log.environment
        fields["@message"] = json.dumps(json.loads(log.line) | {"environment": log.environment})
    return fields


def _parse_filter(command):
    terms = {
        rf"{NAME} like /((?:\\.|[^/\\])*)/": lambda name, text: (
            lambda row: compile_regex(text).search(row.get(name, ""))
        ),
        rf"{NAME} = ({QUOTED})": lambda name, text: lambda row: row.get(name) == unquote(text),
        rf"ispresent\({NAME}\)": lambda name: lambda row: name in row,
    }
    if not command.startswith("filter "):
        raise QueryError(f"unexpected {command[:40]!r}")
    return parse_boolean_query(command.removeprefix("filter "), terms)


def build_error(kind, message=""):
    return Response({"__type": kind, "message": message}, 400)


class FakeCloudWatch(LogService):
    """Each service has a log group. A query is still running when it is first polled."""

    key_id = "dummy-key-id"
    secrets = ("dummy-secret-" + "0123456789", "dummy-session-" + "0123456789")

    def __init__(self):
        super().__init__()
        self.query_responses = []
        self.final_status = "Complete"
        self.empty_groups = ["/ecs/quiet"]

    @property
    def env(self):
        return {
            "CLOUDWATCH_LOG_GROUP_PREFIX": "/ecs/",
            "AWS_ENDPOINT_URL_CLOUDWATCH_LOGS": self.url,
            "AWS_REGION": "eu-west-1",
            "AWS_ACCESS_KEY_ID": self.key_id,
            "AWS_SECRET_ACCESS_KEY": self.secrets[0],
            "AWS_SESSION_TOKEN": self.secrets[1],
        }

    def check_request(self, request):
        signed = f"Credential={self.key_id}/" in request.headers.get("authorization", "")
        is_authorized = signed and request.headers.get("x-amz-security-token") == self.secrets[1]
        return None if is_authorized else build_error("UnrecognizedClientException", "The security token is invalid.")

    @route("POST", "/")
    def dispatch_operation(self, request):
        operation = request.headers["x-amz-target"].removeprefix("Logs_20140328.")
        handlers = {
            "DescribeLogGroups": self._describe_log_groups,
            "StartQuery": self._start_query,
            "GetQueryResults": self._get_query_results,
        }
        try:
            return handlers[operation](**request.json)
        except QueryError as error:
            return build_error("MalformedQueryException", str(error))

    def _describe_log_groups(self, logGroupNamePrefix, nextToken="0"):
        names = sorted({*self.empty_groups, *(_get_log_group(log) for log, _ in self.series)})
        names = [name for name in names if name.startswith(logGroupNamePrefix)][int(nextToken) :]
        pagination = {"nextToken": str(int(nextToken) + 50)} if names[50:] else {}
        return {"logGroups": [{"logGroupName": name} for name in names[:50]]} | pagination

    def _start_query(self, logGroupNames, queryString, startTime, endTime):
        if len(logGroupNames) > 50 or len(queryString) > 10_000:
            raise QueryError("too many log groups, or too long a query")
        span, *commands = split_pipeline(queryString)
        start, end = (int(millis) * 1000 for millis in re.findall(r"toMillis\(@timestamp\) (?:>=|<) (\d+)", span))
        count_match = re.fullmatch(r"stats count\(\*\) as events by floor\(\S+ / (\d+)\) as bucket", commands[-1])
        filters = list(map(_parse_filter, commands[: -1 if count_match else -3]))

        def matches_log(log):
            return _get_log_group(log) in logGroupNames and all(predicate(_build_fields(log)) for predicate in filters)

        scope = matches_log, max(start, startTime * SECOND), min(end, endTime * SECOND)
        if count_match:
            step = int(count_match[1]) * 1000
            rows = [{"bucket": time // step, "events": count} for time, count in self.compute_histogram(*scope, step)]
        else:
            events = self.list_newest(*scope, int(commands[-1].removeprefix("limit ")))
            rows = [
                _build_fields(log) | {"@timestamp": format_iso(time)[:-1].replace("T", " ")} for time, log in events
            ]
        results = [[{"field": name, "value": str(value)} for name, value in row.items()] for row in rows]
        self.query_responses.append(
            iter([{"status": "Running", "results": []}, {"status": self.final_status, "results": results}])
        )
        return {"queryId": str(len(self.query_responses) - 1)}

    def _get_query_results(self, queryId):
        return next(self.query_responses[int(queryId)])
