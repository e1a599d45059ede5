"""A stateful GitHub for one repository. `tests.fakes.tracker_state` has the data and the helpers."""

import base64
import re
from urllib.parse import unquote

from tests.fakes.contracts import check_contract
from tests.fakes.github_api import ACCOUNTS, REPO, WRITERS, build_error, route_rest
from tests.fakes.github_reviews import GitHubReviews
from tests.fakes.server import Response, route
from tests.fakes.tracker_state import format_now, has_phrases

ASSOCIATIONS = {"person": "COLLABORATOR", "maintainer": "MEMBER", "reader": "MEMBER", "private-member": "CONTRIBUTOR"}
STATUS_TTL_SECONDS = 90 * 24 * 3600  # of a deployment's status history
OUTSIDE_CONTRACT = re.compile(
    r"/graphql|/search/code|/contents/|/git/refs?/|/users/|/actions/|/pulls/\d+/(reviews|comments|commits)"
    r"|/(permission|assignees|check-runs|status)$"
)


class FakeGitHub(GitHubReviews):
    """`server_url` is the web URL. It must be the git server's, or a push does not receive the token."""

    token = "ghs_" + "dummyJobToken0123456789"
    bot_token = "ghp_" + "dummyBotToken0123456789"

    def __init__(self, git=None, *, server_url=None, token=None, account="job", enterprise=False):
        super().__init__(git)
        self.token = token or self.token
        self.server_url = server_url or self.url
        self.api_url = self.url + ("/api/v3" if enterprise else "")
        self.account = account  # the owner of `token`: a key of ACCOUNTS
        self.bot_account = "personal"  # the owner of `bot_token`
        self.drafts = True
        self.actions_can_open_pull_requests = True
        self.auto_merge = True
        self.drops_labels = False
        self.has_issues = True

    @property
    def env(self):
        urls = {"GITHUB_API_URL": self.api_url, "GITHUB_SERVER_URL": self.server_url}
        return {"GITHUB_TOKEN": self.token, "GITHUB_REPOSITORY": "acme/shop"} | urls

    def is_write(self, request):
        return b"mutation" in request.body if request.path.endswith("/graphql") else request.method != "GET"

    def check_request(self, request):
        if request.headers.get("authorization", "").partition(" ")[2] not in (self.token, self.bot_token):
            return build_error(401, "Bad credentials")
        if self.api_url != self.url and not request.path.startswith("/api/"):
            return build_error(404, "Not Found")
        if self.read_only and self.is_write(request):
            return build_error(403, "Resource not accessible by integration")
        if request.body and len(request.json.get("body", "") if isinstance(request.json, dict) else "") > 65536:
            return build_error(422, "Validation Failed", "body is too long (maximum is 65536 characters)")
        if OUTSIDE_CONTRACT.search(request.path):
            return None
        return check_contract(self, "github", request, request.path.removeprefix("/api/v3"))

    def _get_sender(self, request):
        """Return the author key for the token of `request`."""
        return "our-bot" if self.bot_token in request.headers["authorization"] else "us"

    def _get_account_type(self, request):
        return self.bot_account if self._get_sender(request) == "our-bot" else self.account

    def _render_user(self, author):
        logins = {"us": ACCOUNTS[self.account], "our-bot": ACCOUNTS[self.bot_account], "bot": "helper[bot]"}
        login = logins.get(author, author)
        user = author and {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}
        return {"user": user, "author_association": ASSOCIATIONS.get(author, "NONE")}

    def _render_issue(self, issue, repo="acme/shop"):
        number, is_pull_request = issue["number"], "branch" in issue
        fields = {name: issue.get(name) for name in ("title", "state_reason", "created_at", "updated_at", "closed_at")}
        return {
            **fields,
            **self._render_user(issue.get("author", "us")),
            **({"pull_request": {}} if is_pull_request else {}),
            "number": number,
            "closed_by": self._render_user(issue.get("closed_by"))["user"],
            "body": issue["body"] or None,
            "state": "open" if issue["state"] == "open" else "closed",
            "locked": issue.get("locked", False),
            "labels": [{"name": name} for name in issue["labels"]],
            "url": f"{self.api_url}/repos/{repo}/issues/{number}",
            "repository_url": f"{self.api_url}/repos/{repo}",
            "html_url": f"{self.server_url}/{repo}/{'pull' if is_pull_request else 'issues'}/{number}",
        }

    def _render_comment(self, comment):
        number = comment["issue"]
        return {
            **{name: comment[name] for name in ("id", "body", "created_at", "updated_at")},
            **self._render_user(comment["author"]),
            "node_id": f"IC_{comment['id']}",
            "issue_url": f"{self.api_url}{REPO}/issues/{number}",
            "html_url": f"{self.server_url}/acme/shop/{'pull' if self.find_pull_request(number) else 'issues'}/{number}"
            f"#issuecomment-{comment['id']}",
        }

    def _render_pull_request(self, pull_request):
        return {
            **{name: pull_request[name] for name in ("number", "title", "body", "draft", "merged_at", "updated_at")},
            "user": self._render_user(pull_request["author"])["user"],
            "auto_merge": {"merge_method": "squash"} if pull_request["auto_merge"] else None,
            "node_id": f"PR_{pull_request['number']}",
            "state": "open" if pull_request["state"] == "open" else "closed",
            "html_url": f"{self.server_url}/acme/shop/pull/{pull_request['number']}",
            "merge_commit_sha": pull_request["merge_commit"] or "7" * 40,  # a test merge commit until merged
            "head": {
                "ref": pull_request["branch"],
                "sha": self.get_head_commit(pull_request),
                "repo": {"id": 2 if pull_request["fork"] else 1},
            },
            "base": {"ref": pull_request["base"], "repo": {"id": 1}},
        }

    def transfer_to_unreadable_repository(self, issue):
        """Transfer `issue` to a repository that the token cannot read."""
        self.edit(issue, unreadable=True)
        self.transfer(issue)

    def _build_missing_response(self, number):
        removed_issue = self.removed_issues.get(int(number))
        if removed_issue and removed_issue.get("unreadable"):
            return build_error(404, "Not Found")
        if removed_issue and removed_issue["moved"]:
            return Response({"message": "Moved"}, 301, {"location": f"{self.api_url}/repos/acme/other/issues/{number}"})
        return build_error(410, "This issue was deleted") if removed_issue else build_error(404, "Not Found")

    def _build_list_response(self, request, items, render, direction):
        query = request.query
        items = [item for item in items if item["updated_at"] >= query.get("since", "")]
        items.sort(key=lambda item: (item[f"{query.get('sort', 'created')}_at"], item.get("number") or item["id"]))
        return self.paginate(request, items[:: -1 if query.get("direction", direction) == "desc" else 1], render)

    @route_rest("GET", "/user")
    def get_user(self, request):
        if self._get_account_type(request) != "personal":
            return build_error(403, "Resource not accessible by integration")
        return {"login": ACCOUNTS["personal"], "id": 7}

    @route_rest("GET", REPO)
    def get_repository(self, request):
        details = {"id": 1, "full_name": "acme/shop", "private": not self.public, "has_issues": self.has_issues}
        return details | {"default_branch": self.default_branch, "allow_squash_merge": True}

    @route_rest("GET", REPO + "/collaborators/([^/]+)/permission")
    def get_permission(self, request, login):
        permissions = dict.fromkeys((*WRITERS, ACCOUNTS["personal"]), "write") | {"reader": "read"}
        return {"permission": permissions.get(login, "read" if self.public else "none")}

    @route_rest("GET", REPO + "/issues")
    def list_issues(self, request):
        labels = set(request.query["labels"].split(",")) if "labels" in request.query else set()
        issues = [
            item
            for item in _filter_by_state(self.issues + self.pull_requests, request)
            if labels.issubset(item["labels"])
        ]
        return self._build_list_response(request, issues, self._render_issue, "desc")

    @route_rest("POST", REPO + "/issues")
    def create_issue(self, request):
        payload = request.json
        if not self.has_issues:
            return build_error(410, "Issues has been disabled in this repository.")
        if not 0 < len(payload["title"]) <= 256:
            return build_error(422, "Validation Failed", "title is blank or too long")
        labels = [] if self.drops_labels else payload.get("labels", [])
        return Response(
            self._render_issue(self.add_issue(payload["title"], payload.get("body", ""), author="us", labels=labels)),
            201,
        )

    @route_rest("GET", REPO + r"/issues/(\d+)")
    def get_issue(self, request, number):
        item = self.find_issue(number) or self.find_pull_request(number)
        return self._render_issue(item) if item else self._build_missing_response(number)

    @route_rest("GET", r"/repos/acme/other/issues/(\d+)")
    def get_transferred_issue(self, request, number):
        return self._render_issue(self.removed_issues[int(number)], "acme/other")

    @route_rest("PATCH", REPO + r"/issues/(\d+)")
    def update_issue(self, request, number):
        if not self.find_issue(number):
            return self._build_missing_response(number)
        if list(request.json) == ["body"]:
            self.edit(number, body=request.json["body"])
        else:
            assert request.json == {"state": "open"}, "a sweep never closes or retitles a ticket"
            self.reopen(number)
        return self._render_issue(self.find_issue(number))

    @route_rest("GET", REPO + "/issues/comments")
    def list_all_comments(self, request):
        return self._build_list_response(request, self.comments, self._render_comment, "asc")

    @route_rest("GET", REPO + r"/issues/(\d+)/comments")
    def list_comments(self, request, number):
        if self.find_pull_request(number):
            return self._build_list_response(
                request, self.get_pull_request_comments(number), self._render_comment, "asc"
            )
        if not self.find_issue(number):
            return self._build_missing_response(number)
        return self._build_list_response(request, self.get_issue_comments(number), self._render_comment, "asc")

    @route_rest("POST", REPO + r"/issues/(\d+)/comments")
    def create_comment(self, request, number):
        if self.find_pull_request(number):
            comment = self.add_pull_request_comment(number, request.json["body"], author=self._get_sender(request))
            return Response(self._render_comment(comment), 201)
        if not self.find_issue(number):
            return self._build_missing_response(number)
        if self.find_issue(number)["locked"]:
            return build_error(403, "Unable to create comment because issue is locked.")
        return Response(self._render_comment(self.add_comment(number, request.json["body"], author="us")), 201)

    @route_rest("POST", REPO + r"/issues/(\d+)/labels")
    def add_labels(self, request, number):
        labels = (self.find_issue(number) or self.find_pull_request(number))["labels"]
        labels += request.json["labels"]
        return [{"name": name} for name in labels]

    @route_rest("GET", "/search/(issues|code)")
    def search(self, request, kind):
        phrases = re.findall(r'"([^"]*)"', request.query["q"])
        qualifiers = set(re.sub(r'"[^"]*"', " ", request.query["q"]).split())
        if sum(map(len, phrases)) > 256 or (kind == "issues" and "is:issue" not in qualifiers):
            return build_error(422, "Validation Failed")
        assert qualifiers - {"is:issue", "in:body,comments"} == {"repo:acme/shop"}, (
            f"search terms were parsed as syntax: {request.query['q']}"
        )
        results = self.search_indexed_issues(phrases) if kind == "issues" else self._grep(phrases)
        if "in:body,comments" in qualifiers:
            discussed = {item["issue"] for item in self.comments if has_phrases(item["body"], phrases)}
            results += [
                item for item in self.issues if item["indexed"] and item["number"] in discussed and item not in results
            ]
        items = self.paginate(request, results, self._render_issue if kind == "issues" else dict).body
        return {"total_count": len(results), "incomplete_results": False, "items": items}

    def _grep(self, phrases):
        pattern_arguments = [part for phrase in phrases for part in ("-e", phrase)]
        lines = (self.run_git("grep", "-iF", "--all-match", *pattern_arguments, self.default_branch) or "").splitlines()
        hits = [line.split(":", 2)[1:] for line in lines]
        return [{"path": path, "text_matches": [{"fragment": text}]} for path, text in hits]

    @route_rest("GET", REPO + "/pulls")
    def list_pull_requests(self, request):
        head = request.query.get("head")
        pulls = _filter_by_state(self.pull_requests, request)
        matching = [
            pull_request
            for pull_request in pulls
            if head in (None, f"{'other' if pull_request['fork'] else 'acme'}:{pull_request['branch']}")
        ]
        return self._build_list_response(request, matching, self._render_pull_request, "desc")

    @route_rest("GET", REPO + r"/pulls/(\d+)")
    def get_pull_request(self, request, number):
        if not self.find_pull_request(number):
            return build_error(404, "Not Found")
        conflicts = self.has_conflicts(self.find_pull_request(number))
        return self._render_pull_request(self.find_pull_request(number)) | {
            "mergeable": None if conflicts is None else not conflicts
        }

    @route_rest("POST", REPO + "/pulls")
    def create_pull_request(self, request):
        payload, by_job = request.json, self.account == "job" and self.token in request.headers["authorization"]
        if by_job and not self.actions_can_open_pull_requests:
            return build_error(403, "GitHub Actions is not permitted to create or approve pull requests.")
        if problem := self.get_pull_request_rejection(payload["head"], payload["base"]):
            exists = f"A pull request already exists for acme:{payload['head']}."
            return build_error(422, "Validation Failed", exists if problem == "exists" else "head is invalid")
        if payload.get("draft") and not self.drafts:
            return build_error(422, "Validation Failed", "Draft pull requests are not supported in this repository.")
        details = {"body": payload.get("body", ""), "base": payload["base"], "draft": payload.get("draft", False)}
        details["author"] = self._get_sender(request)
        return Response(
            self._render_pull_request(self.add_pull_request(payload["head"], payload["title"], **details)), 201
        )

    @route_rest("GET", REPO + "/commits")
    def list_commits(self, request):
        def render(commit):
            sha, author, time, subject = commit
            signature = {"name": author, "date": time}
            return {"sha": sha, "commit": {"message": subject, "author": signature, "committer": signature}}

        return self.paginate(request, self.read_git_log(*map(request.query.get, ("sha", "path", "until"))), render)

    @route_rest("GET", REPO + r"/compare/(.+?)\.\.\.(.+)")
    def compare_commits(self, request, *names):
        base, head = (self.resolve_commit(unquote(name)) for name in names)
        if not (base and head):
            return build_error(404, "Not Found")
        merge_base = (self.run_git("merge-base", base, head) or "").strip()
        return {"status": "identical" if base == head else {base: "ahead", head: "behind"}.get(merge_base, "diverged")}

    @route_rest("GET", REPO + "/contents/(.*)")
    def get_contents(self, request, path):
        name = f"{request.query.get('ref', self.default_branch)}:{unquote(path)}"
        if (text := self.run_git("cat-file", "blob", name)) is not None:
            return {"path": unquote(path), "encoding": "base64", "content": base64.encodebytes(text.encode()).decode()}
        entries = (self.run_git("ls-tree", "--name-only", name) or "").splitlines()
        return [{"path": f"{unquote(path)}/{name_in_tree}".lstrip("/")} for name_in_tree in entries] or build_error(
            404, "Not Found"
        )

    def _render_deployment(self, deploy):
        history = deploy.get("statuses", [("SUCCESS", deploy["created_at"])])
        statuses = [{"state": state, "createdAt": time} for state, time in reversed(history)]
        return {
            "commitOid": deploy["sha"],
            "environment": deploy["environment"],
            "createdAt": deploy["created_at"],
            "latestStatus": statuses[0] if statuses else None,
            "statuses": {
                "nodes": [status for status in statuses if status["createdAt"] > format_now(-STATUS_TTL_SECONDS)]
            },
        }

    @route_rest("GET", REPO + "/git/ref/heads/(.+)")
    def get_ref(self, request, branch):
        head = self.get_branch_head(unquote(branch))
        return {"object": {"type": "commit", "sha": head}} if head else build_error(404, "Not Found")

    @route("POST", "(?:/api)?/graphql")
    def handle_graphql(self, request):
        query, variables = request.json["query"], request.json["variables"]
        if "viewer" in query:
            return {"data": {"viewer": {"login": ACCOUNTS[self._get_account_type(request)]}}}
        if "issues(" in query:
            return {"data": {"repository": {"issues": self._render_issue_page(variables["since"], variables["after"])}}}
        if "duplicateOf" in query:
            original = self.find_issue(variables["number"]).get("duplicate_of")
            node = original and {"url": self._render_issue(original)["html_url"]}
            return {"data": {"repository": {"issue": {"duplicateOf": node}}}}
        if "CLOSED_EVENT" in query:
            commit = self.find_issue(variables["number"])["fix_commit"]
            events = [{"closer": commit and {"mergeCommit": {"oid": commit}}}]
            return {"data": {"repository": {"issue": {"timelineItems": {"nodes": events}}}}}
        if "deployments(" in query:
            nodes = list(map(self._render_deployment, self.deploys[:100]))
            return {"data": {"repository": {"deployments": {"nodes": nodes}}}}
        if "nodes(ids" in query:
            assert len(variables["ids"]) <= 100, "nodes() accepts at most 100 ids"
            by_prefix = {"IC": self.comments, "PRR": self.reviews, "PRRC": self.inline_comments}
            edits = {
                f"{prefix}_{item['id']}": item["updated_at"]
                for prefix, items in by_prefix.items()
                for item in items
                if item.get("edited")
            }
            return {"data": {"nodes": [{"id": id, "lastEditedAt": edits.get(id)} for id in variables["ids"]]}}
        return self._mutate(
            re.search(r"(\w+)\(input", query)[1], self.find_pull_request(variables["id"].removeprefix("PR_"))
        )

    def _mutate(self, name, pull_request):
        if name == "enablePullRequestAutoMerge" and not self.auto_merge:
            return {"data": None, "errors": [{"message": "Auto merge is not allowed for this repository"}]}
        if name == "convertPullRequestToDraft" and not self.drafts:
            return {"data": None, "errors": [{"message": "Draft pull requests are not supported in this repository."}]}
        effects = {
            "enablePullRequestAutoMerge": {"auto_merge": True},
            "disablePullRequestAutoMerge": {"auto_merge": False},
            "markPullRequestReadyForReview": {"draft": False},
            "convertPullRequestToDraft": {"draft": True},
        }
        self.edit_pull_request(pull_request, **effects[name])
        return {"data": {name: {"clientMutationId": None}}}

    def _render_issue_page(self, since, after):
        issues, start = [item for item in self.issues if item["updated_at"] >= (since or "")], int(after or 0)
        comments = {issue["number"]: [] for issue in issues[start : start + 100]}
        for comment in self.comments:
            if comment["issue"] in comments:
                comments[comment["issue"]].append(comment)
        nodes = [self._render_issue_node(issue, comments[issue["number"]]) for issue in issues[start : start + 100]]
        return {"nodes": nodes, "pageInfo": {"hasNextPage": start + 100 < len(issues), "endCursor": str(start + 100)}}

    def _render_issue_node(self, issue, comments):
        url = f"{self.server_url}/acme/shop/issues/{issue['number']}"
        close_events = [{"actor": self._render_actor(issue["closed_by"])}] if issue["closed_by"] else []
        nodes = [
            self._render_text_node(item)
            | {"fullDatabaseId": str(item["id"]), "url": f"{url}#issuecomment-{item['id']}"}
            for item in comments[-100:]
        ]
        return {
            **self._render_text_node(issue),
            **{name: issue[name] for name in ("number", "title", "locked")},
            "url": url,
            "state": issue["state"].upper(),
            "stateReason": issue["state_reason"] and issue["state_reason"].upper(),
            "closedAt": issue["closed_at"],
            "labels": {"nodes": [{"name": name} for name in issue["labels"]]},
            "timelineItems": {"nodes": close_events},
            "comments": {"nodes": nodes, "pageInfo": {"hasPreviousPage": len(comments) > 100}},
        }

    def _render_text_node(self, item):
        return {
            "body": item["body"],
            "createdAt": item["created_at"],
            "lastEditedAt": item["updated_at"] if item.get("edited") else None,
            "author": self._render_actor(item["author"]),
            "authorAssociation": self._render_user(item["author"])["author_association"],
        }

    def _render_actor(self, author):
        user = self._render_user(author)["user"]
        return user and {"__typename": user["type"], "login": user["login"].removesuffix("[bot]")}


def _filter_by_state(items, request):
    state = request.query.get("state", "open")
    return [item for item in items if state == "all" or (item["state"] == "open") == (state == "open")]
