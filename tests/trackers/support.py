from dataclasses import replace

from tests.fakes.github import FakeGitHub
from tests.fakes.gitlab import FakeGitLab
from tests.fakes.jira import FakeJira, FakeJiraDataCenter
from tests.fakes.linear import FakeLinear
from tests.support import ROOT, make_skill_context
from triage.domain.general_options import REPOSITORY
from triage.domain.tickets import NewPullRequest, NewTicket
from triage.errors import ServiceError
from triage.skills.trackers import github, gitlab, jira, linear, local

SKILLS = {
    FakeGitHub: github.SKILL,
    FakeGitLab: gitlab.SKILL,
    FakeLinear: linear.SKILL,
    FakeJira: jira.SKILL,
    FakeJiraDataCenter: jira.SKILL,
}
MARKER = "sweny:v1:bug:0123456789abcdef,fedcba9876543210"
NEW_PULL_REQUEST = NewPullRequest(
    "[#1] Guard the cart", "Fixes #1", "1-guard-the-cart", "main", labels=("agent", "triage")
)


def connect(fake, timeout=30, options=None, services=(), **env):
    """Connect the skill with the fake's variables, overridden by `env` (None unsets one) and by `options`."""
    skill, env = SKILLS[type(fake)], fake.env | env
    values = {
        option: env[name] for option in (*skill.options, REPOSITORY) for name in option.variables if env.get(name)
    }
    values |= {option: options[option.name] for option in skill.options if option.name in (options or {})}
    return skill.connect(replace(make_skill_context(ROOT, values, timeout), services=services))


def connect_local(directory):
    return local.connect(make_skill_context(directory, {}))


def append_marker(tracker, text):
    return f"{text}\n\n<!-- {MARKER} -->" if tracker.hides_html_comments else f"{text}\n\n`{MARKER}`"


def build_new_ticket(tracker, title="KeyError in load_user", text="## Summary\n\nThe **cart** fails.", **overrides):
    return replace(NewTicket(title, append_marker(tracker, text), title, "high", ("sweny", "triage")), **overrides)


def call_tool(connection, name, **arguments):
    """Run the tool `name` after validating `arguments` against its schema, as the agent does."""
    from jsonschema import validate

    (tool,) = [tool for tool in connection.tools if tool.name == name]
    validate(arguments, tool.parameters)
    return tool.run(**arguments)


def get_probe_failures(connection):
    """Return the error message of each failing probe, by probe name."""
    failures = {}
    for probe in connection.probes:
        try:
            probe.run()
        except ServiceError as error:
            failures[probe.label] = str(error)
    return failures


def get_fake_id(fake_class):
    """Return the pytest ID for `fake_class`."""
    return fake_class.__name__.removeprefix("Fake").lower() if fake_class else "local"
