"""Tests the suspect commits and deploys in an evidence bundle."""

import re

import pytest

from tests.evidence.support import (
    BROKEN_RATES,
    CART,
    CART_ERROR,
    RATES,
    format_hours_ago,
    get_section,
    list_locations,
    make_traceback,
)
from tests.support import run_git
from triage.errors import DeadlineError
from triage.evidence import build_bundle, check_evidence, check_fixing_commit


def list_suspect_shas(bundle):
    return [commit.sha for commit in bundle.suspects]


def test_suspects_commit_to_dependency_of_failing_file(project):
    bug_commit = project.create_buggy_shop()
    bundle = project.make_bundle()
    assert list_suspect_shas(bundle) == [bug_commit]
    commits = get_section(bundle, "Suspect commits")
    assert commits.startswith(f"{bug_commit[:10]} 26 h before first seen: Drop the default rate")
    assert "-    return RATES.get(country, 1)\n+    return RATES.get(country)" in commits
    assert "Add a README" not in commits
    assert "5:     return RATES.get(country)" in get_section(bundle, "Source")


def test_finds_commit_that_deleted_guard(project):
    guard = '    if not cart["net"]:\n        return 0\n'
    project.commit({"shop/cart.py": CART.replace("    return cart", f"{guard}    return cart")}, hours_ago=900)
    bug_commit = project.commit({"shop/cart.py": CART}, "Tidy", 300)
    for number in range(16):
        project.commit({"README.md": str(number)}, hours_ago=299 - number)
    bundle = project.make_bundle()
    assert list_suspect_shas(bundle)[0] == bug_commit and '-    if not cart["net"]:' in bundle.text


def test_commit_after_first_event_is_marked_and_not_suspected(project):
    bug_commit = project.create_buggy_shop()
    project.commit({"shop/cart.py": CART.replace("* rate", "* rate + 0")}, "Later work", 1)
    bundle = project.make_bundle(hours_ago=19)
    assert list_suspect_shas(bundle) == [bug_commit] and "18 h AFTER first seen: Later work" in bundle.text


def test_undeployed_commit_is_not_suspected(project):
    bug_commit = project.create_buggy_shop()
    later_commit = project.commit({"shop/cart.py": CART.replace('"country"', '"land"')}, "Rename the field", 10)
    assert list_suspect_shas(project.make_bundle())[0] == later_commit
    project.github.deploys += [{"sha": bug_commit, "environment": "production", "created_at": format_hours_ago(5)}]
    assert list_suspect_shas(project.make_bundle()) == [bug_commit]


def test_production_deploys_and_merged_prs_are_timed_against_the_first_event(project):
    project.create_buggy_shop()
    deploys = [("d", "production", 1), ("c", "Preview", 4.1), ("b", "production", 6), ("a", "production", 100)]
    project.github.deploys += [
        {"sha": letter * 40, "environment": environment, "created_at": format_hours_ago(hours)}
        for letter, environment, hours in deploys
    ]
    project.github.add_pull_request("rates", "Rework rates").update(state="merged", merged_at=format_hours_ago(7))
    assert get_section(project.make_bundle(), "Deploys").splitlines() == [
        "2 h before first seen: deploy of bbbbbbbbbb to production",
        "4 days before first seen: deploy of aaaaaaaaaa to production",
        "3 h before first seen: PR #1 Rework rates",
    ]


def test_shallow_checkout_yields_same_bundle_and_stays_shallow(project):
    project.create_buggy_shop()
    group = project.make_group(CART_ERROR)
    full_clone_bundle = build_bundle(group, project.make_code_index(), "standard")
    project.use_shallow_clone()
    assert (
        build_bundle(group, project.make_code_index(), "standard") == full_clone_bundle and full_clone_bundle.suspects
    )
    assert run_git(project.root, "rev-list", "--count", "--all") == "1"


def test_falls_back_to_code_host_commits_if_fetch_fails(project):
    project.create_buggy_shop()
    project.use_shallow_clone()
    project.server.token = "another"
    bundle = project.make_bundle()
    assert "Open the shop" in get_section(bundle, "Suspect commits") and "no diffs or blame" in get_section(
        bundle, "Not seen"
    )
    assert not bundle.suspects and list_locations(bundle) == [("shop/cart.py", 8)]


def test_shallow_boundary_commit_is_not_suspected(project, monkeypatch):
    monkeypatch.setattr("triage.git.repository.HISTORY_DEPTH", 1)
    monkeypatch.setattr("triage.evidence.history.OLD_HISTORY_DEPTH", 2)
    project.create_buggy_shop()
    project.commit({"README.md": "# The shop\n"}, "Reword", 10)
    project.use_shallow_clone()
    bundle = project.make_bundle()
    assert not bundle.suspects and "Add a README" not in bundle.text and get_section(bundle, "Source")


def test_code_host_error_is_reported_as_gap_and_cached(project):
    bug_commit = project.create_buggy_shop()
    project.github.token = "another"
    code_index, group = project.make_code_index(), project.make_group(CART_ERROR)
    bundle = build_bundle(group, code_index, "standard")
    assert "Deploys could not be read" in get_section(bundle, "Not seen") and list_suspect_shas(bundle) == [bug_commit]
    request_count = len(project.github.requests)
    assert build_bundle(group, code_index, "standard") == bundle and len(project.github.requests) == request_count


def test_locates_source_in_repository_without_commits(project):
    (project.root / "shop").mkdir(parents=True)
    (project.root / "shop/cart.py").write_text(CART)
    run_git(project.root, "init", "-q")
    assert list_locations(project.make_bundle()) == [("shop/cart.py", 8)]


def test_reads_history_of_paths_with_special_characters(project):
    directory = "src/[id] é/shop"
    project.commit({f"{directory}/cart.py": CART, f"{directory}/rates.py": RATES}, hours_ago=900)
    bug_commit = project.commit({f"{directory}/rates.py": BROKEN_RATES}, hours_ago=30)
    assert list_suspect_shas(project.make_bundle()) == [bug_commit]


def test_deadline_error_propagates(project):
    project.create_buggy_shop()
    code_index = project.make_code_index()
    code_index.checkout.git.deadline.__init__(0)
    with pytest.raises(DeadlineError):
        build_bundle(project.make_group(CART_ERROR), code_index, "standard")


def test_latest_commit_is_not_suspected_without_evidence(project):
    project.create_buggy_shop()
    project.commit({"shop/rates.py": RATES}, "Bring the default back", 5)
    bundle = project.make_bundle("Upstream closed the connection early")
    assert "Bring the default back" in get_section(bundle, "Suspect commits") and not bundle.suspects


def test_partial_clone_falls_back_to_code_host_commits(project):
    project.create_buggy_shop()
    source = project.github.git
    run_git(source, "config", "uploadpack.allowFilter", "true")
    run_git(project.directory, "clone", "-q", "--filter=blob:none", source.as_uri(), "partial")
    project.root = project.directory / "partial"
    bundle = project.make_bundle()
    assert "first seen: Open the shop" in get_section(bundle, "Suspect commits") and list_locations(bundle) == [
        ("shop/cart.py", 8)
    ]
    assert "no diffs or blame" in get_section(bundle, "Not seen")


def test_lists_failing_line_commit_regardless_of_age(project, monkeypatch):
    monkeypatch.setattr("triage.git.repository.HISTORY_DEPTH", 2)
    project.commit({"shop/cart.py": CART.replace("* rate", "* 1"), "shop/rates.py": RATES}, hours_ago=90_000)
    old_commit = project.commit({"shop/cart.py": CART}, "Apply the rate", 80_000)
    for number in range(5):
        project.commit({"shop/rates.py": RATES.replace(", 1)", f", {number + 2})")}, hours_ago=30 - number)
    project.use_shallow_clone()
    bundle = project.make_bundle(depth="quick")
    assert re.search(rf"{old_commit[:10]} .*: Apply the rate \(wrote shop/cart.py:8\)", bundle.text)
    assert old_commit not in list_suspect_shas(bundle)


@pytest.mark.parametrize(("library", "is_suspect"), [("money_maths", True), ("requests", False)])
def test_suspects_dependency_bump_only_if_package_is_in_stack(project, library, is_suspect):
    project.commit({"shop/cart.py": CART, "requirements.txt": "money-maths==1.0\nrequests==2.0\n"}, hours_ago=900)
    bump = project.commit({"requirements.txt": "money-maths==2.0\nrequests==2.0\n"}, "Bump money-maths", 9)
    library_frame = (f"/srv/venv/lib/python3.11/site-packages/{library}/core.py", 5, "multiply")
    bundle = project.make_bundle(make_traceback(("/srv/app/shop/cart.py", 8, "total"), library_frame))
    assert (
        list_suspect_shas(bundle) == ([bump] if is_suspect else [])
        and ("Bump money-maths" in bundle.text) == is_suspect
    )


@pytest.mark.parametrize("shallow", [False, True])
def test_shows_source_of_failing_release(project, shallow):
    bug_commit = project.create_buggy_shop()
    run_git(project.root, "tag", "v1.8")
    fix = project.commit({"shop/rates.py": RATES, "shop/cart.py": CART.replace("* rate", "* (rate or 1)")}, "Mend", 9)
    if shallow:
        project.use_shallow_clone()
    code_index = project.make_code_index()
    bundle = build_bundle(project.make_group(CART_ERROR, releases={"1.8": None}), code_index, "standard")
    source = get_section(bundle, "Source")
    assert '8>     return cart["net"] * rate' in source and "RATES.get(country)" in source and "or 1" not in source
    assert f"{fix[:10]} Mend" in get_section(bundle, "Changed since") and bundle.has_changed_since
    assert list_suspect_shas(bundle) == [bug_commit] and list_locations(bundle) == [("shop/cart.py", 8)]
    assert check_fixing_commit(fix[:8], code_index, bundle)["commit"] == fix
    assert not check_fixing_commit(bug_commit, code_index, bundle) and not check_fixing_commit(
        "abc1234", code_index, bundle
    )
    (citation,), _ = check_evidence(
        [{"file": "shop/rates.py", "quote": "return RATES.get(country)"}], code_index, "", bundle
    )
    assert citation["quote"] == "return RATES.get(country)"


def test_private_file_of_previous_release_is_not_read(project):
    project.commit({"shop/cart.py": CART, "shop/rates.env": "rate_for = 'private words'\n"}, hours_ago=90)
    run_git(project.root, "tag", "v1")
    run_git(project.root, "rm", "-q", "shop/rates.env")
    project.commit({"README.md": "# Shop\n"})
    error = make_traceback(("/srv/app/shop/rates.env", 1, "rate_for"), ("/srv/app/shop/cart.py", 8, "total"))
    assert "private words" not in project.make_bundle(error, releases={"v1": None}).text
