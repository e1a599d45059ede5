"""A stateful Linear workspace whose team is ENG. `tests.fakes.tracker_state` has the data and the helpers.

Issues also have `priority`, `status` (the state's name), `archived` and `auto_closed_at`.
"""

import uuid
from functools import cache

from tests.fakes.linear_markdown import rewrite_markdown
from tests.fakes.server import Response, route
from tests.fakes.tracker_state import FakeTracker
from tests.support import SHARED


def derive_uuid(name):
    return str(uuid.UUID(bytes=uuid.uuid5(uuid.NAMESPACE_URL, name).bytes, version=4))


STATE_TYPES = {"Backlog": "backlog", "Todo": "unstarted", "In Progress": "started", "In Review": "started"}
STATE_TYPES |= {"Done": "completed", "Canceled": "canceled", "Duplicate": "duplicate"}
STATES = {
    name: {"id": derive_uuid(name), "name": name, "type": STATE_TYPES[name], "position": index}
    for index, name in enumerate(STATE_TYPES)
}
CLOSED_STATES = {"completed": "Done", "not_planned": "Canceled", "duplicate": "Duplicate"}


def resolve_states(first):
    return {"nodes": list(STATES.values())[:first]}


TEAM, OTHER_TEAM = (
    {"id": derive_uuid(key), "key": key, "name": name, "triageEnabled": False, "states": resolve_states}
    for key, name in (("ENG", "Engineering"), ("OPS", "Operations"))
)
COMPARISONS = {
    "eq": lambda value, expected: value == expected,
    "in": lambda value, expected: value in expected,
    "gte": lambda value, expected: value >= expected,
    "contains": lambda value, expected: expected in (value or ""),
    "eqIgnoreCase": lambda value, expected: value.lower() == expected.lower(),
    "containsIgnoreCase": lambda value, expected: expected.lower() in (value or "").lower(),
    "null": lambda value, expected: (value is None) == expected,
    "and": lambda value, filters: all(matches_filter(value, item) for item in filters),
    "some": lambda values, condition: any(matches_filter(value, condition) for value in values),
    "or": lambda value, filters: any(matches_filter(value, item) for item in filters),
}


def render_user(name):
    teams = [TEAM] if name in ("us", "person", "maintainer", "bot") else [OTHER_TEAM]
    return {
        "id": derive_uuid(name),
        "displayName": name,
        "email": f"{name}@example.com",
        "isMe": name == "us",
        "app": name == "bot",
        "active": True,
        "teams": lambda first: {"nodes": teams},
    }


USERS = list(map(render_user, ("us", "person", "maintainer", "reader", "bot")))


class LinearError(Exception):
    def __init__(self, message, kind="invalid input", status=200):
        self.response = Response({"data": None, "errors": [{"message": message, "extensions": {"type": kind}}]}, status)


def matches_filter(value, condition):
    return all(
        COMPARISONS[name](value, expected)
        if name in COMPARISONS
        else value is not None and matches_filter(value[name], expected)
        for name, expected in condition.items()
    )


def build_connection(items):
    """Return a resolver that filters and paginates `items()`, which is ordered oldest first."""

    def resolve(filter=None, first=50, after=None, includeArchived=False):
        assert first <= 250, "the maximum page size is 250"
        nodes = [
            item
            for item in items()
            if matches_filter(item, filter or {}) and (includeArchived or not item.get("archivedAt"))
        ]
        start = int(after or 0)
        page_info = {"hasNextPage": start + first < len(nodes), "endCursor": str(start + first)}
        return {"nodes": nodes[::-1][start : start + first], "pageInfo": page_info}

    return resolve


def select_fields(value, selections, variables):
    """Return only the fields of `value` that `selections` requests, as GraphQL does."""
    from graphql import value_from_ast_untyped

    if value is None or selections is None:
        return value
    if isinstance(value, list):
        return [select_fields(item, selections, variables) for item in value]
    result = {}
    for field in selections.selections:
        field_value = value[field.name.value]
        if callable(field_value):
            field_value = field_value(
                **{item.name.value: value_from_ast_untyped(item.value, variables) for item in field.arguments or ()}
            )
        result[field.name.value] = select_fields(field_value, field.selection_set, variables)
    return result


@cache
def _load_schema():
    from graphql import build_schema

    path = SHARED / "contracts" / "linear.graphql"
    return build_schema(path.read_text(), assume_valid=True) if path.exists() else None


def validate_query(document, variables):
    from graphql import NoDeprecatedCustomRule, get_variable_values, specified_rules, validate

    if schema := _load_schema():
        errors = validate(schema, document, [*specified_rules, NoDeprecatedCustomRule])
        coerced = get_variable_values(schema, document.definitions[0].variable_definitions or (), variables)
        assert not errors and not isinstance(coerced, list), f"violates the Linear contract: {errors or coerced}"


class FakeLinear(FakeTracker):
    prefix = "ENG-"
    token = "lin_api_" + "dummyKey0123456789"

    def __init__(self):
        super().__init__()
        _load_schema()  # preload: slow enough to exceed a test's deadline
        self.labels = {"Bug": None}  # name -> its team, or None for the workspace's
        self.documents = {}  # slug -> {"title", "content"}
        self.can_add_labels = True

    @property
    def env(self):
        return {"LINEAR_API_KEY": self.token, "LINEAR_TEAM_ID": TEAM["id"], "LINEAR_API_URL": f"{self.url}/graphql"}

    def is_write(self, request):
        return request.json["query"].startswith("mutation")

    @route("POST", "/graphql")
    def handle_graphql(self, request):
        from graphql import parse

        document, variables = parse(request.json["query"]), request.json["variables"]
        validate_query(document, variables)
        try:
            if request.headers.get("authorization") != self.token:
                raise LinearError("Authentication required, not authenticated", "authentication error", 400)
            if self.read_only and self.is_write(request):
                raise LinearError("Invalid scope: `write` required", "forbidden", 400)
            return {
                "data": select_fields(self._build_root_resolvers(), document.definitions[0].selection_set, variables)
            }
        except LinearError as error:
            return error.response

    def close_as_stale(self, issue):
        super().close_as_stale(issue)
        self.edit(issue, auto_closed_at=self.find_issue(issue)["closed_at"])

    def _build_root_resolvers(self):
        return {
            "organization": {"name": "Acme"},
            "teams": build_connection(lambda: [TEAM, OTHER_TEAM]),
            "users": build_connection(lambda: USERS),
            "user": lambda id: self._require_entity("User", [item for item in USERS if item["id"] == id]),
            "issues": build_connection(lambda: map(self._render_issue, [*self.removed_issues.values(), *self.issues])),
            "comments": build_connection(lambda: map(self._render_comment, self.comments)),
            "issueLabels": build_connection(self._render_labels),
            "issue": lambda id: self._render_issue(self._require_issue(id)),
            "issueLabel": lambda id: self._require_entity(
                "IssueLabel", [item for item in self._render_labels() if item["id"] == id]
            ),
            "document": lambda id: self._require_entity(
                "Document", [self.documents[id]] if id in self.documents else []
            ),
            "issueCreate": self._create_issue,
            "issueUpdate": self._update_issue,
            "issueUnarchive": lambda id: {"success": bool(self.edit(self._require_issue(id), archived=False))},
            "commentCreate": self._create_comment,
            "issueLabelCreate": self._create_label,
        }

    def _require_entity(self, kind, entities):
        if not entities:
            raise LinearError(f"Entity not found: {kind}")
        return entities[0]

    def _require_issue(self, identifier):
        issues = [*self.issues, *self.removed_issues.values()]
        return self._require_entity(
            "Issue", [item for item in issues if identifier in (item["id"], self._get_uuid(item), self._get_key(item))]
        )

    def _get_uuid(self, issue):
        return issue.get("uuid") or issue.setdefault("uuid", derive_uuid(issue["id"]))

    def _get_key(self, issue):
        return f"OPS-{issue['number']}" if issue.get("moved") else issue["id"]

    def _render_labels(self):
        return [
            {"id": derive_uuid(name), "name": name, "team": team, "isGroup": False}
            for name, team in self.labels.items()
        ]

    def _render_issue(self, issue):
        status = issue.get("status", "Todo") if issue["state"] == "open" else CLOSED_STATES[issue["state_reason"]]
        trashed, is_external = issue.get("moved") is False, issue["author"] == "stranger"
        original = issue.get("duplicate_of")
        relations = [{"type": "duplicate", "relatedIssue": {"identifier": self._get_key(original)}}] if original else []
        return {
            "id": self._get_uuid(issue),
            "identifier": self._get_key(issue),
            "url": f"https://linear.app/acme/issue/{self._get_key(issue)}/a-slug",
            "title": issue["title"],
            "description": rewrite_markdown(issue["body"]) or None,
            "createdAt": issue["created_at"],
            "updatedAt": issue["updated_at"],
            "completedAt": issue["closed_at"] if status == "Done" else None,
            "canceledAt": issue["closed_at"] if status != "Done" else None,
            "autoClosedAt": issue.get("auto_closed_at"),
            "assignee": render_user(issue["assignees"][0]) if issue["assignees"] else None,
            "archivedAt": issue["updated_at"] if issue.get("archived") or trashed else None,
            "trashed": trashed or None,
            "state": STATES[status],
            "team": OTHER_TEAM if self._get_key(issue).startswith("OPS") else TEAM,
            "creator": None if is_external else {"id": derive_uuid(issue["author"])},
            "externalUserCreator": {"id": derive_uuid("stranger")} if is_external else None,
            "labels": lambda first: {"nodes": [{"name": name} for name in issue["labels"][:first]]},
            "comments": [comment for comment in self.comments if comment["issue"] == issue["number"]],
            "relations": {"nodes": relations},
            "attachments": {"nodes": [{"metadata": {"status": "merged" if issue["fix_commit"] else "open"}}]},
        }

    def _render_comment(self, comment):
        issue, is_external = self._render_issue(self.find_issue(comment["issue"])), comment["author"] == "stranger"
        return {
            "body": rewrite_markdown(comment["body"]),
            "url": f"{issue['url']}#comment-{comment['id']}",
            "createdAt": comment["created_at"],
            "updatedAt": comment["updated_at"],
            "archivedAt": issue["archivedAt"],
            "issue": issue,
            "id": derive_uuid(f"comment {comment['id']}"),
            "editedAt": comment["updated_at"] if comment.get("edited") else None,
            "botActor": None,
            "user": None if is_external else render_user(comment["author"]),
            "externalUser": {"id": derive_uuid("stranger")} if is_external else None,
        }

    def _get_state_name(self, state_id):
        return self._require_entity(
            "WorkflowState", [name for name, state in STATES.items() if state["id"] == state_id]
        )

    def _create_issue(self, input):
        (team,) = [team for team in (TEAM, OTHER_TEAM) if team["id"] == input["teamId"]]
        if uuid.UUID(input["id"]).version != 4:
            raise LinearError("id must be a UUID")
        if any(self._get_uuid(issue) == input["id"] for issue in [*self.issues, *self.removed_issues.values()]):
            raise LinearError("conflict on insert of Issue")
        labels = [self._build_root_resolvers()["issueLabel"](label)["name"] for label in input["labelIds"]]
        if any(self.labels[label] not in (None, team) for label in labels):
            raise LinearError("labelIds for incorrect team")
        status = self._get_state_name(input["stateId"]) if "stateId" in input else "Todo"
        extra_fields = {"uuid": input["id"], "priority": input["priority"], "status": status}
        issue = self.add_issue(input["title"], input["description"], author="us", labels=labels, **extra_fields)
        issue["id"] = f"{team['key']}-{issue['number']}"
        return {"success": True, "issue": self._render_issue(issue)}

    def _update_issue(self, id, input):
        issue = self._require_issue(id)
        assert list(input) in (["stateId"], ["description"], ["assigneeId"]), "a sweep makes no other edit"
        if issue.get("archived"):
            raise LinearError("Entity is archived")
        if "assigneeId" in input:
            assignee = self._build_root_resolvers()["user"](input["assigneeId"])["displayName"]
            return {"success": bool(self.edit(issue, assignees=[assignee]))}
        if "description" in input:
            return {"success": bool(self.edit(issue, body=input["description"]))}
        self.reopen(issue)
        self.edit(issue, status=self._get_state_name(input["stateId"]))
        return {"success": True}

    def _create_comment(self, input):
        comment = self.add_comment(self._require_issue(input["issueId"]), input["body"], author="us")
        return {"success": True, "comment": self._render_comment(comment)}

    def _create_label(self, input):
        if not self.can_add_labels:
            raise LinearError("Only admins may create labels", "forbidden")
        if input["name"].lower() in map(str.lower, self.labels):
            raise LinearError("duplicate label name")
        self.labels[input["name"]] = TEAM if input["teamId"] == TEAM["id"] else OTHER_TEAM
        return {"success": True, "issueLabel": self._render_labels()[-1]}
