"""Resolves file owners from a commit's CODEOWNERS. Use the base branch's file, which sweny's PRs cannot change."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

lazy from codeowners import path_to_regex

from triage.domain.reviews import CodeOwnersFormat
from triage.git.command import Git

# Matches "@alice", "@acme/payments" or "bob@example.com". Other tokens are dropped, so an owner is safe to mention.
_OWNER = re.compile(r"@[\w.-]+(?:/[\w.-]+)*|[\w.+-]+@[\w-]+(?:\.[\w-]+)+", re.ASCII)
_SECTION = re.compile(
    r"""\^? \[(?P<name>[^\]]+)\] (?:\[\d*\])?     # ^[Payments][2]
        (?:\s+ (?P<owners>.*))?                   # @acme/payments""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class _Rule:
    section: str
    pattern: re.Pattern[str]
    owners: tuple[str, ...]
    excludes: bool


class CodeOwners:
    def __init__(self, text: str, file_format: CodeOwnersFormat) -> None:
        """Parse `text`. Skip invalid lines, as the code hosts do."""
        self._rules: list[_Rule] = []
        section, default_owners = "", tuple[str, ...]()
        for raw_line in text.splitlines():
            line = re.sub(r"(^|\s)#.*", "", raw_line).strip()
            heading = _SECTION.fullmatch(line) if file_format.has_sections else None
            if heading:
                section, default_owners = heading["name"].lower(), _parse_owners(heading["owners"] or "")
            elif line and (rule := _parse_rule(line, section, default_owners, file_format)):
                self._rules.append(rule)

    @classmethod
    def read(cls, git: Git, commit: str, file_format: CodeOwnersFormat) -> CodeOwners:
        """Parse the first of `file_format.paths` that exists in `commit`. If none does, no file has an owner."""
        existing_paths = git.run_and_split(
            "ls-tree", "-z", "--name-only", "--full-tree", commit, "--", *file_format.paths
        )
        for path in file_format.paths:
            if path in existing_paths:
                return cls(
                    git.run_raw("cat-file", "blob", f"{commit}:{path}").decode("utf-8-sig", "replace"), file_format
                )
        return cls("", file_format)

    def find_owners(self, paths: Iterable[str]) -> list[str]:
        """Return the distinct owners of `paths`, spelled as in CODEOWNERS."""
        return list(dict.fromkeys(owner for path in paths for owner in self._find_file_owners(path)))

    def _find_file_owners(self, path: str) -> list[str]:
        """Return the owners from each section's last matching rule, unless the section excludes `path`."""
        matching_rules = [rule for rule in self._rules if rule.pattern.search(path)]
        excluded_sections = {rule.section for rule in matching_rules if rule.excludes}
        last_rule_by_section = {rule.section: rule for rule in matching_rules if rule.section not in excluded_sections}
        return [owner for rule in last_rule_by_section.values() for owner in rule.owners]


def _parse_rule(
    line: str, section: str, default_owners: tuple[str, ...], file_format: CodeOwnersFormat
) -> _Rule | None:
    # The library's parser merges GitLab's sections, and treats a name in a comment as an owner.

    pattern, *rest = re.split(r"(?<!\\)\s+", line, maxsplit=1)
    excludes = pattern.startswith("!")
    if excludes and not file_format.has_sections:
        return None
    pattern = pattern.removeprefix("!")
    if file_format.matches_any_depth and not pattern.startswith(("/", "**/")):
        pattern = f"**/{pattern}"
    try:
        return _Rule(section, path_to_regex(pattern), _parse_owners(rest[0]) if rest else default_owners, excludes)
    except ValueError, IndexError, re.error:
        return None


def _parse_owners(text: str) -> tuple[str, ...]:
    return tuple(token for token in re.split(r"[\s,]+", text) if _OWNER.fullmatch(token))


def normalize_owner(name: str) -> str | None:
    """Return `name` in CODEOWNERS syntax, adding a missing "@", or None if it is not a valid owner."""
    owner = name if "@" in name else f"@{name}"
    return owner if _OWNER.fullmatch(owner) else None
