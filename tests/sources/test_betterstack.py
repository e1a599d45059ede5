import pytest

from tests.fakes.log_store import Log
from tests.fakes.server import Response
from tests.sources.support import (
    call_tool,
    connect_source,
    fetch_errors,
    get_counts_by_title,
    get_past_time,
    parametrize_source,
)
from triage.errors import ConfigError, ServiceError, ToolError

pytestmark = parametrize_source("betterstack")


def omit_variables(env, *parts):
    return {name: value for name, value in env.items() if not any(part in name for part in parts)}


def test_recent_logs_stored_logs_and_incidents_are_all_read(service):
    service.log("Payment failed", time=get_past_time(hours=5))
    service.log("Payment failed")
    service.outages.append((Log("Home page", "shop", "open", None, None), get_past_time(days=9), None))
    source_result = fetch_errors(service.env)
    assert get_counts_by_title(source_result) == {"Payment failed": 2, "Home page: Status 500": 1}
    assert "Private Person" not in repr(source_result)


@pytest.mark.parametrize(
    "selection_env", [{"BETTERSTACK_TABLE_NAME": "t123.shop"}, {"BETTERSTACK_SOURCE_ID": "7"}], ids=str
)
def test_selects_table_by_name_or_source_id(service, selection_env):
    service.log("Payment failed")
    env = omit_variables(service.env, "TOKEN") if "BETTERSTACK_TABLE_NAME" in selection_env else service.env
    assert get_counts_by_title(fetch_errors(env | selection_env)) == {"Payment failed": 1}
    assert "/api/v2/sources" not in [request.path for request in service.requests]


def test_a_table_that_does_not_exist_is_an_error(service):
    with pytest.raises(ServiceError, match="t123_other_logs"):
        fetch_errors(service.env | {"BETTERSTACK_TABLE_NAME": "t123.other"})


def test_api_token_alone_reports_missing_sql_connection(service):
    env = omit_variables(service.env, "QUERY")
    assert "Skipped Better Stack's logs" in fetch_errors(env).notes[0]
    with pytest.raises(ConfigError, match=r"cannot read logs.*BETTERSTACK_QUERY_PASSWORD"):
        connect_source(env | {"BETTERSTACK_SOURCE_ID": "7", "BETTERSTACK_TABLE_NAME": "t123.shop"})


def test_telemetry_only_token_skips_incidents(service):
    service.fail(Response("", 401), path="incidents")
    source_result = fetch_errors(service.env)
    assert "incidents" in source_result.notes[0]
    assert not source_result.problems


def test_a_failure_before_the_first_row_is_an_error(service):
    service.fail(Response('{"exception": "Code: 159. DB::Exception: Timeout exceeded"}\n'), "POST")
    with pytest.raises(ServiceError, match="Timeout exceeded"):
        fetch_errors(service.env)


def test_the_source_tools_never_show_the_ingest_token(service):
    expected = {"id": "7", "table": "t123_shop", "name": "Shop", "platform": "http"}
    assert call_tool(service.env, "betterstack_list_sources", name="sho") == [expected]
    assert call_tool(service.env, "betterstack_list_sources", name="mail") == []
    assert call_tool(service.env, "betterstack_get_source", id=7) == expected


def test_the_model_can_count_and_list_fields(service):
    service.log("Payment failed; url('x')", count=150)
    sql = "SELECT JSONExtractString(raw, 'service') AS s, count() AS n FROM logs WHERE raw LIKE '%; url(%' GROUP BY s;"
    assert call_tool(service.env, "betterstack_query", query=sql, source_id=7) == {"rows": [{"s": "shop", "n": 150}]}
    assert (
        len(call_tool(service.env, "betterstack_query", query="SELECT dt FROM remote(t123_shop_logs)")["rows"]) == 100
    )
    fields = call_tool(service.env, "betterstack_get_source_fields", table="t123.shop")["rows"]
    assert {row["field"] for row in fields} == {"dt", "level", "message", "service"}


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM url('{url}', LineAsString)",
        "SELECT * FROM logs, url ('{url}')",
        "SELECT * FROM `url`('{url}')",
        "SELECT * FROM url/**/('{url}')",
        "SELECT * FROM remote('{url}', t)",
        "SELECT 1) UNION ALL (SELECT 2",
        "SELECT 1; SELECT 2",
        "SELECT 'a",
    ],
)
def test_rejects_unsafe_sql(service, sql):
    service.fail(Response(""))  # so that nothing runs even if validation fails to reject it
    for tool in ("betterstack_query", "betterstack_search_logs"):
        with pytest.raises(ToolError):
            call_tool(service.env, tool, query=sql.format(url=service.url))
    with pytest.raises(ToolError, match="table"):
        call_tool(service.env, "betterstack_query", query="SELECT 1", table="t1_a) UNION ALL SELECT (1")
    assert service.requests == []
