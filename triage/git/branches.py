"""Appends commits to sweny's branches on origin, under its account and signed if the host supports it."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

from triage.domain.protocols import CodeHost, Signer
from triage.domain.tickets import GitIdentity, NewCommit
from triage.errors import WriteRejectedError
from triage.git.command import EMAIL, NAME, GitError
from triage.git.push_errors import push_with_retry
from triage.git.repository import Mirror
from triage.git.trailers import COAUTHOR, COMMITTER, add_trailer

_SIGNATURE_REQUIRED = "must have verified signatures"  # in GitHub's rejection of an unsigned commit


class BranchMovedError(WriteRejectedError):
    """Another client pushed to, created or deleted the branch first. Its changes are intact."""


class UnrelatedHistoriesError(WriteRejectedError):
    """Two commits have no common ancestor, as after a rewrite of the base branch's entire history."""


@dataclass(frozen=True)
class MergeResult:
    tree: str  # a file with a conflict contains git's conflict markers
    conflicts: tuple[str, ...]  # paths


class Branches:
    def __init__(self, mirror: Mirror, host: CodeHost) -> None:
        self._mirror = mirror
        self._host = host

    def add_commit(self, new: NewCommit) -> str:
        """Append `new` to its branch on origin, and return the commit hash. Idempotent.

        Raise `BranchMovedError` unless the branch is at the first parent, or is absent and `new` starts it.
        """
        new = replace(new, message=self._mirror.git.redact(new.message).strip())
        if existing_commit := self._find_existing_commit(new):
            return existing_commit
        account = self._host.get_git_identity()
        author = self._get_author(account)
        unsigned = self._create_unsigned_commit(new, author)
        signer = self._host.signer
        # The host signs only under the account's identity, so a different configured identity needs a plain push.
        has_custom_author = bool(self._mirror.user_config) and author != account
        if signer and not has_custom_author and (signed := self._add_signed_commit(signer, new, unsigned)):
            return signed
        try:
            self._push_commit(new, unsigned)
        except GitError as error:
            if existing_commit := self._find_existing_commit(new):  # the response was lost, or another run pushed first
                return existing_commit
            if signer and has_custom_author and _SIGNATURE_REQUIRED in str(error):
                message = add_trailer(new.message, COAUTHOR, f"{author.name} <{author.email}>")
                if signed := self._add_signed_commit(signer, replace(new, message=message), unsigned):
                    return signed
            raise
        return unsigned

    def merge_commits(self, head: str, base: str) -> MergeResult:
        """Merge the fetched commits `head` and `base` without updating any branch."""
        self.find_merge_base(head, base)
        tree, *paths = self._mirror.git.run_and_split(
            "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", head, base, ok=(0, 1)
        )
        return MergeResult(tree, tuple(paths))

    def find_merge_base(self, head: str, base: str) -> str:
        """Return the merge base of the fetched commits `head` and `base`, or raise `UnrelatedHistoriesError`."""
        if merge_base := self._mirror.git("merge-base", head, base, ok=(0, 1)):
            return merge_base
        if self._mirror.git("rev-parse", "--is-shallow-repository") == "true":
            self._mirror.fetch(base, "--unshallow")  # the merge base may precede the fetched history
            if merge_base := self._mirror.git("merge-base", head, base, ok=(0, 1)):
                return merge_base
        raise UnrelatedHistoriesError(f"The commits {head[:12]} and {base[:12]} have no common ancestor.")

    def _find_existing_commit(self, new: NewCommit) -> str | None:
        """Return the branch's tip if it matches `new`, or None if `new` can be appended."""
        tip = self._mirror.fetch_if_present(f"refs/heads/{new.branch}")
        if tip == (None if new.starts_branch else new.parents[0]):
            return None
        if tip and self._matches_commit(tip, new):
            return tip
        raise BranchMovedError(f"The branch {new.branch} has other changes.")

    def _matches_commit(self, commit: str, new: NewCommit) -> bool:
        header = self._mirror.git("cat-file", "commit", commit).partition("\n\n")[0]
        tree, *parents = re.findall(r"(?m)^(?:tree|parent) (\w+)$", header)
        return tree == new.tree and (new.starts_branch or tuple(parents) == new.parents)

    def _get_author(self, account: GitIdentity | None) -> GitIdentity:
        """Return the configured name and email, each defaulting to that of `account`."""
        default = account or GitIdentity(NAME, EMAIL)
        config = self._mirror.user_config
        return GitIdentity(config.get("user.name", default.name), config.get("user.email", default.email))

    def _create_unsigned_commit(self, new: NewCommit, author: GitIdentity) -> str:
        """Create the unsigned commit. Its committer name distinguishes it from those of a user of the same account."""
        git = self._mirror.git.with_config({"author.name": author.name, "user.email": author.email})
        message = new.message
        if "user.name" in self._mirror.user_config:
            committer_name = git("var", "GIT_COMMITTER_IDENT").partition(" <")[0]  # git trims some punctuation
            message = add_trailer(message, COMMITTER, committer_name)
        parents = [argument for parent in new.parents for argument in ("-p", parent)]
        return git("commit-tree", new.tree, *parents, stdin=f"{message}\n")

    def _add_signed_commit(self, signer: Signer, new: NewCommit, unsigned: str) -> str | None:
        """Recreate the commit `unsigned` through `signer`. Return the signed commit, or None if that fails."""
        # Signature rules apply only to branches and tags, so another ref can upload the objects.
        staging_ref = f"refs/sweny/unsigned/{new.branch}"
        try:
            with suppress(GitError):  # success is verified against the branch below
                self._mirror.push(unsigned, staging_ref, "--force")
                push_with_retry(lambda: signer.create_signed_commit(new), self._mirror.git.deadline)
        finally:
            with suppress(GitError):
                self._mirror.push("", staging_ref)
        return self._find_existing_commit(new)

    def _push_commit(self, new: NewCommit, commit: str) -> None:
        """Push `commit` as a fast-forward. The lease only prevents restoring commits that a user removed."""
        ref = f"refs/heads/{new.branch}"
        tip = "" if new.starts_branch else new.parents[0]
        self._mirror.push(commit, ref, f"--force-with-lease={ref}:{tip}")
