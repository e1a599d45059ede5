"""Runs git so that a repository's contents cannot make it execute a program."""

import base64
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from triage.domain.clock import Deadline
from triage.domain.text import to_single_line
from triage.domain.tickets import GitCredential
from triage.errors import TriageError
from triage.redact import Redactor

TIMEOUT_SECONDS = 600
NAME, EMAIL = "sweny-triage", "sweny-triage@noreply.invalid"

_CONFIG = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "log.showSignature": "false",
    "color.ui": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "safe.directory": "*",  # the Action runs as root, in the runner's checkout
    "safe.bareRepository": "explicit",  # a bare repository can be committed inside another, with its configuration
    "user.name": NAME,
    "user.email": EMAIL,
}
_ISOLATED_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
# The variables that a developer's git needs for remote access: ssh, credential helpers, proxies and certificates.
_USER_ENV_PREFIXES = (
    *("HOME", "USER", "XDG_", "DBUS_", "SSH_AUTH_SOCK", "GIT_SSH", "GIT_ASKPASS", "VSCODE_GIT_", "GCM_", "GH_CONFIG"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_SSL_", "SSL_CERT_", "CURL_CA_BUNDLE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
)


class GitError(TriageError):
    """A git command failed."""


@contextmanager
def start_process_group(argv: list[str], **popen_options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process without a terminal. Kill it and its children when the block exits."""
    with subprocess.Popen(argv, start_new_session=True, **popen_options) as process:
        try:
            yield process
        finally:
            kill_group(process)


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


@dataclass(frozen=True)
class Git:
    directory: Path
    deadline: Deadline
    redact: Redactor
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    config: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __call__(self, *args: str, stdin: str | None = None, ok: tuple[int, ...] = (0,)) -> str:
        """Run git and return stdout without the final newline. Replace bytes that are not UTF-8."""
        stdout = self.run_raw(*args, stdin=(stdin or "").encode(), ok=ok)
        return stdout.decode(errors="replace").removesuffix("\n")

    def run_and_split(self, *args: str, ok: tuple[int, ...] = (0,)) -> list[str]:
        """Run a `-z` command and return its NUL-terminated fields, decoded as file names."""
        return os.fsdecode(self.run_raw(*args, ok=ok)).split("\0")[:-1]

    def run_raw(self, *args: str, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
        timeout = self.deadline.get_remaining_seconds(TIMEOUT_SECONDS)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            with start_process_group(
                ["git", *args], cwd=self.directory, env=self._build_environment(), **pipes
            ) as process:
                stdout, stderr = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            self.deadline.get_remaining_seconds()
            raise GitError(f"git {args[0]} timed out after {TIMEOUT_SECONDS} seconds.") from None
        except (OSError, ValueError) as error:
            raise GitError(f"git could not be started: {error}.") from error
        if process.returncode not in ok:
            raise GitError(f"git {args[0]} failed: {to_single_line(self.redact(stderr.decode(errors='replace')), 500)}")
        return stdout

    def with_config(self, config: Mapping[str, str] | None = None, **env: str) -> Git:
        return replace(self, env={**self.env, **env}, config={**self.config, **(config or {})})

    def with_user_config(self) -> Git:
        """Return a copy that reads the user's global configuration. Do not use it for filters or diffs."""
        user_env = {name: value for name, value in os.environ.items() if name.upper().startswith(_USER_ENV_PREFIXES)}
        return self.with_config(None, **{"HOME": str(Path.home()), **user_env})

    def with_remote_access(self, credential: GitCredential | None) -> Git:
        """Return a copy that can fetch and push. Pass `credential` in the environment, scoped to its server."""
        git = self.with_user_config().with_config(GIT_ALLOW_PROTOCOL="https:http:ssh:file")
        if credential is None:
            return git
        server = credential.server.rstrip("/")
        encoded_credential = base64.b64encode(f"{credential.username}:{credential.token}".encode()).decode()
        return git.with_config(
            {
                f"http.{server}/.extraHeader": f"Authorization: Basic {encoded_credential}",
                f"http.{server}/.followRedirects": "false",  # git would forward the header to the new host
                f"credential.{server}.helper": "",
            }
        )

    def _build_environment(self) -> dict[str, str]:
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LC_ALL": "C",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_OPTIONAL_LOCKS": "0",
            "GIT_NO_LAZY_FETCH": "1",
            "GIT_ALLOW_PROTOCOL": "none",
            **({} if "HOME" in self.env else _ISOLATED_ENV),
            **self.env,
        }
        config = {**_CONFIG, **self.config}
        for index, (key, value) in enumerate(config.items()):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return env | {"GIT_CONFIG_COUNT": str(len(config))}
