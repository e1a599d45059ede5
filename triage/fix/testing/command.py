"""Validates the test command that a model supplied, and retargets it to other test files."""

import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

_RUNNER = re.compile(
    r"""(?:
        pytest | py\.test | tox | nox | hatch | coverage\ run | django-admin\ test
      | python[\d.]* (?:\ -[BuI]+ | \ -[WX]\ ?\S+)*
        \ (?:-m\ (?:pytest|unittest|tox|coverage\ run|django\ test) | \S*manage\.py\ test)
      | npm | pnpm | yarn | npx | bun | turbo | nx | jest | vitest | mocha | tap | ava | \S*node_modules/\.bin/\S+
      | (?:node|tsx) (?:\ \S+)* \ (?:--test|\S*node_modules/\S+)
      | (?:go|cargo|dotnet|mix|deno)\ test | cargo\ nextest | (?:\./)?(?:mvn|gradle)w?
      | bundle\ exec | rspec | rake | rails\ test | composer | (?:vendor/bin/)?(?:phpunit|pest)
      | make | just | task
    )(?:\ |$)""",
    re.VERBOSE,
)
_INTERPRETER = re.compile(r"python[\d.]*|node|tsx|ruby|php|bash|sh")
# Ways to make a program execute code from the command line itself.
_INLINE_CODE = re.compile(
    r"""(?:^|\ )(?:node|ruby|python\S*|npx|bash|sh) (?:\ -\S+)* \ (?:-[a-zA-Z]*[cep]|--eval|--print|--call)\b
      | data: | -(?:tool)?exec\b | -shell | ^make\ .*--eval""",
    re.VERBOSE,
)
_VARIABLE = re.compile(r"(?!PATH=|LD_)(?P<name>[A-Za-z_]\w*)=(?P<value>.*)", re.DOTALL)
_DIRECTORY = re.compile(r"(?:\./)?\w(?:\.?[\w/-])*")
_SHELL_SYNTAX = re.compile(r"[;&|<>()]+")
_ENVIRONMENT_MANAGERS = ("uv", "poetry", "pipenv", "pdm", "hatch")
_TOX_FOR_ONE_PYTHON = re.compile(
    r"""(?P<tox> (?:python[\d.]*\ -m\ )? tox (?:\ (?:run|r|-q+))* )  # tox run
        \ -e\ ? (?:py)?3\.?\d*                                       # -e py312
        (?P<rest> \ .* | $ )                                         # -- tests/test_cart.py""",
    re.VERBOSE | re.DOTALL,
)
_NAME_FILTERS = ("-k", "-t", "-g", "-n", "-e", "-run", "--grep", "--name", "--testNamePattern", "--test-name-pattern")


def sanitize_command(command: str, suite: str, scripts: Collection[str]) -> str | None:
    """Return `command` requoted, or None unless it calls only test runners, wrappers and `scripts`.

    Calls may be joined by `&&`, and may be prefixed with variable assignments.
    """
    if suite and command.strip() == suite:
        return suite
    calls = _split_calls(command)
    directory = PurePosixPath()
    safe_calls = []
    for tokens in calls:
        if len(tokens) == 2 and tokens[0] == "cd" and _DIRECTORY.fullmatch(tokens[1]):
            directory /= tokens[1]
        elif not _is_allowed(_strip_env_prefix(tokens), directory, suite, scripts):
            return None
        safe_calls.append(_adapt_to_sandbox(tokens))
    if not calls or calls[-1][0] == "cd":
        return None
    return _join_calls(safe_calls)


def replace_test_targets(command: str, test_files: Sequence[str], other_files: Sequence[str]) -> str | None:
    """Rewrite `command` to run `other_files` instead of `test_files`, or return None if it names none of those."""
    *previous_calls, last_call = _split_calls(command) or [[]]
    tokens = _remove_name_filters(last_call)
    if _strip_env_prefix(tokens)[:2] == ["go", "test"]:  # it names packages
        return _join_calls([*previous_calls, tokens])
    for index, token in enumerate(tokens):
        for path in test_files:
            if names := _format_targets(token, path, other_files):
                return _join_calls([*previous_calls, [*tokens[:index], *names, *tokens[index + 1 :]]])
    return None


def _split_calls(command: str) -> list[list[str]]:
    """Split `command` into the tokens of each call. Return an empty list if it has shell syntax other than `&&`."""
    text = command.strip().removesuffix("2>&1").replace("\n", " ; ")
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    calls: list[list[str]] = [[]]
    try:
        for token in lexer:
            if token == "&&":
                calls.append([])
            elif _SHELL_SYNTAX.fullmatch(token):
                return []
            else:
                calls[-1].append(token)
    except ValueError:
        return []
    return calls if all(calls) else []


def _strip_env_prefix(tokens: list[str]) -> list[str]:
    while tokens and (tokens[0] in ("env", "cross-env") or _VARIABLE.fullmatch(tokens[0])):
        tokens = tokens[1:]
    return tokens


def _is_allowed(tokens: list[str], directory: PurePosixPath, suite: str, scripts: Collection[str]) -> bool:
    call = " ".join(tokens)
    if not tokens or _INLINE_CODE.search(call):
        return False
    if tokens[0] in _ENVIRONMENT_MANAGERS and tokens[1:2] == ["run"]:
        return True
    if _RUNNER.match(call) or (suite and call.startswith(f"{suite} ")):
        return True
    if _INTERPRETER.fullmatch(tokens[0]):
        return any(str(directory / token) in scripts for token in tokens[1:])
    return "/" in tokens[0] and str(directory / tokens[0]) in scripts


def _adapt_to_sandbox(tokens: list[str]) -> list[str]:
    """Rewrite a call to use the environment that setup created, since creating another needs network access.

    `uv run pytest` and `hatch test` become `pytest`, and `tox -e py312` becomes `tox -e py`.
    """
    call = _strip_env_prefix(tokens)
    variables = tokens[: -len(call)]
    if call[0] in _ENVIRONMENT_MANAGERS and call[1:2] == ["run"] and _RUNNER.match(" ".join(call[2:])):
        call = call[2:]
    if call[:2] == ["hatch", "test"]:
        call = ["pytest", *call[2:]]
    if match := _TOX_FOR_ONE_PYTHON.match(shlex.join(call)):
        call = shlex.split(f"{match['tox']} -e py{match['rest']}")
    return variables + call


def _remove_name_filters(tokens: list[str]) -> list[str]:
    """Remove the options that filter tests by name. Keep tox's options: its `-e` names an environment."""
    start = tokens.index("--") if "tox" in tokens and "--" in tokens else 0
    kept_tokens = tokens[:start]
    remaining = iter(tokens[start:])
    for token in remaining:
        if token in _NAME_FILTERS:
            next(remaining, None)
        elif token.partition("=")[0] not in _NAME_FILTERS:
            kept_tokens.append(token)
    return kept_tokens


def _format_targets(token: str, path: str, other_files: Sequence[str]) -> list[str]:
    """Format `other_files` as `token` refers to `path`: relative to the same directory, as a file or as a module."""
    file = token.partition("::")[0].removeprefix("./")
    parts = PurePosixPath(path).parts
    for start in range(len(parts)):
        directory = "".join(f"{part}/" for part in parts[:start])
        relative_paths = [
            other_file.removeprefix(directory) for other_file in other_files if other_file.startswith(directory)
        ]
        if file == path.removeprefix(directory):
            return relative_paths
        if path.endswith(".py") and f"{token}.".startswith(f"{_to_module_name(path.removeprefix(directory))}."):
            return [_to_module_name(other_file) for other_file in relative_paths]
    return []


def _to_module_name(path: str) -> str:
    return path.removesuffix(".py").replace("/", ".")


def _join_calls(calls: Sequence[list[str]]) -> str:
    return " && ".join(" ".join(_quote_token(token) for token in tokens) for tokens in calls)


def _quote_token(token: str) -> str:
    if re.fullmatch(r"[\w./*-]+", token):  # the shell may expand a star
        return token
    if variable := _VARIABLE.fullmatch(token):
        return f"{variable['name']}={shlex.quote(variable['value'])}"
    return shlex.quote(token)
