"""The details that a file, a command and each log service provide for an investigated error."""

import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.support import LOG_SERVICES, connect_source, fetch_top_group_details, get_past_time
from triage.domain.error_details import ErrorDetails, LoggedRequest
from triage.domain.events import Group, Query
from triage.errors import ServiceError
from triage.evidence.breakdown import describe_affected_requests
from triage.evidence.source_details import fetch_details, format_details
from triage.redact.personal_fields import build_personal_data_redactor, is_personal_key

PRIVATE_VALUES = ("Wilhelmina", "Oakhurst", "wilma@example.com", "hunter2hunter2", "u-70", "u-71")


def format_json(level, message, fields):
    return json.dumps({"level": level, "message": message, **fields})


def format_text(level, message, fields):
    pairs = " ".join(f"{name}={json.dumps(value) if ' ' in value else value}" for name, value in fields.items())
    return f"{level.upper()} {message} {pairs}"


def generate_shop_log(format_line):
    """Yield the lines of 100 requests. The 10 for one product fail, and only their first line names it."""
    for index in range(100):
        is_failure = index % 10 == 9
        request = {"request_id": f"r{index}", "release": "1.8", "worker": str(index % 3)}
        personal_data = {
            "customer_name": "Wilhelmina Oakhurst",
            "email": "wilma@example.com",
            "password": "hunter2hunter2",
        }
        order = {"sku": "bulk-paper" if is_failure else f"pen-{index % 4}", "user_id": f"u-7{index // 10 % 2}"}
        yield format_line("info", "Pricing for Wilhelmina Oakhurst", request | order | personal_data)
        yield format_line("error", "Pricing failed", request) if is_failure else format_line("info", "Priced", request)


def assert_shop_details(details):
    assert describe_affected_requests(details) == [
        "10 of 10 have sku=bulk-paper, against 0% of other requests",
        "2 users in 10 failing requests",
        "all 10 that were looked at are on release 1.8",
    ]
    assert "Pricing failed" in details.event and "r99" in details.event
    (preceding_line,) = details.preceding_lines
    assert "Pricing for [redacted]" in preceding_line and "bulk-paper" in preceding_line
    assert not [value for value in PRIVATE_VALUES if value in repr(details) + format_details(details)]


@pytest.mark.parametrize("name", sorted(LOG_SERVICES.keys() - {"opensearch-ecs"}))
def test_builds_details_from_log_service(service):
    start = get_past_time(minutes=5)
    for index, line in enumerate(generate_shop_log(format_json)):
        service.log(line, status=None, time=start + timedelta(seconds=index))
    assert_shop_details(fetch_top_group_details(service.env)[1])


@pytest.mark.parametrize("format_line", [format_json, format_text])
@pytest.mark.parametrize(("option", "tool"), [("FILE", "log_file_search"), ("COMMAND", "log_command_search")])
def test_builds_details_from_file_and_command(tmp_path, format_line, option, tool):
    path = tmp_path / "shop.log"
    path.write_text("\n".join(generate_shop_log(format_line)))
    env = {f"SWENY_LOG_{option}": str(path) if option == "FILE" else f"cat {path}"}
    assert_shop_details(fetch_top_group_details(env)[1])
    connection = connect_source(env)
    connection.source.fetch(Query())
    (search,) = connection.tools
    result = search.run(text="BULK-paper pricing", limit=2)
    assert (search.name, result["matches"], [line[:4] for line in result["lines"]]) == (tool, 10, ["179:", "199:"])
    assert not [value for value in PRIVATE_VALUES if value in str(result)]


def build_requests(name, values):
    return tuple(LoggedRequest({name: value}) for value in values)


def test_reports_only_significant_differences():
    def compare_requests(name, failing, others):
        return describe_affected_requests(
            ErrorDetails(failing_requests=build_requests(name, failing), other_requests=build_requests(name, others))
        )

    assert compare_requests("host", "a" * 23, "a" * 4 + "b" * 96) == [
        "23 of 23 have host=a, against 4% of other requests"
    ]
    assert compare_requests("host", "aaa", "ab" * 50) == []
    assert compare_requests("host", "a" * 50, "a" * 95 + "b" * 5) == []
    assert compare_requests("host", "a", "b" * 500) == []
    assert compare_requests("http.status_code", "5" * 23, "2" * 100) == []


def test_failing_source_keeps_details_of_other_sources():
    class FailingSource:
        def fetch_details(self, group, query):
            raise ServiceError("down")

    class WorkingSource:
        def fetch_details(self, group, query):
            return ErrorDetails(event="one")

    group = Group(("f",), "Failed", 1, sources=("a", "b", "c"))
    details = fetch_details({"a": FailingSource(), "b": WorkingSource(), "c": object()}, group, Query())
    assert details == ErrorDetails(event="one", attributes={"details from a": "could not be read"})


def test_identifies_personal_fields():
    assert all(map(is_personal_key, ["name", "firstName", "usr.id", "billing.name", "shipping_address", "client_ip"]))
    assert not any(map(is_personal_key, ["sku", "service.name", "hostname", "user_agent", "customer.plan", "tenant"]))


@given(st.text(max_size=60))
def test_masks_known_name_in_any_text(text):
    mask_private = build_personal_data_redactor({"user": {"name": "Wilhelmina Oakhurst"}}, str)
    assert "Oakhurst" not in mask_private(f"{text} Wilhelmina Oakhurst ?for=Wilhelmina+Oakhurst")


def test_oversized_file_is_not_reread(tmp_path, monkeypatch):
    monkeypatch.setattr("triage.skills.sources.log_file_reader.MAX_FILE_BYTES", 100)
    (tmp_path / "shop.log").write_text("\n".join(generate_shop_log(format_json)))
    assert fetch_top_group_details({"SWENY_LOG_FILE": str(tmp_path / "shop.log")})[1] == ErrorDetails()
