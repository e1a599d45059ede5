"""Only a request or trace id links an earlier line to an error."""

import json

import pytest

from triage.skills.sources.request_context import build_details, parse_context_line

UUID = "6c79a3de-69f8-4e31-b1f3-b9238224b122"


def count_preceding_lines(template):
    lines = [parse_context_line(template.replace("MESSAGE", message)) for message in ("Cart loaded", "Payment failed")]
    return len(build_details(lines[-1:], lines, str).preceding_lines)


@pytest.mark.parametrize("value", [None, False, "", "-", "None", "undefined", "N/A", 0, -1, "0" * 32, "0x0", []])
def test_a_placeholder_in_an_id_field_links_no_lines(value):
    assert count_preceding_lines(json.dumps({"message": "MESSAGE", "request_id": value})) == 0


@pytest.mark.parametrize(
    "template", [f"INFO GET /orders/{UUID} MESSAGE", f"MESSAGE tenant_id={UUID}", f"INFO MESSAGE for order [{UUID}]"]
)
def test_the_uuid_of_a_resource_links_no_lines(template):
    assert count_preceding_lines(template) == 0


@pytest.mark.parametrize(
    "template",
    [
        f"MESSAGE request_id={UUID}",
        f"INFO compute.manager [req-{UUID} - -] MESSAGE",
        '{"message": "MESSAGE", "reqId": 7}',
        f"I, [2031-03-03T09:00:00.123456 #7]  INFO -- : [{UUID}] MESSAGE",
        f"2031-03-03T09:00:00.123Z\t{UUID}\tINFO\tMESSAGE",
    ],
)
def test_an_id_field_or_a_prefix_tag_links_lines(template):
    assert count_preceding_lines(template) == 1
