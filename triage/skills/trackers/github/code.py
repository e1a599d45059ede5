"""GitHub as the code host."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Self
from urllib.parse import quote, urlsplit

from triage.domain.clock import from_iso, to_iso
from triage.domain.reviews import CodeOwnersFormat
from triage.domain.text import shorten
from triage.domain.tickets import (
    Commit,
    Deploy,
    GitCredential,
    GitIdentity,
    NewCommit,
    NewPullRequest,
    PullRequest,
    Repository,
)
from triage.domain.tools import Json
from triage.errors import ServiceError, TriageError
from triage.http import UNAVAILABLE_STATUSES
from triage.skills.trackers.github.authors import parse_author
from triage.skills.trackers.github.client import ACTIONS_REJECTION, ACTIONS_SETTING, JOB_ACCOUNT, GitHubClient
from triage.skills.trackers.github.deployments import list_successful_deploys
from triage.skills.trackers.github.reviews import DRAFT_PREFIX, GitHubReviews
from triage.skills.trackers.responses import (
    guard_write_response,
    iter_attempts,
    parse_optional_time,
    select_latest_merged,
    translate_method_errors,
)
from triage.skills.trackers.text import parse_id_number

AUTO_MERGE_MUTATION = """mutation($id: ID!, $method: PullRequestMergeMethod!) {
  enablePullRequestAutoMerge(input: {pullRequestId: $id, mergeMethod: $method}) { clientMutationId }
}"""
NEW_PR_RETRY_DELAYS = (1, 2, 4)
MERGE_METHODS = {"allow_squash_merge": "SQUASH", "allow_merge_commit": "MERGE", "allow_rebase_merge": "REBASE"}


@translate_method_errors("GitHub")
class GitHubCodeHost:
    can_push = True
    code_owners_format = CodeOwnersFormat((".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS"))

    def __init__(self, client: GitHubClient, token: str, reviews: GitHubReviews) -> None:
        self.reviews = reviews
        self._client = client
        self._credential = GitCredential(client.server, "x-access-token", token)
        self._url = f"{client.server}/{client.name}"

    def get_repository(self) -> Repository:
        details = self._client.details
        return Repository(self._client.current_name, details["default_branch"], public=not details["private"])

    def get_git_credential(self) -> GitCredential:
        return self._credential

    def get_git_identity(self) -> GitIdentity | None:
        account = self._client.account
        if account is None:
            return None
        login = account["login"]
        account_id = account.get("id") or self._get_bot_id(login)
        mailbox = f"{account_id}+{login}" if account_id else login
        return GitIdentity(login, f"{mailbox}@users.noreply.{urlsplit(self._client.server).hostname}")

    @property
    def signer(self) -> Self | None:
        """This host, if the token is an App's, which includes the job's token. GitHub does not sign for users."""
        return self if (self._client.login or "").endswith("[bot]") else None

    def create_signed_commit(self, new: NewCommit) -> None:
        api, path = self._client.api, f"{self._client.path}/git"
        # Setting an author or a committer would disable signing.
        fields = {"message": new.message, "tree": new.tree, "parents": new.parents}
        commit = str(api.request("POST", f"{path}/commits", json=fields, repeatable=True).json()["sha"])
        if new.starts_branch:
            api.request("POST", f"{path}/refs", json={"ref": f"refs/heads/{new.branch}", "sha": commit})
        else:
            api.request("PATCH", f"{path}/refs/heads/{quote(new.branch)}", json={"sha": commit, "force": False})

    def list_commits(
        self, *, path: str | None = None, until: datetime | None = None, limit: int = 10, branch: str | None = None
    ) -> list[Commit]:
        items = self._client.iter_items(
            "/commits", sha=branch, path=path, until=until and to_iso(until), per_page=limit
        )
        try:
            return [_parse_commit(commit) for commit in islice(items, limit)]
        except ServiceError as error:
            if error.status == 409:  # the repository is empty
                return []
            raise

    def list_deploys(self, limit: int = 10) -> list[Deploy]:
        return list_successful_deploys(self._client)[:limit]

    def list_merged_pull_requests(self, limit: int = 10) -> list[PullRequest]:
        closed = self._client.iter_items("/pulls", state="closed", sort="updated", direction="desc")
        return select_latest_merged(map(_parse_pull_request, closed), limit)

    def contains_commit(self, release: str, commit: str) -> bool:
        path = f"{self._client.path}/compare/{quote(commit, safe='')}...{quote(release, safe='')}"
        response = self._client.api.request("GET", path, params={"per_page": 1}, allow=(404, 422))
        return response.status == 200 and response.json()["status"] in ("ahead", "identical")

    def list_pull_requests(self, branch: str | None = None) -> list[PullRequest]:
        if branch:
            owner = self._client.current_name.partition("/")[0]
            items = self._client.iter_items("/pulls", state="all", head=f"{owner}:{branch}")
        else:
            items = self._client.iter_items("/pulls", state="open")
        return [_parse_pull_request(payload) for payload in items if not _is_from_fork(payload)]

    def get_pull_request(self, pull_request_id: str) -> PullRequest | None:
        payload = self._client.find_resource(f"/pulls/{parse_id_number(pull_request_id)}")
        if payload is None or _is_from_fork(payload):
            return None
        return _parse_pull_request(payload)

    def get_branch_head(self, branch: str) -> str | None:
        ref = self._client.find_resource(f"/git/ref/{quote(f'heads/{branch}')}")
        return str(ref["object"]["sha"]) if ref else None

    def open_pull_request(self, new: NewPullRequest) -> PullRequest:
        try:
            pull_request = self._create_pull_request(new, new.title, draft=new.draft)
        except ServiceError as error:
            if not (new.draft and error.status == 422 and "draft" in error.detail.lower()):
                raise
            pull_request = self._create_pull_request(new, DRAFT_PREFIX + new.title, draft=False)
        if new.labels:
            with suppress(TriageError):  # the pull request exists, and matters more than its labels
                api, path = self._client.api, f"{self._client.path}/issues/{parse_id_number(pull_request.id)}/labels"
                self._retry_until_visible(
                    lambda: api.request("POST", path, json={"labels": new.labels}, repeatable=True)
                )
        return pull_request

    def get_auto_merge_blocker(self) -> str | None:
        if self._client.login != JOB_ACCOUNT:
            return None
        return (
            "GitHub starts no workflow for a merge by the job's own token: "
            "set bot-token to an App or personal access token, or set review-mode to review."
        )

    def enable_auto_merge(self, pull_request: PullRequest) -> None:
        client = self._client
        node_id = client.api.get(f"{client.path}/pulls/{parse_id_number(pull_request.id)}")["node_id"]
        method = next((method for allowed, method in MERGE_METHODS.items() if client.details.get(allowed)), "SQUASH")
        try:
            self._retry_until_visible(lambda: client.run_graphql(AUTO_MERGE_MUTATION, id=node_id, method=method))
        except ServiceError as error:
            raise ServiceError(
                f"Auto-merge could not be turned on for {pull_request.id} ({error.detail or error}): it needs "
                '"Allow auto-merge" in the repository\'s settings, and a required check on the base branch.'
            ) from error

    def get_file_url(self, commit: str, path: str, line: int | None = None) -> str:
        return f"{self._url}/blob/{commit}/{quote(path)}" + (f"#L{line}" if line else "")

    def get_commit_url(self, commit: str) -> str:
        return f"{self._url}/commit/{commit}"

    def _get_bot_id(self, login: str) -> int | None:
        response = self._client.api.request("GET", f"/users/{quote(login)}", allow=UNAVAILABLE_STATUSES)
        return int(response.json()["id"]) if response.status == 200 else None

    def _retry_until_visible(self, send_request: Callable[[], object]) -> None:
        """Call `send_request`, retrying while a new pull request has not propagated within GitHub."""
        for _ in iter_attempts(self._client.api.deadline, *NEW_PR_RETRY_DELAYS):
            try:
                send_request()
                return
            except ServiceError as error:
                if "Could not resolve to a node" not in error.detail:
                    raise
                last_error = error
        raise last_error

    def _create_pull_request(self, new: NewPullRequest, title: str, *, draft: bool) -> PullRequest:
        repository = self._client.writer
        try:
            with guard_write_response("GitHub"):
                created = repository.create_pull(
                    new.base, new.branch, title=shorten(title, 256), body=new.body, draft=draft
                )
                return _parse_pull_request(created.raw_data)
        except ServiceError as error:
            if error.status != 403 or ACTIONS_REJECTION not in error.detail:
                raise
            raise ServiceError(
                f"GitHub does not let Actions open pull requests here: turn on {ACTIONS_SETTING}, or set bot-token. "
                f"The fix is pushed: {self._url}/compare/{quote(new.base)}...{quote(new.branch)}",
                error.status,
                error.detail,
            ) from error


def _parse_commit(payload: Json) -> Commit:
    commit = payload["commit"]
    subject = commit["message"].partition("\n")[0]
    return Commit(payload["sha"], subject, from_iso(commit["committer"]["date"]), commit["author"]["name"])


def _is_from_fork(payload: Json) -> bool:
    """Return whether the PR `payload` is from a fork. A deleted fork's `repo` is null."""
    head, base = payload["head"].get("repo", {}), payload.get("base", {}).get("repo", {})
    if head is None:
        return True
    return "id" in head and "id" in base and head["id"] != base["id"]


def _parse_pull_request(payload: Json) -> PullRequest:
    return PullRequest(
        f"#{payload['number']}",
        payload["html_url"],
        payload["title"],
        payload["head"]["ref"],
        "merged" if payload.get("merged_at") else payload["state"],
        draft=payload.get("draft", False) or payload["title"].startswith(DRAFT_PREFIX),
        merged_at=parse_optional_time(payload.get("merged_at")),
        body=payload.get("body") or "",
        # Before the merge, this field is a test merge commit.
        merge_commit=payload.get("merge_commit_sha") if payload.get("merged_at") else None,
        base=payload.get("base", {}).get("ref", ""),
        head=payload["head"].get("sha", ""),
        author=parse_author(payload.get("user")),
        updated_at=parse_optional_time(payload.get("updated_at")),
        conflicts=None if payload.get("mergeable") is None else not payload["mergeable"],
        auto_merge=bool(payload.get("auto_merge")),
    )
