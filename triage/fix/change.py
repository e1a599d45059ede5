"""Validates a change, and finds the reasons to open it as a draft or to block auto-merge."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from triage.errors import WriteRejectedError
from triage.redact import Redactor
from triage.sandbox.base import Edits, FileContent

MAX_FILES = 100
MAX_DIFF_BYTES = 500_000
MAX_FILES_TO_MERGE = 20


def _compile_path_pattern(*names: str) -> re.Pattern[str]:
    """Compile a pattern for paths with a component in `names`. `*` is a wildcard and `( | )` an alternation."""
    alternatives = "|".join(names).replace(" ", "|").replace(".", r"\.").replace("*", "[^/]*")
    return re.compile(f"(^|/)({alternatives})(/|$)", re.IGNORECASE)


_PROTECTED = _compile_path_pattern(
    ".git .gitmodules .gitattributes .githooks .husky .pre-commit-config.yaml CODEOWNERS .sweny* .env*",
    ".github .gitlab .gitlab-ci* .gitea .forgejo .circleci .buildkite .ci .teamcity .tekton .woodpecker* .drone.yml",
    ".travis.yml Jenkinsfile* (azure|bitbucket)-pipelines* (.|)appveyor.yml (cloudbuild|buildspec).y*ml action.y*ml",
    "(AGENTS|CLAUDE|GEMINI)(|.local|.override).md .claude .codex .agents .gemini .cursor* .windsurf* .clinerules",
    ".aider* .mcp.json .vscode .devcontainer*",
)
_MANIFESTS = _compile_path_pattern(
    "pyproject.toml setup.py setup.cfg *requirements*.(txt|in) requirements/*.(txt|in) constraints.txt Pipfile",
    "package.json .npmrc .yarnrc* pnpm-workspace.yaml go.(mod|work) Cargo.toml pom.xml *.gradle(|.kts) *.versions.toml",
    "gradle-wrapper.* Gemfile *.gemspec composer.json *.csproj mix.exs environment.y*ml",
)
_LOCK_FILES = _compile_path_pattern(
    "*.lock(|b|file) *-lock.(json|yaml) *.lock.json npm-shrinkwrap.json pylock*.toml go.sum go.work.sum"
)
_MIGRATIONS = _compile_path_pattern("migrations? migrate alembic flyway liquibase *.sql schema.(rb|prisma)")
_AUTH = re.compile(r"(?i)auth(?!or(?!i[sz]))|log_?in|passw|permission|credential|security|session|jwt|saml|rbac|crypto")
_TESTS = _compile_path_pattern(
    "_?tests? __tests__ __fixtures__ __mocks__ __snapshots__ spec testdata",
    "conftest.py tests?.* test[-_]*.* *[-_.](test|spec).*",
    "(?-i:*Tests?.(java|kt|php|cs)) *.test-d.ts",
)


def is_protected(path: str) -> bool:
    return bool(_PROTECTED.search(path))


def is_manifest(path: str) -> bool:
    return bool(_MANIFESTS.search(path))


def is_test(path: str) -> bool:
    return bool(_TESTS.search(path))


@dataclass(frozen=True)
class Edit:
    """One changed file. In `added` and `removed`, a line that only moved, or was indented, counts as neither."""

    path: str
    old: FileContent | None
    new: FileContent | None

    @cached_property
    def old_text(self) -> str:
        return _decode_text(self.old)

    @cached_property
    def new_text(self) -> str:
        return _decode_text(self.new)

    @cached_property
    def added(self) -> list[str]:
        return _list_extra_lines(self.new_text, self.old_text)

    @cached_property
    def removed(self) -> list[str]:
        return _list_extra_lines(self.old_text, self.new_text)

    @cached_property
    def added_line_numbers(self) -> set[int]:
        """The 1-based line numbers in `new_text` that a diff shows as added."""
        matcher = SequenceMatcher(None, self.old_text.split("\n"), self.new_text.split("\n"))
        numbers: set[int] = set()
        for operation, _, _, start, end in matcher.get_opcodes():
            if operation != "equal":
                numbers.update(range(start + 1, end + 1))
        return numbers


def to_sandbox_edits(edits: Sequence[Edit]) -> Edits:
    """Convert `edits` to the mapping of path to content that a sandbox accepts."""
    return {edit.path: edit.new for edit in edits}


@dataclass(frozen=True)
class Change:
    tree: str
    diff: str
    files: tuple[str, ...]
    draft_reasons: tuple[str, ...] = ()
    risks: tuple[str, ...] = ()  # any of these forbids auto-merge


def inspect_change(tree: str, diff: str, edits: Sequence[Edit], redact: Redactor) -> Change:
    """Build the `Change` for `edits`. Raise `WriteRejectedError` if it is empty, too large or contains a secret."""
    if not edits:
        raise WriteRejectedError("No file was changed.")
    files = tuple(edit.path for edit in edits)
    if len(files) > MAX_FILES or _compute_size(diff, edits) > MAX_DIFF_BYTES:
        raise WriteRejectedError(
            f"The change is too large: the limits are {MAX_FILES} files and {MAX_DIFF_BYTES:,} bytes."
        )
    for edit in edits:
        if kind := redact.find_secret("\n".join([edit.path, *edit.added])):
            raise WriteRejectedError(redact(f"The change to {edit.path} contains a secret ({kind})."))

    draft_reasons = _describe_matching_files(files, "a dependency manifest or lock file", _MANIFESTS, _LOCK_FILES)
    risks = (
        draft_reasons
        + _describe_matching_files(files, "a migration", _MIGRATIONS)
        + _describe_matching_files(files, "authentication code", _AUTH)
    )
    if len(files) > MAX_FILES_TO_MERGE:
        risks.append(f"It changes more than {MAX_FILES_TO_MERGE} files.")
    return Change(tree, diff, files, tuple(draft_reasons), tuple(risks))


def _compute_size(diff: str, edits: Sequence[Edit]) -> int:
    """Return the size in bytes of `diff` plus the binary files that it omits."""
    size = len(diff.encode())
    for edit in edits:
        if edit.new and b"\0" in edit.new.content:
            size += len(edit.new.content)
    return size


def _describe_matching_files(files: Sequence[str], file_kind: str, *patterns: re.Pattern[str]) -> list[str]:
    """Return a one-sentence list that names the `files` matching `patterns`, or an empty list if none match."""
    matching_paths = [path for path in files if any(pattern.search(path) for pattern in patterns)]
    if not matching_paths:
        return []
    return [f"It changes {file_kind}: {', '.join(matching_paths)}."]


def _decode_text(file: FileContent | None) -> str:
    if file is None:
        return ""
    return file.content.decode("utf-8-sig", errors="replace")


def _list_extra_lines(text: str, other_text: str) -> list[str]:
    lines = [line.strip() for line in text.splitlines()]
    extra = Counter(lines) - Counter(line.strip() for line in other_text.splitlines())
    return [line for line in lines if line and line in extra]
