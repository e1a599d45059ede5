"""Classifies the commands of a CI job. An unrecognised command, such as a deployment, is never run."""

import re
from dataclasses import dataclass
from typing import Literal

from triage.fix.projects.shell_text import split_tokens

CommandKind = Literal["install", "files", "build", "migrate", "test", "start"]


@dataclass(frozen=True)
class CommandCategory:
    kind: CommandKind
    language: str | None = None  # None for `make`, a script of the repository, or a program of the system


# Matches a wrapper before the actual program: "CI=1 uv run --frozen coverage run -m "
_WRAPPERS = re.compile(
    r"""(?: \w+=\S* | env | time | xvfb-run (\ -a|\ --auto-servernum)? | cross-env | bundle\ exec
          | (npx|bunx|pnpm\ exec|yarn\ exec|c8|nyc) (\ -\S+)*
          | (uv|poetry|pipenv|pdm)\ run (\ --(extra|group|with|python|package|project|directory)\ \S+|\ -p\ \S+|\ -\S+)*
          | (uvx|uv\ tool\ run) (\ --(with|from|python)\ \S+)* | pipx\ run
          | (python[\d.]*|coverage\ run) (\ -[WX]\ \S+|\ -[^m\s]\S*)* \ -m
        )\ """,
    re.VERBOSE,
)
# Matches up to a package script's name: "pnpm --filter web run "
_PACKAGE_SCRIPT = r"""(npm|pnpm|yarn|bun|turbo|lerna|nx)
    (\ (--filter|-F|-C|--dir|--cwd|--prefix|-w|--workspace|workspace)\ \S+|\ -\S+|\ workspaces(\ foreach)?)*
    (\ run(-script|-many)?(\ -\S+)*)?\ """
_PACKAGE_MANAGER = r"(npm|pnpm|yarn|bun) (\ (--filter|-C|--dir|--cwd|--prefix)\ \S+|\ -\S+)*"
# Matches up to the name of a task or a script of the repository: "make -C api " and "bash ./scripts/"
_TASK = r"""( (make|just|task|invoke|poe) (\ -C\ \S+|\ -\S+)*\ | (bash|sh|python3?|node)\ (?!-)
            | \./ | (scripts?|bin|ci)/ ) \S*?"""
_END = r"(\ |$)"

# The first matching rule applies. Each pattern is matched at the start of a call, after its wrappers are stripped.
_RULES: list[tuple[CommandKind, str | None, str]] = [
    ("start", None, r"(sudo\ )?(systemctl\ start|service\ \S+\ start|docker[\ -]compose\ .*\bup\b|redis-server)"),
    ("install", "python", r"(uv\ )?pip3?\ (install|sync)\ | (uv|pdm|pipenv|poetry)\ (sync|install)\b"),
    ("install", "node", rf"{_PACKAGE_MANAGER}\ (ci|i|install|clean-install){_END} | yarn(\ --[\w-]+(\ \d+)?)*$"),
    ("install", "ruby", r"bundle(\ install\b|$)"),
    ("install", "go", r"go\ (install|mod\ download)\b"),
    ("test", "python", r"(pytest|py\.test|unittest|tox|nox|nose2)\b(?!-) | hatch\ (test|run\ .*(test|cov))"),
    (
        "test",
        "python",
        r"((python[\d.]*|coverage\ run)(\ -\S+)*\ )?\S*(manage\.py\ test|django(-admin)?\ test|runtests\.py)",
    ),
    ("test", "node", rf"(jest|vitest|mocha|tap|ava|borp){_END} | (node|tsx)\ (.*\ )?--test{_END} | npm\ t{_END}"),
    ("test", "node", rf"{_PACKAGE_SCRIPT} ([\w-]+[:-])?(tests?|unit|spec|coverage|cov|jest|vitest|mocha)\b"),
    ("test", "go", r"go\ test\b | gotestsum\b"),
    ("test", "rust", r"cargo\ (\+\S+\ )?(test|nextest\ run|llvm-cov|tarpaulin)\b"),
    (
        "test",
        "java",
        r"(\./)?(mvnw?|gradlew?)\ (?!.*(skipTests|-x\ test)).*\b(test|verify|package|install|check|build)\b",
    ),
    ("test", "ruby", rf"(\./)?(bin/)?(rspec{_END} | rake$ | (rake|rails)\ (.*\ )?(test|spec){_END})"),
    (
        "migrate",
        None,
        r"psql\ | createdb\ | createuser\ | mysql\ | redis-cli\ | migrate\ | (goose|dbmate|sqlx|diesel)\ ",
    ),
    ("migrate", "python", r"alembic\ .*upgrade | flask\ .*db\ upgrade | (python3?\ )?\S*manage\.py\ migrate"),
    ("migrate", "ruby", r"(\S*/)?(rails|rake)\ .*\bdb:"),
    (
        "migrate",
        "node",
        r"((pnpm|yarn)\ )?(prisma\ (migrate|db)|knex\ migrate|sequelize\S*\ db:|drizzle-kit\ (push|migrate))",
    ),
    ("migrate", "node", rf"{_PACKAGE_SCRIPT} \S*(migrat|db:(?!generate)|seed)"),
    ("migrate", None, rf"{_TASK} (migrat|schema|seed|(?<![a-z])db(?![a-z])|database)"),
    ("install", "node", r"((pnpm|yarn)\ )?prisma\ generate"),
    (
        "build",
        "node",
        rf"{_PACKAGE_SCRIPT} (build|compile|bundle)\b | (tsc(?!.*noEmit)|tsup|esbuild|rollup|webpack){_END}",
    ),
    ("build", "python", r"python3?\ setup\.py\ build_ext | maturin\ develop"),
    ("test", None, rf"{_TASK} (?<![a-z])(tests?|unit|unittests?|pytest|coverage)(?![a-z]|/\S*\.\w+)"),
    ("install", None, rf"{_TASK} (install|deps|dependencies|bootstrap)(\.sh)?$"),
    ("build", None, rf"{_TASK} (build|compile|generate)(\.\w+)?$"),
    ("files", None, r"(cp|mv|mkdir|touch|chmod|ln)\ (?!(.*\ )?[/~])"),
]
_COMPILED_RULES = [
    (CommandCategory(kind, language), re.compile(pattern, re.VERBOSE)) for kind, language, pattern in _RULES
]
# Matches the name of a task other than the code's regular tests: "test:e2e", "build-docs"
UNRELATED_TASK = re.compile(
    r"""(?<![a-z]) (?<!not\ )(?<!ignore=)
        (e2e|browsers?|playwright|cypress|smoke|visual|bench\w*|perf\w*|fuzz\w*|lint\w*|format|style|types?|typing
          |typecheck|typescript|mypy|docs?|storybook|docker|deploy|release|publish|upload|report|demos?|examples?)
        (?![a-z])""",
    re.VERBOSE,
)


def classify_call(call: str) -> CommandCategory | None:
    unwrapped = strip_wrappers(call)
    for category, pattern in _COMPILED_RULES:
        if pattern.match(unwrapped):
            if category.kind in ("test", "build") and UNRELATED_TASK.search(_strip_options(unwrapped)):
                return None
            return category
    return None


def strip_wrappers(call: str) -> str:
    """Return `call` without its wrappers, with single spaces and no quotes."""
    unwrapped = " ".join(token.replace(" ", "_") for token in split_tokens(call))
    while wrapper := _WRAPPERS.match(unwrapped):
        unwrapped = unwrapped[wrapper.end() :]
    return unwrapped


def split_unwrapped(call: str) -> list[str]:
    """Return the tokens of `call` that follow its wrappers."""
    tokens = split_tokens(call)
    return tokens[len(tokens) - len(strip_wrappers(call).split()) :]


def _strip_options(call: str) -> str:
    """Return the program and its targets in `call`, without a test runner's options."""
    if call.startswith(("tox", "nox", "npm", "pnpm", "yarn", "make")):
        return re.sub(r" --(\s.*|\S+)", "", call)
    return call.partition(" -")[0]
