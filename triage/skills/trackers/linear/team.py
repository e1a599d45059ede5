"""A Linear team, with its workflow states and labels."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property

from triage.domain.tools import Json
from triage.errors import ServiceError, suggest_close_match
from triage.skills.trackers.linear.client import LinearClient

FIELDS = "id key name triageEnabled states(first: 100) { nodes { id name type position } }"


class LinearTeam:
    def __init__(self, client: LinearClient, id_or_key: str, setting: str, states: Mapping[str, str]) -> None:
        """Store the team's configuration. `setting` is the option that configured it.

        `states` maps "new" and each `BoardState` to a state's ID or name.
        """
        self._client = client
        self._id_or_key = id_or_key
        self._setting = setting
        self.states = states
        self.get_label_id = cache(self._find_or_add_label)

    @cached_property
    def details(self) -> Json:
        id_or_key = self._id_or_key
        filters = {"id": {"eq": id_or_key}} if is_uuid(id_or_key) else {"key": {"eqIgnoreCase": id_or_key}}
        for team in self._client.iter_items("teams", FIELDS, filters, page_size=1, archived=False):
            return team
        raise ServiceError(f"Linear found no team {id_or_key!r}: set {self._setting} to a team's key or id.")

    @property
    def id(self) -> str:
        return str(self.details["id"])

    @property
    def key(self) -> str:
        return str(self.details["key"])

    def get_state_id(self, state_key: str) -> str:
        """Return the ID of the state configured for `state_key`, or else of the team's first open state."""
        states, configured_state = self.details["states"]["nodes"], self.states.get(state_key)
        if configured_state is None:
            return self._get_first_open_state()
        for state in states:
            if configured_state.lower() in (state["id"], state["name"].lower()):
                return str(state["id"])
        hint = suggest_close_match(configured_state, [state["name"] for state in states])
        raise ServiceError(
            f"The Linear team {self.key} has no state {configured_state!r}: check the linear-state options.{hint}"
        )

    def _get_first_open_state(self) -> str:
        state_types = ["unstarted", "backlog", "started"]
        if self.details["triageEnabled"]:
            state_types.insert(0, "triage")
        open_states = [state for state in self.details["states"]["nodes"] if state["type"] in state_types]
        return str(min(open_states, key=lambda state: (state_types.index(state["type"]), state["position"]))["id"])

    def _find_or_add_label(self, name: str) -> str | None:
        if is_uuid(name):
            return name
        team_filters = [{"team": {"id": {"eq": self.id}}}, {"team": {"null": True}}]
        filters = {"name": {"eqIgnoreCase": name}, "or": team_filters}
        with suppress(ServiceError):  # a key may be allowed to create issues but not labels
            for label in self._client.iter_items("issueLabels", "id isGroup", filters, archived=False):
                return None if label["isGroup"] else str(label["id"])
            return str(self._client.create_entity("issueLabel", "id", {"name": name, "teamId": self.id})["id"])
        return None


def is_uuid(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text, re.IGNORECASE))
