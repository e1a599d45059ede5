"""Operations on an open GitLab merge request."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

from triage.domain.reviews import Check, Discussion, InlineComment, PullRequestCommit, Review, ReviewState
from triage.domain.tickets import Author, Comment, PullRequest
from triage.domain.tools import Json
from triage.git.trailers import is_sweny_committer
from triage.skills.trackers.gitlab.checks import list_checks
from triage.skills.trackers.gitlab.client import GitLabClient
from triage.skills.trackers.gitlab.edits import find_unedited_note_ids
from triage.skills.trackers.gitlab.members import GitLabMembers, parse_author, parse_created_comment
from triage.skills.trackers.responses import fetch_job_log, guard_write_response, translate_method_errors
from triage.skills.trackers.text import parse_id_number

DRAFT_PREFIX = "Draft: "
_DRAFT_TITLE = re.compile(r"^(?:\s*(?:draft:|\[draft\]|\(draft\)))+\s*", re.IGNORECASE)

# GitLab has no review object: it records a review state as a system note with one of these texts.
_REVIEW_STATES: dict[str, ReviewState] = {
    "requested changes": "changes_requested",
    "approved this merge request": "approved",
}


@translate_method_errors("GitLab")
class GitLabReviews:
    def __init__(self, client: GitLabClient, members: GitLabMembers) -> None:
        self._client = client
        self._members = members

    def is_opened_by_bot(self, pull_request: PullRequest) -> bool:
        return pull_request.author.id == str(self._client.account_id)

    def can_run_commands(self, author: Author) -> bool:
        return self._members.can_write(author)

    def get_closer(self, pull_request: PullRequest) -> Author:
        return parse_author(self._client.api.get(self._client.path + _get_api_path(pull_request))["closed_by"])

    def get_discussion(self, pull_request: PullRequest) -> Discussion:
        """Fetch the discussion. Each review includes the inline comments that its author wrote before it."""
        threads = self._client.iter_items(f"{_get_api_path(pull_request)}/discussions")
        notes = [(note, thread["id"]) for thread in threads for note in thread["notes"]]
        unedited_ids = find_unedited_note_ids(self._client, [note for note, _ in notes if not note["system"]])
        comments, reviews = [], []
        pending_inline: dict[str, list[InlineComment]] = defaultdict(list)  # by author
        for note, thread in sorted(notes, key=lambda pair: pair[0]["id"]):
            if note["system"] and note["body"] not in _REVIEW_STATES:
                continue
            comment = self._members.parse_comment(note, pull_request.id, pull_request.url, unedited_ids)
            if note["system"]:
                inline = tuple(pending_inline.pop(comment.author.id, ()))
                reviews.append(Review(replace(comment, body="", edited=False), _REVIEW_STATES[note["body"]], inline))
            elif note.get("position"):
                pending_inline[comment.author.id].append(_parse_inline_comment(comment, note["position"], thread))
            else:
                comments.append(comment)
        reviews += [_wrap_in_review(item) for inline_comments in pending_inline.values() for item in inline_comments]
        return Discussion(comments, sorted(reviews, key=lambda review: review.summary.created_at))

    def list_commits(self, pull_request: PullRequest) -> list[PullRequestCommit]:
        newest_first = list(self._client.iter_items(f"{_get_api_path(pull_request)}/commits"))
        return [_parse_commit(payload) for payload in reversed(newest_first)]

    def list_checks(self, pull_request: PullRequest, *, detailed: bool = True) -> list[Check]:
        """List the head pipeline's checks. Child pipelines cost more requests, so polling skips them."""
        pipeline = self._client.api.get(self._client.path + _get_api_path(pull_request))["head_pipeline"]
        if pipeline is None:
            return []
        is_merge_pipeline = pipeline["ref"].endswith(
            (f"/{parse_id_number(pull_request.id)}/merge", f"/{parse_id_number(pull_request.id)}/train")
        )
        if pipeline["sha"] != pull_request.head and not is_merge_pipeline:
            return []  # the pipeline of the latest push does not exist yet
        return list_checks(self._client, pipeline["sha"], expand_triggers=detailed, pipeline_id=pipeline["id"])

    def list_base_checks(self, pull_request: PullRequest) -> list[Check]:
        branch = self._client.api.get(f"{self._client.path}/repository/branches/{quote(pull_request.base, safe='')}")
        return list_checks(self._client, branch["commit"]["id"], expand_triggers=True, ref=pull_request.base)

    def probe_checks(self) -> str:
        """Verify that jobs can be listed, which also grants access to their logs."""
        self._client.api.get(f"{self._client.path}/jobs", per_page=1)
        return "pipelines and job logs"

    def get_job_log(self, check: Check) -> str:
        return fetch_job_log(self._client.api, f"{self._client.path}/jobs/{check.job}/trace", check)

    def post_reply(self, pull_request: PullRequest, body: str, thread: str | None = None) -> Comment:
        thread_path = f"/discussions/{thread}" if thread else ""
        with guard_write_response("GitLab"):
            return parse_created_comment(
                self._client.send_write("POST", f"{_get_api_path(pull_request)}{thread_path}/notes", body=body),
                pull_request.id,
                pull_request.url,
            )

    def update_body(self, pull_request: PullRequest, body: str) -> None:
        self._client.send_write("PUT", _get_api_path(pull_request), description=body)

    def close(self, pull_request: PullRequest) -> None:
        self._client.send_write("PUT", _get_api_path(pull_request), state_event="close")

    def set_draft(self, pull_request: PullRequest, draft: bool) -> None:
        """Set the title's draft prefix. Fetch the title first, to preserve a user's edit."""
        current = self._client.api.get(self._client.path + _get_api_path(pull_request))
        if current["draft"] != draft:
            title = DRAFT_PREFIX + current["title"] if draft else _DRAFT_TITLE.sub("", current["title"])
            self._client.send_write("PUT", _get_api_path(pull_request), title=title)

    def cancel_auto_merge(self, pull_request: PullRequest) -> None:
        self._client.send_write("POST", f"{_get_api_path(pull_request)}/cancel_merge_when_pipeline_succeeds")

    def request_reviewers(self, pull_request: PullRequest, names: Sequence[str]) -> list[str]:
        return self._members.add_users(_get_api_path(pull_request), "reviewer", names)

    def assign(self, pull_request: PullRequest, names: Sequence[str]) -> list[str]:
        return self._members.add_users(_get_api_path(pull_request), "assignee", names)


def _get_api_path(pull_request: PullRequest) -> str:
    return f"/merge_requests/{parse_id_number(pull_request.id)}"


def _parse_commit(payload: Json) -> PullRequestCommit:
    committer = payload["committer_name"]
    is_bot_authored = is_sweny_committer(committer, payload["message"])
    return PullRequestCommit(
        payload["id"], payload["title"], committer, is_bot_authored=is_bot_authored, message=payload["message"]
    )


def _parse_inline_comment(comment: Comment, position: Json, thread: str) -> InlineComment:
    line = position.get("new_line") or position.get("old_line")
    return InlineComment(comment, position["new_path"] or position["old_path"], line, thread)


def _wrap_in_review(inline: InlineComment) -> Review:
    summary = replace(inline.comment, id=f"review-{inline.comment.id}", body="", is_bot_authored=False, edited=False)
    return Review(summary, "commented", (inline,))
