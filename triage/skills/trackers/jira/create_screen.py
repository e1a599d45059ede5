"""Builds the fields for a project's create screen, which each team configures differently."""

import json
from dataclasses import dataclass
from functools import cached_property

from triage.domain.options import parse_list
from triage.domain.text import to_single_line
from triage.domain.tickets import NewTicket
from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.skills.trackers.jira.project import JiraProject

PRIORITIES = {"critical": "Highest", "high": "High", "medium": "Medium", "low": "Low"}
BUILT_IN_FIELDS = ("project", "issuetype", "summary", "description", "labels", "reporter")


@dataclass(frozen=True)
class JiraForm:
    project: JiraProject
    configured_type: str | None
    extra_fields: Json
    is_main: bool  # `extra_fields` target the main project; other projects use those on their screen

    @cached_property
    def issue_type(self) -> Json:
        self.project.check_access()
        types = self.project.issue_types
        for name in [self.configured_type] if self.configured_type else ["Bug", "Task"]:
            for issue_type in types:
                if name.lower() in (issue_type["id"], issue_type["name"].lower()):
                    return issue_type
        type_names = ", ".join(issue_type["name"] for issue_type in types)
        raise ServiceError(f"Set jira-issue-type to one of the types that {self.project.key} has: {type_names}.")

    @cached_property
    def screen(self) -> dict[str, Json]:
        """The screen's fields by ID. Raises `ServiceError` if they cannot be filled in."""
        path = f"/issue/createmeta/{self.project.key}/issuetypes/{self.issue_type['id']}"
        screen = {field["fieldId"]: field for field in self.project.client.iter_items(path, "fields")}
        description = f"a new {self.issue_type['name']} in {self.project.key}"
        provided_fields = (*BUILT_IN_FIELDS, *self.extra_fields)
        required = [field for field in screen.values() if field["required"] and not field.get("hasDefaultValue")]
        if missing := [_describe_field(field) for field in required if field["fieldId"] not in provided_fields]:
            raise ServiceError(
                f"Jira requires more fields for {description}: in jira-fields, set {' and '.join(missing)}."
            )
        for name in self.extra_fields:
            if self.is_main and name not in screen:
                hint = next((f" Its id is {key}." for key, field in screen.items() if field["name"] == name), "")
                raise ServiceError(
                    f"jira-fields: the screen for {description} has no field with the id {name!r}.{hint}"
                )
        if "description" not in screen:
            raise ServiceError(f"The Jira screen for {description} has no Description: add it, or set jira-issue-type.")
        return screen

    def build_fields(self, new: NewTicket) -> Json:
        # A field that is not on the screen would fail the entire request.
        fields = {name: value for name, value in self.extra_fields.items() if name in self.screen}
        if "labels" in self.screen:
            labels = (*new.labels, *parse_list(fields.get("labels", ())))
            fields["labels"] = list(dict.fromkeys("-".join(label.split()) for label in labels))
        if "priority" not in fields and new.severity:
            for priority in self.screen.get("priority", {}).get("allowedValues", ()):
                if priority["name"] in (PRIORITIES[new.severity], new.severity.title()):
                    fields["priority"] = {"id": priority["id"]}
        return fields | {
            "project": {"key": self.project.key},
            "issuetype": {"id": self.issue_type["id"]},
            "summary": to_single_line(new.title, 255),
            "description": self.project.client.encode_text(new.body),
        }


def _describe_field(field: Json) -> str:
    """Describe `field` with an example value in the format of `jira-fields`."""
    name = f"{field['fieldId']} ({field['name']}"
    if not field.get("allowedValues"):
        return f"{name})"
    choice = {"id": field["allowedValues"][0]["id"]}
    example = [choice] if field.get("schema", {}).get("type") == "array" else choice
    return f"{name}, such as {json.dumps(example)})"
