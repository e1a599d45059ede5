"""Options that are not specific to one service. Skills, models and sandboxes declare theirs separately."""

from typing import Any

from triage.domain.events import Focus
from triage.domain.options import (
    Option,
    Settings,
    make_choice_parser,
    parse_bool,
    parse_duration,
    parse_lines,
    parse_list,
    parse_mapping,
    parse_patterns,
    parse_positive_int,
    parse_text,
)


def _parse_document(value: Any) -> Any:
    if not isinstance(value, str | dict):
        raise ValueError("expected text, a path, a URL, or one of {inline}, {file} and {url}")
    return value


def _parse_documents(value: Any) -> tuple[Any, ...]:
    return tuple(map(_parse_document, value if isinstance(value, list | tuple) else [value]))


def _parse_fetch_auth(value: Any) -> dict[str, str]:
    config = parse_mapping(value)
    if set(config) - {"auth"}:
        raise ValueError("expected {auth: {HOST: ENV_NAME}}")
    return {
        parse_text(host).lower(): parse_text(variable)
        for host, variable in parse_mapping(config.get("auth", {})).items()
    }


def _parse_git_identity_field(value: Any) -> str:
    """Reject what would corrupt a commit's `NAME <EMAIL>` header."""
    field = parse_text(value)
    if not field.isprintable() or "<" in field or ">" in field or not any(map(str.isalnum, field)):
        raise ValueError("expected one line with a letter or digit, without angle brackets")
    return field


_FOCUS: tuple[Focus, ...] = ("errors", "warnings", "all")

SOURCES = Option(
    "observability-provider", "Error sources, comma-separated. Default: every configured source.", parse_list
)
TRACKER = Option(
    "issue-tracker-provider",
    "github-issues, linear, jira, gitlab or file. Default: the configured one.",
    parse_text,
)
CODE_HOST = Option("source-control-provider", "github, gitlab or file. Default: the configured one.", parse_text)
NOTIFIERS = Option(
    "notification-provider",
    "github-summary, console, slack, teams, discord, email, webhook or file, comma-separated. "
    "Default: every configured notifier.",
    parse_list,
)
WORKSPACE_TOOLS = Option("workspace-tools", "Additional skills whose read tools the investigation can use.", parse_list)

TIME_RANGE = Option(
    "time-range", "The lookback window. Applies to files only if set explicitly.", parse_duration, "24h"
)
FOCUS = Option("severity-focus", "errors, warnings or all.", make_choice_parser(*_FOCUS), "errors")
SERVICE_FILTER = Option("service-filter", "The services to sweep, as comma-separated globs.", parse_list, "*")
ENVIRONMENT = Option(
    "environment", "The environment to sweep; * for all. Default: all except known non-production ones.", parse_text
)
IGNORE = Option("ignore", "Regular expressions, one per line. Events that match are dropped.", parse_patterns)
REDACT = Option("redact", "Regular expressions, one per line, that match additional text to redact.", parse_patterns)
SERVICE_MAP = Option(
    "service-map-path",
    "A file that lists each service's paths, owners and aliases.",
    parse_text,
    ".github/service-map.yml",
)

DEPTH = Option(
    "investigation-depth",
    "quick, standard or thorough: the amount of evidence and reasoning per error.",
    make_choice_parser("quick", "standard", "thorough"),
    "standard",
)
SOURCE_MAPS = Option(
    "source-maps",
    "A directory with the source maps of the deployed JavaScript, if the checkout lacks them.",
    parse_text,
)
INVESTIGATE_TURNS = Option(
    "max-investigate-turns", "The maximum number of model requests for a read-only node.", parse_positive_int, 50
)
IMPLEMENT_TURNS = Option(
    "max-implement-turns", "The maximum number of model requests for a node that edits code.", parse_positive_int, 30
)
INSTRUCTIONS = Option("additional-instructions", "Text to add to the prompt of every model node.", parse_text)
NOVELTY = Option("novelty-mode", "When false, errors that are already known are investigated again.", parse_bool, True)
RULES = Option("rules", "Rules that every model node must follow: text, a ./file or a URL.", _parse_documents)
CONTEXT = Option("context", "Context for every model node: text, a ./file or a URL.", _parse_documents)
OFFLINE = Option("offline", "Reject rules, context and templates that are URLs.", parse_bool, False)
FILE_ROOT = Option(
    "file-root",
    "The directory that rules, context and template files must be in. Default: the repository.",
    parse_text,
    trust="guarded",
)
FETCH = Option(
    "fetch", "{auth: {HOST: ENV_NAME}}: the variable with each host's bearer token.", _parse_fetch_auth, trust="guarded"
)
PRIVATE_HOSTS = Option(
    "allow-private-hosts", "Hosts on a private network that documents may be fetched from.", parse_list, trust="guarded"
)

ISSUE = Option("issue-override", "Fix this ticket instead of sweeping: a number, key or URL.", parse_text)
AGAIN = Option(
    "again", "With a ticket to fix: write a new fix even if a user closed the previous PR.", parse_bool, False
)
ISSUE_LABELS = Option("issue-labels", "Labels to add to sweny, agent and triage.", parse_list)
ISSUE_TEMPLATE = Option("issue-template", "The template for tickets: text, a ./file or a URL.", _parse_document)
ASSIGN = Option(
    "assign",
    "owners, to assign and mention those in the service map or CODEOWNERS; or none.",
    make_choice_parser("owners", "none"),
    "owners",
)
REOPEN_GRACE = Option("reopen-grace", "How long after a merged fix its error may still occur.", parse_duration, "24h")
ALLOW_PUBLIC = Option(
    "allow-public", "Run even if tickets, PRs or the job's log are public.", parse_bool, False, trust="guarded"
)

REPOSITORY = Option(
    "repository", "owner/name. Default: the origin remote's.", parse_text, env=("GITHUB_REPOSITORY",), trust="guarded"
)
BASE_BRANCH = Option("base-branch", "The branch that fixes start from. Default: the repository's default.", parse_text)
GIT_USER_NAME = Option(
    "git-user-name",
    "The author and committer name of sweny's commits. Default: the token's account is the author.",
    _parse_git_identity_field,
)
GIT_USER_EMAIL = Option(
    "git-user-email",
    "The author and committer email of sweny's commits. Default: that of the token's account.",
    _parse_git_identity_field,
)
PR_LABELS = Option("pr-labels", "Labels for PRs.", parse_list, "agent,triage,needs-review")
MAX_OPEN_PRS = Option(
    "max-open-prs", "No new fix is written while this many of sweny's PRs are open.", parse_positive_int, 3
)
PR_TEMPLATE = Option("pr-template", "The template for PRs: text, a ./file or a URL.", _parse_document)
REVIEW_MODE = Option(
    "review-mode",
    "review, or auto to turn on auto-merge for proven, low-risk fixes.",
    make_choice_parser("review", "auto"),
    "review",
    trust="guarded",
)

LOG_FILE = Option("log-file", "A log to read, plain or gzip; - is standard input. One path per line.", parse_lines)
WORKFLOW = Option(
    "workflow",
    "A workflow file to run instead of the built-in triage; or follow-up; or, in the Action, report.",
    parse_text,
    trust="guarded",
)
INPUT = Option("input", "The workflow's input, as a JSON object.", parse_mapping)
DRY_RUN = Option("dry-run", "Investigate only: no write tool, and stop at the first branch.", parse_bool, False)
STAGE = Option("stage", "Run every step, but preview each write instead of performing it.", parse_bool, False)
TIMEOUT = Option("timeout", "The run's time limit.", parse_duration, "30m")
VERBOSE = Option("verbose", "Also show each tool call.", parse_bool, False)
WORKING_DIRECTORY = Option("working-directory", "The directory to run in.", parse_text, ".", trust="guarded")
OUTPUT_DIR = Option(
    "output-dir", "The directory for results, memory and local tickets.", parse_text, ".sweny/output", trust="guarded"
)
MEMORY = Option(
    "memory",
    "The memory store: file, or git for the ref refs/sweny/memory. Default: git in GitHub Actions.",
    make_choice_parser("file", "git"),
    trust="guarded",
)

DOCUMENT_OPTIONS = (RULES, CONTEXT, ISSUE_TEMPLATE, PR_TEMPLATE)


def is_preview(settings: Settings) -> bool:
    return settings[STAGE] or settings[DRY_RUN]


def _build_unsupported_option(name: str) -> Option[str]:
    def reject_value(_: Any) -> str:
        raise ValueError("there is no built-in skill for this service: add its server to mcp-servers-json instead")

    return Option(
        name, "Not supported: add the service's MCP server to mcp-servers-json.", reject_value, trust="secret"
    )


# Inputs of SWEny's own Action, declared so that an existing workflow file that sets one gets a message.
IGNORED_OPTIONS = (
    Option("cli-version", "Has no effect here.", parse_text),
    Option("node-version", "Has no effect here.", parse_text),
    Option("cloud-token", "Has no effect here.", parse_text, trust="secret"),
)
RETIRED_OPTIONS = (
    *IGNORED_OPTIONS,
    *map(_build_unsupported_option, ("notion-api-key", "monday-token", "asana-access-token")),
)
