"""A scripted model that responds correctly in one turn. Tests override individual steps."""

import re

from tests.e2e import app
from tests.fakes.model import call, submit


def get_step_name(turn):
    """Return the built-in step that sent `turn`, based on its result schema, or None for an agent node or a judge."""
    fields = (turn.schema or {}).get("properties", {})
    steps = {"findings": "investigate", "test_command": "implement", "fix_plan": "analyze", "sound": "review"}
    return next((step for field, step in steps.items() if field in fields), None)


def parse_groups(turn):
    """Return the prompt section of each group or incident, by fingerprint."""
    parts = re.split(r"(?m)^## (?:Group|Incident) ([0-9a-f]{16})", turn.prompt)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def make_finding(fingerprints, **fields):
    defaults = {"title": f"Bug {fingerprints[0]}", "root_cause": "A wrong assumption.", "severity": "medium"}
    return defaults | {"is_duplicate": False, "fingerprints": list(fingerprints)} | fields


def submit_findings(findings):
    """Return a submission of `findings`. Its totals are deliberately wrong, because sweny must compute them."""
    return submit(findings=findings, novel_count=99, highest_severity="low", recommendation="Look into it.")


class ScriptedModel:
    """A model script. `judge(text)` returns the fields to override in a group's finding, or None to omit the group.

    `investigate`, `implement`, `review`, `analyze` and `other` can each be replaced by a function of the turn.
    """

    def __init__(self):
        self.judge = lambda text: {}

    def __call__(self, turn):
        return getattr(self, get_step_name(turn) or "other")(turn)

    def investigate(self, turn):
        findings = []
        for fingerprint, text in parse_groups(turn).items():
            if (changes := self.judge(text)) is not None:
                bug_fields = app.FINDING if "display_name" in text else {}
                findings.append(make_finding([fingerprint], **bug_fields | changes))
        return [submit_findings(findings)]

    def implement(self, turn):
        submission = submit(
            summary="Guests get a default name.",
            test_files=[app.TEST["path"]],
            test_command=app.TEST_COMMAND,
            seen_input="GET /hello",
        )
        return (
            [submission]
            if turn.number > 1
            else [call("edit_file", **app.FIX), call("write_file", **app.TEST), submission]
        )

    def review(self, turn):
        return [submit(sound=True, reason="It removes the cause.")]

    def analyze(self, turn):
        plan = {"fix_plan": app.FINDING["fix_approach"], "files_to_change": [app.FIX["path"]], "risk_level": "low"}
        return [submit(issue_summary=app.FINDING["root_cause"], **plan)]

    def other(self, turn):
        raise AssertionError(f"No script for this request: {turn.system[-300:]}")
