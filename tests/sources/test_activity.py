"""Sources count the entries of one service, as evidence that it kept running."""

import json
from datetime import timedelta

import pytest

from tests.fakes.server import Response
from tests.sources.support import (
    CASES,
    LOG_SERVICES,
    build_traceback,
    connect_source,
    get_past_time,
    parametrize_source,
)
from triage.domain.activity import ActivitySource
from triage.domain.events import Query
from triage.errors import ServiceError

every_log_service = pytest.mark.parametrize("name", LOG_SERVICES)


def count_activity(env, service="shop"):
    return connect_source(env).source.count_activity(
        Query(get_past_time(hours=24), get_past_time(), ignore=("Order",)), service
    )


@every_log_service
def test_high_volume_service_is_counted_server_side(service):
    service.log("Order placed", status="info", count=3000, over=timedelta(hours=20))
    service.log("Order placed", status="info", count=50, time=get_past_time(hours=30))
    service.log("Message sent", status="info", service="mail", count=500, over=timedelta(hours=20))
    activity = count_activity(service.env)
    assert activity.entry_count == 3000
    assert activity.last_entry_at > get_past_time(minutes=5)


@every_log_service
def test_other_services_and_environments_are_not_activity(service):
    service.log("Order placed", status="info", environment="staging", count=20)
    service.log("Order placed", status="info", service="shop-admin", count=20)
    service.log("Order placed", status="info", service=None, count=20)
    assert count_activity(service.env).entry_count == 0


@every_log_service
def test_a_partial_response_is_not_a_count(service, name):
    service.fail(Response(CASES[name].partial_response))
    with pytest.raises(ServiceError, match="trouble"):
        count_activity(service.env | CASES[name].filter_env)


@parametrize_source("sentry")
def test_sentry_counts_events_or_sessions_of_the_project(service):
    service.log("Failed", stack=build_traceback(), service="mail")
    service.session_counts = {("shop", "staging"): 9, ("mail", "production"): 9}
    assert count_activity(service.env).entry_count == 0
    service.session_counts["shop", "production"] = 70
    assert count_activity(service.env).entry_count == 70
    service.log("Slow query", status="warning", count=2)
    activity = count_activity(service.env)
    assert (activity.entry_count, activity.is_error_only) == (2, True)


@pytest.mark.parametrize("name", ["pagerduty", "betterstack-incidents"])
def test_an_alert_source_cannot_count_activity(service):
    source = connect_source(service.env).source
    assert not (isinstance(source, ActivitySource) and source.can_count_activity)


@pytest.mark.parametrize(("variable", "template"), [("SWENY_LOG_FILE", "{}"), ("SWENY_LOG_COMMAND", "cat {}")])
def test_local_logs_are_counted_within_the_time_range(tmp_path, variable, template):
    entries = [("shop", 30), ("shop", 3), ("shop", 2), ("mail", 1)]
    lines = [
        json.dumps(
            {
                "time": get_past_time(hours=hours).isoformat(),
                "level": "info",
                "service": name,
                "message": "Order placed",
            }
        )
        for name, hours in entries
    ]
    path = tmp_path / "app.log"
    path.write_text("\n".join(lines))
    assert count_activity({variable: template.format(path)}).entry_count == 2


def test_entries_without_a_date_are_not_counted(tmp_path):
    path = tmp_path / "app.log"
    path.write_text("INFO:shop:Order placed\n")
    activity = count_activity({"SWENY_LOG_FILE": str(path)})
    assert (activity.entry_count, activity.has_undated_entries) == (0, True)


def test_standard_input_cannot_count_activity():
    assert not connect_source({"SWENY_LOG_FILE": "-"}).source.can_count_activity
