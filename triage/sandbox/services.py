"""Servers that tests need, such as databases. They listen on the sandbox's loopback interface."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import unquote, urlsplit

START_TIMEOUT_SECONDS = 120
_HOST_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,100}", re.ASCII)


@dataclass(frozen=True)
class ServerType:
    """A well-known type of service, with the environment variables that configure its official image."""

    image: str  # the official image
    name_pattern: str  # a pattern for its images' names and its URLs' schemes
    port: int
    clients: tuple[str, ...]  # client program names
    user: str = ""
    password: str = ""
    database: str = ""
    no_password: tuple[str, str] | None = None  # the variable and value that let it start without a password


POSTGRES = ServerType(
    "postgres:17",
    r"postg(res|is)(?!t)|pgvector|timescale|pgsql",
    5432,
    ("psql", "createdb", "createuser", "dropdb", "pg_isready"),
    "POSTGRES_USER",
    "POSTGRES_PASSWORD",
    "POSTGRES_DB",
    ("POSTGRES_HOST_AUTH_METHOD", "trust"),
)
MYSQL = ServerType(
    "mysql:8",
    r"mysql|mariadb|percona",
    3306,
    ("mysql", "mariadb"),
    "MYSQL_USER",
    "MYSQL_PASSWORD",
    "MYSQL_DATABASE",
    ("MYSQL_ALLOW_EMPTY_PASSWORD", "yes"),
)
REDIS = ServerType("redis:7", r"redis|valkey", 6379, ("redis-cli",))
SERVERS = (POSTGRES, MYSQL, REDIS)


@dataclass(frozen=True)
class Service:
    image: str
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    aliases: tuple[str, ...] = ()
    port: int | None = None  # the port that the tests connect to
    command: tuple[str, ...] = ()
    entrypoint: tuple[str, ...] = ()
    health_command: str = ""

    @property
    def name(self) -> str:
        """The image's name, without registry and tag."""
        return re.split(r"[:@]", self.image.rpartition("/")[2])[0]

    @property
    def server(self) -> ServerType | None:
        return next((server for server in SERVERS if re.match(server.name_pattern, self.name)), None)

    @property
    def host_names(self) -> list[str]:
        return [name for name in dict.fromkeys((*self.aliases, self.name)) if _HOST_NAME.fullmatch(name)]

    def with_test_env(self, test_env: Mapping[str, str]) -> Service:
        """Return a copy with unset values filled in from `test_env`, such as from a `DATABASE_URL`."""
        server = self.server
        if server is None:
            return self
        url = _find_server_url(server, test_env, ("localhost", "127.0.0.1", *self.host_names))
        env = {}
        if url and server.database:
            from_url = {server.user: url.user, server.password: url.password, server.database: url.database}
            env = {name: value for name, value in from_url.items() if value}
        for name in (server.user, server.password, server.database):
            if name in test_env:
                env[name] = test_env[name]
        if server is MYSQL and env.get(server.user) == "root":  # the image rejects root as an additional user
            del env[server.user]
            env["MYSQL_ROOT_PASSWORD"] = env.pop(server.password, "")
        env.update(self.env)
        if server.no_password and (server is MYSQL or not env.get(server.password)):
            env.setdefault(*server.no_password)
        return replace(self, env=env, port=self.port or (url and url.port) or server.port)


@dataclass(frozen=True)
class _ServerUrl:
    user: str
    password: str
    database: str
    port: int | None


def _find_server_url(server: ServerType, env: Mapping[str, str], hosts: tuple[str, ...]) -> _ServerUrl | None:
    """Parse the first value in `env` that is a URL of a `server` on one of `hosts`."""
    for value in env.values():
        try:
            parts = urlsplit(value.removeprefix("jdbc:"))
            if re.match(server.name_pattern, parts.scheme) and parts.hostname in hosts:
                return _ServerUrl(
                    unquote(parts.username or ""), unquote(parts.password or ""), parts.path[1:], parts.port
                )
        except ValueError:
            continue
    return None
