"""Shared state of the fake trackers and code hosts: tickets as plain data, user actions, and a git repository.

A fake renders this data in its vendor's format. Authors are "us" (the token's account), "person" and "maintainer"
(write access), "reader" (read access only, or not in the team), "bot" and "stranger".
"""

import os
import re
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

from tests.fakes.server import FakeService, Response, route


def format_now(offset_seconds=0):
    return (datetime.now(UTC) + timedelta(seconds=offset_seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def has_phrases(text, phrases):
    return all(phrase.lower() in text.lower() for phrase in phrases)


class FakeTracker(FakeService):
    """`issues`, `comments` and `pull_requests` are lists of dicts. An `issue` argument is such a dict, a number or an
    ID.
    """

    prefix = "#"

    def __init__(self):
        super().__init__()
        self.issues, self.comments, self.pull_requests = [], [], []
        self.removed_issues = {}  # by number: the issues that were deleted or transferred
        self.public = False
        self.read_only = False
        self.search_lags = False  # if set, search omits new issues until `refresh_search_index`
        self._last_number = self._last_comment = 0

    def add_issue(self, title="A person's report", body="", *, author="person", labels=(), **extra_fields):
        with self.lock:
            self._last_number += 1
            number, time = self._last_number, format_now()
            issue = {"number": number, "id": f"{self.prefix}{number}", "title": title, "body": body, "author": author}
            issue |= {"labels": list(labels), "state": "open", "state_reason": None, "fix_commit": None}
            issue |= {"locked": False, "indexed": not self.search_lags, "assignees": [], "closed_by": None}
            self.issues.append(issue | {"created_at": time, "updated_at": time, "closed_at": None} | extra_fields)
            return self.issues[-1]

    def add_comment(self, issue, body, *, author="person"):
        with self.lock:
            self.comments.append(self._build_comment(body, author) | {"issue": self.edit(issue)["number"]})
            return self.comments[-1]

    def edit_comment(self, comment, body):
        """Edit a comment, review or inline comment. The edit is timestamped a few seconds later, like a user's."""
        comment.update(body=body, updated_at=format_now(5), edited=True)
        if self.find_issue(comment.get("issue", 0)):
            self.edit(comment["issue"])

    def find_issue(self, issue):
        """Return the data of `issue`, or None if it does not exist."""
        number = issue["number"] if isinstance(issue, dict) else int(re.search(r"\d+$", str(issue))[0])
        return next((item for item in reversed(self.issues) if item["number"] == number), None)

    def get_issue_comments(self, issue):
        number = self.find_issue(issue)["number"]
        return [comment for comment in self.comments if comment["issue"] == number]

    def edit(self, issue, **fields):
        stored_issue = self.find_issue(issue)
        stored_issue.update({"updated_at": format_now()} | fields)
        return stored_issue

    def close(self, issue, reason="completed", *, fix_commit=None, by="person"):
        """Close `issue`. `reason` may be "not_planned" or "duplicate". With `fix_commit`, a merged pull request closed
        it.
        """
        self.edit(
            issue, state="closed", state_reason=reason, closed_at=format_now(), fix_commit=fix_commit, closed_by=by
        )

    def close_as_duplicate(self, issue, original):
        """Close `issue` with a link to `original`. `close(issue, "duplicate")` records no readable original."""
        self.edit(issue, duplicate_of=self.find_issue(original))
        self.close(issue, "duplicate")

    def close_as_stale(self, issue):
        """Close `issue` as a stale bot, an automation rule or the service itself does."""
        self.close(issue, "not_planned", by="bot")

    def reopen(self, issue):
        self.edit(issue, state="open", state_reason="reopened", closed_at=None, fix_commit=None)

    def set_title(self, issue, title):
        self.edit(issue, title=title)

    def lock_issue(self, issue):
        self.edit(issue, locked=True)

    def delete(self, issue, *, moved=False):
        stored_issue = self.find_issue(issue)
        self.issues.remove(stored_issue)
        self.comments[:] = [comment for comment in self.comments if comment["issue"] != stored_issue["number"]]
        self.removed_issues[stored_issue["number"]] = stored_issue | {"moved": moved}

    def transfer(self, issue):
        self.delete(issue, moved=True)

    def refresh_search_index(self):
        self.search_lags = False
        for issue in self.issues:
            issue["indexed"] = True

    def search_indexed_issues(self, phrases):
        matches = [
            item for item in self.issues if item["indexed"] and has_phrases(f"{item['title']} {item['body']}", phrases)
        ]
        return matches[::-1]

    def _build_comment(self, body, author):
        time = format_now()
        return {"id": self._allocate_id(), "body": body, "author": author, "created_at": time, "updated_at": time}

    def _allocate_id(self):
        with self.lock:
            self._last_comment += 1
            return self._last_comment

    @property
    def writes(self):
        return [request for request in self.requests if self.is_write(request)]

    def is_write(self, request):
        return request.method != "GET"


class Storage(FakeService):
    """The separate host that serves job logs."""

    text = ""

    @route("GET", "/log")
    def get_log(self, request):
        assert request.query == {"signature": "ok"}
        assert not request.headers.keys() & {"authorization", "private-token"}, "the token was sent to another host"
        return self.text


class FakeHost(FakeTracker):
    """With `git`, a bare repository's path, history and files come from it, and a branch must be pushed for its PR."""

    def __init__(self, git=None):
        super().__init__()
        self.git = git
        self.default_branch = "main"
        self.deploys = []
        self.reviews, self.inline_comments, self.checks = [], [], []
        self.signed = set()  # commits
        self.storage = None
        self._conflicts = {}  # by commit pair; None after the first request

    def __exit__(self, *details):
        if self.storage:
            self.storage.__exit__(*details)
        super().__exit__(*details)

    def add_pull_request(
        self, branch, title="A change", *, body="", base="main", draft=False, fork=False, labels=(), author="us"
    ):
        with self.lock:
            self._last_number += 1
            pull_request = {"number": self._last_number, "title": title, "body": body, "branch": branch, "base": base}
            pull_request |= {"state": "open", "draft": draft, "fork": fork, "labels": list(labels), "auto_merge": False}
            pull_request |= {"author": author, "assignees": [], "reviewers": [], "closed_by": None}
            self.pull_requests.append(
                pull_request
                | {"created_at": format_now(), "updated_at": format_now(), "merged_at": None, "merge_commit": None}
            )
            return self.pull_requests[-1]

    def find_pull_request(self, pull_request):
        number = pull_request["number"] if isinstance(pull_request, dict) else int(str(pull_request).lstrip("#!"))
        return next((item for item in self.pull_requests if item["number"] == number), None)

    def close_pull_request(self, pull_request, *, by="person"):
        self.edit_pull_request(pull_request, state="closed", closed_by=by)

    def merge(self, pull_request, commit=None):
        """Mark the pull request as merged and close the open issues that it fixes. No branch moves."""
        stored_pr = self.find_pull_request(pull_request)
        commit = commit or self.resolve_commit(stored_pr["branch"]) or "f" * 40
        stored_pr.update(state="merged", merged_at=format_now(), updated_at=format_now(), merge_commit=commit)
        for number in re.findall(r"(?i)\b(?:fixes|closes|resolves) #(\d+)", stored_pr["body"]):
            if (issue := self.find_issue(number)) and issue["state"] == "open":
                self.close(number, fix_commit=commit)
        return commit

    def squash_merge(self, pull_request, *, delete_branch=True):
        """Squash-merge into the base branch of the repository, as a user does, and return the new commit."""
        stored_pr = self.find_pull_request(pull_request)
        base, stored_pr["head"] = self.resolve_commit(stored_pr["base"]), self.resolve_commit(stored_pr["branch"])
        tree = self.run_git("merge-tree", "--write-tree", base, stored_pr["head"])
        assert tree, "a pull request with a conflict cannot be merged"
        message = f"{stored_pr['title']} (#{stored_pr['number']})"
        commit = self.run_git("commit-tree", tree.strip(), "-p", base, "-m", message).strip()
        self.run_git("update-ref", f"refs/heads/{stored_pr['base']}", commit)
        if delete_branch:
            self.run_git("update-ref", "-d", f"refs/heads/{stored_pr['branch']}")
        return self.merge(stored_pr, commit)

    def get_head_commit(self, pull_request):
        """Return the pull request's head commit, which a host keeps after the branch is deleted."""
        return pull_request.get("head") or self.get_branch_head(pull_request["branch"]) or "a" * 40

    def get_branch_head(self, branch):
        """Return the commit of `branch`. Read the loose ref file if it exists, since a list response needs many."""
        if not self.git:
            return ""
        ref = Path(self.git, "refs", "heads", branch)
        if ref.is_file():
            return ref.read_text().strip()
        return self.resolve_commit(f"refs/heads/{branch}") if Path(self.git, "packed-refs").exists() else ""

    def edit_comment(self, comment, body):
        super().edit_comment(comment, body)
        if pull_request := self.find_pull_request(comment.get("pull") or comment["issue"]):
            self.edit_pull_request(pull_request)

    def edit_pull_request(self, pull_request, **fields):
        stored_pr = self.find_pull_request(pull_request)
        stored_pr.update({"updated_at": format_now()} | fields)
        return stored_pr

    def add_pull_request_comment(self, pull_request, body, *, author="person"):
        self.comments.append(
            self._build_comment(body, author) | {"issue": self.edit_pull_request(pull_request)["number"]}
        )
        return self.comments[-1]

    def get_pull_request_comments(self, pull_request):
        return [
            comment for comment in self.comments if comment["issue"] == self.find_pull_request(pull_request)["number"]
        ]

    def add_review(self, pull_request, verdict="changes_requested", body="", *, inline=(), author="person"):
        """Add a review. `verdict` may be "approved", "commented" or "pending". `inline` lists (path, line, text)."""
        parent = {"pull": self.edit_pull_request(pull_request)["number"]}
        comments = [self._build_comment(text, author) | {"path": path, "line": line} for path, line, text in inline]
        review = self._build_comment(body, author) | parent | {"verdict": verdict, "verdict_id": self._allocate_id()}
        for comment in comments:
            self.inline_comments.append(comment | parent | {"review": review["id"], "thread": comment["id"]})
        self.reviews.append(review)
        return review

    def reply_in_thread(self, comment, body, *, author="person"):
        self.add_review(comment["pull"], "commented", inline=[(comment["path"], comment["line"], body)], author=author)
        self.inline_comments[-1]["thread"] = comment["thread"]
        return self.inline_comments[-1]

    def push(self, branch, files, message="A person's change", *, start=None):
        """Add a user's commit to `branch`, branching from `start` if given. A None in `files` deletes that file."""
        parent = self.resolve_commit(start or f"refs/heads/{branch}")
        with TemporaryDirectory() as directory:
            git_env = {"GIT_INDEX_FILE": f"{directory}/index", "GIT_WORK_TREE": f"{directory}/files"}
            Path(directory, "files").mkdir()
            for name, text in files.items():
                if text is not None:
                    Path(directory, "files", name).parent.mkdir(parents=True, exist_ok=True)
                    Path(directory, "files", name).write_text(text)
            self.run_git("read-tree", parent, **git_env)
            self.run_git("update-index", "--add", "--remove", "--", *files, **git_env)
            tree = self.run_git("write-tree", **git_env).strip()
        commit = self.run_git("commit-tree", tree, "-p", parent, "-m", message).strip()
        self.run_git("update-ref", f"refs/heads/{branch}", commit)
        for pull_request in self.pull_requests:
            if pull_request["branch"] == branch:
                self.edit_pull_request(pull_request)
        return commit

    def make_conflict(self, pull_request):
        """Overwrite, on the base branch, the first file that the pull request changes."""
        stored_pr = self.find_pull_request(pull_request)
        path = self.run_git("diff", "--name-only", f"{stored_pr['base']}...{stored_pr['branch']}").splitlines()[0]
        return self.push(stored_pr["base"], {path: "rewritten on the base\n"})

    def has_conflicts(self, pull_request):
        """Return whether the branches conflict; None on the first call, since a host computes it in the background."""
        commits = self.get_branch_head(pull_request["base"]), self.get_branch_head(pull_request["branch"])
        if commits not in self._conflicts:
            self._conflicts[commits] = None
        elif self._conflicts[commits] is None:
            self._conflicts[commits] = all(commits) and self.run_git("merge-tree", "--write-tree", *commits) is None
        return self._conflicts[commits]

    def get_pull_request_commits(self, pull_request):
        """Return the commits of the pull request, oldest first."""
        stored_pr, names = (
            self.find_pull_request(pull_request),
            ("sha", "subject", "committer", "author_email", "committer_email", "message"),
        )
        revision_range = f"{stored_pr['base']}..{self.get_head_commit(stored_pr)}"
        log = (
            self.run_git("log", "-z", "--reverse", "--format=%H%x01%s%x01%cn%x01%ae%x01%ce%x01%B", revision_range) or ""
        )
        return [dict(zip(names, record.split("\1"), strict=True)) for record in log.split("\0") if record]

    def set_check(self, branch, state, name="tests", log="", *, external=False):
        """Set a check on the head of `branch`. `state` is a `CheckState`; a `log` of None has expired.

        An `external` check belongs to another CI service, and has only `log` as its description.
        """
        commit = self.get_branch_head(branch) or "a" * 40
        self.checks[:] = [item for item in self.checks if (item["commit"], item["name"]) != (commit, name)]
        check = {"id": self._allocate_id(), "commit": commit, "name": name, "state": state, "log": log}
        self.checks.append(check | {"external": external})
        return self.checks[-1]

    def fail_check(self, branch, log, name="tests"):
        return self.set_check(branch, "failed", name, log)

    def get_checks(self, commit):
        return [check for check in self.checks if check["commit"] == commit]

    def require_signatures(self):
        """Reject every later git push to a branch, since its commits are unsigned."""
        hook = Path(self.git, "hooks", "update")
        hook.parent.mkdir(exist_ok=True)
        message = "- Commits must have verified signatures."
        hook.write_text(f'#!/bin/sh\ncase "$1" in refs/heads/*) echo "{message}"; exit 1;; esac\n')
        hook.chmod(0o755)

    def redirect_to_storage(self, text):
        self.storage = self.storage or Storage().__enter__()
        self.storage.text = text
        return Response("", 302, {"location": f"{self.storage.url}/log?signature=ok"})

    def add_deploy(self, sha, environment="production", **fields):
        """Add a deployment. On GitHub, `statuses` lists (state, time) pairs; the default is an immediate success."""
        timestamps = dict.fromkeys(("created_at", "updated_at"), format_now())
        self.deploys.insert(0, {"sha": sha, "environment": environment} | timestamps | fields)

    def run_git(self, *args, **env):
        """Run git and return its stdout, or None if it failed or there is no repository."""
        if not self.git:
            return None
        identity = ["-c", "user.name=person", "-c", "user.email=person@example.com"]
        command = ["git", *identity, "--git-dir", str(self.git), *args]
        process = subprocess.run(
            command, cwd=env.get("GIT_WORK_TREE"), env=os.environ | env, capture_output=True, text=True
        )
        return process.stdout if process.returncode == 0 else None

    def resolve_commit(self, name):
        return (self.run_git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}") or "").strip()

    def read_git_log(self, ref=None, path=None, until=None):
        """Return (sha, author, time, subject) for each commit."""
        limits = [*([f"--until={until}"] if until else []), ref or self.default_branch, "--", *filter(None, [path])]
        return [
            line.split("\0")
            for line in (self.run_git("log", "--format=%H%x00%an%x00%cI%x00%s", *limits) or "").splitlines()
        ]

    def get_pull_request_rejection(self, branch, base):
        if branch == base or (self.git and not (self.resolve_commit(branch) and self.resolve_commit(base))):
            return "invalid"
        exists = any(
            item["branch"] == branch and item["state"] == "open" and not item["fork"] for item in self.pull_requests
        )
        return "exists" if exists else None

    def paginate(self, request, items, render):
        size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
        next_url = f"{self.url}{request.path}?{urlencode(request.query | {'page': page + 1})}"
        headers = {"link": f'<{next_url}>; rel="next"'} if page * size < len(items) else {}
        return Response([render(item) for item in items[(page - 1) * size : page * size]], headers=headers)
