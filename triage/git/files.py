"""The files that a model may read, and the tools that read them."""

import os
import posixpath
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatch
from functools import cache, cached_property, partial
from pathlib import Path

from triage.domain.private_files import is_private_file
from triage.domain.text import shorten
from triage.domain.tools import Tool, build_parameter_schema
from triage.errors import ToolError, suggest_close_match
from triage.git.command import Git, GitError

MAX_FILE_BYTES = 2_000_000
MAX_LINES = 400
MAX_MATCHES = 100
MAX_NAMES = 300
MAX_DIFFS = 30  # files of one commit
PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color")  # so that no setting can make git run a program

LogFunction = Callable[..., str]  # takes the arguments of `git log`
BlameFunction = Callable[..., str]  # takes the arguments of `git blame`

_BLAMED_LINE = re.compile(
    r"""
    ^(?P<commit>[0-9a-f]{40,64}) [ ] \d+ [ ] (?P<number>\d+) .*?  # one line of `git blame --line-porcelain`
    ^committer-time [ ] (?P<time>\d{1,11}) .*?
    ^summary [ ] (?P<subject>[^\n]*) .*?
    ^\t (?P<text>[^\n]*)
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_TRAILER = re.compile(r"(?im)^[\w-]+-by:.*\n?")  # Signed-off-by and the like, which contain personal data


class Tree:
    """The tracked and new files. Excludes private and ignored files, and paths or symlinks that leave the root."""

    def __init__(self, root: Path, git: Git, log: LogFunction) -> None:
        self.root = root.resolve()
        self._git = git
        self._log = log

    def list_files(self) -> list[str]:
        return list(self._visible)

    def refresh(self) -> None:
        """Invalidate the cached file list. Call after adding or deleting files."""
        vars(self).pop("_visible", None)

    def resolve_path(self, path: str) -> Path:
        """Return the real path of the visible file `path`, or raise `ToolError`."""
        name = self.normalize_path(path)
        if name not in self._visible:
            similar_paths = [
                visible_path for visible_path in self._visible if visible_path.endswith(posixpath.basename(name))
            ]
            raise ToolError(
                f"{path} is not a file that you can read.{suggest_close_match(name, similar_paths[:MAX_NAMES])}"
            )
        return self.root / self._visible[name]

    def read(self, path: str) -> str:
        try:
            with self.resolve_path(path).open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ToolError(f"{path} cannot be read: {error.strerror}.") from error
        if len(content) > MAX_FILE_BYTES:
            raise ToolError(f"{path} is over {MAX_FILE_BYTES:,} bytes: use search_code.")
        if b"\0" in content:
            raise ToolError(f"{path} is not a text file.")
        return content.decode("utf-8-sig", errors="replace")

    def grep(self, text: str, *, regex: bool = False, paths: Sequence[str] = ()) -> list[tuple[str, int, str]]:
        """Return the path, line number and text of each match of `text`. `paths` are files, directories or globs."""
        if not text or "\n" in text:
            raise ToolError("Search for one line of text.")
        flags = ("--untracked", "-I", "-n", "-z", "--no-column", "--full-name", "-P" if regex else "-F")
        try:
            output = self._git(
                "grep",
                *flags,
                "-e",
                text,
                "--",
                *(f"./{self.normalize_path(search_path)}" for search_path in paths),
                ok=(0, 1),
            )
        except GitError as error:
            raise ToolError(str(error)) from error
        matches = re.findall(r"([^\0]+)\0(\d+)\0(.*)\n?", output)
        return [(name, int(number), line.rstrip("\r")) for name, number, line in matches if name in self._visible]

    def normalize_path(self, path: str) -> str:
        """Return `path` normalized and relative to the root, as git prints it."""
        return posixpath.normpath(path.removeprefix(f"{self.root}/") or ".")

    def build_tools(self, log: LogFunction | None = None, blame: BlameFunction | None = None) -> list[Tool]:
        """Build the tools that read these files. `log` overrides the tree's history, which may be shallow."""
        tools = [
            Tool(
                "read_file",
                "Read a file of the repository, with line numbers.",
                build_parameter_schema({"path": "string", "start?": "integer", "end?": "integer"}),
                self._read_file,
                truncation_hint="Give start and end.",
            ),
            Tool(
                "list_files",
                "List the repository's files.",
                build_parameter_schema({"path?": "string: directory or glob"}),
                self._list_files,
            ),
            Tool(
                "search_code",
                "Find lines in the repository.",
                build_parameter_schema({"query": "string", "regex?": "boolean", "path?": "string: directory or glob"}),
                self._search_code,
            ),
            Tool(
                "git_log",
                "Recent commits.",
                build_parameter_schema(
                    {"path?": "string", "limit?": "integer", "patch?": "boolean: with that file's diffs"}
                ),
                partial(self._run_git_log, log or self._log),
            ),
            Tool(
                "git_show",
                "One commit's message and diff.",
                build_parameter_schema({"commit": "string", "path?": "string: only this file or directory"}),
                partial(self._run_git_show, log or self._log),
                truncation_hint="Give a path.",
            ),
        ]
        if blame:
            lines = build_parameter_schema({"path": "string", "start": "integer", "end?": "integer"})
            tools.append(
                Tool("git_blame", "The commit that wrote each line.", lines, partial(self._run_git_blame, blame))
            )
        return tools

    @cached_property
    def _visible(self) -> dict[str, str]:
        """A mapping from each visible path to its target after resolving symlinks."""
        paths = self._git.run_and_split("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        allowed = {name for name in paths if not is_private_file(name)}
        resolve_directory = cache(lambda directory: os.path.realpath(self.root / directory))
        visible = {}
        for name in sorted(allowed):
            directory, base = posixpath.split(name)
            file_path = f"{resolve_directory(directory)}/{base}"
            real_path = os.path.realpath(file_path) if os.path.islink(file_path) else file_path  # noqa: PTH114 - never raises
            target = real_path.removeprefix(f"{self.root}/")
            if target in allowed and os.path.isfile(real_path):  # noqa: PTH113
                visible[name] = target
        return visible

    def _read_file(self, path: str, start: int = 1, end: int | None = None) -> str:
        lines = self.read(path).replace("\r\n", "\n").removesuffix("\n").split("\n")
        start = max(start, 1)
        last = min(end or start + MAX_LINES - 1, len(lines))
        if start > last:
            raise ToolError(f"{path} has lines 1 to {len(lines)}.")
        output_lines = [f"{number}\t{shorten(lines[number - 1], 1000)}" for number in range(start, last + 1)]
        if last < len(lines):
            output_lines.append(f"({len(lines)} lines in all)")
        return "\n".join(output_lines)

    def _list_files(self, path: str = ".") -> str:
        path_filter = self.normalize_path(path)
        names = [name for name in self._visible if _is_within(name, path_filter)]
        return _format_truncated(sorted(names, key=lambda name: name.count("/")), MAX_NAMES)

    def _search_code(self, query: str, regex: bool = False, path: str = ".") -> str:
        matches = self.grep(query, regex=regex, paths=[path])
        return _format_truncated(
            [f"{name}:{number}: {shorten(line.strip(), 200)}" for name, number, line in matches], MAX_MATCHES
        )

    def _run_git_log(self, log: LogFunction, path: str = ".", limit: int = 10, patch: bool = False) -> str:
        name = self.normalize_path(path)
        if name != "." and not any(visible_path.startswith(f"{name}/") for visible_path in self._visible):
            self.resolve_path(name)
        if patch and name not in self._visible:
            raise ToolError("patch needs the path of one file.")
        diff_flags = ("--patch", *PLAIN_DIFF, "--no-follow") if patch else ()
        pathspec = () if name == "." else (f":(literal){name}",)
        return log(f"-{min(max(limit, 1), 50)}", "--format=%h %as %s", *diff_flags, "--", *pathspec) or "No commits."

    def _run_git_show(self, log: LogFunction, commit: str, path: str = ".") -> str:
        if not re.fullmatch(r"[0-9a-fA-F]{7,64}", commit):
            raise ToolError("commit must be a commit's id, of at least 7 characters.")
        commit_args = ("--no-walk", "--no-renames", "--diff-merges=first-parent", f"{commit}^{{commit}}")
        message = _TRAILER.sub("", log("--format=%h %as %B", *commit_args, "--no-patch", "--")).strip()
        changed = log("--format=", "--name-only", "-z", *commit_args, "--").strip("\n").split("\0")
        names = [
            name
            for name in changed
            if name and not is_private_file(name) and _is_within(name, self.normalize_path(path))
        ]
        if not names or len(names) > MAX_DIFFS:
            return f"{message}\n\nFiles (give one as path, to see its diff):\n{_format_truncated(names, MAX_NAMES)}"
        diff = log("--format=", "--patch", *PLAIN_DIFF, *commit_args, "--", *(f":(literal){name}" for name in names))
        return f"{message}\n\n{diff}"

    def _run_git_blame(self, blame: BlameFunction, path: str, start: int, end: int | None = None) -> str:
        self.resolve_path(path)
        first = max(start, 1)
        last = min(max(end or first, first), first + MAX_MATCHES)
        porcelain = blame("--line-porcelain", "-w", f"-L{first},{last}", "HEAD", "--", self.normalize_path(path))
        rows = []
        commits = {}
        for line in _BLAMED_LINE.finditer(porcelain):
            commit = line["commit"][:10]
            rows.append(f"{commit} {line['number']}\t{shorten(line['text'], 200)}")
            commits[commit] = f"{commit} {datetime.fromtimestamp(int(line['time']), UTC):%F} {line['subject']}"
        return "\n".join([*rows, "", *commits.values()])


def _is_within(name: str, directory_or_glob: str) -> bool:
    if directory_or_glob in (".", name):
        return True
    return name.startswith(f"{directory_or_glob}/") or fnmatch(name, directory_or_glob)


def _format_truncated(lines: list[str], limit: int) -> str:
    overflow_note = [f"({len(lines) - limit:,} more: narrow the path)"] if len(lines) > limit else []
    return "\n".join([*lines[:limit], *overflow_note]) or "Nothing matches."
