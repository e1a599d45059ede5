"""Services with limited features: older servers, restricted tokens, proxies and gateways."""

import json
import shutil

import pytest

from tests.e2e import app
from tests.e2e.environment import get_past_time
from tests.e2e.scripted_model import submit_findings
from tests.fakes.model_formats import Messages
from tests.fakes.sentry import FakeSentry
from tests.fakes.server import Response

NOT_FOUND = Response({"message": "Not Found"}, 404)
FORBIDDEN = Response({"message": "Resource not accessible by integration"}, 403)


def disable_optional_endpoints(e2e, response=NOT_FOUND):
    e2e.github.fail(response, path="^/user|/graphql|/search/|/deployments|/collaborators/|/compare/")


def omit_fields(monkeypatch, fake, method_name, *fields):
    original = getattr(fake, method_name)
    monkeypatch.setattr(fake, method_name, lambda *args: {k: v for k, v in original(*args).items() if k not in fields})


def delete_memory(e2e):
    shutil.rmtree(e2e.repo / ".sweny")


def make_minimal_finding(title):
    return {"title": title, "root_cause": "A wrong assumption.", "severity": "high", "is_duplicate": False}


@pytest.mark.parametrize("response", [NOT_FOUND, FORBIDDEN, Response("", 501)])
def test_user_ticket_is_candidate_without_search(e2e, response):
    disable_optional_endpoints(e2e, response)
    e2e.github.add_issue("Dark mode, please", author="stranger")
    e2e.github.add_issue("ValueError from load_basket")
    e2e.log_error("load_basket")
    e2e.script.judge = lambda text: {"is_duplicate": True, "duplicate_of": "#2"} if "#2 (open)" in text else {}
    run = e2e.sweep_in_process()
    assert [write["type"] for write in run.list_writes()] == ["comment"] and "search is unavailable" in run.err
    assert "Dark mode" not in e2e.model.turns[0].prompt


@pytest.mark.parametrize("account", ["personal", "app"])
def test_bot_markers_are_trusted_without_user_endpoint(e2e, advance_clock, account):
    disable_optional_endpoints(e2e)
    e2e.github.account = account
    e2e.log_error("load")
    e2e.sweep_in_process()
    for expected_types in (["comment"], []):
        delete_memory(e2e)
        advance_clock(minutes=15)
        e2e.log_error("load")
        run = e2e.sweep_in_process()
        assert [write["type"] for write in run.list_writes()] == expected_types and run.requests == 0


def test_untrusted_marker_is_ignored_without_user_endpoint(e2e):
    disable_optional_endpoints(e2e)
    e2e.log_error("load")
    body = e2e.sweep_in_process("--stage").list_writes("issue", "staged")[0]["body"]
    e2e.github.add_issue("Mine", body, author="stranger")
    run = e2e.sweep_in_process()
    assert len(run.list_writes("issue")) == 1 and "A marker by stranger was ignored" in run.err


@pytest.mark.parametrize("merged", [False, True])
def test_without_graphql_a_closed_ticket_is_reopened_after_the_grace_period(e2e, advance_clock, merged):
    disable_optional_endpoints(e2e)
    e2e.log_error("load")
    e2e.sweep_in_process()
    e2e.github.merge(e2e.github.add_pull_request("fix", body="Fixes #1" if merged else "Fixes the docs"))
    e2e.github.close(1)
    for hours in (1, 24):
        assert e2e.github.find_issue(1)["state"] == "closed"
        advance_clock(hours=hours)
        e2e.log_error("load")
        e2e.sweep_in_process()
    assert e2e.github.find_issue(1)["state"] == "open"
    assert ("Still happening" in e2e.github.comments[-1]["body"]) == merged


def test_responses_without_optional_fields_cause_no_duplicates(e2e, monkeypatch):
    disable_optional_endpoints(e2e)
    e2e.github.account = "personal"
    fields = ("author_association", "labels", "locked", "closed_at", "repository_url", "state_reason")
    omit_fields(monkeypatch, e2e.github, "_render_issue", *fields)
    omit_fields(monkeypatch, e2e.github, "_render_pull_request", "merged_at", "body", "draft", "base")
    e2e.log_bug()
    e2e.sweep_in_process()
    delete_memory(e2e)
    e2e.sweep_in_process()
    e2e.run_command("implement", "1")
    assert len(e2e.github.issues) == len(e2e.github.pull_requests) == 1


def test_ticket_url_is_parsed_behind_api_proxy(e2e):
    e2e.github.server_url = "https://git.example.com"
    e2e.github.add_issue("Baskets do not load")
    e2e.log_error("load")
    e2e.script.judge = lambda text: {
        "is_duplicate": True,
        "duplicate_of": "https://git.example.com/acme/shop/issues/1",
    }
    assert [write["type"] for write in e2e.sweep_in_process().list_writes()] == ["comment"]
    assert "no ticket" in e2e.run_command("implement", "https://other.example.com/acme/shop/issues/1", code=2).err


def test_a_token_that_cannot_compare_releases_still_files(e2e, advance_clock, tmp_path):
    def run_sweep(*functions):
        lines = [
            {
                "timestamp": get_past_time().isoformat(),
                "level": "error",
                "release": "v2",
                "message": app.make_trace(name, "KeyError", "id"),
            }
            for name in functions
        ]
        (tmp_path / "app.log").write_text("\n".join(map(json.dumps, lines)))
        return e2e.sweep_in_process("--log-file", str(tmp_path / "app.log"))

    e2e.github.fail(FORBIDDEN, path="/compare/")
    e2e.run_remote_git("tag", "v2", "main")
    run_sweep("load")
    e2e.github.close(1, fix_commit=e2e.push({"fix.txt": "fixed"}))
    advance_clock(hours=1)
    run = run_sweep("load", "save")
    assert [write["type"] for write in run.list_writes()] == ["issue"] and "reopen-grace applies" in run.err


def test_malformed_deploy_is_reported_as_missing_evidence(e2e):
    e2e.github.deploys.append({"sha": "abc", "environment": "production", "created_at": "yesterday"})
    e2e.log_bug()
    assert e2e.sweep_in_process().list_writes("issue") and "Deploys could not be read" in e2e.model.turns[0].prompt


def test_missing_list_endpoint_is_reported_and_files_nothing(e2e):
    e2e.github.fail(NOT_FOUND, path="/issues/comments")
    e2e.log_error("load")
    assert "GET /repos/acme/shop/issues/comments" in e2e.sweep_in_process(code=1).err and not e2e.github.issues


@pytest.mark.parametrize("status", [401, 404, 405])
def test_log_search_finds_rare_error_without_count_queries(e2e, status):
    e2e.datadog.fail(Response("no", status), path="aggregate|error-tracking|monitor")
    e2e.datadog.log("The cache is cold", count=30_000)
    e2e.log_error("load", time=get_past_time(hours=5))
    run = e2e.sweep_in_process()
    assert len(run.list_writes("issue")) == 2 and "denies count queries" in str(run.get_node_data("gather")["sources"])


@pytest.mark.parametrize(("response", "code"), [({"meta": {"status": "done"}}, 0), ({}, 1), ({"meta": {}}, 1)])
def test_empty_search_result_requires_done_status(e2e, response, code):
    e2e.datadog.fail(Response(response), path="logs/events/search")
    e2e.sweep_in_process(code=code)


@pytest.mark.parametrize("list_response", [NOT_FOUND, Response([{"eventID": "latest", "tags": []}])])
def test_sentry_stack_is_fetched_when_event_list_lacks_it(e2e, list_response):
    e2e.remove_fakes(e2e.datadog)
    sentry = e2e.add_fake(FakeSentry())
    sentry.log("GET /hello failed", stack=app.capture_real_trace())
    sentry.fail(list_response, path=r"\d/events/$")
    assert e2e.sweep_in_process().get_node_data("implement")["verification"]["status"] == "proven"


def test_sentry_frames_without_in_app_flag_are_classified():
    from triage.skills.sources.sentry.stacks import build_stack

    frames = [{"filename": "shop/cart.py"}, {"filename": "/venv/site-packages/orm/db.py", "inApp": None}]
    assert build_stack([{"type": "KeyError", "stacktrace": {"frames": frames}}]).frame.file == "shop/cart.py"


@pytest.mark.parametrize("rejects_streaming", [False, True])
def test_non_streaming_gateway_is_supported(e2e, rejects_streaming):
    def handle_request(request):
        if rejects_streaming and request.json.get("stream"):
            return Messages.build_error(400, "Streaming is not supported.")
        return e2e.model.serve(Messages(request.json | {"stream": False}))

    e2e.model.fail(handle_request, path="^/v1/messages")
    e2e.log_bug()
    run = e2e.sweep_in_process(env={"ANTHROPIC_BASE_URL": f"{e2e.model.url}/v1"})
    assert run.list_writes("pr") and run.requests == 3


def test_minimal_findings_are_linked_to_their_groups(e2e):
    e2e.log_error("load_basket")
    e2e.log_error("charge", "TimeoutError", "the bank is slow")
    e2e.script.investigate = lambda turn: [
        submit_findings([make_minimal_finding("A TimeoutError"), make_minimal_finding("load_basket fails")])
    ]
    assert e2e.sweep_in_process().requests == 1
    bodies = {issue["title"]: issue["body"] for issue in e2e.github.issues}
    assert "the bank is slow" in bodies["A TimeoutError"] and "bad value" in bodies["load_basket fails"]
    assert e2e.sweep_in_process().requests == 0


def test_ambiguous_finding_is_rejected(e2e):
    e2e.log_error("load_basket")
    e2e.log_error("save_basket")
    e2e.script.investigate = lambda turn: [submit_findings([make_minimal_finding("A ValueError: bad value")])]
    assert e2e.sweep_in_process(code=1).requests == 2 and not e2e.github.issues


@pytest.mark.parametrize(
    ("args", "env", "code", "hint"),
    [
        (["--dd-api-key", "abc"], {}, 2, "set DD_API_KEY"),
        (["app.log"], {}, 2, "write --log-file"),
        ([], {"DD_API_KEY": "pasted\u200bkey"}, 1, "invalid character: check DD_API_KEY"),
    ],
)
def test_common_mistake_prints_hint(e2e, args, env, code, hint):
    assert hint in e2e.sweep_in_process(*args, env=env, code=code).err


def test_null_is_treated_as_omitted_optional_field(e2e):
    e2e.log_error("load")
    e2e.script.judge = lambda text: dict.fromkeys(("affected_services", "evidence", "duplicate_of", "impact"))
    assert e2e.sweep_in_process().requests == 1
    headings = [line[3:] for line in e2e.github.issues[0]["body"].splitlines() if line.startswith("## ")]
    assert headings == ["Summary", "Root cause", "Evidence", "Sample"]  # empty sections are omitted
