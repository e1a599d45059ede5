"""`x-sweny-count-of`: an output field that must equal the number of matching items in a list of the same output."""

from typing import Any

from pydantic import Field

from triage.domain.tools import Json
from triage.engine.json_paths import is_json_equal
from triage.engine.model_base import Text, WorkflowPart
from triage.errors import ToolError

COUNT_KEYWORD = "x-sweny-count-of"


class CountRule(WorkflowPart):
    array: Text
    where: dict[str, list[Any]] = Field({})
    non_empty: list[str] = Field([])

    def matches_item(self, item: Any) -> bool:
        if not isinstance(item, dict):
            return False
        for field, allowed_values in self.where.items():
            if not any(is_json_equal(item.get(field), value) for value in allowed_values):
                return False
        return all(isinstance(item.get(field), str) and item[field].strip() for field in self.non_empty)


def find_count_rules(schema: Json) -> Json:
    """Return the unparsed rule of each top-level property that has one."""
    rules = {}
    for field, field_schema in schema.get("properties", {}).items():
        if isinstance(field_schema, dict) and COUNT_KEYWORD in field_schema:
            rules[field] = field_schema[COUNT_KEYWORD]
    return rules


def check_counts(schema: Json, data: Json) -> None:
    """Raise `ToolError` if a count in `data` differs from the list that it counts."""
    for field, raw_rule in find_count_rules(schema).items():
        rule = CountRule.model_validate(raw_rule)
        items = data.get(rule.array)
        expected_count = sum(map(rule.matches_item, items)) if isinstance(items, list) else 0
        if field in data and data[field] != expected_count:
            raise ToolError(f"{field} is {data[field]}, but {rule.array} has {expected_count} matching items.")
