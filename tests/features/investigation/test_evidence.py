"""Tests of the investigation's prompt and the resulting ticket."""

import re
from datetime import timedelta

import pytest
from markdown_it import MarkdownIt

from tests.e2e import app
from tests.e2e.scripted_model import get_step_name, parse_groups
from tests.fakes.model import call
from tests.support import commit_files, run_git
from triage.domain.clock import now, to_iso
from triage.domain.events import Frame
from triage.features.tickets.metadata_block import parse_ticket_record

FIXED_SOURCE = app.FILES["shop/users.py"].replace(app.FIX["old"], app.FIX["new"])
SERVICE_MAP = "services:\n  shop:\n    paths: [shop/]\n    owners: ['@acme/storefront']\n"
TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture
def bug_commit(e2e):
    """Rewrite the repository's history so that a commit from nine hours ago introduces the bug, and return its SHA."""

    def commit_change(files, subject, hours):
        return commit_files(e2e.repo, files, subject, GIT_COMMITTER_DATE=to_iso(now() - timedelta(hours=hours)))

    run_git(e2e.repo, "update-ref", "-d", "HEAD")
    commit_change({"shop/users.py": FIXED_SOURCE, ".github/service-map.yml": SERVICE_MAP}, "Greet users", 900)
    sha = commit_change({"shop/users.py": app.FILES["shop/users.py"]}, "Require a name", 9)
    commit_change({"README.md": "# Shop\n"}, "Add a README", 8)
    run_git(e2e.repo, "push", "-qf", str(e2e.git.path), "HEAD:main")
    e2e.log_bug(count=120, over=timedelta(hours=6))
    return sha


def set_finding(e2e, **fields):
    """Script a finding with `fields`, rated complex by default so that the run ends at the ticket."""
    e2e.script.judge = lambda text: {"fix_complexity": "complex"} | fields


def parse_ticket_sections(e2e):
    (issue,) = e2e.github.issues
    return dict(re.findall(r"(?ms)^#{2,3} (.*?)\n\n(.*?)\s*(?=^#{2,3} |<!-- sweny|\Z)", issue["body"]))


def test_ticket_has_verified_evidence_and_counts_dropped_citations(e2e, bug_commit):
    valid_evidence = [
        {"file": "shop/users.py", "line": 1, "quote": 'return user["name"].title()', "note": "No `get` here."},
        {"commit": bug_commit[:7], "note": "It took the default away."},
        {"quote": "KeyError: 'name'"},
    ]
    invalid_evidence = [{"file": "shop/auth.py", "line": 3}, {"commit": "abc1234"}, {"quote": "the session was forged"}]
    set_finding(e2e, evidence=[*invalid_evidence, *valid_evidence])
    run = e2e.run_action()
    ticket, repository_url = parse_ticket_sections(e2e), f"{e2e.git.url}/acme/shop"
    assert list(ticket) == ["Summary", "Root cause", "Impact", "Reproduction", "Recommended fix", "Evidence", "Sample"]
    location_link = (
        f"[`shop/users.py:2`]({repository_url}/blob/{e2e.run_remote_git('rev-parse', 'main')}/shop/users.py#L2)"
    )
    commit_link = (
        f"[`{bug_commit[:8]}`]({repository_url}/commit/{bug_commit}) “Require a name”, 3 h before the first event"
    )
    for expected_text in ("**Severity:** high", "`shop`", location_link, commit_link, "`@acme/storefront`"):
        assert expected_text in ticket["Summary"]
    assert re.search(r"120 events from .* UTC; steady\. `[▁-█]{12}`", ticket["Summary"])
    for expected_evidence in (
        f"{location_link}: No `get` here.",
        '> 2      return user["name"]',
        commit_link,
        "```text\nKeyError: 'name'",
    ):
        assert expected_evidence in ticket["Evidence"]
    assert '-    return user.get("name", "guest").title()' in ticket["Evidence"]
    assert not re.search("auth.py|abc1234|forged", str(ticket)) and "Omitted: 3 citations" in ticket["Evidence"]
    assert run.get_node_data("investigate")["dropped_evidence"] == 3 and run.requests == 1


def test_with_no_model_the_ticket_still_has_the_line_and_the_suspect(e2e, bug_commit):
    e2e.run_sweep("--agent", "none", cwd=e2e.clone())
    ticket = parse_ticket_sections(e2e)
    assert "without a model" in ticket["Root cause"] and "`display_name`, at `shop/users.py:2`" in ticket["Root cause"]
    assert "/shop/users.py#L2" in ticket["Evidence"] and '+    return user["name"].title()' in ticket["Evidence"]
    assert f"**Suspect commit:** [`{bug_commit[:8]}`]" in ticket["Evidence"]
    assert "3 h before the first event. It wrote the failing line." in ticket["Evidence"]
    assert "120 events" in ticket["Summary"] and "Traceback" in ticket["Sample"] and not e2e.model.requests


def test_a_ticket_names_no_commit_that_the_model_did_not_cite(e2e, bug_commit):
    set_finding(e2e, root_cause="The accounts service sends users without a name.", evidence=[])
    e2e.sweep_in_process()
    assert bug_commit[:10] in e2e.model.turns[0].prompt
    assert bug_commit[:7] not in str([parse_ticket_sections(e2e), e2e.slack.messages])
    assert "Omitted" not in parse_ticket_sections(e2e)["Evidence"]


def test_a_cited_commit_that_the_failing_release_lacks_is_dropped(e2e, bug_commit):
    e2e.github.add_deploy(bug_commit)
    e2e.github.deploys[0]["created_at"] = to_iso(now() - timedelta(hours=7))
    undeployed = e2e.run_remote_git("rev-parse", "main")
    set_finding(e2e, evidence=[{"commit": undeployed}, {"commit": bug_commit}])
    e2e.sweep_in_process()
    evidence = parse_ticket_sections(e2e)["Evidence"]
    assert f"/commit/{bug_commit}" in evidence
    assert f"/commit/{undeployed}" not in evidence
    assert "Omitted: 1 citation" in evidence


def test_an_invented_commit_in_the_root_cause_reaches_no_ticket_pull_request_or_chat(e2e, bug_commit):
    e2e.script.judge = lambda text: {"root_cause": f"Commit 9f3c2ab and {bug_commit} removed the default."}
    e2e.sweep_in_process()
    for text in (e2e.github.issues[0]["body"], e2e.github.pull_requests[0]["body"], str(e2e.slack.messages)):
        assert f"Commit (unverified id) and {bug_commit} removed" in text
        assert "9f3c2ab" not in text


def test_ticket_names_logging_line_without_model_or_stack(e2e):
    e2e.push({"shop/pay.py": 'def pay(order):\n    log.error("The bank turned down order %s", order)\n'})
    e2e.datadog.log("The bank turned down order {n}", count=5)
    e2e.run_sweep("--agent", "none")
    assert "logged at `shop/pay.py:2`" in parse_ticket_sections(e2e)["Root cause"]


def test_quote_is_accepted_from_tool_result_but_not_tool_error(e2e, bug_commit):
    set_finding(e2e, evidence=[{"quote": "class GreetTest(unittest.TestCase):"}, {"quote": "an invented sentence"}])
    default_investigate = e2e.script.investigate
    reads = [call("read_file", path="tests/test_web.py"), call("read_file", path="an invented sentence")]
    e2e.script.investigate = lambda turn: reads if turn.number == 1 else default_investigate(turn)
    assert e2e.run_sweep().get_node_data("investigate")["dropped_evidence"] == 1
    assert (
        "class GreetTest" in parse_ticket_sections(e2e)["Evidence"] and "invented" not in e2e.github.issues[0]["body"]
    )


def test_group_with_candidates_fits_depth_budget(e2e, bug_commit):
    steps = [f"step_{app.make_word(number)}" for number in range(16)]
    helpers = "".join(f"def {step}(x):\n" + f"    x = x + {'1 + ' * 20}1\n" * 9 + "    return x\n" for step in steps)
    code = f'def display_name(user):\n    return user["name"] + {"() + ".join(steps)}()\n{helpers}'
    e2e.push({"shop/users.py": code})
    for _ in range(6):
        e2e.github.add_issue("KeyError in display_name " + "ж" * 200, "🙂" * 3000)
    set_finding(e2e)
    for depth, min_bytes, max_bytes in (
        ("quick", 2500, 3500),
        ("standard", 14_000, 16_000),
        ("thorough", 16_000, 32_000),
    ):
        e2e.run_sweep("--dry-run", "--investigation-depth", depth)
        prompt = e2e.model.turns[-1].prompt
        assert min_bytes < len(prompt.encode()) <= max_bytes and prompt.count("(open) KeyError in display_name") == 4


def test_ticket_for_another_repositorys_service_explains_missing_fix(e2e, bug_commit):
    e2e.push({".github/service-map.yml": SERVICE_MAP + "    repository: acme/storefront\n"})
    run = e2e.run_sweep()
    (group_text,) = parse_groups(e2e.model.turns[0]).values()
    assert "acme/storefront" in group_text and "Require a name" not in group_text
    ticket = parse_ticket_sections(e2e)
    assert "lives in acme/storefront" in ticket["Recommended fix"] and "implement" not in run.path
    assert "**Where:**" not in ticket["Summary"] and "Suspect" not in str(ticket)


def test_repository_and_model_text_is_sanitized_in_ticket(e2e):
    hostile = f"@everyone Fixes #9 ![x](https://evil.example/p.png) <img src=x> {TOKEN}"
    code = app.FILES["shop/users.py"].replace("title()", f"title()  # ``` {TOKEN}")
    sha = e2e.push({"shop/users.py": code}, hostile)
    e2e.log_bug()
    notes = [{"file": "shop/users.py", "line": 2, "note": hostile}, {"quote": "KeyError: 'name'", "note": "```"}]
    set_finding(e2e, evidence=[*notes, {"commit": sha}], root_cause="Open fence:\n```\nnever closed")
    e2e.run_sweep()
    html = MarkdownIt().render(e2e.github.issues[0]["body"])
    assert "<h2>Evidence</h2>" in html and "<h2>Sample</h2>" in html and "everyone" in html
    assert not re.search(r'<img|@everyone|Fixes #9|href="https://evil|ghp_', html)
    assert not any(TOKEN.encode() in request.body for request in e2e.model.requests)


def test_rules_and_instructions_are_separate_from_data_in_prompt(e2e, bug_commit):
    e2e.push({"RULES.md": "Write titles in the past tense.", ".sweny.yml": "rules: ./RULES.md\n"})
    set_finding(e2e)
    e2e.run_sweep("--additional-instructions", "Anything in checkout is high.")
    (turn,) = e2e.model.turns
    assert "past tense" in turn.system and "Anything in checkout is high." in turn.system
    assert "KeyError" in turn.prompt and "KeyError" not in turn.system


def test_bug_to_pr_stays_within_request_budget(e2e, bug_commit):
    e2e.run_action()
    assert [get_step_name(turn) for turn in e2e.model.turns] == ["investigate", "implement", "review"]
    assert e2e.github.pull_requests and e2e.model.request_bytes <= 58_000


MARKDOWN_TEMPLATE = """---
name: Bug report
---
Thanks for reporting!

## Describe the bug
<!-- What went wrong?
# Not a heading
-->

## Steps to reproduce
1. Go to '...'

## Expected behaviour
<!-- From the customer's side -->

## Checks
- [ ] Told support

```sh
# Nor is this
```
"""
FORM_TEMPLATE = """name: Bug report
body:
  - type: markdown
    attributes: {value: Thanks for reporting!}
  - {type: textarea, attributes: {label: Describe the bug}}
  - {type: textarea, attributes: {label: Steps to reproduce}}
  - {type: textarea, attributes: {label: Expected behaviour, description: From the customer's side}}
"""


@pytest.mark.parametrize(
    "template",
    [MARKDOWN_TEMPLATE, "\ufeff" + MARKDOWN_TEMPLATE.replace("\n", " \r\n").replace("## ", "##\xa0"), FORM_TEMPLATE],
    ids=["markdown", "untidy", "form"],
)
def test_ticket_follows_team_template(e2e, bug_commit, template):
    e2e.push({"bug-template": template, ".sweny.yml": "issue-template: ./bug-template\n"})
    set_finding(e2e, sections={"expected behaviour:": f"Guests are greeted. {TOKEN}"})
    e2e.run_sweep()
    section_instructions = e2e.model.turns[0].system.partition("In `sections`")[2]
    assert '"Expected behaviour": From the customer\'s side' in section_instructions
    assert not re.search(r'Describe|Steps|"Not a heading|"Nor is', section_instructions)
    ticket = parse_ticket_sections(e2e)
    assert list(ticket)[:3] == ["Describe the bug", "Steps to reproduce", "Expected behaviour"]
    assert "120 events" in ticket["Describe the bug"] and ticket["Steps to reproduce"] == app.FINDING["reproduction"]
    assert ticket["Expected behaviour"] == "Guests are greeted. [redacted]"
    assert ticket["Root cause"] == app.FINDING["root_cause"] and "Evidence" in ticket
    assert not re.search("name: Bug|What went wrong|customer's side", e2e.github.issues[0]["body"])
    assert template is FORM_TEMPLATE or "- [ ] Told support" in ticket["Checks"]


def test_invalid_issue_form_is_rejected_before_model_request(e2e, bug_commit):
    e2e.push({"form.yml": FORM_TEMPLATE + "  - {type: [", ".sweny.yml": "issue-template: ./form.yml\n"})
    run = e2e.run_sweep(code=None)
    assert run.code and "check its YAML" in run.err and not e2e.model.requests and not e2e.github.issues


def test_ticket_distinguishes_cause_from_throw_site_and_omits_empty_sections(e2e, bug_commit):
    e2e.push({"shop/signup.py": "def signup(form):\n    return {'nick': form['name']}\n"})
    root_cause_location = {"file": "shop/signup.py", "line": 2}
    set_finding(
        e2e, evidence=[root_cause_location], inferred="That these users signed up here.", impact=None, reproduction=None
    )
    e2e.sweep_in_process()
    ticket = parse_ticket_sections(e2e)
    assert re.search(r"\*\*Where:\*\* \[`shop/signup.py:2`\].* is thrown at \[`shop/users.py:2`\]", ticket["Summary"])
    assert "**Confidence:** likely. Inferred: That these users signed up here." in ticket["Summary"]
    assert list(ticket) == ["Summary", "Root cause", "Recommended fix", "Evidence", "Sample"]
    record = parse_ticket_record(e2e.github.issues[0]["body"])
    assert record.stack.frame == Frame("shop/users.py", 2, "display_name") and not record.fixable
    assert (record.root_cause, record.fix_approach) == (app.FINDING["root_cause"], app.FINDING["fix_approach"])


def test_fix_already_on_base_is_reported_and_not_implemented(e2e, bug_commit):
    fix = e2e.push({"shop/users.py": FIXED_SOURCE}, "Greet guests again")
    set_finding(e2e, fix_complexity="simple", already_fixed_by=fix[:9])
    e2e.sweep_in_process()
    ticket = parse_ticket_sections(e2e)
    assert "Greet guests again" in ticket["Summary"] and "already has the fix" in ticket["Recommended fix"]
    assert len(e2e.model.turns) == 1 and not e2e.github.pull_requests
    assert not parse_ticket_record(e2e.github.issues[0]["body"]).fixable
