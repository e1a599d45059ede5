"""Tests each code host's CODEOWNERS dialect."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import commit_files
from triage.domain.clock import Deadline
from triage.git.code_owners import CodeOwners
from triage.git.command import Git
from triage.redact import Redactor
from triage.skills.trackers.github.code import GitHubCodeHost
from triage.skills.trackers.gitlab.code import GitLabCodeHost

GITHUB, GITLAB = GitHubCodeHost.code_owners_format, GitLabCodeHost.code_owners_format

GITHUB_CODEOWNERS = r"""
# Everything
*             @acme/all
*.js          @js   # not @former
/build/logs/  @logs ops@example.com
docs/*        @docs
apps/         @apps
/apps/open
my\ files/*   @spaces
broken[       @nobody
"""
GITLAB_CODEOWNERS = """
* @admin
[Documentation] @docs
docs/
README.md @readme, @editor
!docs/generated/
^[Database][2] @acme/data/base @@maintainer
model/db/
[documentation]
docs/api.md @api
"""


@pytest.mark.parametrize(
    ("path", "owners"),
    [
        ("shop/cart.py", ["@acme/all"]),
        ("web/a b.js", ["@js"]),
        ("build/logs/deep/a.txt", ["@logs", "ops@example.com"]),
        ("docs/a b.md", ["@docs"]),
        ("docs/deep/a.md", ["@acme/all"]),
        ("src/docs/a.md", ["@acme/all"]),
        ("src/apps/a.py", ["@apps"]),
        ("apps/open/a.py", []),
        ("my files/a.py", ["@spaces"]),
    ],
)
def test_github_uses_last_matching_rule(path, owners):
    assert CodeOwners(GITHUB_CODEOWNERS, GITHUB).find_owners([path]) == owners


@pytest.mark.parametrize(
    ("path", "owners"),
    [
        ("cart.py", ["@admin"]),
        ("docs/a.md", ["@admin", "@docs"]),
        ("docs/api.md", ["@admin", "@api"]),
        ("docs/generated/README.md", ["@admin"]),
        ("shop/model/db/README.md", ["@admin", "@readme", "@editor", "@acme/data/base"]),
    ],
)
def test_gitlab_combines_owners_of_all_sections(path, owners):
    assert CodeOwners(GITLAB_CODEOWNERS, GITLAB).find_owners([path]) == owners


def test_reads_host_specific_paths_from_given_commit(tmp_path):
    def find_owners(revision, file_format):
        return CodeOwners.read(Git(tmp_path, Deadline(30), Redactor([])), revision, file_format).find_owners(
            ["a.py", "b.py"]
        )

    commit_without_files = commit_files(tmp_path, {"a.py": ""})
    files = {
        f"{directory}/CODEOWNERS": f"\ufeff* @{directory.strip('.')}\r\n"
        for directory in (".github", "docs", ".gitlab")
    }
    commit_with_files = commit_files(tmp_path, files)
    assert (
        find_owners(commit_with_files, GITHUB),
        find_owners(commit_with_files, GITLAB),
        find_owners(commit_without_files, GITHUB),
    ) == (
        ["@github"],
        ["@docs"],
        [],
    )


@given(st.lists(st.sampled_from([*"[]^!*/\\#?,- \n", "**", "@a", "@b/c", "<b>", "a.py", "[z-a]"]), max_size=16))
def test_arbitrary_input_yields_only_valid_owners(tokens):
    for file_format in (GITHUB, GITLAB):
        assert all(
            re.fullmatch(r"[\w@/.+-]+", name) for name in CodeOwners("".join(tokens), file_format).find_owners(["a.py"])
        )
