"""The same events give the same groups, stacks and counts through a file and through every log service."""

import json
from collections import defaultdict
from datetime import timedelta
from functools import cache

import pytest

from tests.logs.test_event_boundaries import TERMINATION_LINES, TRACES
from tests.sources.support import LOG_SERVICES, SDK_OUTPUT, fetch_errors, get_counts_by_title, get_past_time
from tests.support import require_shared_path
from triage.domain.events import Query, Record
from triage.logs import scan_files
from triage.redact import Redactor
from triage.skills.sources.queries import build_source_result

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("name", LOG_SERVICES)]

# A header row and an encoding belong to a file, and no agent ships them.
FILE_ONLY_LOGS = ("csv.log", "csv-level-column.log", "utf16.log")


def summarize_groups(groups):
    def summarize_stack(group):
        frames = [(frame.file, frame.function) for frame in group.stack.frames if frame.in_app] if group.stack else []
        return (group.stack.exception_type, frames) if frames else ()

    return sorted((group.count, group.title, summarize_stack(group)) for group in groups)


@cache
def scan_file_groups(path):
    return scan_files([str(path)], Query(), Redactor()).groups


def find_differences(service, paths):
    """Ship each file line by line as a separate service, and return those whose groups differ from the file's."""
    for index, path in enumerate(paths):
        service.log_lines(path.read_bytes().decode(), service=path.stem, time=get_past_time(minutes=index + 1))
    source_result = fetch_errors(service.env)
    assert not source_result.problems
    groups = defaultdict(list)
    for group in source_result.groups:
        groups[group.service].append(group)
    mismatches = {}
    for path in paths:
        expected = scan_file_groups(path)
        # For CloudWatch, a service named in the line overrides the log group.
        shipped = groups[path.stem] or groups[next((group.service for group in expected), None)]
        if summarize_groups(shipped) != summarize_groups(expected):
            mismatches[path.stem] = summarize_groups(shipped), summarize_groups(expected)
    return mismatches


def test_framework_logs_match_file_groups(service):
    paths = [
        path for path in sorted(require_shared_path("faults/logs").glob("*.log")) if path.name not in FILE_ONLY_LOGS
    ]
    mismatches = find_differences(service, paths)
    assert not mismatches, "\n".join(map(str, mismatches.items()))


def test_public_traces_match_file_groups(service):
    mismatches = find_differences(service, sorted(require_shared_path("logs/traces").glob("*.txt")))
    assert not mismatches, "\n".join(map(str, mismatches.items()))


def test_finds_process_termination_at_any_level(service):
    expected = {}
    for index, line in enumerate(line for line in TERMINATION_LINES if not line.startswith("{")):
        for level in (None, "warning", "info"):
            record = Record({"level": level, "message": line} if level else line)
            if build_source_result([record], Query(), Redactor()).groups:
                expected[f"app{index}-{level}"] = line
            service.log(line, status=level, service=f"app{index}-{level}")
    assert len(expected) > 2 * len(TERMINATION_LINES)
    actual = {group.service for group in fetch_errors(service.env).groups}
    assert [line for name, line in expected.items() if name not in actual] == []


def test_finds_trace_logged_as_warning(service):
    for index, trace in enumerate(TRACES.values()):
        service.log(trace, status="warning", service=f"app{index}")
    assert fetch_errors(service.env).events == len(TRACES)


@pytest.mark.parametrize("noise_count", [0, 13_000], ids=["quiet", "busy"])
def test_separates_bugs_whose_frames_have_no_search_term(service, noise_count):
    template = "panic: no {what}\n\ngoroutine 1 [running]:\nmain.{function}(...)\n\t/src/{function}.go:14\n"
    bugs = [("lock", "fill")] * 11 + [("gate", "drain")]
    for minutes, (resource, function) in enumerate(bugs, 1):
        service.log_lines(template.format(what=resource, function=function), time=get_past_time(minutes=minutes))
    if noise_count:
        service.log("served", status=None, count=noise_count, over=timedelta(minutes=13))
    actual = {group.stack.frame.function: group.count for group in fetch_errors(service.env).groups}
    assert actual == {"main.fill": 11, "main.drain": 1}
    assert len(service.requests) <= 20


def test_sdk_output_matches_file_groups(service):
    paths = [SDK_OUTPUT / f"{logger}.jsonl" for logger in ("ddtrace", "ecs", "pino")]
    for index, path in enumerate(paths):
        service.log_lines(path.read_text(), service=path.stem, time=get_past_time(minutes=index + 1))
    expected = summarize_groups(group for path in paths for group in scan_file_groups(path))
    assert all(stack for _, _, stack in expected)
    assert summarize_groups(fetch_errors(service.env).groups) == expected


def test_opentelemetry_record_keeps_stack_service_and_environment(service):
    for line in (SDK_OUTPUT / "otel.jsonl").read_text().splitlines():
        log_record = json.loads(line)
        fields = {
            "stack": (log_record["attributes"] or {}).get("exception.stacktrace"),
            "status": log_record["severity_text"],
        }
        for environment in ("production", "staging"):
            service.log(
                log_record["body"], environment=environment, otel=True, count=600, over=timedelta(hours=9), **fields
            )
    actual = [(group.service, group.stack.frame.function, group.count) for group in fetch_errors(service.env).groups]
    assert actual == [("shop", "discount", 1200), ("shop", "refund", 600)]
    assert fetch_errors(service.env, environment="production", services=("shop",)).events == 1800


def test_service_timestamp_overrides_local_time_in_line(service):
    for zone in (-8, 1, 9):
        local = get_past_time(hours=-zone, minutes=10)
        service.log(f"{local:%Y-%m-%d %H:%M:%S},123 ERROR Checkout failed", status=None, time=get_past_time(minutes=10))
    assert get_counts_by_title(fetch_errors(service.env, hours=1)) == {"Checkout failed": 3}
