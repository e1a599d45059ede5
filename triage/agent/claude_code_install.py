"""Installs Claude Code in the Action's container. The image omits it, since most sweeps send no model request."""

import importlib
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from triage.domain.agent import CredentialError
from triage.domain.text import to_single_line
from triage.http import Api

MODULE = "claude_agent_sdk"
# The pinned version, with hashes. Only the image has this file, so a user's environment is never modified.
REQUIREMENTS_FILE = Path(sys.prefix, "share/sweny/claude-code.txt")
INSTALL_TIMEOUT_SECONDS = 300.0
_PIP_ENV_PREFIXES = ("PIP_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_", "REQUESTS_CA_BUNDLE")


def can_install() -> bool:
    return REQUIREMENTS_FILE.is_file()


def install_if_missing(api: Api, env: Mapping[str, str]) -> None:
    if find_spec(MODULE):
        return
    command = [sys.executable, "-I", "-m", "pip", "install", "--quiet", "--no-cache-dir", "--no-deps"]
    command += ["--only-binary", ":all:", "--require-hashes", "--requirement", str(REQUIREMENTS_FILE)]
    pip_env = {name: value for name, value in env.items() if name.upper().startswith(_PIP_ENV_PREFIXES)}
    timeout_seconds = api.deadline.get_remaining_seconds(INSTALL_TIMEOUT_SECONDS)
    try:
        subprocess.run(command, env=pip_env, capture_output=True, text=True, timeout=timeout_seconds, check=True)
    except subprocess.TimeoutExpired:
        raise _build_install_error(f"timed out after {timeout_seconds:.0f} s") from None
    except subprocess.CalledProcessError as error:
        raise _build_install_error(to_single_line(api.redact(error.stderr)[-300:], 300)) from None
    importlib.invalidate_caches()


def _build_install_error(reason: str) -> CredentialError:
    return CredentialError(
        f"Claude Code could not be installed ({reason}): let the job reach PyPI or a mirror at PIP_INDEX_URL, "
        "or use anthropic-api-key."
    )
