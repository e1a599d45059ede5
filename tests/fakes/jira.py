"""A stateful Jira Cloud site with the projects OPS and PAY, and one of Data Center.

`tests.fakes.tracker_state` has the data and the helpers.

An issue's or a comment's `body` is its plain text, and `adf` the document that was sent. Issues also have `status`
and `fields`. Search lag hides new issues from list responses too, since Jira has no other way to list.
"""

import base64
import json
import re
from datetime import UTC, datetime, timedelta, timezone
from functools import cache

from tests.fakes.contracts import check_contract
from tests.fakes.server import Response, route
from tests.fakes.tracker_state import FakeTracker, has_phrases
from tests.support import SHARED

API = "/rest/api/[23]"
MEMBERS = ("us", "person", "maintainer")
STATUSES = {"In Progress": "indeterminate", "In Review": "indeterminate", "To Do": "new", "Done": "done"}
RESOLUTIONS = {"completed": "Done", "not_planned": "Won't Do", "duplicate": "Duplicate"}
PRIORITIES = [{"id": str(index), "name": name} for index, name in enumerate(("Highest", "High", "Medium", "Low"), 1)]
CHOICES = {
    "priority": {"allowedValues": PRIORITIES},
    "components": {"allowedValues": [{"id": "7", "name": "Cart"}], "schema": {"type": "array"}},
}
ACCOUNT_TYPES = {"us": "app", "bot": "app", "stranger": "customer"}


def build_error(status, *messages, **fields):
    return Response({"errorMessages": list(messages), "errors": fields}, status)


@cache
def _load_adf_validator():
    from jsonschema import Draft4Validator

    path = SHARED / "contracts" / "jira-adf.schema.json"
    return Draft4Validator(json.loads(path.read_text()) if path.exists() else {})


def check_adf(document):
    _load_adf_validator().validate(document)


def extract_adf_text(node):
    if node["type"] in ("text", "hardBreak"):
        return node.get("text", "\n")
    separator = "" if node["type"] in ("paragraph", "heading", "codeBlock") else "\n\n"
    return separator.join(map(extract_adf_text, node.get("content", ())))


def to_adf(item):
    paragraph = {"type": "paragraph", "content": [{"type": "text", "text": item["body"]}]}
    return item.get("adf") or ({"version": 1, "type": "doc", "content": [paragraph]} if item["body"] else None)


def format_jira_time(time):
    """Format `time` in the account's time zone, as Jira does."""
    local = time and datetime.fromisoformat(time).astimezone(timezone(timedelta(hours=-8)))
    return local and local.strftime("%Y-%m-%dT%H:%M:%S.000%z")


def paginate(request, name, items):
    start, size = int(request.query.get("startAt", 0)), min(int(request.query.get("maxResults", 50)), 50)
    return {name: items[start : start + size], "startAt": start, "maxResults": size, "total": len(items)}


def parse_clause(clause):
    """Return a predicate for a JQL clause. Unsupported JQL raises, so a search term parsed as syntax fails the test."""
    if match := re.fullmatch(r'updated >= "-(\d+)m"', clause):
        since = datetime.now(UTC) - timedelta(minutes=int(match[1]))
        return lambda issue, text: datetime.fromisoformat(issue["updated_at"]) >= since
    if match := re.fullmatch(r'text ~ "\\"([^"\\]+)\\""|text ~ "(\w+)\*"', clause):
        return lambda issue, text: has_phrases(text, [match[1] or match[2]])
    if match := re.fullmatch(r'(project|key) = "([\w-]+)"', clause):
        return lambda issue, text: match[2] in (issue["id"], issue["id"].partition("-")[0])
    if clause.startswith("("):
        predicates = [parse_clause(part) for part in clause[1:-1].split(" OR ")]
        return lambda issue, text: any(predicate(issue, text) for predicate in predicates)
    return {
        "created is not EMPTY": lambda issue, text: True,
        "labels = sweny": lambda issue, text: "sweny" in issue["labels"],
        "creator = currentUser()": lambda issue, text: issue["author"] == "us",
        "development[pullrequests].all > 0": lambda issue, text: issue["fix_commit"],
        "development[pullrequests].open = 0": lambda issue, text: True,
    }[clause]


class FakeJira(FakeTracker):
    prefix = "OPS-"
    version = "3"
    user_field = "accountId"
    email = "triage@example.com"
    token = "ATATT" + "dummyToken0123456789"

    def __init__(self):
        super().__init__()
        self.issue_types = ["Task", "Bug"]
        # extra fields of the create screen -> whether required
        self.screen = {"labels": False, "priority": False}
        self.statuses = dict(STATUSES)  # statuses that a transition can reach
        self.hidden_email_fields = {}  # by user: what a private profile returns in place of `emailAddress`

    @property
    def env(self):
        account = {"JIRA_EMAIL": self.email, "JIRA_API_TOKEN": self.token}
        return {"JIRA_BASE_URL": self.url, "JIRA_PROJECT": "OPS"} | account

    def _is_authenticated(self, request):
        expected = base64.b64encode(f"{self.email}:{self.token}".encode()).decode()
        return request.headers.get("authorization") == f"Basic {expected}"

    def _render_user(self, author):
        account = {"accountId": author, "accountType": ACCOUNT_TYPES.get(author, "atlassian")}
        email_fields = self.hidden_email_fields.get(author, {"emailAddress": f"{author}@example.com"})
        return account | {"displayName": author.title()} | email_fields

    def _render_body(self, item):
        return to_adf(item)

    def _parse_body(self, body):
        return extract_adf_text(body)

    def _check_contract(self, request):
        is_outside_contract = request.path.endswith(("/mypermissions", "/statuses", "/assignee", "/assignable/search"))
        return None if is_outside_contract else check_contract(self, "jira", request)

    def check_request(self, request):
        if not request.path.startswith(f"/rest/api/{self.version}/"):
            return Response("<html>Dead link</html>", 404)
        # A wrong token is treated as an anonymous user, who sees no issues.
        if not self._is_authenticated(request) and not re.search(r"/api/./search", request.path):
            is_issue_lookup = request.method == "GET" and re.search(r"/issue/\w+-", request.path)
            return (
                build_error(404, "Issue does not exist") if is_issue_lookup else build_error(401, "Not authenticated")
            )
        if self.read_only and self.is_write(request):
            return build_error(403, "You do not have permission to do this.")
        return self._check_contract(request)

    def _render_links(self, issue):
        link_type = {"name": "Duplicate", "inward": "is duplicated by", "outward": "duplicates"}
        duplicates = [other for other in self.issues if other.get("duplicate_of") is issue]
        links = [{"type": link_type, "inwardIssue": {"key": other["id"]}} for other in duplicates]
        for original in filter(None, (issue.get("duplicate_of"), issue.get("also_duplicate_of"))):
            links.append({"type": link_type, "outwardIssue": {"key": original["id"]}})
        return links

    def _render_issue(self, issue, request, all_fields_by_default):
        closed, comments = issue["state"] == "closed", [c for c in self.comments if c["issue"] == issue["number"]]
        status = "Done" if closed else issue.get("status", "To Do")
        fields = {
            "summary": issue["title"],
            "description": self._render_body(issue),
            "status": {"name": status, "statusCategory": {"key": STATUSES[status]}},
            "resolution": {"name": RESOLUTIONS[issue["state_reason"]]} if closed else None,
            "resolutiondate": format_jira_time(issue["closed_at"]),
            "statuscategorychangedate": format_jira_time(issue["closed_at"] or issue["created_at"]),
            "created": format_jira_time(issue["created_at"]),
            "creator": self._render_user(issue["author"]),
            "assignee": self._render_user(issue["assignees"][0]) if issue["assignees"] else None,
            "labels": issue["labels"],
            "issuelinks": self._render_links(issue),
            "comment": {"comments": list(map(self._render_comment, comments[-20:])), "total": len(comments)},
        }
        field_names = (
            request.query["fields"].split(",")
            if "fields" in request.query
            else fields
            if all_fields_by_default
            else None
        )
        key = f"WEB-{issue['number']}" if issue.get("moved") else issue["id"]
        rendered = {"key": key, "fields": {name: fields[name] for name in field_names}} if field_names else {}
        if request.query.get("expand") == "changelog":
            closing = {"author": self._render_user(issue["closed_by"]), "items": [{"field": "status"}]}
            labelling = {"author": self._render_user("bot"), "items": [{"field": "labels"}]}
            histories = [change | {"created": format_jira_time(issue["closed_at"])} for change in (labelling, closing)]
            rendered["changelog"] = {"histories": histories}
        return {"id": str(10000 + issue["number"])} | rendered

    def _render_comment(self, comment):
        metadata = {"id": str(comment["id"]), "created": format_jira_time(comment["created_at"])}
        metadata["updated"] = format_jira_time(comment["updated_at"])
        return metadata | {"body": self._render_body(comment), "author": self._render_user(comment["author"])}

    def _get_searchable_text(self, issue):
        comments = (comment["body"] for comment in self.comments if comment["issue"] == issue["number"])
        return " ".join((issue["title"], issue["body"], *comments))

    def _is_too_long(self, document):
        check_adf(document)
        return len(json.dumps(document, ensure_ascii=False, separators=(",", ":"))) > 32767

    @route("GET", API + "/myself")
    def get_current_user(self, request):
        return self._render_user("us")

    @route("GET", API + "/user/assignable/search")
    def find_assignable_users(self, request):
        query = request.query
        assert query.pop("project") in ("OPS", "PAY")
        ((parameter, prefix),) = query.items()
        assert parameter in (("accountId", "query") if self.version == "3" else ("username",))
        return [self._render_user(name) for name in MEMBERS if f"{name}@example.com".startswith(prefix)]

    @route("PUT", API + r"/issue/(?:OPS|PAY)-(\d+)/assignee")
    def assign_issue(self, request, number):
        self.edit(number, assignees=[request.json[self.user_field]])
        return Response("", 204)

    @route("GET", API + "/mypermissions")
    def get_permissions(self, request):
        names = request.query["permissions"].split(",")
        granted = {name: name == "BROWSE_PROJECTS" or not self.read_only for name in names}
        return {"permissions": {name: {"name": name, "havePermission": granted[name]} for name in names}}

    @route("GET", API + "/project/(?:OPS|PAY)/statuses")
    def list_statuses(self, request):
        return [{"name": kind, "statuses": [{"name": name} for name in STATUSES]} for kind in self.issue_types]

    def _find_issues(self, request):
        conditions, order = re.fullmatch(r"(.*?)( ORDER BY \w+ (?:ASC|DESC))?", request.query["jql"]).groups()
        predicates = [
            parse_clause(clause) for clause in re.findall(r'((?:"(?:\\.|[^"\\])*"|[^"])+?)(?: AND |$)', conditions)
        ]
        visible = [
            issue for issue in self.issues if issue["indexed"] and (self.public or self._is_authenticated(request))
        ]
        matches = [
            issue
            for issue in visible
            if all(predicate(issue, self._get_searchable_text(issue)) for predicate in predicates)
        ]
        return matches if (order or "").endswith("ASC") else matches[::-1]

    @route("GET", "/rest/api/3/search/jql")
    def search(self, request):
        matches = self._find_issues(request)
        start = int(request.query.get("nextPageToken", 0))
        end = start + min(int(request.query.get("maxResults", 50)), 100)
        issues = [self._render_issue(issue, request, all_fields_by_default=False) for issue in matches[start:end]]
        return {"issues": issues, "isLast": end >= len(matches)} | (
            {"nextPageToken": str(end)} if end < len(matches) else {}
        )

    @route("GET", API + "/issue/createmeta/(?:OPS|PAY)/issuetypes")
    def list_issue_types(self, request):
        types = [{"id": str(index), "name": name} for index, name in enumerate(self.issue_types)]
        return paginate(request, "issueTypes" if self.version == "3" else "values", types)

    @route("GET", API + r"/issue/createmeta/(?:OPS|PAY)/issuetypes/\d+")
    def list_fields(self, request):
        screen = {"project": True, "issuetype": True, "summary": True, "description": False} | self.screen
        fields = [{"fieldId": name, "name": name.title(), "required": screen[name]} for name in screen]
        return paginate(
            request,
            "fields" if self.version == "3" else "values",
            [field | CHOICES.get(field["fieldId"], {}) for field in fields],
        )

    @route("POST", API + "/issue")
    def create_issue(self, request):
        fields = request.json["fields"]
        project = fields.pop("project")["key"]
        kind, title, document = (
            self.issue_types[int(fields.pop("issuetype")["id"])],
            fields.pop("summary"),
            fields.pop("description"),
        )
        errors = {name: "It is not on the appropriate screen" for name in fields if name not in self.screen}
        errors |= {name: "It is required" for name, required in self.screen.items() if required and name not in fields}
        if (
            errors
            or len(title) > 255
            or "\n" in title
            or " " in "".join(fields.get("labels", ()))
            or self._is_too_long(document)
        ):
            return build_error(400, "A field is not valid", **errors)
        extra_fields = {"adf": document, "fields": fields, "type": kind}
        issue = self.add_issue(
            title, self._parse_body(document), author="us", labels=fields.get("labels", ()), **extra_fields
        )
        issue["id"] = f"{project}-{issue['number']}"
        return Response({"id": str(10000 + issue["number"]), "key": issue["id"]}, 201)

    @route("GET", API + r"/issue/(OPS|PAY|WEB)-(\d+)")
    def get_issue(self, request, project, number):
        moved = self.removed_issues.get(int(number), {})
        local_issue = next((issue for issue in self.issues if issue["id"] == f"{project}-{number}"), None)
        match = moved if moved.get("moved") else local_issue
        return (
            self._render_issue(match, request, all_fields_by_default=True)
            if match
            else build_error(404, "Issue does not exist")
        )

    @route("PUT", API + r"/issue/(?:OPS|PAY)-(\d+)")
    def update_issue(self, request, number):
        document = request.json["fields"]["description"]
        if not self.find_issue(number):
            return build_error(404, "Issue does not exist")
        if self._is_too_long(document):
            return build_error(400, "CONTENT_LIMIT_EXCEEDED")
        self.edit(number, body=self._parse_body(document), adf=document)
        return Response("", 204)

    @route("GET", API + r"/issue/(?:OPS|PAY)-(\d+)/comment")
    def list_comments(self, request, number):
        if not self.find_issue(number):
            return build_error(404, "Issue does not exist")
        return paginate(request, "comments", list(map(self._render_comment, self.get_issue_comments(number))))

    @route("POST", API + r"/issue/(?:OPS|PAY)-(\d+)/comment")
    def create_comment(self, request, number):
        document = request.json["body"]
        if not self.find_issue(number):
            return build_error(404, "Issue does not exist")
        if self._is_too_long(document):
            return build_error(400, "CONTENT_LIMIT_EXCEEDED")
        comment = self.add_comment(number, self._parse_body(document), author="us")
        comment["adf"] = document
        return Response(self._render_comment(comment), 201)

    def _get_transitions(self, number):
        issue = self.find_issue(number)
        current = "Done" if issue["state"] == "closed" else issue.get("status", "To Do")
        return {str(index): name for index, name in enumerate(self.statuses, 11) if name != current}

    @route("GET", API + r"/issue/(?:OPS|PAY)-(\d+)/transitions")
    def list_transitions(self, request, number):
        transitions = self._get_transitions(number).items()
        return {
            "transitions": [
                {"id": id, "to": {"name": to, "statusCategory": {"key": STATUSES[to]}}} for id, to in transitions
            ]
        }

    @route("POST", API + r"/issue/(?:OPS|PAY)-(\d+)/transitions")
    def apply_transition(self, request, number):
        status = self._get_transitions(number)[request.json["transition"]["id"]]
        assert status != "Done", "a sweep never closes a ticket"
        self.reopen(number)
        self.edit(number, status=status)
        return Response("", 204)


class FakeJiraDataCenter(FakeJira):
    """Version 2 of the API: a personal access token, user names, and wiki markup in `body`."""

    version = "2"
    user_field = "name"

    @property
    def env(self):
        return {"JIRA_BASE_URL": self.url, "JIRA_PROJECT": "OPS", "JIRA_PERSONAL_TOKEN": self.token}

    def _is_authenticated(self, request):
        return request.headers.get("authorization") == f"Bearer {self.token}"

    def _render_user(self, author):
        return {"name": author, "displayName": author.title(), "emailAddress": f"{author}@example.com"}

    def _render_body(self, item):
        return item["body"] or None

    def _parse_body(self, body):
        return body

    def _is_too_long(self, markup):
        assert isinstance(markup, str), "Operation value must be a string"
        return len(markup) > 32767

    def _check_contract(self, request):
        return None  # the contract is Jira Cloud's

    @route("GET", "/rest/api/2/search")
    def search_by_offset(self, request):
        page = paginate(request, "issues", self._find_issues(request))
        return page | {
            "issues": [self._render_issue(issue, request, all_fields_by_default=True) for issue in page["issues"]]
        }
