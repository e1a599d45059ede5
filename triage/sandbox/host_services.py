"""Starts PostgreSQL and Redis from the host's installation, for sandboxes that cannot run an image."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from shlex import quote

from triage.sandbox.base import CommandResult, ServiceStartError
from triage.sandbox.services import POSTGRES, REDIS, Service

_FAILURE_PREFIX = "sweny: could not start service"
# Readiness is read from the server's log, since a response on its port could come from another server.
_SHELL_HELPERS = f"""\
data="$HOME/.services"; mkdir -p "$data"
give_up() {{ echo "{_FAILURE_PREFIX} $1"; tail -n 4 "$data/$1.log"; exit 1; }}
wait_for() {{
  until grep -qsi 'ready to accept' "$data/$1.log"; do kill -0 "$2" 2>/dev/null || give_up "$1"; sleep 0.02; done
}}
"""
# Each is started from a subshell, so that a `wait` in the command does not wait for it.
_POSTGRES_SCRIPT = """\
PATH="$PATH":{programs}
( export LC_ALL=C
  {programs}/initdb -D "$data/{number}" -U {user} -A trust -E UTF8 --locale=C --no-sync || exit
  {programs}/postgres -D "$data/{number}" -h 127.0.0.1 -p {port} -k '' -F &
  echo $! >"$data/{number}.pid"
) >"$data/{number}.log" 2>&1 || give_up {number}
wait_for {number} "$(cat "$data/{number}.pid")"
[ {database} = postgres ] ||
  {programs}/createdb -h 127.0.0.1 -p {port} -U {user} -- {database} >"$data/{number}.log" 2>&1 || give_up {number}
"""
_REDIS_SCRIPT = """\
( {programs}/redis-server --bind 127.0.0.1 --port {port} --dir "$data" --save '' {arguments} &
  echo $! >"$data/{number}.pid"
) >"$data/{number}.log" 2>&1
wait_for {number} "$(cat "$data/{number}.pid")"
"""


def find_program_directory(service: Service, path: str) -> Path | None:
    """Return the directory of the host programs that replace the image of `service`, or None."""
    if service.server is REDIS:
        executable = shutil.which("redis-server", path=path)
        return Path(executable).parent if executable else None
    if service.server is not POSTGRES:
        return None
    if executable := shutil.which("initdb", path=path):
        return Path(executable).resolve().parent
    # Debian and Ubuntu install the server programs outside PATH, in one directory per version.
    initdb_paths = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((program.parent for program in initdb_paths), default=None)


def build_start_script(services: Sequence[Service], path: str) -> str:
    """Return a shell script that starts `services` with no data, and waits until they are ready."""
    if not services:
        return ""
    script = _SHELL_HELPERS
    for index, service in enumerate(services):
        program_directory = find_program_directory(service, path)
        if program_directory is None or service.server is None:
            reason = "only PostgreSQL and Redis run without a container, and only if they are installed"
            raise ServiceStartError(service, f"{reason}: set `sandbox` to container")
        template_values = {
            "number": index,
            "programs": quote(str(program_directory)),
            "port": service.port or service.server.port,
        }
        if service.server is POSTGRES:
            user = service.env.get(POSTGRES.user) or "postgres"
            database = service.env.get(POSTGRES.database) or user
            script += _POSTGRES_SCRIPT.format(user=quote(user), database=quote(database), **template_values)
        else:
            arguments = [quote(argument) for argument in service.command if not argument.endswith("-server")]
            script += _REDIS_SCRIPT.format(arguments=" ".join(arguments), **template_values)
    return script


def check_started(services: Sequence[Service], result: CommandResult) -> None:
    """Raise `ServiceStartError` if `result` shows that the start script failed."""
    first_line, _, log = result.output.partition("\n")
    for index, service in enumerate(services):
        if first_line == f"{_FAILURE_PREFIX} {index}":
            raise ServiceStartError(service, log)
