"""Operations on an open GitHub pull request."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any
from urllib.parse import quote

from triage.domain.reviews import Check, Discussion, InlineComment, PullRequestCommit, Review, ReviewState
from triage.domain.tickets import Author, Comment, PullRequest
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.git.trailers import is_sweny_committer
from triage.skills.trackers.github import checks
from triage.skills.trackers.github.authors import GitHubAuthors, parse_author, parse_created_comment
from triage.skills.trackers.github.client import GitHubClient
from triage.skills.trackers.github.edits import is_edited, load_edit_times
from triage.skills.trackers.responses import fetch_job_log, guard_write_response, translate_method_errors
from triage.skills.trackers.text import parse_id_number

DRAFT_PREFIX = "[Draft] "  # title prefix for plans without draft PRs

MARK_READY = "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId } }"
MARK_DRAFT = "mutation($id: ID!) { convertPullRequestToDraft(input: {pullRequestId: $id}) { clientMutationId } }"
CANCEL_AUTO_MERGE = """mutation($id: ID!) {
  disablePullRequestAutoMerge(input: {pullRequestId: $id}) { clientMutationId }
}"""

_REVIEW_STATES: dict[str, ReviewState] = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes_requested",
    "COMMENTED": "commented",
    "DISMISSED": "dismissed",
}


@translate_method_errors("GitHub")
class GitHubReviews:
    def __init__(self, client: GitHubClient, ci_client: GitHubClient, authors: GitHubAuthors) -> None:
        """Pass the job's token, if any, in `ci_client`: a fine-grained personal token cannot read checks."""
        self._client = client
        self._ci_client = ci_client
        self._authors = authors

    def is_opened_by_bot(self, pull_request: PullRequest) -> bool:
        return self._authors.is_own_account(pull_request.author.id)

    def can_run_commands(self, author: Author) -> bool:
        return self._authors.can_write(author)

    def get_closer(self, pull_request: PullRequest) -> Author:
        """Return the account that closed the PR, which only the issues endpoint reports."""
        return parse_author(
            self._client.api.get(f"{self._client.path}/issues/{parse_id_number(pull_request.id)}").get("closed_by")
        )

    def get_discussion(self, pull_request: PullRequest) -> Discussion:
        number = parse_id_number(pull_request.id)
        comments = list(self._client.iter_items(f"/issues/{number}/comments"))
        # Skip pending reviews, which are not submitted yet.
        submitted = [
            item for item in self._client.iter_items(f"/pulls/{number}/reviews") if item["state"] in _REVIEW_STATES
        ]
        inline = defaultdict(list)
        if submitted:
            for item in self._client.iter_items(f"/pulls/{number}/comments"):
                inline[item["pull_request_review_id"]].append(item)
        load_edit_times(self._client, chain(comments, submitted, *inline.values()))
        return Discussion(
            [self._authors.parse_comment(comment, pull_request.id) for comment in comments],
            [self._parse_review(review, inline[review["id"]], pull_request.id) for review in submitted],
        )

    def list_commits(self, pull_request: PullRequest) -> list[PullRequestCommit]:
        return [
            self._parse_commit(payload)
            for payload in self._client.iter_items(f"/pulls/{parse_id_number(pull_request.id)}/commits")
        ]

    def list_checks(self, pull_request: PullRequest, *, detailed: bool = True) -> list[Check]:
        head_checks = checks.list_ref_checks(self._ci_client, pull_request.head)
        if detailed:
            return checks.apply_workflow_runs(head_checks, self._ci_client, pull_request.head)
        return head_checks

    def list_base_checks(self, pull_request: PullRequest) -> list[Check]:
        ref = quote(f"heads/{pull_request.base}")
        base_checks = checks.list_ref_checks(self._ci_client, ref)
        if not any(check.state == "failed" and check.job for check in base_checks):
            return base_checks
        commit = self._client.api.get(f"{self._client.path}/git/ref/{ref}")["object"]["sha"]
        return checks.apply_workflow_runs(base_checks, self._ci_client, commit)

    def probe_checks(self) -> str:
        return checks.probe_ci_access(self._ci_client)

    def get_job_log(self, check: Check) -> str:
        api = replace(self._ci_client.api, hint="the token needs `actions: read`")
        return fetch_job_log(api, f"{self._client.path}/actions/jobs/{check.job}/logs", check)

    def post_reply(self, pull_request: PullRequest, body: str, thread: str | None = None) -> Comment:
        target = self._client.writer.get_pull(parse_id_number(pull_request.id))
        with guard_write_response("GitHub"):
            if thread is None:
                issue = self._client.writer.get_issue(parse_id_number(pull_request.id))
                return parse_created_comment(issue.create_comment(body).raw_data, pull_request.id)
            comment = parse_created_comment(
                target.create_review_comment_reply(int(thread), body).raw_data, pull_request.id
            )
            return replace(comment, id=f"inline-{comment.id}")

    def update_body(self, pull_request: PullRequest, body: str) -> None:
        self._edit_pull_request(pull_request, body=body)

    def close(self, pull_request: PullRequest) -> None:
        self._edit_pull_request(pull_request, state="closed")

    def set_draft(self, pull_request: PullRequest, draft: bool) -> None:
        current = self._client.api.get(f"{self._client.path}/pulls/{parse_id_number(pull_request.id)}")
        has_draft_prefix = current["title"].startswith(DRAFT_PREFIX)
        if draft and not (current.get("draft") or has_draft_prefix):
            self._mark_draft(pull_request, current)
        if not draft and has_draft_prefix:
            self._edit_pull_request(pull_request, title=current["title"].removeprefix(DRAFT_PREFIX))
        if not draft and current.get("draft"):
            self._client.run_graphql(MARK_READY, id=current["node_id"])

    def cancel_auto_merge(self, pull_request: PullRequest) -> None:
        current = self._client.api.get(f"{self._client.path}/pulls/{parse_id_number(pull_request.id)}")
        self._client.run_graphql(CANCEL_AUTO_MERGE, id=current["node_id"])

    def request_reviewers(self, pull_request: PullRequest, names: Sequence[str]) -> list[str]:
        """Request each reviewer separately, since one rejected name fails the entire request."""
        return [name for name in names if name.startswith("@") and self._request_review(pull_request, name[1:])]

    def assign(self, pull_request: PullRequest, names: Sequence[str]) -> list[str]:
        return self._client.add_assignees(parse_id_number(pull_request.id), names)

    def _edit_pull_request(self, pull_request: PullRequest, **fields: Any) -> None:
        self._client.writer.get_pull(parse_id_number(pull_request.id)).edit(**fields)

    def _mark_draft(self, pull_request: PullRequest, current: Json) -> None:
        try:
            self._client.run_graphql(MARK_DRAFT, id=current["node_id"])
        except ServiceError as error:
            if "not supported" not in error.detail:
                raise
            self._edit_pull_request(pull_request, title=DRAFT_PREFIX + current["title"])

    def _request_review(self, pull_request: PullRequest, name: str) -> bool:
        """Request one review. Return False on 422: the author, a user without access, or a team with a job token."""
        organization, _, team = name.lower().partition("/")
        if team and organization != self._client.owner_and_name["owner"].lower():
            return False
        request_body = {"team_reviewers": [team]} if team else {"reviewers": [name]}
        path = f"{self._client.path}/pulls/{parse_id_number(pull_request.id)}/requested_reviewers"
        response = self._client.api.request("POST", path, json=request_body, repeatable=True, allow=(422,))
        if response.status == 422:
            return False
        if team:
            return team in [item["slug"] for item in response.json()["requested_teams"]]
        return name.lower() in [item["login"].lower() for item in response.json()["requested_reviewers"]]

    def _parse_review(self, review: Json, inline: Sequence[Json], pull_request_id: str) -> Review:
        summary = self._authors.parse_comment(review | {"created_at": review["submitted_at"]}, pull_request_id)
        summary = replace(summary, id=f"review-{summary.id}", edited=is_edited(review, review["submitted_at"]))
        return Review(
            summary,
            _REVIEW_STATES[review["state"]],
            tuple(self._parse_inline_comment(item, review, pull_request_id) for item in inline),
        )

    def _parse_inline_comment(self, payload: Json, review: Json, pull_request_id: str) -> InlineComment:
        comment = self._authors.parse_comment(payload, pull_request_id)
        edited = is_edited(payload, review["submitted_at"])
        return InlineComment(
            replace(comment, id=f"inline-{comment.id}", edited=edited),
            payload["path"],
            payload.get("line") or payload.get("original_line"),  # `line` is null once the code there has changed
            str(payload.get("in_reply_to_id") or payload["id"]),
        )

    def _parse_commit(self, payload: Json) -> PullRequestCommit:
        commit, author = payload["commit"], parse_author(payload.get("author"))
        committer = commit["committer"]["name"]
        # GitHub commits what it signs
        is_api_commit = parse_author(payload.get("committer")).id in ("web-flow", author.id)
        is_signed_for_bot = is_api_commit and author.bot and self._authors.is_own_account(author.id)
        is_bot_authored = is_signed_for_bot or is_sweny_committer(committer, commit["message"])
        display_name = author.name if is_api_commit and author.name else committer
        return PullRequestCommit(
            payload["sha"], commit["message"].partition("\n")[0], display_name, is_bot_authored, commit["message"]
        )
