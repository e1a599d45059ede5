"""Populates the template directory from which a sandbox makes its copies."""

import os
import posixpath
import shutil
import time
from pathlib import Path
from urllib.parse import urljoin

from triage.domain.tickets import GitCredential
from triage.git.command import Git, GitError
from triage.git.files import Tree
from triage.git.repository import PLAIN_ATTRIBUTES, Mirror
from triage.sandbox.base import scan_tree

_SUBMODULE_MODE = "160000"
_MAX_SUBMODULE_DEPTH = 3
_BACKDATE_SECONDS = 3600
_PRE_PUSH_HOOK = "#!/bin/sh\necho 'Pushing is blocked here.' >&2\nexit 1"


def clone_commit(mirror: Mirror, credential: GitCredential | None, commit: str, directory: Path) -> list[str]:
    """Clone `commit` and its submodules into `directory`. Return an error message for each missing submodule."""
    cloner = _Cloner(mirror, credential or mirror.checkout.origin_credential, directory)
    cloner.check_out(directory, commit, str(mirror.git.directory), remote=False)
    cloner.add_submodules(directory, mirror.checkout.origin or str(mirror.checkout.root), 0)
    # Compilers compare mtimes, some in whole seconds, so every edit must be newer than the base.
    mtime = time.time() - _BACKDATE_SECONDS
    for name in scan_tree(directory):
        os.utime(directory / name, (mtime, mtime), follow_symlinks=False)
    return cloner.errors


def copy_visible_files(tree: Tree, directory: Path) -> list[str]:
    """Copy the files that a model may read. Return an empty error list, to match `clone_commit`."""
    for name in tree.list_files():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tree.resolve_path(name), directory / name)
    return []


class _Cloner:
    def __init__(self, mirror: Mirror, credential: GitCredential | None, root: Path) -> None:
        self.errors: list[str] = []
        self._mirror = mirror
        self._credential = credential
        self._root = root

    def check_out(self, directory: Path, commit: str, source: str, *, remote: bool) -> None:
        """Create a repository with only `commit` and with pushes blocked. Never run git in it after a sandbox has."""
        git = self._create_git(directory)
        git("init", "-q", "--template=", f"--object-format={self._mirror.checkout.object_format}")
        for name, text in {"info/attributes": PLAIN_ATTRIBUTES, "hooks/pre-push": _PRE_PUSH_HOOK}.items():
            (directory / ".git" / name).parent.mkdir(exist_ok=True)
            (directory / ".git" / name).write_text(f"{text}\n")
        (directory / ".git/hooks/pre-push").chmod(0o755)
        git("config", "remote.origin.url", "/dev/null/pushing-is-blocked")
        fetcher = git.with_remote_access(self._credential) if remote else git
        fetcher("fetch", "-q", "--depth=1", "--no-write-fetch-head", "--no-recurse-submodules", "--", source, commit)
        git("checkout", "-q", "-b", "fix", commit)

    def add_submodules(self, directory: Path, origin: str, depth: int) -> None:
        if depth > _MAX_SUBMODULE_DEPTH or not (directory / ".gitmodules").is_file():
            return
        git = self._create_git(directory)
        urls = _read_submodule_urls(git)
        for record in git.run_and_split("ls-files", "-z", "--stage"):
            details, _, path = record.partition("\t")
            mode, commit, _ = details.split()
            if mode != _SUBMODULE_MODE or path not in urls:
                continue
            url = _resolve_url(urls[path], origin)
            try:
                self._add_submodule(directory / path, commit, url, origin)
            except GitError as error:
                self.errors.append(f"The submodule {path} is missing from the sandbox: {error}")
            else:
                self.add_submodules(directory / path, url, depth + 1)

    def _add_submodule(self, directory: Path, commit: str, url: str, origin: str) -> None:
        """Fetch the submodule from the checkout if that has `commit`, and otherwise from `url`."""
        local_path = self._mirror.checkout.root / directory.relative_to(self._root)
        if (local_path / ".git").exists():
            try:
                return self.check_out(directory, commit, str(local_path), remote=False)
            except GitError:
                pass
        if _is_local_url(url) and not _is_local_url(origin):
            raise GitError("its URL is a local path, but the repository's origin is remote.")
        return self.check_out(directory, commit, self._to_https_url(url), remote=True)

    def _to_https_url(self, url: str) -> str:
        """Convert an SSH `url` on the code host to HTTPS so that the token works, as actions/checkout does."""
        if self._credential is None:
            return url
        server = self._credential.server.rstrip("/")
        prefix = f"git@{server.partition('://')[2]}:"
        return f"{server}/{url.removeprefix(prefix)}" if url.startswith(prefix) else url

    def _create_git(self, directory: Path) -> Git:
        git = self._mirror.git
        return Git(directory, git.deadline, git.redact, {"GIT_ALLOW_PROTOCOL": "file"})


def _read_submodule_urls(git: Git) -> dict[str, str]:
    """Return each submodule's URL by its path. An invalid .gitmodules gives an empty result."""
    records = git.run_raw("config", "-z", "--blob=HEAD:.gitmodules", "--list", ok=(0, 1, 128)).split(b"\0")
    settings = {key: value for key, _, value in (os.fsdecode(record).partition("\n") for record in records)}
    urls = {}
    for key, path in settings.items():
        if key.endswith(".path"):
            urls[path] = settings.get(key.removesuffix("path") + "url", "")
    return urls


def _resolve_url(url: str, origin: str) -> str:
    if not url.startswith(("./", "../")):
        return url
    if "://" in origin:
        return urljoin(f"{origin.rstrip('/')}/", url)
    host, colon, path = origin.rpartition(":")
    return host + colon + posixpath.normpath(posixpath.join(path, url))


def _is_local_url(url: str) -> bool:
    return url.startswith("file:") or ":" not in url.partition("/")[0]
