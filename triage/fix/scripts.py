"""Builds the shell scripts that wrap a project's commands in the sandbox."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from triage.fix.projects.project import Project, format_exports, join_commands
from triage.redact import Redactor

BuildMode = Literal["must_pass", "may_fail", "skip"]

REPORT_DIRECTORY = ".sweny-reports"
BUILD_FAILED = "The build failed:"

# Everything that a toolchain installs or caches goes into the sandbox's own home.
_PRELUDE = """\
export SWENY_ROOT="$PWD" GITHUB_WORKSPACE="$PWD" CI_PROJECT_DIR="$PWD"
export CI=true NO_COLOR=1 LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1 RUST_BACKTRACE=1
export PYTEST_ADDOPTS='--tb=short -rfE --verbosity=0 --maxfail=0 --continue-on-collection-errors --no-header'
export PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 UV_NO_CACHE=1 UV_PROJECT_ENVIRONMENT="$HOME/venv"
export VIRTUAL_ENV="$HOME/venv" HATCH_ENV_TYPE_VIRTUAL_PATH="$HOME/venv"
export TOXENV=py TOX_DEVELOP=1 TOX_WORK_DIR="$HOME/tox" TOX_OVERRIDE='testenv.pass_env=*'
export NPM_CONFIG_PREFIX="$HOME/npm" NPM_CONFIG_UPDATE_NOTIFIER=false NPM_CONFIG_AUDIT=false NPM_CONFIG_FUND=false
export PUPPETEER_SKIP_DOWNLOAD=1 CYPRESS_INSTALL_BINARY=0 HUSKY=0
export GOPATH="$HOME/go" CARGO_HOME="$HOME/cargo" BUNDLE_PATH="$HOME/gems" BUNDLE_APP_CONFIG="$HOME/bundle"
export MAVEN_OPTS="-Duser.home=$HOME" GRADLE_USER_HOME="$HOME/gradle" GRADLE_OPTS=-Dorg.gradle.daemon=false
export PATH="$HOME/venv/bin:$HOME/npm/bin:$HOME/.local/bin:$HOME/go/bin:$PATH:$HOME/tools/bin:$HOME/.clients/bin"
command -v python >/dev/null || python() { python3 "$@"; }
command -v bundle >/dev/null || bundle() { ruby -e 'load Gem.bin_path("bundler", "bundle")' -- "$@"; }
"""
_OFFLINE = """\
export GOPROXY=off CARGO_NET_OFFLINE=true NPM_CONFIG_OFFLINE=true PIP_RETRIES=0 UV_NO_SYNC=1 TOX_SKIP_PKG_INSTALL=1
"""
# The build's output is printed only if it fails.
_BUILD = """\
( {commands}
) >"$HOME/.build.log" 2>&1 || {{ code=$?; echo '{heading}'; tail -n 60 "$HOME/.build.log"; {then}; }}
"""
_NETWORK_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "GOPROXY"),
)
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "GIT_SSL_CAINFO"),
)
_CERTIFICATE_FILE = "certificates.pem"


def build_setup_script(project: Project, command: str, env: Mapping[str, str], redact: Redactor) -> str:
    """Return the script for a setup step. Proxy and registry variables are passed unless they contain credentials."""
    network_env = {}
    for name, value in env.items():
        if name.upper() in _NETWORK_VARIABLES and "@" not in value and not redact.find_secret(value):
            network_env[name] = value
    certificates = " ".join(f'{name}="$HOME/{_CERTIFICATE_FILE}"' for name in _CERTIFICATE_VARIABLES)
    certificate_exports = f"[ ! -f ~/{_CERTIFICATE_FILE} ] || export {certificates}\n"
    return _PRELUDE + format_exports(project.env) + format_exports(network_env) + certificate_exports + command


def build_offline_script(project: Project, command: str, build: BuildMode, *, edited: bool) -> str:
    """Return a script that runs the project's build (only if `edited`), its migrations and then `command`."""
    script = _PRELUDE + _OFFLINE + format_exports({**project.env, **project.user_env})
    steps = []
    if project.build and edited:
        steps.append(project.build)
    if project.migrate:
        steps.append(project.migrate)
    if steps and build == "must_pass":
        script += _BUILD.format(commands=join_commands(steps), heading=BUILD_FAILED, then="exit $code")
    elif build == "may_fail":
        for step in steps:
            script += _BUILD.format(commands=step, heading="Before this command, a build step failed:", then="echo")
    return script + command


def build_report_prelude(variables: Mapping[str, str]) -> str:
    """Return shell lines that create the report directory and export `variables`, expanding `$NAME` in the values."""
    script = f'export SWENY_REPORTS="$PWD/{REPORT_DIRECTORY}"; mkdir -p "$SWENY_REPORTS" 2>/dev/null\n'
    for name, value in variables.items():
        escaped = re.sub(r'["`\\]|\$(?!\w)', r"\\\g<0>", value)
        script += f'export {name}="{escaped}"\n'
    return script


def create_home(home: Path, env: Mapping[str, str]) -> None:
    """Create the sandbox's home directory, containing only the certificates from this machine's CA bundle."""
    home.mkdir()
    bundle = Path(env.get("SSL_CERT_FILE", ""))
    if bundle.is_file():
        certificates = re.findall(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", bundle.read_bytes())
        (home / _CERTIFICATE_FILE).write_bytes(b"\n".join(certificates))
