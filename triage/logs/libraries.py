"""Paths and names of known libraries. The lists cannot be complete, so `ownership` classifies the other frames."""

import re
from functools import lru_cache

_LIBRARY_FILE = re.compile(
    r"""(?:^|/) (?:site-packages|dist-packages|node_modules|vendor|gems|\.cargo|\.rustup|rustc|pkg/mod|\.yarn) /
    | /lib(?:64)?/(?:python|pypy|ruby)[\d.]*/ | /Python\d*/Lib/
    | ^/usr/share/(?:php|nodejs)/
    | ^/var/runtime/                                                # Lambda's own
    | ^/usr/(?:local/|lib/)go[\d.-]*/src/ | /go/\d[\d.]*/(?:\w+/|libexec/)?src/
    | ^(?:runtime|net/http|reflect|testing|sync)/\w+\.(?:go|s)$     # Go, built with -trimpath
    | @v\d+\.\d                                                     # a Go module: gin@v1.9.1/context.go
    | ^[\w-]+\ \(\d[\w.]*\)\                                        # a gem: rack (3.0.8) lib/rack.rb
    | ^(?: node: | internal/.*\.js$ | <(?!stdin|string) | native$ | \[native | \[internal | index\ \d )
    | ^(?:chrome|moz|safari(?:-web)?)-extension:
    """,
    re.VERBOSE,
)
_LIBRARY_FUNCTION = re.compile(
    r"""(?: java|javax|jakarta|jdk|sun|com\.sun|kotlin|kotlinx|scala|groovy|android|androidx|reactor|okhttp3|retrofit2
          | feign|akka|lombok|ch\.qos|redis\.clients|software\.amazon|net\.bytebuddy|oracle
          | io\.(?:netty|grpc|ktor|micrometer|micronaut|quarkus|vertx|undertow|lettuce|reactivex|opentelemetry|sentry)
          | com\.(?:google|fasterxml|zaxxer|mysql|mongodb|amazonaws|microsoft|squareup|rabbitmq)
          | org\.(?:springframework|hibernate|eclipse|mortbay|junit|slf4j|jboss|glassfish|postgresql|jooq|aspectj)
          | org\.apache
          | System|Microsoft|Newtonsoft|Npgsql|Dapper|Polly|Serilog|StackExchange|MediatR|Castle|Grpc|Amazon|Azure
        ) \.\w[\w$`]*[.+<]
    | _COROUTINE\.
    | runtime(?:/debug)?\.\w | panic$                                                               # Go
    | (?:<[^:]*\ as\ |<)? (?:std|core|alloc|tokio|futures\w*|hyper):: | _*rust(?:_|c::) | __libc | _start$  # Rust
    """,
    re.VERBOSE,
)
_GENERATED_FUNCTION = re.compile(
    r"""\$Proxy\d | \$HibernateProxy | \$\$(?:Lambda|\w*(?:CGLIB|Enhancer|FastClass))
    | \$r8\$lambda | \$\$(?:External|Internal)Synthetic | \$\$Nest\$        # Android's compiler
    | ^lambda_method                                                        # .NET
    """,
    re.VERBOSE,
)


def _parse_name_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These packages are never treated as an application that is installed in site-packages.
PYTHON_PACKAGES = _parse_name_set(
    "aiohttp aiokafka airflow amqp anyio apscheduler arq asgiref asyncpg awslambdaric billiard boto3 botocore bottle "
    "celery channels cherrypy click confluent_kafka cryptography daphne ddtrace django dramatiq elasticsearch eventlet "
    "falcon fastapi flask gevent google granian graphene graphql greenlet grpc gunicorn h11 h2 httpcore httpx huey "
    "hypercorn jinja2 kafka kombu litestar loguru mangum marshmallow mysql MySQLdb newrelic numpy openai opentelemetry "
    "pandas paramiko pika pip pkg_resources pluggy psycopg psycopg2 pydantic pymongo pymysql pyramid pytest _pytest "
    "quart redis requests rest_framework rq sanic scrapy sentry_sdk setuptools sqlalchemy starlette stripe structlog "
    "tenacity torch tornado twisted typer urllib3 uvicorn uvloop waitress websockets werkzeug whitenoise yaml"
)
OTP_APPLICATIONS = _parse_name_set(
    "absinthe bandit broadway cowboy db_connection decimal ecto ecto_sql eex elixir erts ex_unit finch gen_stage jason "
    "kernel logger mint mix oban phoenix phoenix_ecto phoenix_html phoenix_live_view phoenix_template plug plug_cowboy "
    "postgrex ranch req stdlib telemetry tesla thousand_island"
)
GO_STANDARD_PACKAGES = _parse_name_set(
    "bufio bytes container context crypto database encoding errors fmt html internal io log math net os reflect regexp "
    "runtime slices sort strconv strings sync syscall text time"
)


def is_library(file: str, function: str | None) -> bool:
    """Return whether `file` and `function` alone identify a frame as library code or generated code."""
    if _is_library_file(file):
        return True
    return function is not None and _has_namespaces(file) and _is_library_function(function)


@lru_cache(maxsize=8192)
def _is_library_file(file: str) -> bool:
    return bool(_LIBRARY_FILE.search(file.replace("\\", "/")))


def _has_namespaces(file: str) -> bool:
    """Return whether the language of `file` qualifies function names with their namespace."""
    return "." not in file or file.endswith((".java", ".kt", ".scala", ".groovy", ".cs", ".go", ".rs", ".s"))


@lru_cache(maxsize=8192)
def _is_library_function(function: str) -> bool:
    return bool(_LIBRARY_FUNCTION.match(function) or _GENERATED_FUNCTION.search(function))
