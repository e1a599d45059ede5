"""No option is accepted and then ignored."""

import ast
import sys

import pytest

from tests.support import ROOT
from triage.domain import general_options
from triage.settings import list_all_options

DECLARATIONS = ("Skill", "OPTIONS", "RETIRED_OPTIONS", "_REQUIRED_OPTIONS")


def iter_referenced_names():
    """Yield each module with the names that it reads outside skill declarations and option tables."""
    referenced_names = set()

    def visit_node(node):
        is_declaration = isinstance(node, ast.Call) and getattr(node.func, "id", "") in DECLARATIONS
        is_option_table = isinstance(node, ast.Assign | ast.AnnAssign) and ast.unparse(node).startswith(DECLARATIONS)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            referenced_names.add(ast.unparse(node))
        for child in () if is_declaration or is_option_table else ast.iter_child_nodes(node):
            visit_node(child)

    for path in (ROOT / "triage").rglob("*.py"):
        if path.parent.name != "cli":  # `cli` only exposes options as flags
            referenced_names = set()
            visit_node(ast.parse(path.read_text()))
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"), referenced_names


def test_every_option_is_read_by_the_code():
    __import__("triage.action")
    referenced_ids = set()
    for module, names in iter_referenced_names():
        scope = vars(__import__(module, fromlist=["_"]))
        for head, _, tail in (name.partition(".") for name in names):
            value = scope.get(head)
            value = getattr(value, tail.partition(".")[0], None) if type(value) is type(sys) else value
            if (tail.rpartition(".")[2] or head) not in DECLARATIONS:
                values = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]
                referenced_ids.update(map(id, values))
    rejected_names = [
        option.name for option in general_options.RETIRED_OPTIONS if option not in general_options.IGNORED_OPTIONS
    ]
    assert [option.name for option in list_all_options() if id(option) not in referenced_ids] == rejected_names


@pytest.mark.parametrize("option", general_options.RETIRED_OPTIONS, ids=lambda option: option.name)
def test_retired_input_is_reported(e2e, option):
    run = e2e.sweep_in_process(
        env={option.variables[0]: "some-value"}, code=0 if option in general_options.IGNORED_OPTIONS else 2
    )
    assert option.name in run.err


def test_labels_base_branch_and_output_directory(e2e):
    e2e.run_remote_git("branch", "release", "main")
    e2e.log_bug()
    labels = ["--issue-labels", "bug, prod", "--pr-labels", "bot"]
    e2e.sweep_in_process(*labels, "--base-branch", "release", "--output-dir", "out", "--working-directory", "shop")
    (issue,), (pull_request,) = e2e.github.issues, e2e.github.pull_requests
    assert issue["labels"] == ["sweny", "agent", "triage", "bug", "prod"]
    assert (pull_request["labels"], pull_request["base"]) == (["bot"], "release") and (
        e2e.repo / "shop/out/memory.json"
    ).exists()


def test_reopen_grace(e2e, advance_clock):
    e2e.log_error("load")
    e2e.sweep_in_process()
    e2e.github.close(1, fix_commit=e2e.push({"fix.txt": "fixed"}))
    advance_clock(hours=2)
    e2e.log_error("load")
    assert not e2e.sweep_in_process().list_writes() and e2e.sweep_in_process("--reopen-grace", "1h").list_writes(
        "issue_state"
    )


def test_filters_and_redact_apply_to_sweep(e2e, advance_clock):
    e2e.log_error("old")
    advance_clock(hours=3)
    e2e.log_error("mine", message="for Acme Ltd")
    e2e.log_error("theirs", service="billing")
    e2e.log_error("slow", status="warn")

    def get_titles(*flags):
        groups = e2e.sweep_in_process("--dry-run", *flags).get_node_data("gather")["groups"]
        return " ".join(sorted(classified_group["group"]["title"] for classified_group in groups))

    default_titles = get_titles()
    assert all(word in default_titles for word in ("old", "Acme", "theirs")) and "slow" not in default_titles
    filtered_titles = get_titles(
        "--time-range", "1h", "--service-filter", "sh*", "--severity-focus", "warnings", "--redact", "Acme"
    )
    assert (
        not any(word in filtered_titles for word in ("old", "Acme", "theirs"))
        and "slow" in filtered_titles
        and "mine" in filtered_titles
    )
