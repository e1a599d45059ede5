"""Copies a service's client programs to the sandbox: CI steps call `psql`, which official language images lack."""

from contextlib import suppress

import docker

from triage.sandbox.docker_engine import DOCKER_ERRORS, execute_in_container
from triage.sandbox.services import START_TIMEOUT_SECONDS, Service

# Copies each program with its libraries and their loader, so that it runs in any image, and writes a script to call it.
_COPY_CLIENTS_SCRIPT = r"""
to=/tmp/.clients; own=$to/$1; mkdir -p "$own" "$to/bin"; shift
PATH="$(dirname "$(command -v postgres || echo /bin/sh)"):$PATH"  # Debian's /usr/bin/psql is only a chooser
for name in "$@"; do
  program=$(command -v "$name") || continue
  loader=
  for word in $(ldd "$program"); do
    case $word in /*) cp -L "$word" "$own/" ;; esac
    case $word in /*/ld-*) loader=${word##*/} ;; esac
  done
  [ -n "$loader" ] && cp -L "$program" "$own/$name" || continue
  there='$HOME/.clients/'${own##*/}
  echo "#!/bin/sh
exec $there/$loader --library-path $there $there/$name \"\$@\"" >"$to/bin/$name"
done
chmod -R 755 "$to"
"""


def archive_client_programs(client: docker.DockerClient, service: Service, container: str) -> bytes | None:
    """Return an archive of `.clients` for the sandbox's home, or None if `service` has no client programs."""
    if service.server is None:
        return None
    argv = ["/bin/sh", "-c", _COPY_CLIENTS_SCRIPT, "sh", service.server.clients[0], *service.server.clients]
    with suppress(*DOCKER_ERRORS):  # a step that needs them reports the missing program
        execute_in_container(client, container, argv, START_TIMEOUT_SECONDS)
        chunks, _ = client.api.get_archive(container, "/tmp/.clients")
        return b"".join(chunks)
    return None
