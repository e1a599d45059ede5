"""A stateful GitLab for one project. `tests.fakes.tracker_state` has the data and the helpers."""

import re
from urllib.parse import unquote

from tests.fakes.contracts import check_contract
from tests.fakes.gitlab_reviews import (
    ACCESS_LEVELS,
    NOT_FOUND,
    PROJECT,
    USERS,
    GitLabReviews,
    get_members_by_ids,
    render_note,
    render_user,
)
from tests.fakes.linear import select_fields
from tests.fakes.server import Response, route
from tests.fakes.tracker_state import format_now

# The contract covers branches too, but wrongly types their names as integers.
OUTSIDE_CONTRACT = re.compile(
    r"/(users?|self|notes|discussions|closed_by|merge|raw|statuses|jobs|bridges|trace|graphql|branches/[^/]+|(members/all|users)/\d+)$"
    r"|/merge_requests/\d+/(commits|cancel_merge_when_pipeline_succeeds)"
)


def render_graphql_note(comment):
    editor = {"id": "gid://gitlab/User/7"} if comment.get("edited") else None
    return {"lastEditedAt": comment["updated_at"], "lastEditedBy": editor}


class FakeGitLab(GitLabReviews):
    """`server_url` is the base URL of web links."""

    token = "glpat-" + "dummyToken0123456789"

    def __init__(self, git=None, *, server_url=None, token=None):
        super().__init__(git)
        self.token = token or self.token
        self.web_url = f"{server_url or self.url}/acme/shop"
        self.access_level = 30
        self.has_issues = True
        self.pipeline = "running"  # the status of every merge request's pipeline; None for no pipeline

    @property
    def env(self):
        return {"GITLAB_TOKEN": self.token, "GITLAB_PROJECT_ID": "acme/shop", "GITLAB_BASE_URL": self.url}

    def is_write(self, request):
        return super().is_write(request) and request.path != "/api/graphql"  # the fake has no mutations

    def check_request(self, request):
        if request.headers.get("private-token") != self.token:
            return Response({"message": "401 Unauthorized"}, 401)
        if self.read_only and self.is_write(request):
            return Response({"error": "insufficient_scope"}, 403)
        if request.body:
            text = request.json.get("body") or request.json.get("description") or ""
            prose = re.sub(r"(?ms)^(`{3,}).*?^\1", "", text)
            assert not re.search(r"(?m)^/(close|merge|reopen|assign|label)\b", prose), f"a quick action ran: {text}"
            if len(request.json.get("title", "")) > 255:
                return Response({"message": {"title": ["is too long (maximum is 255 characters)"]}}, 400)
        return None if OUTSIDE_CONTRACT.search(request.path) else check_contract(self, "gitlab", request)

    def _render_issue(self, issue):
        duplicate = issue["state_reason"] == "duplicate"
        original = issue.get("duplicate_of")
        # Without an original in this project, it is issue 1 of another project.
        original_path = f"42/issues/{original['number']}" if original else "43/issues/1"
        return {
            **{name: issue[name] for name in ("title", "created_at", "updated_at", "closed_at")},
            "iid": issue["number"],
            "description": issue["body"] or None,
            "state": "opened" if issue["state"] == "open" else "closed",
            "labels": issue["labels"] + ["closed::won't fix"] * (issue["state_reason"] == "not_planned"),
            "author": render_user(issue["author"]),
            "closed_by": issue["closed_by"] and render_user(issue["closed_by"]),
            "assignees": list(map(render_user, issue["assignees"])),
            "discussion_locked": issue["locked"] or None,
            "user_notes_count": sum(comment["issue"] == issue["number"] for comment in self.comments),
            "moved_to_id": issue.get("moved_to_id"),
            "web_url": f"{self.web_url}/-/issues/{issue['number']}",
            "_links": {"closed_as_duplicate_of": f"{self.url}/api/v4/projects/{original_path}" if duplicate else None},
        }

    def _render_issue_note(self, comment):
        return render_note(comment, comment["issue"])

    def _render_pull_request(self, pull_request):
        inline = [comment for comment in self.inline_comments if comment["pull"] == pull_request["number"]]
        return {
            **{name: pull_request[name] for name in ("title", "draft", "merged_at", "updated_at")},
            **{role: list(map(render_user, pull_request[role])) for role in ("assignees", "reviewers")},
            "author": render_user(pull_request["author"]),
            "closed_by": pull_request["closed_by"] and render_user(pull_request["closed_by"]),
            "iid": pull_request["number"],
            "user_notes_count": len(self.get_pull_request_comments(pull_request)) + len(inline),
            "merge_when_pipeline_succeeds": pull_request["auto_merge"],
            "description": pull_request["body"] or None,
            "state": "opened" if pull_request["state"] == "open" else pull_request["state"],
            "source_branch": pull_request["branch"],
            "source_project_id": 43 if pull_request["fork"] else 42,
            "target_project_id": 42,
            "target_branch": pull_request["base"],
            "sha": self.get_head_commit(pull_request),
            "merge_commit_sha": None,
            "squash_commit_sha": pull_request["merge_commit"],
            "web_url": f"{self.web_url}/-/merge_requests/{pull_request['number']}",
        }

    def transfer(self, issue):
        """Close `issue` and mark it as moved, as GitLab does when it copies an issue to another project."""
        self.close(issue)
        self.edit(issue, moved_to_id=9000)

    def add_reaction(self, comment):
        """Move only the note's `updated_at`, as a reaction, a first reply or the resolution of its thread does."""
        comment["updated_at"] = format_now(5)

    @route("POST", "/api/graphql")
    def query_notes(self, request):
        """Resolve aliased `note(id:)` fields. Unlike `lastEditedBy`, `lastEditedAt` is set on unedited notes too."""
        from graphql import parse

        fields = parse(request.json["query"]).definitions[0].selection_set.selections
        if len(fields) * 3 > 250:
            return {"errors": [{"message": f"Query has complexity of {len(fields) * 3}, which exceeds 250"}]}
        comments = [*self.comments, *self.inline_comments, *self.reviews]
        notes = {f"gid://gitlab/Note/{comment['id']}": comment for comment in comments}
        data = {}
        for field in fields:
            assert field.name.value == "note"
            comment = notes.get(field.arguments[0].value.value)
            data[field.alias.value] = comment and select_fields(render_graphql_note(comment), field.selection_set, {})
        return {"data": data}

    @route("GET", "/api/v4/user")
    def get_user(self, request):
        return render_user("us") | {"name": "Triage token", "commit_email": "project_42_bot_3f2a@noreply.example.com"}

    @route("GET", "/api/v4/personal_access_tokens/self")
    def get_token(self, request):
        return {"scopes": ["read_api" if self.read_only else "api"]}

    @route("GET", PROJECT)
    def get_project(self, request):
        details = {"id": 42, "path_with_namespace": "acme/shop", "default_branch": self.default_branch}
        details["issues_access_level"] = "enabled" if self.has_issues else "disabled"
        return details | {"web_url": self.web_url, "visibility": "public" if self.public else "private"}

    @route("GET", PROJECT + r"/members/all/(\d+)")
    def get_member(self, request, number):
        levels = {USERS[name]: level for name, level in (ACCESS_LEVELS | {"us": self.access_level}).items()}
        level = levels.get(int(number))
        return {"access_level": level} if level else NOT_FOUND

    @route("GET", PROJECT + "/issues")
    def list_issues(self, request):
        query = request.query
        assert not re.sub(r'"[^"]*"| ', "", query.get("search", "")), f"unquoted search term: {query['search']}"
        issues = (
            self.search_indexed_issues(re.findall(r'"([^"]*)"', query["search"])) if "search" in query else self.issues
        )
        issues = [issue for issue in issues if issue["updated_at"] >= query.get("updated_after", "")]
        issues.sort(key=lambda issue: issue["number"], reverse=query.get("sort") != "asc")
        return self.paginate(request, issues, self._render_issue)

    @route("POST", PROJECT + "/issues")
    def create_issue(self, request):
        payload = request.json
        return Response(
            self._render_issue(
                self.add_issue(payload["title"], payload["description"], author="us", labels=payload["labels"])
            ),
            201,
        )

    @route("GET", PROJECT + r"/issues/(\d+)")
    def get_issue(self, request, number):
        return self._render_issue(self.find_issue(number)) if self.find_issue(number) else NOT_FOUND

    @route("PUT", PROJECT + r"/issues/(\d+)")
    def update_issue(self, request, number):
        if not self.find_issue(number):
            return NOT_FOUND
        if list(request.json) == ["description"]:
            self.edit(number, body=request.json["description"])
        elif list(request.json) == ["assignee_ids"]:
            self.edit(number, assignees=get_members_by_ids(request.json["assignee_ids"]))
        else:
            assert request.json == {"state_event": "reopen"}, "a sweep never closes or retitles a ticket"
            self.reopen(number)
        return self.get_issue(request, number)

    @route("GET", PROJECT + r"/issues/(\d+)/closed_by")
    def list_closing_pull_requests(self, request, number):
        commit = self.find_issue(number)["fix_commit"]
        fix = {"state": "merged", "merged_at": self.find_issue(number)["closed_at"], "merge_commit_sha": None}
        return [{"state": "opened", "merged_at": None}] + [fix | {"squash_commit_sha": commit}] * bool(commit)

    @route("GET", PROJECT + r"/issues/(\d+)/notes")
    def list_notes(self, request, number):
        if not self.find_issue(number):
            return NOT_FOUND
        event = self.find_issue(number) | {
            "id": 0,
            "issue": int(number),
            "body": "changed the description",
            "system": True,
        }
        notes = [event, *self.get_issue_comments(number)]
        return self.paginate(
            request, notes if request.query.get("sort") == "asc" else notes[::-1], self._render_issue_note
        )

    @route("POST", PROJECT + r"/issues/(\d+)/notes")
    def create_note(self, request, number):
        if not self.find_issue(number):
            return NOT_FOUND
        return Response(self._render_issue_note(self.add_comment(number, request.json["body"], author="us")), 201)

    @route("GET", PROJECT + "/merge_requests")
    def list_pull_requests(self, request):
        state, branch = request.query.get("state", "all").replace("opened", "open"), request.query.get("source_branch")
        matching = [
            pull_request
            for pull_request in self.pull_requests
            if state in ("all", pull_request["state"]) and branch in (None, pull_request["branch"])
        ]
        return self.paginate(request, matching[::-1], self._render_pull_request)

    @route("POST", PROJECT + "/merge_requests")
    def create_pull_request(self, request):
        payload = request.json
        if problem := self.get_pull_request_rejection(payload["source_branch"], payload["target_branch"]):
            exists = Response({"message": ["Another open merge request already exists for this source branch"]}, 409)
            return exists if problem == "exists" else Response({"message": {"source_branch": ["does not exist"]}}, 400)
        details = {"body": payload["description"], "base": payload["target_branch"], "labels": payload["labels"]}
        pull_request = self.add_pull_request(
            payload["source_branch"], payload["title"], draft=payload["title"].startswith("Draft:"), **details
        )
        return Response(self._render_pull_request(pull_request), 201)

    @route("GET", PROJECT + r"/merge_requests/(\d+)")
    def get_pull_request(self, request, number):
        if not self.find_pull_request(number):
            return NOT_FOUND
        pull_request = self.find_pull_request(number)
        pipeline = {
            "id": 1,
            "status": self.pipeline,
            "sha": self.get_head_commit(pull_request),
            "ref": pull_request["branch"],
        }
        statuses = {None: "checking", False: "can_be_merged", True: "cannot_be_merged"}
        details = {
            "head_pipeline": self.pipeline and pipeline,
            "merge_status": statuses[self.has_conflicts(pull_request)],
        }
        return self._render_pull_request(pull_request) | details

    @route("PUT", PROJECT + r"/merge_requests/(\d+)/merge")
    def accept_pull_request(self, request, number):
        if request.json.get("auto_merge") and self.pipeline == "running":
            self.find_pull_request(number)["auto_merge"] = True
        else:
            self.merge(number)
        return self._render_pull_request(self.find_pull_request(number))

    @route("GET", PROJECT + "/repository/commits")
    def list_commits(self, request):
        commits = self.read_git_log(*map(request.query.get, ("ref_name", "path", "until")))
        names = ("id", "author_name", "committed_date", "title")
        return self.paginate(request, commits, lambda commit: dict(zip(names, commit, strict=True)))

    @route("GET", PROJECT + "/repository/branches/([^/]+)")
    def get_branch(self, request, branch):
        head = self.get_branch_head(unquote(branch))
        return {"commit": {"id": head}} if head else NOT_FOUND

    @route("GET", PROJECT + "/repository/compare")
    def compare_commits(self, request):
        start, end = self.resolve_commit(request.query["from"]), self.resolve_commit(request.query["to"])
        return (
            {"commits": [{"id": sha} for sha, *_ in self.read_git_log(f"{start}..{end}")]}
            if start and end
            else NOT_FOUND
        )

    @route("GET", PROJECT + "/repository/files/([^/]+)/raw")
    def get_file(self, request, path):
        text = self.run_git("cat-file", "blob", f"{request.query['ref']}:{unquote(path)}")
        return NOT_FOUND if text is None else text

    @route("GET", PROJECT + "/deployments")
    def list_deployments(self, request):
        deploys = self.deploys if request.query.get("sort") == "desc" else self.deploys[::-1]
        return self.paginate(request, deploys, lambda deploy: deploy | {"environment": {"name": deploy["environment"]}})
