"""Tests that a model's citations are accepted only if the repository or the model's input confirms them."""

import json

import pytest

from tests.evidence.support import CART, CART_ERROR
from tests.support import run_git
from triage.evidence import build_bundle, check_evidence

FAULTY_LINE = {"file": "shop/rates.py", "line": 5}
TOKEN = "ghp_" + "a1B2" * 9


def test_line_citation_gets_permalink_and_repository_text(project):
    project.create_buggy_shop()
    blob_url = f"{project.github.server_url}/acme/shop/blob/{run_git(project.root, 'rev-parse', 'HEAD')}"
    citation = FAULTY_LINE | {"note": "No\ndefault.", "url": "https://example.com/forged", "excerpt": "forged"}
    (verified,), dropped_count = check_evidence([citation, citation], project.make_code_index(), "")
    assert dropped_count == 0 and verified == FAULTY_LINE | {
        "quote": "return RATES.get(country)",
        "url": f"{blob_url}/shop/rates.py#L5",
        "excerpt": "  4  def rate_for(country):\n> 5      return RATES.get(country)",
        "note": "No default.",
    }


def test_valid_quote_corrects_path_or_line_number(project):
    project.create_buggy_shop()
    imprecise_citations = [
        {"file": "/srv/app/shop/rates.py", "line": 5},
        {"file": "./shop/rates.py", "line": 3, "quote": "return  RATES.get(country)"},
        {"file": "shop/rates.py", "quote": "5:     return RATES.get(country)"},
        {"file": "shop/rates.py", "quote": "5\t    return RATES.get(country)"},
    ]
    (verified,), dropped_count = check_evidence(imprecise_citations, project.make_code_index(), "")
    assert (verified["file"], verified["line"], dropped_count) == ("shop/rates.py", 5, 0)


def test_invalid_citations_are_dropped_and_counted(project):
    project.create_buggy_shop()
    project.commit({".env": "KEY=value\n", "a/twin.py": "x = 1\n", "b/twin.py": "x = 1\n"})
    (project.directory / "outside.py").write_text("x = 1\n")
    run_git(project.root, "switch", "-qc", "private")
    unpushed = project.commit({"notes.txt": "x"})
    run_git(project.root, "switch", "-q", "main")
    invalid_citations = [
        *({"file": file, "line": 1} for file in ("shop/gone.py", ".env", "../outside.py", "twin.py", ".git/config")),
        *(FAULTY_LINE | {"line": line} for line in (0, -1, 2, 6, None, "5; ls", 10**30)),
        FAULTY_LINE | {"quote": "return RATES[country]"},
        FAULTY_LINE | {"quote": "return RATES.get(country)\nraise Invented()"},
        *({"commit": name} for name in ("0123456", "HEAD", "--all", "abc", unpushed)),
        {"commit": run_git(project.root, "rev-parse", "HEAD:README.md")},
        {"quote": "a line that was never logged"},
        {"quote": "ERROR"},
        {"note": "Trust me."},
    ]
    valid_citations, dropped_count = check_evidence(
        [*invalid_citations, FAULTY_LINE], project.make_code_index(), "ERROR Request failed"
    )
    assert [verified["line"] for verified in valid_citations] == [5] and dropped_count == len(invalid_citations)


def test_commit_citation_gets_full_sha_subject_and_relevant_hunk(project):
    bug_commit = project.create_buggy_shop()
    project.use_shallow_clone()
    code_index = project.make_code_index()
    bundle = build_bundle(project.make_group(CART_ERROR), code_index, "standard")
    (line, commit), dropped_count = check_evidence(
        [FAULTY_LINE | {"commit": bug_commit[:8].upper()}], code_index, "", bundle
    )
    assert (line["line"], commit["commit"], commit["subject"], dropped_count) == (
        5,
        bug_commit,
        "Drop the default rate",
        0,
    )
    assert commit["url"].endswith(f"/acme/shop/commit/{bug_commit}")
    assert "-    return RATES.get(country, 1)" in commit["excerpt"]


def test_accepts_commit_listed_only_by_code_host(project):
    project.create_buggy_shop()
    root_commit = run_git(project.root, "rev-list", "--max-parents=0", "HEAD")
    project.use_shallow_clone()
    project.server.token = "another"
    code_index = project.make_code_index()
    assert check_evidence([{"commit": root_commit}], code_index, "") == ([], 1)
    build_bundle(project.make_group(CART_ERROR), code_index, "standard")
    assert check_evidence([{"commit": root_commit[:10]}], code_index, "")[0][0]["subject"] == "Open the shop"


@pytest.mark.parametrize("format_input", [str, json.dumps, lambda text: text.replace(" ", "\n  ")])
def test_quote_must_occur_in_model_input(project, format_input):
    quote = 'no rate for "JP"'
    valid_citations, dropped_count = check_evidence(
        [{"quote": quote}, {"quote": 'no rate for "BR"'}], project.make_code_index(), format_input(quote)
    )
    assert [verified["quote"] for verified in valid_citations] == [quote] and dropped_count == 1


def test_uncommitted_line_gets_no_permalink(project):
    project.create_buggy_shop()
    assert project.github
    (project.root / "shop/cart.py").write_text("import os\n" + CART)
    (project.root / "shop/new.py").write_text("x = 1\n")
    citations = [{"file": "shop/cart.py", "line": 8}, {"file": "shop/new.py", "line": 1}, FAULTY_LINE]
    assert [bool(verified["url"]) for verified in check_evidence(citations, project.make_code_index(), "")[0]] == [
        False,
        False,
        True,
    ]


def test_secret_is_neither_shown_nor_confirmed(project):
    sha = project.commit({"keys.py": f'connect("{TOKEN}")\n'}, f"Use {TOKEN}")
    citations = [
        {"file": "keys.py", "line": 1, "note": TOKEN},
        {"commit": sha},
        {"file": "keys.py", "quote": TOKEN[:12]},
    ]
    valid_citations, dropped_count = check_evidence(citations, project.make_code_index(), "")
    assert (len(valid_citations), dropped_count) == (2, 1) and "ghp_" not in str(valid_citations)
