"""The run's copy of the base branch, which the model edits and which becomes the commit.

No command runs in it. The shell gets a temporary copy, and only the files that the command names are copied back.
"""

import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from triage.domain.private_files import is_private_file
from triage.domain.protocols import CodeHost
from triage.domain.tickets import NewCommit
from triage.domain.tools import Tool, build_parameter_schema
from triage.errors import ToolError, WriteRejectedError
from triage.fix import placeholders
from triage.fix.change import Change, Edit, inspect_change, is_protected, to_sandbox_edits
from triage.fix.dependency_source import build_dependency_tool
from triage.fix.excerpts import strip_noise
from triage.fix.placeholders import PlaceholderError
from triage.fix.shell_changes import ShellChange, list_parent_directories, list_shell_changes
from triage.fix.testing.runner import TestRunner
from triage.git.branches import Branches, BranchMovedError
from triage.git.command import Git, GitError
from triage.git.files import Tree
from triage.git.repository import Mirror
from triage.redact import REDACTED
from triage.sandbox.base import FileContent, check_size, read_file_content, write_file_content

MAX_SHELL_OUTPUT_LENGTH = 8_000  # characters
MAX_CHANGE_NOTES = 20
_CONFLICT_MARKER = re.compile(r"^(<{7}|>{7}) ", re.MULTILINE)


class BranchExistsError(WriteRejectedError):
    """The branch already exists with different contents."""

    def __init__(self, branch: str) -> None:
        super().__init__(f"The branch {branch} already exists with different changes.")


class WorkingCopy:
    def __init__(self, mirror: Mirror, base: str, base_commit: str, directory: Path, host: CodeHost) -> None:
        self.base = base
        self.base_commit = base_commit
        self.test_runner: TestRunner | None = None  # None if no sandbox is available
        self.sandbox_error = ""  # why `test_runner` is None
        self._mirror = mirror
        self._branches = Branches(mirror, host)
        self._root = directory / "files"
        self._root.mkdir()
        git = mirror.git.with_config(GIT_WORK_TREE=str(self._root), GIT_INDEX_FILE=str(directory / "index"))
        self._git = replace(git, directory=self._root)
        self._git("read-tree", "--reset", "-u", base_commit)
        self.tree = Tree(self._root, self._git, lambda *args: mirror.git("log", base_commit, *args))
        # A protected path may be a symlink, as CLAUDE.md often is. Its target is then protected too.
        self._protected_targets = {self._resolve_path(name) for name in self.tree.list_files() if is_protected(name)}
        staged = self._git.run_and_split("ls-files", "-z", "--stage")
        self._submodules = {record.partition("\t")[2] for record in staged if record.startswith("160000")}
        self._touched: dict[str, Edit] = {}
        self._inherited: dict[str, FileContent | None] = {}  # what a PR's branch had changed before this run
        self._inherited_tree = base_commit
        self._conflicts: Sequence[str] = ()
        self._lock = threading.RLock()

    def inherit_tree(self, tree: str, conflicts: Sequence[str] = ()) -> None:
        """Load a branch's `tree` as edits to the base. `conflicts` are the paths that contain conflict markers."""
        paths = self._git.run_and_split("diff-tree", "-r", "-z", "--name-only", "--no-renames", self.base_commit, tree)
        base_content = {path: read_file_content(self._root, path) for path in paths}
        self._git("read-tree", "--reset", "-u", tree)
        self._inherited = {path: read_file_content(self._root, path) for path in paths}
        self._inherited_tree, self._conflicts = tree, conflicts
        for path, file in self._inherited.items():
            if file != base_content[path]:  # else it is a submodule, which stays in the index as the branch has it
                self._touched[path] = Edit(path, base_content[path], file)
        self.tree.refresh()
        self._protected_targets |= {self._resolve_path(name) for name in self.tree.list_files() if is_protected(name)}

    @property
    def git(self) -> Git:
        """The git client for reading the repository's history."""
        return self._mirror.git

    def get_inherited_diff(self) -> str:
        """Return the diff of the inherited edits, excluding any private file that a user added to the branch."""
        pathspecs = [f":(literal){path}" for path in self._inherited if not is_private_file(path)]
        return (
            self._git("diff-tree", "-p", self.base_commit, self._inherited_tree, "--", *pathspecs) if pathspecs else ""
        )

    def build_tools(self) -> list[Tool]:
        edit = build_parameter_schema({"path": "string", "old": "string: must occur exactly once", "new": "string"})
        write = build_parameter_schema({"path": "string", "content": "string"})
        tools = [
            *self.tree.build_tools(),
            Tool("edit_file", "Replace text in a file.", edit, self._edit_file, "edit"),
            Tool("write_file", "Create or overwrite a file.", write, self._write_file, "edit"),
        ]
        if test_runner := self.test_runner:
            description = (
                "Run a command in a fresh copy, with no network. Only changes to files that it names are kept."
            )
            command = build_parameter_schema({"command": "string"})
            tools.append(
                Tool("shell", description, command, lambda command: self._run_shell(test_runner, command), "shell")
            )
            tools.append(build_dependency_tool(lambda script: test_runner.run(script, {})))
        return [replace(tool, run=self._wrap_with_lock(tool.run)) for tool in tools]

    def list_edits(self) -> list[Edit]:
        return [edit for _, edit in sorted(self._touched.items()) if edit.old != edit.new]

    def list_run_edits(self) -> list[Edit]:
        """Return the edits made in this run, including any that revert an inherited edit."""
        touched = [edit for _, edit in sorted(self._touched.items())]
        return [edit for edit in touched if edit.new != self._inherited.get(edit.path, edit.old)]

    def build_change(self) -> Change:
        """Write the edits to a git tree and return the `Change`. Raise `WriteRejectedError` if it is not allowed."""
        with self._lock:
            edits = self.list_edits()
            for edit in self.list_run_edits():  # a user's commits may change anything
                self._validate_edit(edit)
            for edit in edits:
                if edit.path in self._conflicts and _CONFLICT_MARKER.search("\n".join(edit.added)):
                    raise WriteRejectedError(f"{edit.path} still has conflict markers.")
            # Deletions go first, since a directory may have become a file.
            paths = sorted(self._touched, key=lambda path: self._touched[path].new is not None)
            self._git.run_raw("update-index", "--add", "--remove", "-z", "--stdin", stdin=os.fsencode("\0".join(paths)))
            tree = self._git("write-tree")
            return inspect_change(tree, self._git("diff-tree", "-p", self.base_commit, tree), edits, self._git.redact)

    def get_context_diff(self, change: Change, context_lines: int) -> str:
        pathspecs = [f":(literal){path}" for path in change.files if not is_private_file(path)]
        return self._git("diff-tree", "-p", f"-U{context_lines}", self.base_commit, change.tree, "--", *pathspecs)

    def list_commits(self, *arguments: str) -> list[str]:
        """Return the commit IDs that `git rev-list` prints for `arguments`."""
        return self._mirror.git("rev-list", *arguments).split()

    def deepen_history(self, depth: int) -> None:
        """Fetch `depth` commits of the base's history if the checkout is shallow. Ignore fetch errors."""
        if self._mirror.checkout.is_shallow:
            with suppress(GitError):
                self._mirror.fetch(self.base_commit, f"--depth={depth}")

    def publish(self, change: Change, branch: str, message: str, *, push: bool) -> str:
        """Commit `change` on the base as a new branch of origin (if `push`) or the checkout. Return the commit ID."""
        ref = f"refs/heads/{branch}"
        if branch in (self.base, "HEAD") or self._git("check-ref-format", "--normalize", ref, ok=(0, 1)) != ref:
            raise WriteRejectedError(
                f"Cannot commit a fix to {branch!r}: it is the base branch or an invalid branch name."
            )
        commit = NewCommit(branch, change.tree, (self.base_commit,), message, starts_branch=True)
        if not push:
            return self._add_to_checkout(commit)
        try:
            return self._branches.add_commit(commit)
        except BranchMovedError as error:
            raise BranchExistsError(branch) from error

    def _add_to_checkout(self, new_commit: NewCommit) -> str:
        git = self._mirror.git
        checkout = self._mirror.checkout
        if tip := checkout.resolve_commit(f"refs/heads/{new_commit.branch}"):
            if git("rev-parse", f"{tip}^{{tree}}") != new_commit.tree:
                raise BranchExistsError(new_commit.branch)
            return tip
        commit = git(
            "commit-tree", new_commit.tree, "-p", self.base_commit, stdin=f"{git.redact(new_commit.message).strip()}\n"
        )
        known_commit = checkout.resolve_commit(self.base_commit) or checkout.head
        pack = git.run_raw("pack-objects", "--revs", "--stdout", "-q", stdin=f"{commit}\n^{known_commit}\n".encode())
        checkout.add_branch(new_commit.branch, commit, pack)
        return commit

    def _validate_edit(self, edit: Edit) -> None:
        if self._is_protected(edit.path):
            raise WriteRejectedError(f"{edit.path} is protected: a fix may not change it.")
        if edit.new and edit.new.kind == "link":
            target = self._resolve_path(edit.path)
            if edit.new.content.startswith(b"/") or target.startswith("/") or is_private_file(target):
                raise WriteRejectedError(f"{edit.path} is a link that leaves the repository's files.")

    def _is_protected(self, path: str) -> bool:
        return is_protected(path) or path in self._protected_targets

    def _resolve_path(self, path: str) -> str:
        """Resolve symlinks in `path`. The result is absolute if it is outside the working copy."""
        return os.path.realpath(self._root / path).removeprefix(f"{self._root}/")

    def _wrap_with_lock(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def run_locked(**arguments: Any) -> Any:
            with self._lock:
                try:
                    return run(**arguments)
                except (OSError, ValueError) as error:  # for example, a name that the file system rejects
                    raise ToolError(f"The file operation failed: {getattr(error, 'strerror', error)}.") from error

        return run_locked

    def _edit_file(self, path: str, old: str, new: str) -> str:
        text = _decode(self.tree.resolve_path(path).read_bytes())
        if REDACTED in old and old not in text:  # `old` quotes the redacted text
            text = placeholders.redact_lines(text, self._git.redact)
        search_text = _convert_line_endings(text, old)
        count = text.count(search_text) if search_text else 0
        if count != 1:
            raise ToolError(f"old occurs {count} times in {path}: it must occur exactly once.")
        edited = text.replace(search_text, _convert_line_endings(text, new))
        return self._save_file(path, lambda _: edited)

    def _write_file(self, path: str, content: str) -> str:
        return self._save_file(path, lambda old: _convert_line_endings(old, content))

    def _save_file(self, path: str, rewrite: Callable[[str], str]) -> str:
        name = self._resolve_path(self.tree.normalize_path(path))
        if name.startswith("/"):
            raise ToolError(f"{path} is not a file inside the repository.")
        if self._is_protected(name) or is_private_file(name):
            raise ToolError(f"{path} is protected: a fix may not change it.")
        if self._is_ignored(name):
            raise ToolError(f"{path} is ignored by git, so it cannot be part of a fix.")
        file = read_file_content(self._root, name) or FileContent(b"")
        self.put_file(name, replace(file, content=_encode(rewrite(_decode(file.content)))))
        return f"Saved {name}."

    def _is_ignored(self, path: str) -> bool:
        if self._submodules & {path, *list_parent_directories(path)}:
            raise ToolError(f"{path} is in a submodule, which a fix cannot change.")
        return bool(self._git.run_raw("check-ignore", "-z", "--stdin", stdin=os.fsencode(f"./{path}"), ok=(0, 1)))

    def put_file(self, path: str, file: FileContent | None) -> None:
        """Write `file` to `path`, or delete `path` if `file` is None. Every tool writes through this method."""
        full_path = self._root / path
        if not full_path.is_symlink() and any(not descendant.is_dir() for descendant in full_path.rglob("*")):
            raise ToolError(f"{path} is a directory.")
        current = read_file_content(self._root, path)
        if file:
            check_size(path, len(file.content))
            old_text = _decode(current.content) if current else ""
            restored = placeholders.restore_redacted(path, old_text, _decode(file.content), self._git.redact)
            file = replace(file, content=_encode(restored))
        base_content = self._touched[path].old if path in self._touched else current
        write_file_content(self._root, path, file)
        self._touched[path] = Edit(path, base_content, file)
        self.tree.refresh()

    def _run_shell(self, test_runner: TestRunner, command: str) -> str:
        notes = []
        with test_runner.open_shell_run(command, to_sandbox_edits(self.list_edits())) as (result, copy):
            if result.exit_code is not None:
                changes = list_shell_changes(copy, command, self.tree.list_files(), self._touched)
                notes = [note for change in changes if (note := self._apply_shell_change(change))]
        output = test_runner.format_result(replace(result, output=strip_noise(result.output)), MAX_SHELL_OUTPUT_LENGTH)
        return "\n".join([output, *notes[:MAX_CHANGE_NOTES]])

    def _apply_shell_change(self, change: ShellChange) -> str | None:
        """Apply `change` if it was intended, and return a note for the model, or None if the file is unchanged."""
        path, file = change.path, change.file
        current = read_file_content(self._root, path)
        if file == current:
            return None
        if not change.intended:
            return f"Dropped the change to {path}, which the command did not name."
        if file and current is None and (b"\0" in file.content or self._is_ignored(path)):
            return f"Dropped the change to {path}."
        try:
            self.put_file(path, file)
        except PlaceholderError as error:
            return f"Dropped the change to {path}. {error}"
        return f"Kept the change to {path}."


def _decode(content: bytes) -> str:
    """Decode `content` so that bytes that are not valid UTF-8 survive an edit."""
    return content.decode(errors="surrogateescape")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _convert_line_endings(content: str, text: str) -> str:
    """Convert `text` to CRLF if `content` uses it throughout. A model always writes LF."""
    text = text.encode(errors="replace").decode()
    if 0 < content.count("\r\n") == content.count("\n"):
        return re.sub(r"\r?\n", "\r\n", text)
    return text
