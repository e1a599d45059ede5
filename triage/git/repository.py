"""The user's checkout, which is not modified, and sweny's separate git directory."""

import os
import re
import secrets
import shutil
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from triage.domain.clock import Deadline
from triage.domain.tickets import GitCredential
from triage.git.command import EMAIL, NAME, Git, GitError
from triage.git.files import Tree
from triage.git.push_errors import push_with_retry
from triage.redact import Redactor

HISTORY_DEPTH = 200
# Overrides any .gitattributes: files are read and written byte for byte, and diffs show all of their text.
PLAIN_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding !diff"


class Checkout:
    def __init__(self, root: Path, common_dir: Path, object_format: str, git: Git) -> None:
        self.root = root
        self.common_dir = common_dir  # the git directory that has the objects, which worktrees share
        self.object_format = object_format
        self.git = git
        self.tree = Tree(root, git.with_user_config(), self._run_log)  # for the user's global ignore file

    @classmethod
    def find(cls, directory: Path, deadline: Deadline, redact: Redactor) -> Checkout | None:
        """Return the checkout that contains `directory`, or None."""
        try:
            output = Git(directory, deadline, redact).run_raw(
                "rev-parse", "--show-toplevel", "--git-common-dir", "--show-object-format"
            )
        except GitError:
            return None
        root, common_dir, object_format = os.fsdecode(output).splitlines()
        return cls(Path(root), (directory / common_dir).resolve(), object_format, Git(Path(root), deadline, redact))

    @cached_property
    def head(self) -> str | None:
        return self.resolve_commit("HEAD")

    @cached_property
    def branch(self) -> str | None:
        return self.git("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)).removeprefix("refs/heads/") or None

    @property
    def origin(self) -> str | None:
        """The URL of origin, without user name and password."""
        if ":" not in self._origin:
            return str(self.root / self._origin) if self._origin else None
        return re.sub(r"^(https?://)[^/]*@", r"\1", self._origin)

    @property
    def origin_credential(self) -> GitCredential | None:
        """The credential embedded in origin's URL, as on GitLab's runners."""
        parts = urlsplit(self._origin)
        if parts.scheme not in ("http", "https") or not parts.password:
            return None
        server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        return GitCredential(server, unquote(parts.username or ""), unquote(parts.password))

    @property
    def is_shallow(self) -> bool:
        return (self.common_dir / "shallow").exists()

    def resolve_commit(self, revision: str) -> str | None:
        commit_ref = f"{revision}^{{commit}}"
        return self.git("rev-parse", "--verify", "--quiet", "--end-of-options", commit_ref, ok=(0, 1)) or None

    @cached_property
    def tags(self) -> dict[str, str]:
        """Map each local tag to its commit. A shallow checkout has none."""
        return _parse_tags(self.git("show-ref", "--tags", "--dereference", ok=(0, 1)))

    def contains_commit(self, descendant: str, ancestor: str) -> bool:
        """Return whether `ancestor` is in the history of `descendant`; False if either is unknown."""
        tip, commit_ref = self.resolve_commit(descendant), self.resolve_commit(ancestor)
        if not (tip and commit_ref):
            return False
        return self.git("merge-base", tip, commit_ref, ok=(0, 1)) == commit_ref

    def add_branch(self, name: str, commit: str, pack: bytes) -> None:
        """Add the objects in `pack` and the branch `name`. This is the only write to the checkout.

        When running as root, transfer the new files to the repository's owner.
        """
        self.git.run_raw("unpack-objects", "-q", stdin=pack)
        self.git("update-ref", f"refs/heads/{name}", commit, "")
        owner = self.common_dir.stat()
        if os.geteuid() == 0 and owner.st_uid != 0:
            for subdirectory in ("objects", "refs", "logs", "reftable"):
                for path in (self.common_dir / subdirectory, *(self.common_dir / subdirectory).rglob("*")):
                    if path.exists() and path.lstat().st_uid == 0:
                        os.lchown(path, owner.st_uid, owner.st_gid)

    @cached_property
    def _origin(self) -> str:
        return self.git("config", "--get", "remote.origin.url", ok=(0, 1))

    def _run_log(self, *args: str) -> str:
        return self.git("log", *args) if self.head else ""


class Mirror:
    """A bare repository in a temporary directory, created on first use.

    It shares the checkout's objects and HEAD. All fetches, commits and pushes run here, with only sweny's
    configuration.
    """

    def __init__(
        self,
        checkout: Checkout,
        credential: GitCredential | None,
        deadline: Deadline,
        redact: Redactor,
        user_config: Mapping[str, str] | None = None,
    ) -> None:
        self.checkout = checkout
        self.user_config = dict(user_config or {})  # `user.name` and `user.email`, each only if it is configured
        self._credential = credential
        self._deadline = deadline
        self._redact = redact
        self._lock = threading.RLock()
        self._directory: Path | None = None

    @property
    def git(self) -> Git:
        with self._lock:
            self._directory = self._directory or self._create_directory()
            env = {"GIT_DIR": str(self._directory)}
            return Git(self._directory, self._deadline, self._redact, env, self.user_config)

    def fetch(self, source: str, *flags: str) -> str:
        """Fetch the ref or commit `source` from origin, uncached, and return its commit."""
        local_ref = f"refs/fetched/{secrets.token_hex(8)}"
        with self._lock:
            self._run_remote("fetch", "--no-tags", "--no-recurse-submodules", *flags, refspec=f"+{source}:{local_ref}")
        return (self.git.directory / local_ref).read_text().strip()

    def fetch_if_present(self, ref: str, *flags: str) -> str | None:
        try:
            return self.fetch(ref, *flags)
        except GitError as error:
            if "couldn't find remote ref" in str(error):
                return None
            raise

    def push(self, commit: str, ref: str, *flags: str) -> None:
        push = partial(self._run_remote, "push", "--no-follow-tags", "--no-signed", *flags, refspec=f"{commit}:{ref}")
        push_with_retry(push, self._deadline)

    def fetch_branch(self, name: str) -> str | None:
        """Fetch origin's branch `name` with all its files, and return its tip. "HEAD" is the default branch."""
        is_partial = any((self.checkout.common_dir / "objects" / "pack").glob("*.promisor"))  # commits without files
        ref = name if name == "HEAD" else f"refs/heads/{name}"
        if is_partial:
            return self.fetch_if_present(ref, "--refetch", "--depth=1")
        if self.checkout.is_shallow:
            return self.fetch_if_present(ref, f"--depth={HISTORY_DEPTH}")
        return self.fetch_if_present(ref)

    @cached_property
    def remote_tags(self) -> dict[str, str]:
        """Map each of origin's tags to its commit."""
        return (
            _parse_tags(self._run_remote("ls-remote", "--tags", refspec="refs/tags/*")) if self.checkout.origin else {}
        )

    def deepen_history(self) -> bool:
        """Fetch enough history of the checkout's HEAD for log and blame. Return False on failure."""
        with self._lock:
            return self._has_history

    def run_log(self, *args: str) -> str:
        self.deepen_history()
        return self.git("log", *args) if self.checkout.head else ""

    def close(self) -> None:
        if self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)
        self._directory = None

    @cached_property
    def _has_history(self) -> bool:
        if self.checkout.head and self.checkout.is_shallow:
            try:
                self.fetch(self.checkout.head, f"--depth={HISTORY_DEPTH}")
            except GitError:
                return False
        return self.checkout.head is not None

    def _create_directory(self) -> Path:
        """Write the git directory directly, since `git init` would add a subprocess to every sweep."""
        directory = Path(tempfile.mkdtemp(prefix="sweny-git-"))
        for subdirectory in ("objects/info", "refs", "info"):
            (directory / subdirectory).mkdir(parents=True)
        files = {
            "HEAD": self.checkout.head or "ref: refs/heads/main",
            "config": "[core]\nrepositoryformatversion = 1\nbare = true\n"
            f"[extensions]\nobjectformat = {self.checkout.object_format}",
            "objects/info/alternates": str(self.checkout.common_dir / "objects"),
            "info/attributes": PLAIN_ATTRIBUTES,
        }
        for name, text in files.items():
            (directory / name).write_bytes(os.fsencode(f"{text}\n"))
        with suppress(FileNotFoundError):
            shutil.copyfile(self.checkout.common_dir / "shallow", directory / "shallow")
        return directory

    def _run_remote(self, *args: str, refspec: str) -> str:
        if not self.checkout.origin:
            raise GitError("This repository has no remote named origin: add one with git remote add.")
        git = self.git.with_remote_access(self._credential or self.checkout.origin_credential)
        if self._credential and not shutil.which("ssh"):  # as in the Action, after a checkout with an ssh key
            server = self._credential.server.rstrip("/")
            git = git.with_config({f"url.{server}/.insteadOf": f"git@{urlsplit(server).hostname}:"})
        try:
            return git(*args, "--quiet", "--", self.checkout.origin, refspec)
        except GitError as error:
            if re.search(r"error: 30\d", str(error)):
                raise GitError("origin redirects to another URL: update it with git remote set-url.") from error
            if re.search(r"error: 40[13]|could not read Username|Authentication failed", str(error)):
                required_access = "write (contents: write)" if args[0] == "push" else "read"
                raise GitError(
                    f"origin refused the credential, which must be able to {required_access}: {error}"
                ) from error
            raise


def _parse_tags(ref_output: str) -> dict[str, str]:
    """Parse `show-ref` or `ls-remote` output, where the `^{}` line after an annotated tag has its commit."""
    return {tag: commit for commit, tag in re.findall(r"(?m)^(\w+)\s+refs/tags/([^\s^]+)", ref_output)}


class RemoteFile:
    """One text file on a ref of origin, replaced by compare-and-swap."""

    def __init__(self, mirror: Mirror, ref: str, name: str) -> None:
        self._mirror = mirror
        self._ref = ref
        self._name = name

    def read(self) -> tuple[str | None, str | None]:
        """Return the ref's commit and the file's text, each None if absent."""
        commit = self._fetch_tip()
        if commit is None:
            return None, None
        output = self._mirror.git("cat-file", "--batch=%(objecttype)", stdin=f"{commit}:{self._name}\n")
        kind, _, text = output.partition("\n")
        return commit, text if kind == "blob" else None

    def compare_and_swap(self, expected_commit: str | None, text: str) -> str | None:
        """Write `text` and return the new commit, or None if the ref is no longer at `expected_commit`."""
        nonce = secrets.token_hex(8)  # two pushes of an identical commit would both succeed
        name = self._mirror.user_config.get("user.name", NAME)
        email = self._mirror.user_config.get("user.email", EMAIL)
        script = (
            f"commit refs/drafts/{nonce}\nmark :1\ncommitter {name} <{email}> now\ndata {len(nonce)}\n{nonce}\n"
            f"M 644 inline {self._name}\ndata {len(text.encode())}\n{text}\nget-mark :1\n"
        )
        commit = self._mirror.git("fast-import", "--quiet", "--date-format=now", stdin=script)
        try:
            self._mirror.push(commit, self._ref, f"--force-with-lease={self._ref}:{expected_commit or ''}")
        except GitError:
            # Conflict messages vary by server and a response can be lost, so the ref determines the outcome.
            tip = self._fetch_tip()
            if tip == expected_commit:
                raise
            return commit if tip == commit else None
        return commit

    def _fetch_tip(self) -> str | None:
        # The commit has no parent, so comparing histories with the server would only cost round trips.
        return self._mirror.fetch_if_present(self._ref, "--negotiation-tip=refs/none/*")
