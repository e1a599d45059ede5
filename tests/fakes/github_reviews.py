"""The fake GitHub's reviews, checks, job logs and signed commits."""

from pathlib import Path
from urllib.parse import unquote

from tests.fakes.github_api import ACCOUNTS, REPO, WRITERS, build_error, route_rest
from tests.fakes.server import Response
from tests.fakes.tracker_state import FakeHost, format_now

CONCLUSIONS = {
    "passed": "success",
    "failed": "failure",
    "cancelled": "cancelled",
    "skipped": "skipped",
    "pending": None,
}
STATUSES = {"passed": "success", "failed": "error", "pending": "pending"}
WORKFLOW_CHECK_TIMEOUT = (
    "Unable to determine if workflow can be created or updated due to timeout; `workflows` scope may be required."
)
WORKFLOW_REJECTION = (
    "refusing to allow a GitHub App to create or update workflow `.github/workflows/ci.yml` "
    "without `workflows` permission"
)
PULL_REQUEST = REPO + r"/pulls/(\d+)"


class GitHubReviews(FakeHost):
    def _render_inline_comment(self, comment):
        return {
            **{name: comment[name] for name in ("id", "body", "path", "created_at", "updated_at")},
            **self._render_user(comment["author"]),
            **({"in_reply_to_id": comment["thread"]} if comment["thread"] != comment["id"] else {}),
            "node_id": f"PRRC_{comment['id']}",
            "pull_request_review_id": comment["review"],
            "line": None if comment.get("outdated") else comment["line"],
            "original_line": comment["line"],
            "html_url": f"{self.server_url}/acme/shop/pull/{comment['pull']}#discussion_r{comment['id']}",
        }

    def _render_review(self, review):
        submitted = {} if review["verdict"] == "pending" else {"submitted_at": review["created_at"]}
        fields = {"id": review["id"], "node_id": f"PRR_{review['id']}", "body": review["body"]}
        return fields | submitted | self._render_user(review["author"]) | {"state": review["verdict"].upper()}

    def add_workflow_run(self, branch, state, *, workflow_id=1, event="pull_request"):
        """Add a run with one job, `tests`. Unlike a re-run, a new run leaves the previous check runs listed."""
        check = {"id": self._allocate_id(), "commit": self.get_branch_head(branch), "name": "tests", "state": state}
        self.checks.append(check | {"log": "", "external": False, "workflow_id": workflow_id, "event": event})
        return self.checks[-1]

    def reject_pushes(self, message, *, times):
        """Reject the next `times` pushes with `message`."""
        Path(self.git, "rejections").write_text("")
        self._write_pre_receive_hook(f'[ "$(wc -l < rejections)" -lt {times} ] && echo >> rejections', message)

    def reject_workflow_changes(self):
        """Reject a commit whose workflow files differ from its first parent's, as for a token without `workflows`."""
        condition = 'read old new ref; git diff --name-only "$new^" "$new" 2>/dev/null | grep -q ^.github/workflows/'
        self._write_pre_receive_hook(condition, WORKFLOW_REJECTION)

    def _write_pre_receive_hook(self, reject_condition, message):
        hook = Path(self.git, "hooks", "pre-receive")
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(f"#!/bin/sh\nif {reject_condition}; then echo '{message}'; exit 1; fi\n")
        hook.chmod(0o755)

    def _resolve_ref(self, ref):
        return self.get_branch_head(unquote(ref).removeprefix("heads/")) or ref

    @route_rest("PATCH", PULL_REQUEST)
    def update_pull_request(self, request, number):
        assert request.json.keys() <= {"body", "title", "state"}
        self.edit_pull_request(number, **request.json)
        if request.json.get("state") == "closed":
            self.close_pull_request(number, by=self._get_sender(request))
        return self._render_pull_request(self.find_pull_request(number))

    @route_rest("GET", PULL_REQUEST + "/reviews")
    def list_reviews(self, request, number):
        return self.paginate(
            request, [item for item in self.reviews if item["pull"] == int(number)], self._render_review
        )

    @route_rest("GET", PULL_REQUEST + "/comments")
    def list_inline_comments(self, request, number):
        return self.paginate(
            request, [item for item in self.inline_comments if item["pull"] == int(number)], self._render_inline_comment
        )

    @route_rest("POST", PULL_REQUEST + r"/comments/(\d+)/replies")
    def create_reply(self, request, number, thread):
        root_comment = next(item for item in self.inline_comments if item["id"] == int(thread))
        if root_comment["thread"] != root_comment["id"]:
            return build_error(422, "Validation Failed", "Replies to replies are not supported.")
        return Response(
            self._render_inline_comment(
                self.reply_in_thread(root_comment, request.json["body"], author=self._get_sender(request))
            ),
            201,
        )

    @route_rest("GET", PULL_REQUEST + "/commits")
    def list_pull_request_commits(self, request, number):
        def render_account(email):
            login = "web-flow" if email == "noreply@github.com" else email.partition("@")[0].rpartition("+")[2]
            return {"login": login} if login in ("web-flow", *WRITERS, *ACCOUNTS.values()) else None

        def render(commit):
            details = {"message": commit["message"].strip(), "committer": {"name": commit["committer"]}}
            accounts = {
                "author": render_account(commit["author_email"]),
                "committer": render_account(commit["committer_email"]),
            }
            return {"sha": commit["sha"], "commit": details} | accounts

        return self.paginate(request, self.get_pull_request_commits(number), render)

    @route_rest("POST", PULL_REQUEST + "/requested_reviewers")
    def request_reviewers(self, request, number):
        pull_request, users, teams = (
            self.find_pull_request(number),
            request.json.get("reviewers", []),
            request.json.get("team_reviewers", []),
        )
        if any(user.lower() not in WRITERS for user in users):
            return build_error(422, "Reviews may only be requested from collaborators.")
        if teams and self._get_account_type(request) == "job":
            return build_error(422, "Validation Failed", "Could not resolve to a node with the global id of 'T_1'.")
        pull_request["reviewers"] += [name.lower() for name in users] + [f"acme/{team}" for team in teams]
        requested = {
            "requested_reviewers": [{"login": name} for name in pull_request["reviewers"] if "/" not in name],
            "requested_teams": [{"slug": name.partition("/")[2]} for name in pull_request["reviewers"] if "/" in name],
        }
        return Response(self._render_pull_request(pull_request) | requested, 201)

    @route_rest("POST", REPO + r"/issues/(\d+)/assignees")
    def add_assignees(self, request, number):
        target = self.find_issue(number) or self.find_pull_request(number)
        allowed = [name.lower() for name in request.json["assignees"] if name.lower() in WRITERS]
        target["assignees"] = list(dict.fromkeys(target["assignees"] + allowed))
        return Response({"assignees": [{"login": name} for name in target["assignees"]]}, 201)

    @route_rest("GET", REPO + "/commits/(.+)/check-runs")
    def list_check_runs(self, request, ref):
        def render(check):
            return {
                "id": check["id"],
                "name": check["name"],
                "status": "in_progress" if check["state"] == "pending" else "completed",
                "conclusion": CONCLUSIONS[check["state"]],
                "html_url": f"{self.server_url}/acme/shop/actions/runs/{check['id']}/job/{check['id']}",
                "output": {"title": None, "summary": None, "text": None},
                "app": {"slug": "github-actions"},
            }

        jobs = [item for item in self.get_checks(self._resolve_ref(ref)) if not item["external"]]
        started = [item for item in jobs if item["state"] != "awaiting_approval"]
        return {"total_count": len(started), "check_runs": self.paginate(request, started, render).body}

    @route_rest("GET", REPO + "/commits/(.+)/status")
    def get_status(self, request, ref):
        def render(check):
            return {"context": check["name"], "state": STATUSES[check["state"]], "description": check["log"]}

        statuses = [item for item in self.get_checks(self._resolve_ref(ref)) if item["external"]]
        return {"state": "pending", "statuses": self.paginate(request, statuses, render).body}

    @route_rest("GET", REPO + "/actions/runs")
    def list_workflow_runs(self, request):
        def render(check):
            conclusion = CONCLUSIONS.get(check["state"], "action_required")
            run = {"name": check["name"], "html_url": f"{self.server_url}/acme/shop/actions/runs/{check['id']}"}
            run["event"] = check.get("event", "pull_request")
            run |= {"id": check["id"], "workflow_id": check.get("workflow_id", check["name"])}
            return run | {"status": "completed" if conclusion else "in_progress", "conclusion": conclusion}

        runs = [item for item in self.get_checks(request.query["head_sha"]) if not item["external"]]
        return {"workflow_runs": self.paginate(request, runs, render).body}

    @route_rest("GET", REPO + r"/actions/jobs/(\d+)/logs")
    def get_job_log(self, request, job):
        (check,) = [item for item in self.checks if item["id"] == int(job)]
        if check["log"] is None:
            return build_error(410, "Gone")
        timestamped_log = "".join(
            f"{format_now()[:-1]}.1234567Z {line}" for line in check["log"].splitlines(keepends=True)
        )
        return self.redirect_to_storage("\ufeff" + timestamped_log)

    @route_rest("GET", "/users/([^/]+)")
    def get_account(self, request, login):
        return {"login": unquote(login), "id": 41898282}

    @route_rest("POST", REPO + "/git/commits")
    def create_commit(self, request):
        """Create a commit. It is signed only if an App creates it and names no author."""
        payload, login = request.json, ACCOUNTS[self._get_account_type(request)]
        parents = [part for parent in payload["parents"] for part in ("-p", parent)]
        identity = {"GIT_AUTHOR_NAME": login, "GIT_AUTHOR_EMAIL": f"41898282+{login}@users.noreply.github.com"}
        identity |= {"GIT_COMMITTER_NAME": "GitHub", "GIT_COMMITTER_EMAIL": "noreply@github.com"}
        sha = self.run_git("commit-tree", payload["tree"], *parents, "-m", payload["message"], **identity)
        if sha is None:
            return build_error(422, "Tree SHA does not exist")
        if login.endswith("[bot]") and not payload.keys() & {"author", "committer", "signature"}:
            self.signed.add(sha.strip())
        return Response({"sha": sha.strip()}, 201)

    @route_rest("POST", REPO + "/git/refs")
    def create_ref(self, request):
        ref, commit = request.json["ref"], request.json["sha"]
        if not self.resolve_commit(commit):
            return build_error(422, "Object does not exist")
        if self.run_git("update-ref", ref, commit, "") is None:
            return build_error(422, "Reference already exists")
        return Response({"ref": ref}, 201)

    @route_rest("PATCH", REPO + "/git/refs/heads/(.+)")
    def update_ref(self, request, branch):
        assert not request.json.get("force"), "a branch is never rewritten"
        ref, commit = f"refs/heads/{unquote(branch)}", request.json["sha"]
        if self.run_git("merge-base", "--is-ancestor", ref, commit) is None:
            return build_error(422, "Update is not a fast forward")
        self.run_git("update-ref", ref, commit)
        return {"ref": ref}
