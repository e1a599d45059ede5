"""Reads commits, blame, diffs and previous file versions from the mirror, cached per run."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BytesIO

from triage.domain.private_files import is_private_file
from triage.domain.tickets import Commit
from triage.evidence.code_index import CodeIndex
from triage.evidence.file_kinds import is_production
from triage.evidence.syntax import Lines
from triage.git.command import GitError
from triage.git.files import MAX_FILE_BYTES, PLAIN_DIFF
from triage.git.release_names import resolve_release
from triage.git.repository import Mirror

OLD_HISTORY_DEPTH = 20_000  # commits that a shallow checkout fetches when a failing line is older than the rest

_LOG_FORMAT = "--format=%H%x1f%P%x1f%ct%x1f%an%x1f%s"
_LOG_ROW = re.compile(r"(?m)^(\w+)\x1f(.*?)\x1f(\d{1,11})\x1f(.*?)\x1f(.*)$")
_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
# the commit, first current line, line count
_BLAME_RANGE = re.compile(r"(?m)^([0-9a-f]{40,64}) \d+ (\d+) (\d+)$")
_RAW_CHANGE = re.compile(r":\d+ (\d+) \w+ (\w+) \w+\0([^\0]+)\0")  # the new mode, the new blob, the path


@dataclass(frozen=True)
class Hunk:
    path: str
    line: int
    lines: Lines  # each starts with -, + or a space


@dataclass(frozen=True)
class History:
    """The commits reachable from `head`."""

    code_index: CodeIndex
    mirror: Mirror
    head: str

    def log(self, *args: str) -> list[Commit]:
        """Run `git log`. Omit a shallow clone's boundary commit, which appears to have written every line."""
        commits = []
        for sha, parents, time, author, subject in _LOG_ROW.findall(self._run_git("log", _LOG_FORMAT, *args)):
            if parents or self.is_root_commit(sha):
                commits.append(Commit(sha, subject, datetime.fromtimestamp(int(time), UTC), author))
        return commits

    def get_commits(self, shas: Iterable[str]) -> list[Commit]:
        unique_shas = list(dict.fromkeys(shas))
        return self.log("--no-walk=unsorted", *unique_shas, "--") if unique_shas else []

    def list_commits_before(self, timestamp: datetime | None, limit: int, *paths: str) -> list[Commit]:
        """Return the latest `limit` commits up to `timestamp`, restricted to `paths` if any are specified."""
        return self.log(
            f"-{limit}",
            "--no-merges",
            *_build_until_args(timestamp),
            self.head,
            "--",
            *map(_to_literal_pathspec, paths),
        )

    def is_root_commit(self, sha: str) -> bool:
        """Return True if the commit `sha` has no parent."""
        return "\nparent " not in self._run_git("cat-file", "commit", sha).partition("\n\n")[0]

    def blame(self, path: str, numbers: Iterable[int]) -> dict[int, str]:
        """Return the SHA that last changed each line in `numbers`. Return {} if the file has uncommitted changes."""
        if self.read_lines(path) != list(self.code_index.read_lines(path)):
            return {}
        ranges = [f"-L{number},{number}" for number in sorted(set(numbers))]
        porcelain = self._run_git("blame", "--incremental", "-w", *ranges, self.head, "--", path)
        shas_by_line = {}
        for sha, first, count in _BLAME_RANGE.findall(porcelain):
            shas_by_line.update(dict.fromkeys(range(int(first), int(first) + int(count)), sha))
        return shas_by_line

    def is_shallow_boundary(self, sha: str) -> bool:
        """Return True if the commit `sha` has parents that a shallow checkout lacks."""
        return self.mirror.checkout.is_shallow and not self.get_commits([sha])

    def fetch_old_commits(self) -> None:
        self.code_index.call_cached(_fetch_old_commits, self.mirror)

    def write_commit_graph(self) -> None:
        """Write a commit graph with changed-path filters. It costs about ten blames, and makes each blame fast."""
        options = ("--stdin-commits", "--changed-paths", f"--max-new-filters={OLD_HISTORY_DEPTH}")
        with suppress(GitError):
            self.mirror.git("commit-graph", "write", *options, stdin=self.head)

    def list_changed_files(self, shas: Sequence[str]) -> dict[str, list[str]]:
        """Return the paths that each commit in `shas` changed."""
        output = self._run_git("log", "--no-walk", "--format=%x1e%H", "--name-only", "--no-renames", *shas, "--")
        records = [record.split("\n") for record in output.split("\x1e")[1:]]
        return {sha: list(filter(None, paths)) for sha, *paths in records}

    def get_hunks(self, shas: Sequence[str], paths: Sequence[str]) -> dict[str, list[Hunk]]:
        """Return the diff hunks in `paths` of each commit in `shas`."""
        if not shas or not paths:
            return {}
        options = ("--no-walk", "--format=%x1e%H", "-p", "-U2", "-w", "--no-prefix", "--no-renames", *PLAIN_DIFF)
        patches = self._run_git("log", *options, *shas, "--", *map(_to_literal_pathspec, paths))
        records = [record.partition("\n") for record in re.split(r"(?m)^\x1e", patches)[1:]]
        return {sha: _parse_hunks(patch) for sha, _, patch in records}

    def find_tip_at(self, timestamp: datetime | None) -> str | None:
        """Return the tip of the branch at `timestamp`, or None."""
        if timestamp is None:
            return None
        return self._run_git("rev-list", "-1", "--first-parent", *_build_until_args(timestamp), self.head) or None

    def list_commits_since(self, sha: str, *paths: str) -> list[Commit]:
        """Return the commits that `sha` lacks, latest first."""
        return self.log("--no-merges", self.head, f"^{sha}", "--", *map(_to_literal_pathspec, paths))

    def contains(self, descendant: str, sha: str) -> bool:
        try:
            self._run_git("merge-base", "--is-ancestor", f"{sha}^{{commit}}", descendant)
        except GitError:
            return False
        return True

    def find_commit(self, prefix: str) -> Commit | None:
        """Return the ancestor of `head` that `prefix` names, or None: a stash or local branch has no code host URL."""
        if not self.contains(self.head, prefix):
            return None
        return next(iter(self.get_commits([f"{prefix}^{{commit}}"])), None)

    def resolve(self, release: str, service_names: tuple[str, ...] = ()) -> str | None:
        """Return the commit that a release such as `1a2b3c4`, `v2.1` or `shop@2.1` names, if it is in this history."""
        try:
            resolved = self.code_index.call_cached(resolve_release, release, service_names, self.mirror)
        except GitError:
            return None
        commit = self.find_commit(resolved.commit) if resolved else None
        return commit.sha if commit else None

    def read_lines(self, path: str) -> list[str]:
        """Return the committed lines of `path`, which a permalink shows, or [] if it is not committed."""
        try:
            content = self._run_git("cat-file", "blob", f"{self.head}:{path}")
        except GitError:
            return []
        return content.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\r").split("\n")

    def map_line_to_head(self, version: str, path: str, line: int) -> int:
        """Map `line` of `path` in the commit `version` to its line number at `head`."""
        if version == self.head or path not in self._get_changed_blobs(version):
            return line
        mapped_line = line
        for hunk in _HUNK_HEADER.finditer(
            self._run_git("diff", "-U0", *PLAIN_DIFF, version, self.head, "--", _to_literal_pathspec(path))
        ):
            removed = int(hunk[2] or 1)
            added = int(hunk[4] or 1)
            if int(hunk[1]) + max(removed, 1) <= line:
                mapped_line += added - removed
        return mapped_line

    def read_changed_files(self, version: str) -> dict[str, str | None]:
        """Return the text at `version` of each production file that differs from `head`; None if it was absent."""
        blobs = self._get_changed_blobs(version)
        files: dict[str, str | None] = dict.fromkeys(filter(is_production, blobs))
        readable_paths = [path for path in files if blobs[path] and not is_private_file(path)]
        request = "".join(f"{blobs[path]}\n" for path in readable_paths)
        output = BytesIO(self.mirror.git.run_raw("cat-file", "--batch=%(objectsize)", stdin=request.encode()))
        for path in readable_paths:
            length = output.readline().strip()
            if not length.isdigit():
                raise GitError(f"This clone lacks the files of {version[:10]}.")
            content = output.read(int(length) + 1)[:-1]
            if len(content) <= MAX_FILE_BYTES and b"\0" not in content:
                files[path] = content.decode("utf-8-sig", errors="replace")
        return files

    def _get_changed_blobs(self, version: str) -> dict[str, str | None]:
        """Return the blob at `version` of each path that differs from `head`; None unless it was a regular file."""
        raw = self._run_git("diff", "--raw", "-z", "--no-renames", "--no-abbrev", self.head, version)
        return {path: blob if mode.startswith("100") else None for mode, blob, path in _RAW_CHANGE.findall(raw)}

    def _run_git(self, *args: str) -> str:
        self.mirror.deepen_history()
        # A cached result is valid until the history is deepened, which changes the shallow file.
        shallow_file = self.mirror.git.directory / "shallow"
        return self.code_index.call_cached(
            _run_uncached, self.mirror, shallow_file.read_text() if shallow_file.exists() else "", args
        )


def get_history(code_index: CodeIndex) -> History | None:
    """Return the history of the commit that `code_index` reads, or None without a checkout and mirror."""
    if not code_index.checkout or not code_index.mirror:
        return None
    head = code_index.release or code_index.checkout.head
    return History(code_index, code_index.mirror, head) if head else None


def _run_uncached(mirror: Mirror, _oldest_commits: str, args: tuple[str, ...]) -> str:
    return mirror.git(*args)


def _fetch_old_commits(mirror: Mirror) -> None:
    mirror.fetch(str(mirror.checkout.head), f"--depth={OLD_HISTORY_DEPTH}")


def _to_literal_pathspec(path: str) -> str:
    return f":(literal){path}"


def _build_until_args(timestamp: datetime | None) -> list[str]:
    return [f"--until={timestamp.isoformat(timespec='seconds')}"] if timestamp else []


def _parse_hunks(patch: str) -> list[Hunk]:
    hunks = []
    for file in re.split(r"(?m)^diff --git ", patch)[1:]:
        header, *bodies = re.split(r"(?m)^(?=@@ -)", file)
        path = re.search(r"(?m)^\+\+\+ (.*?)\t?$", header)
        for body in bodies:
            first, *lines = body.rstrip("\n").split("\n")
            if path and (numbers := _HUNK_HEADER.match(first)):
                hunks.append(Hunk(path[1], int(numbers[3]), [line for line in lines if line[:1] in "-+ "]))
    return hunks
