"""Loki, with the part of LogQL that filters logs and counts them."""

import re
from urllib.parse import parse_qsl

from tests.fakes.log_store import (
    QUOTED,
    LogService,
    QueryError,
    compile_regex,
    encode_basic_auth,
    parse_boolean_query,
    split_pipeline,
    unquote,
)
from tests.fakes.server import Response, route

MATCHER = rf"(\w+)(=~|!~|!=|=)({QUOTED})"


def _build_matcher(name, operator, literal):
    value = unquote(literal)
    matches_value = compile_regex(value).fullmatch if "~" in operator else value.__eq__
    return lambda labels: bool(matches_value(labels.get(name, ""))) != operator.startswith("!")


def _parse_stage(text):
    """Return a predicate of (labels, line) for a pipeline stage. It may mutate the labels."""
    if match := re.fullmatch(rf"regexp ({QUOTED})", text):
        pattern = compile_regex(unquote(match[1]))
        if not pattern.groupindex:
            raise QueryError("at least one named capture must be supplied")
        return lambda labels, line: labels.update(hit.groupdict() if (hit := pattern.search(line)) else {}) or True
    if match := re.fullmatch(rf"(.*) \|~ ({QUOTED})", text, re.S):
        previous_stage, pattern = _parse_stage(match[1]), compile_regex(unquote(match[2]))
        return lambda labels, line: previous_stage(labels, line) and pattern.search(line)
    if match := re.fullmatch(r"drop (\w+)", text):
        return lambda labels, line: [labels.pop(match[1], None)]
    predicate = parse_boolean_query(text, {MATCHER: _build_matcher})
    return lambda labels, line: predicate(labels)


def _get_line(log):
    return log.message if log.otel else log.line


class FakeLoki(LogService):
    token = "glc_" + "0123456789abcdef"
    secrets = (token,)
    service_label = "service_name"

    @property
    def env(self):
        return {"LOKI_URL": self.url, "LOKI_API_KEY": self.token, "LOKI_ORG_ID": "acme"}

    def check_request(self, request):
        if request.headers.get("authorization") not in (f"Bearer {self.token}", encode_basic_auth("1234", self.token)):
            return Response("authentication error: invalid token", 401)
        return None if request.headers.get("x-scope-orgid") == "acme" else Response("no org id", 401)

    def _get_labels(self, log):
        """Return the stream labels and structured metadata of `log`, which responses do not distinguish."""
        level = log.status or log.parsed.get("level")
        labels = {self.service_label: log.service or "unknown_service"}
        labels["detected_level"] = level.lower() if isinstance(level, str) else "unknown"
        if log.environment:
            labels["deployment_environment_name" if log.otel else "env"] = log.environment
        return labels | {name.replace(".", "_"): value for name, value in log.exception.items()}

    def _parse_query(self, logql):
        head, *rest = split_pipeline(logql)
        match = re.fullmatch(rf"\{{({MATCHER}(?:, ?{MATCHER})*)\}}(?P<words>(?: \|= {QUOTED})*)", head)
        if not match:
            raise QueryError(f"parse error at {head[:40]!r}")
        matchers = [_build_matcher(*parts) for parts in re.findall(MATCHER, match[1])]
        if all(matcher({}) for matcher in matchers):
            raise QueryError("queries require at least one regexp or equality matcher that is not empty-compatible")
        line_filters, stages = list(map(unquote, re.findall(QUOTED, match["words"]))), list(map(_parse_stage, rest))

        def matches_log(log):
            labels = self._get_labels(log)
            selected = all(matcher(labels) for matcher in matchers) and all(
                term in _get_line(log) for term in line_filters
            )
            return selected and all(stage(labels, _get_line(log)) for stage in stages)

        return matches_log

    @route("GET", "/loki/api/v1/labels")
    def list_labels(self, request):
        names = sorted({name for log, _ in self.series for name in self._get_labels(log)})
        return {"status": "success"} | ({"data": names} if names else {})

    @route("POST", "/loki/api/v1/query_range")
    def query_range(self, request):
        form = dict(parse_qsl(request.body.decode()))
        start, end = int(form["start"]) // 1000, int(form["end"]) // 1000
        count_match = re.fullmatch(r"sum\(count_over_time\((.*) \[(\d+)ms\] offset (\d+)ms\)\)", form["query"], re.S)
        try:
            predicate = self._parse_query(count_match[1] if count_match else form["query"])
        except QueryError as error:
            return Response(str(error), 400)
        if count_match:
            assert form["step"] == f"{count_match[2]}ms"
            return self._build_matrix(predicate, start, end, int(count_match[2]) * 1000, int(count_match[3]) * 1000)
        if int(form["limit"]) > 5000:
            return Response("max entries limit per query exceeded", 400)
        streams = {}
        for time, log in self.list_newest(predicate, start, end, int(form["limit"])):
            labels = self._get_labels(log) | ({"observed_timestamp": str(time)} if log.otel else {})
            streams.setdefault(tuple(labels.items()), []).append([str(time * 1000), _get_line(log)])
        result = [{"stream": dict(labels), "values": values} for labels, values in streams.items()]
        return {"status": "success", "data": {"resultType": "streams", "result": result}}

    def _build_matrix(self, predicate, start, end, step, offset):
        """Build a matrix response. Points are at multiples of `step`, and each excludes the previous point's time."""
        start, end = start - start % step - step - offset + 1, end + -end % step - offset + 1
        points = self.compute_histogram(predicate, start, end, step, start)
        values = [[(time - 1 + step + offset) / 1e6, str(count)] for time, count in points]
        return {"status": "success", "data": {"resultType": "matrix", "result": [{"metric": {}, "values": values}]}}
