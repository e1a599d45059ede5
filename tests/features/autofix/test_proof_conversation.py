"""Tests of the prompts for a fix's author and reviewer, and of how their claims are verified."""

import pytest

from tests.e2e import app
from tests.e2e.scripted_model import get_step_name
from tests.fakes.model import call, submit
from tests.features.autofix.test_fixes import (
    BRANCH,
    EDIT,
    SUBMIT_FIX,
    WRITE_TEST,
    enable_auto_merge,
    stub_implement_turns,
)

pytestmark = pytest.mark.slow

OBJECTION = "A guest with a name of None still crashes."


def build_submission(**claims):
    return submit(**SUBMIT_FIX.arguments | claims)


def list_step_turns(e2e, step):
    return [turn for turn in e2e.model.turns if get_step_name(turn) == step]


def test_proven_pr_takes_three_requests_and_review_prompt_omits_reasoning(e2e):
    e2e.log_bug()
    run = e2e.sweep_in_process()
    assert (run.requests, run.get_node_data("implement")["verification"]["status"]) == (3, "proven")
    assert e2e.model.request_bytes < 58_000
    [author], [reviewer] = list_step_turns(e2e, "implement"), list_step_turns(e2e, "review")
    assert app.FILES["tests/test_web.py"].strip() in author.prompt
    for expected_text in ("KeyError: 'name'", '+    return user.get("name", "guest").title()', "+    def test_no_name"):
        assert expected_text in reviewer.prompt
    assert app.FINDING["root_cause"] not in reviewer.prompt
    assert "Guests get a default name." not in reviewer.prompt
    assert not {"edit_file", "write_file", "shell"} & set(reviewer.tools)


def test_unresolved_objection_is_retried_once_and_quoted_in_draft(e2e):
    recorded_turns = stub_implement_turns(e2e, [EDIT, WRITE_TEST, SUBMIT_FIX])
    e2e.script.review = lambda turn: [submit(sound=False, reason=OBJECTION)]
    e2e.log_bug()
    run = e2e.sweep_in_process(env=enable_auto_merge(e2e))
    [pull_request] = e2e.github.pull_requests
    assert (
        len(recorded_turns),
        len(list_step_turns(e2e, "review")),
        pull_request["draft"],
        pull_request["auto_merge"],
    ) == (2, 1, True, False)
    assert OBJECTION in recorded_turns[1].results[-1].text
    assert OBJECTION in pull_request["body"].partition("\n")[0]
    assert run.get_node_data("implement")["verification"]["status"] == "unverified"


def test_change_after_objection_is_proven_and_reviewed_again(e2e):
    improved_edit = call("edit_file", path=app.FIX["path"], old=app.FIX["new"], new='(user.get("name") or "guest")')
    stub_implement_turns(e2e, [EDIT, WRITE_TEST, SUBMIT_FIX], [improved_edit, SUBMIT_FIX])
    e2e.script.review = lambda turn: [submit(sound=' or "guest"' in turn.prompt, reason=OBJECTION)]
    e2e.log_bug()
    e2e.sweep_in_process()
    assert not e2e.github.pull_requests[0]["draft"]
    assert OBJECTION not in list_step_turns(e2e, "review")[1].prompt


def test_review_without_result_opens_draft(e2e):
    e2e.script.review = lambda turn: "Looks fine."
    e2e.log_bug()
    e2e.sweep_in_process()
    assert e2e.github.pull_requests[0]["body"].startswith("> **Draft.** The tests passed, but the review failed.")


@pytest.mark.parametrize("quote", ["", "GET /hello?guest=1", "greet({})"])
def test_input_absent_from_logs_is_inferred_and_blocks_auto_merge(e2e, quote):
    stub_implement_turns(e2e, [EDIT, WRITE_TEST, build_submission(seen_input=quote)])
    e2e.log_bug()
    e2e.sweep_in_process(env=enable_auto_merge(e2e))
    [pull_request] = e2e.github.pull_requests
    assert (pull_request["draft"], pull_request["auto_merge"], "**inferred**" in pull_request["body"]) == (
        False,
        False,
        True,
    )


def test_deliberate_error_is_labelled_and_blocks_auto_merge(e2e):
    guard = '    if "name" not in user:\n        raise ValueError("no name")\n    return'
    assertion = 'with self.assertRaises(ValueError):\n            greet({})  # no "Hello"'
    test = app.TEST["content"].replace('self.assertEqual(greet({}), "Hello, Guest")', assertion)
    edits = [
        call("edit_file", path="shop/users.py", old="    return", new=guard),
        call("write_file", **app.TEST | {"content": test}),
    ]
    stub_implement_turns(e2e, [*edits, build_submission(seen_input="GET /hello")])
    e2e.log_bug()
    e2e.sweep_in_process(env=enable_auto_merge(e2e))
    [pull_request] = e2e.github.pull_requests
    assert (pull_request["draft"], pull_request["auto_merge"]) == (False, False)
    assert "**seen**" in pull_request["body"]
    assert "**deliberate error**" in pull_request["body"]


def test_bug_commit_is_found_despite_shallow_clone_and_later_edits(e2e):
    source = app.FILES["shop/users.py"]
    e2e.push({"shop/users.py": source.replace(app.FIX["old"], app.FIX["new"])}, "Greet guests")
    e2e.push({"README.md": "Shop\n"})
    bug_commit = e2e.push({"shop/users.py": source.replace("return ", "return  ")}, "Simplify")
    e2e.push({"shop/users.py": source}, "Format")
    e2e.push({"README.md": "The shop\n"})
    e2e.log_bug()
    run = e2e.sweep_in_process(cwd=e2e.clone())
    assert run.get_node_data("implement")["verification"]["introduced_by"] == bug_commit
    assert f"Introduced by {bug_commit}" in e2e.github.pull_requests[0]["body"]


def test_no_bug_commit_is_reported_without_passing_ancestor(e2e):
    e2e.push({"shop/users.py": app.FILES["shop/users.py"].replace("def display_name", "def name")})
    e2e.push({"shop/users.py": app.FILES["shop/users.py"]})
    e2e.log_bug()
    assert e2e.sweep_in_process().get_node_data("implement")["verification"]["introduced_by"] is None


def test_setup_failure_is_reported_once_to_user_and_model(e2e):
    recorded_turns = stub_implement_turns(e2e, [call("shell", command="false")], [EDIT, WRITE_TEST, SUBMIT_FIX])
    e2e.log_bug()
    run = e2e.sweep_in_process(env={"SWENY_SETUP_COMMAND": "echo no such package: $((6 * 7)); exit 1"})
    assert "no such package: 42" in recorded_turns[0].prompt
    assert "no such package" not in recorded_turns[1].results[-1].text
    assert sum("no such package: 42" in warning for warning in run.json["warnings"]) == 1


def test_a_corrected_diagnosis_is_the_prs_root_cause(e2e):
    stub_implement_turns(e2e, [EDIT, WRITE_TEST, build_submission(corrected_cause="Sign-up never asks for a name.")])
    e2e.log_bug()
    assert e2e.sweep_in_process().get_node_data("implement")["corrected_cause"] == "Sign-up never asks for a name."
    assert e2e.github.pull_requests[0]["body"].startswith("## Root cause\n\nSign-up never asks for a name.")


@pytest.mark.parametrize("is_base_fixed", [True, False])
def test_already_fixed_claim_is_verified(e2e, is_base_fixed):
    if is_base_fixed:
        e2e.push({"shop/users.py": app.FILES["shop/users.py"].replace(app.FIX["old"], app.FIX["new"])})
    stub_implement_turns(e2e, [WRITE_TEST, build_submission(already_fixed="It has a default now.")])
    e2e.log_bug()
    result = e2e.sweep_in_process().get_node_data("implement")
    expected = ("skipped", "It has a default now.") if is_base_fixed else ("failed", "")
    assert (result["verification"]["status"], result["already_fixed"]) == expected
    assert BRANCH not in e2e.branches
