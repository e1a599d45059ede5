"""GitLab as the code host."""

from dataclasses import replace
from datetime import datetime
from itertools import islice
from urllib.parse import quote

from triage.domain.clock import from_iso, to_iso
from triage.domain.reviews import CodeOwnersFormat
from triage.domain.text import shorten
from triage.domain.tickets import Commit, Deploy, GitCredential, GitIdentity, NewPullRequest, PullRequest, Repository
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.skills.trackers.gitlab.client import GitLabClient
from triage.skills.trackers.gitlab.members import parse_author
from triage.skills.trackers.gitlab.reviews import DRAFT_PREFIX, GitLabReviews
from triage.skills.trackers.responses import (
    guard_write_response,
    iter_attempts,
    parse_optional_time,
    select_latest_merged,
    translate_method_errors,
)
from triage.skills.trackers.text import parse_id_number

_CONFLICTS = {"can_be_merged": False, "cannot_be_merged": True}  # any other status: not yet computed
PIPELINE_POLL_DELAYS = (1, 2, 4, 8)  # a new merge request's pipeline is created asynchronously


@translate_method_errors("GitLab")
class GitLabCodeHost:
    can_push = True
    code_owners_format = CodeOwnersFormat(
        ("CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS"), has_sections=True, matches_any_depth=True
    )
    signer = None  # its API for commits takes neither a tree nor a second parent

    def __init__(self, client: GitLabClient, credential: GitCredential, reviews: GitLabReviews) -> None:
        self.reviews = reviews
        self._client = client
        self._credential = credential

    def get_repository(self) -> Repository:
        details = self._client.details
        return Repository(details["path_with_namespace"], details["default_branch"], details["visibility"] == "public")

    def get_git_credential(self) -> GitCredential:
        return self._credential

    def get_git_identity(self) -> GitIdentity | None:
        account = self._client.account
        email = account.get("commit_email") or account.get("email")
        return GitIdentity(account["name"], email) if email else None

    def list_commits(
        self, *, path: str | None = None, until: datetime | None = None, limit: int = 10, branch: str | None = None
    ) -> list[Commit]:
        filters = {"ref_name": branch, "path": path, "until": until and to_iso(until), "per_page": limit}
        items = islice(self._client.iter_items("/repository/commits", **filters), limit)
        return [
            Commit(commit["id"], commit["title"], from_iso(commit["committed_date"]), commit["author_name"])
            for commit in items
        ]

    def list_deploys(self, limit: int = 10) -> list[Deploy]:
        items = islice(self._client.iter_items("/deployments", status="success", sort="desc", per_page=limit), limit)
        return sorted(map(_parse_deploy, items), key=lambda deploy: deploy.time, reverse=True)

    def list_merged_pull_requests(self, limit: int = 10) -> list[PullRequest]:
        items = self._client.iter_items("/merge_requests", state="merged", order_by="updated_at")
        return select_latest_merged(map(_parse_pull_request, items), limit)

    def contains_commit(self, release: str, commit: str) -> bool:
        path = f"{self._client.path}/repository/compare"
        response = self._client.api.request("GET", path, params={"from": release, "to": commit}, allow=(404,))
        return response.status == 200 and not response.json()["commits"]

    def list_pull_requests(self, branch: str | None = None) -> list[PullRequest]:
        items = self._client.iter_items("/merge_requests", state="all" if branch else "opened", source_branch=branch)
        return [
            _parse_pull_request(merge_request)
            for merge_request in items
            if merge_request["source_project_id"] == merge_request["target_project_id"]
        ]

    def get_pull_request(self, pull_request_id: str) -> PullRequest | None:
        merge_request = self._client.find_resource(f"/merge_requests/{parse_id_number(pull_request_id)}")
        if merge_request is None or merge_request["source_project_id"] != merge_request["target_project_id"]:
            return None
        return replace(
            _parse_pull_request(merge_request), conflicts=_CONFLICTS.get(merge_request.get("merge_status", ""))
        )

    def get_branch_head(self, branch: str) -> str | None:
        payload = self._client.find_resource(f"/repository/branches/{quote(branch, safe='')}")
        return str(payload["commit"]["id"]) if payload else None

    def open_pull_request(self, new: NewPullRequest) -> PullRequest:
        title = shorten(DRAFT_PREFIX + new.title if new.draft else new.title, 255)
        fields = {"source_branch": new.branch, "target_branch": new.base, "description": new.body, "labels": new.labels}
        with guard_write_response("GitLab"):
            return _parse_pull_request(self._client.send_write("POST", "/merge_requests", title=title, **fields))

    def get_auto_merge_blocker(self) -> None:
        """Return None: a merge by an access token triggers the base branch's pipeline as usual."""

    def enable_auto_merge(self, pull_request: PullRequest) -> None:
        """Enable auto-merge only if a pipeline is running or has passed. Otherwise GitLab would merge immediately."""
        client, path = self._client, f"/merge_requests/{parse_id_number(pull_request.id)}"
        for _ in iter_attempts(client.api.deadline, *PIPELINE_POLL_DELAYS):
            merge_request = client.api.get(client.path + path)
            status = (merge_request.get("head_pipeline") or {}).get("status")
            if status in ("pending", "running", "success"):
                # GitLab before 17.11 supports only the second parameter.
                client.send_write(
                    "PUT", f"{path}/merge", auto_merge=True, merge_when_pipeline_succeeds=True, sha=merge_request["sha"]
                )
                return
        raise ServiceError(f"Auto-merge was not turned on for {pull_request.id}: it has no running or passed pipeline.")

    def get_file_url(self, commit: str, path: str, line: int | None = None) -> str:
        return f"{self._client.details['web_url']}/-/blob/{commit}/{quote(path)}" + (f"#L{line}" if line else "")

    def get_commit_url(self, commit: str) -> str:
        return f"{self._client.details['web_url']}/-/commit/{commit}"


def _parse_pull_request(merge_request: Json) -> PullRequest:
    return PullRequest(
        f"!{merge_request['iid']}",
        merge_request["web_url"],
        merge_request["title"],
        merge_request["source_branch"],
        merge_request["state"] if merge_request["state"] in ("merged", "closed") else "open",
        draft=merge_request["draft"],
        merged_at=parse_optional_time(merge_request["merged_at"]),
        body=merge_request["description"] or "",
        merge_commit=get_merge_commit(merge_request),
        base=merge_request["target_branch"],
        head=merge_request["sha"] or "",
        author=parse_author(merge_request.get("author")),
        updated_at=parse_optional_time(merge_request.get("updated_at")),
        comment_count=merge_request.get("user_notes_count", 0),  # notes change `updated_at` at most once a minute
        auto_merge=bool(merge_request.get("merge_when_pipeline_succeeds")),
    )


def get_merge_commit(merge_request: Json) -> str | None:
    """Return the commit that the merge added to the target branch. For a fast-forward, that is the head."""
    if merge_request["state"] != "merged":
        return None
    return str(merge_request["merge_commit_sha"] or merge_request["squash_commit_sha"] or merge_request["sha"])


def _parse_deploy(deployment: Json) -> Deploy:
    """Parse `deployment`. Its time is the job's end, or `updated_at` if it was reported through the API."""
    job = deployment.get("deployable") or {}
    return Deploy(
        deployment["sha"],
        deployment["environment"]["name"],
        time=from_iso(job.get("finished_at") or deployment["updated_at"]),
        requested_at=from_iso(deployment["created_at"]),
    )
