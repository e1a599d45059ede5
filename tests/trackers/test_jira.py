"""Tests Jira-specific behaviour."""

import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.fakes.jira import FakeJira, FakeJiraDataCenter, check_adf, extract_adf_text
from tests.fakes.server import Response
from tests.support import require_shared_path
from tests.trackers.support import MARKER, build_new_ticket, connect, get_probe_failures
from triage.errors import ServiceError
from triage.outputs.markdown import format_code_block, sanitize_markdown
from triage.skills.trackers.jira import adf, wiki


@pytest.fixture
def fake():
    with FakeJira() as service:
        yield service


def create_ticket(fake, **env):
    tracker = connect(fake, **env).tracker
    return tracker.create_ticket(build_new_ticket(tracker))


def flatten_nodes(node):
    return [node, *(descendant for child in node.get("content", ()) for descendant in flatten_nodes(child))]


def test_creates_bug_with_priority_and_rich_text(fake):
    create_ticket(fake)
    (issue,) = fake.issues
    assert (issue["type"], issue["fields"]) == ("Bug", {"labels": ["sweny", "triage"], "priority": {"id": "2"}})
    assert [node["type"] for node in issue["adf"]["content"]] == ["heading", "paragraph", "paragraph"]


def test_creates_task_if_project_lacks_bug_type_labels_and_priorities(fake):
    fake.issue_types, fake.screen = ["Epic", "Task"], {}
    create_ticket(fake)
    assert (fake.issues[0]["type"], fake.issues[0]["fields"]) == ("Task", {})
    assert connect(fake).tracker.list_changes(None).tickets[0].trusted


def test_unknown_issue_type_error_lists_available_types(fake):
    fake.issue_types = ["Epic", "Incident"]
    with pytest.raises(ServiceError, match=r"jira-issue-type.*Epic, Incident"):
        create_ticket(fake)
    create_ticket(fake, JIRA_ISSUE_TYPE="incident")
    assert fake.issues[0]["type"] == "Incident"


def test_required_fields_are_reported_and_configurable(fake):
    fake.screen |= {"components": True, "customfield_10010": True}
    (failure,) = get_probe_failures(connect(fake)).values()
    assert 'jira-fields, set components (Components, such as [{"id": "7"}]) and customfield_10010' in failure
    extra_fields = {"components": [{"id": "7"}], "customfield_10010": "x", "priority": {"id": "4"}}
    create_ticket(fake, SWENY_JIRA_FIELDS=json.dumps(extra_fields | {"labels": ["on call"], "project": {"key": "WEB"}}))
    assert fake.issues[0]["fields"] == extra_fields | {"labels": ["sweny", "triage", "on-call"]}


def test_field_name_error_suggests_field_id(fake):
    fake.screen["components"] = False
    with pytest.raises(ServiceError, match="Its id is components"):
        create_ticket(fake, SWENY_JIRA_FIELDS='{"Components": []}')
    assert fake.writes == []


def test_missing_project_raises(fake):
    with pytest.raises(ServiceError, match="cannot create issues in OPX: check jira-project"):
        connect(fake, JIRA_PROJECT="opx").tracker.list_changes(None)


def test_non_cloud_site_error_suggests_data_center_option(fake):
    fake.fail(Response("<html>Dead link</html>", 404))
    with pytest.raises(ServiceError, match="For Data Center, set jira-personal-token"):
        connect(fake).tracker.list_changes(None)


@pytest.mark.parametrize("path", ["/", "/browse/OPS-1", "/jira/software/projects/OPS/boards/1", "/rest/api/2"])
def test_accepts_any_site_url_as_base_url(fake, path):
    assert create_ticket(fake, JIRA_BASE_URL=fake.url + path).url == f"{fake.url}/browse/OPS-1"


def test_ticket_url_uses_base_url_instead_of_api_url(fake):
    ticket = create_ticket(fake, JIRA_BASE_URL="https://acme.invalid", JIRA_API_URL=fake.url)
    assert ticket.url == "https://acme.invalid/browse/OPS-1"


def test_project_is_public_if_anonymous_search_finds_issues(fake):
    fake.add_issue()
    assert not connect(fake).tracker.is_public()
    fake.public = True
    assert connect(fake).tracker.is_public()


def test_transitions_through_configured_statuses(fake):
    issue = fake.add_issue()
    connection = connect(fake, SWENY_JIRA_STATE_IN_PROGRESS="in progress", SWENY_JIRA_STATE_PEER_REVIEW="In Review")
    for board_state, status in (("in_progress", "In Progress"), ("in_review", "In Review"), ("in_review", "In Review")):
        connection.tracker.set_board_state("OPS-1", board_state)
        assert issue["status"] == status
    fake.close(issue)
    connection.tracker.reopen("OPS-1")
    assert (issue["status"], get_probe_failures(connection)) == ("To Do", {})


def test_probe_detects_misspelled_status(fake):
    (failure,) = get_probe_failures(connect(fake, SWENY_JIRA_STATE_PEER_REVIEW="Review")).values()
    assert "check jira-state-peer-review. Did you mean 'In Review'?" in failure


def test_reopen_without_transition_raises(fake):
    fake.close(fake.add_issue())
    fake.statuses = {}
    with pytest.raises(ServiceError, match="no workflow transition for OPS-1 to an open status"):
        connect(fake).tracker.reopen("OPS-1")


def test_markdown_round_trips_through_adf():
    markdown = (
        "## Cause\n\n**Why**\n\nIn [cart.py](https://example.com/cart.py#L5), `user` is empty.\nSee https://example.com/a.\n\n"
        f"- one\n- two\n\n> Quoted\n\n```python\nuser['id'] **not bold**\n```\n\n`{MARKER}`"
    )
    document = adf.convert_from_markdown(markdown)
    check_adf(document)
    assert adf.convert_to_markdown(document) == markdown


MARKDOWN_TOKENS = [
    "\n",
    "\n\n",
    "# ",
    "- ",
    "1. ",
    "0. ",
    "> ",
    "    ",
    "```",
    "~~",
    "`",
    "**",
    "_",
    "---",
    "|a|b|\n|-|-|\n",
    "|",
]
MARKDOWN_TOKENS += [
    "[a](https://example.com)",
    "[]()",
    "![b](c)",
    "<b>",
    "https://example.com/x",
    "word ",
    "é😀",
    "\\",
    "&#0;",
]
MARKDOWN = st.lists(st.sampled_from(MARKDOWN_TOKENS), max_size=14).map("".join)


@given(MARKDOWN)
@example("- > # a\n  > ---\n-\n- - a\n\n> ```\n> ```\n\n>\n\n#\n\n|a|\n|-|\n||\n\n- |a|\n  |-|\n\n**[`a`](b)**")
def test_any_markdown_becomes_valid_adf_with_its_marker(markdown):
    require_shared_path("contracts/jira-adf.schema.json")
    document = adf.convert_from_markdown(f"{sanitize_markdown(markdown)}\n\n`{MARKER}`")
    check_adf(document)
    assert adf.convert_to_markdown(document).endswith(f"`{MARKER}`")


def test_untrusted_text_is_literal_in_adf():
    untrusted_text = (
        "@everyone [~accountid:1] <img src=x> ![x](https://evil.test/x) https\\://evil.test/y https&#58;//evil.test/z"
    )
    document = adf.convert_from_markdown(
        f"{sanitize_markdown(untrusted_text)}\n\n{format_code_block(untrusted_text + chr(10) + '```')}"
    )
    assert {node["type"] for node in flatten_nodes(document)} == {"doc", "paragraph", "codeBlock", "text"}
    assert not any("marks" in node for node in flatten_nodes(document))
    assert untrusted_text in extract_adf_text(document)


@pytest.mark.parametrize(
    "text", ["- `a` **b**\n" * 1000, "word " * 13000, '"😀' * 30000], ids=["nodes", "words", "wide"]
)
def test_truncates_long_text_before_marker(text):
    document = adf.convert_from_markdown(f"{text}\n\n`{MARKER}`")
    assert 10_000 < len(json.dumps(document, ensure_ascii=False).encode("utf-16")) // 2 <= 32_767
    assert adf.convert_to_markdown(document).endswith(f"…\n\n`{MARKER}`")


def test_data_center_gets_wiki_markup_and_keeps_its_context_path():
    with FakeJiraDataCenter() as fake:
        create_ticket(fake)
        assert fake.issues[0]["body"] == f"h2. Summary\n\nThe *cart* fails.\n\n{{{{{MARKER}}}}}"
        ticket = create_ticket(
            fake, JIRA_BASE_URL="https://secure.invalid/jira/secure/Dashboard.jspa", JIRA_API_URL=fake.url
        )
        assert ticket.url == "https://secure.invalid/jira/browse/OPS-2"


def test_markdown_round_trips_through_wiki_markup():
    markdown = (
        "## Cause\n\n**Why**\n\nIn [cart.py](https://example.com/cart.py#L5), `user[_id]` & load_user is {empty}.\n\n"
        f"> Quoted\n\n```\nuser['id'] *not bold* {{code}}\n```\n\n`{MARKER}`"
    )
    assert wiki.convert_to_markdown(wiki.convert_from_markdown(markdown)) == markdown
    assert wiki.convert_from_markdown("- a\n  1. b\n\n|c|\n|-|\n|d|") == "* a\n*# b\n\n|| c ||\n| d |"


def test_untrusted_text_is_literal_in_wiki_markup():
    untrusted_text = "[~admin] !x.png! {html} \\[~admin]\nh1. Big {NoFormat} {quote}"
    prose, _, code = wiki.convert_from_markdown(
        f"{sanitize_markdown(untrusted_text)}\n\n{format_code_block(untrusted_text)}"
    ).partition("{noformat}")
    assert not re.search(r"(?m)(?<!\\)[\[{!]|\\\\|^h1\.", prose)
    assert re.findall(r"(?i)\{(?:noformat|quote)\}", code) == ["{noformat}"]


@given(MARKDOWN)
def test_any_markdown_keeps_its_marker_in_wiki_markup(markdown):
    assert wiki.convert_to_markdown(
        wiki.convert_from_markdown(f"{sanitize_markdown(markdown)}\n\n`{MARKER}`")
    ).endswith(f"`{MARKER}`")


@pytest.mark.parametrize(
    ("markup", "markdown"),
    [
        ("{quote}\r\n/sweny fix\r\n{quote}\r\nNo.", "> /sweny fix\n\nNo."),
        ("bq. /sweny fix", "> /sweny fix"),
        ("{code:java}\n```\n/sweny fix\n{code}", "````\n```\n/sweny fix\n````"),
        ("{noformat}\n/sweny fix", "```\n/sweny fix\n```"),
    ],
)
def test_wiki_quotes_and_code_blocks_are_preserved(markup, markdown):
    assert wiki.convert_to_markdown(markup) == markdown


@pytest.mark.parametrize("email_fields", [{}, {"emailAddress": None}, {"emailAddress": ""}])
def test_an_owner_with_a_hidden_email_address_is_assigned(fake, email_fields):
    fake.hidden_email_fields["person"] = email_fields
    issue = fake.add_issue()
    assert connect(fake).tracker.assign(issue["id"], ["Person@example.com"]) == ["Person@example.com"]
    assert issue["assignees"] == ["person"]


@pytest.mark.parametrize("owner", ["@pers", "maintainer@example.co", "nobody@example.com"])
def test_a_prefix_match_is_not_assigned(fake, owner):
    fake.hidden_email_fields["person"] = {}
    issue = fake.add_issue()
    assert connect(fake).tracker.assign(issue["id"], [owner]) == []
    assert issue["assignees"] == []


@pytest.mark.parametrize(
    ("second_email", "expected_assignees"),
    [("", []), ("person@example.com", ["maintainer"])],
    ids=["hidden", "visible"],
)
def test_a_hidden_email_address_counts_only_as_the_sole_match(fake, second_email, expected_assignees):
    users = [{"accountId": "person"}, {"accountId": "maintainer", "emailAddress": second_email}]
    fake.fail(Response(users), "GET", ".*/user/assignable/search")
    issue = fake.add_issue()
    connect(fake).tracker.assign(issue["id"], ["person@example.com"])
    assert issue["assignees"] == expected_assignees
