"""Real Prometheus, Alertmanager and OpenSearch, each behind a proxy that checks credentials and can inject faults."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from itertools import islice
from pathlib import Path

import httpx
import pytest

from tests.fakes.contracts import check_contract
from tests.fakes.log_store import LogService, encode_basic_auth, format_iso
from tests.fakes.server import Response, route
from tests.support import require_program

CLIENT = httpx.Client(timeout=120, trust_env=False)


def wait_until(condition, timeout=400):
    deadline = time.monotonic() + timeout
    while True:
        with suppress(httpx.TransportError):
            if condition():
                return
        assert time.monotonic() < deadline, "timed out waiting for the server"
        time.sleep(0.05)


@contextmanager
def run_server(command, directory, ready_path, **options):
    """Run a server and yield its URL. `{port}` in `command` is replaced with a free port."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", directory / "server.log"
    command = [part.replace("{port}", str(port)) for part in command]
    with log.open("w") as out, subprocess.Popen(command, cwd=directory, stdout=out, stderr=out, **options) as process:
        try:
            try:
                wait_until(lambda: process.poll() is not None or CLIENT.get(url + ready_path).is_success)
            except AssertionError as error:
                error.add_note(log.read_text()[-3000:])
                raise
            assert process.poll() is None, log.read_text()[-3000:]
            yield url
        finally:
            process.kill()


class Proxy(LogService):
    """A proxy. On the first accepted request, `upstream` starts the server with the events logged so far."""

    token = "front-token-" + "0123456789"
    secrets = (token,)
    scheme = "Bearer"

    def __enter__(self):
        self.cleanup = ExitStack()
        self.directory = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        return super().__enter__()

    def __exit__(self, *details):
        with self.cleanup:
            super().__exit__(*details)

    def check_request(self, request):
        is_authorized = request.headers.get("authorization") in (
            f"{self.scheme} {self.token}",
            encode_basic_auth("reader", self.token),
        )
        return None if is_authorized else Response("Unauthorized", 401)

    @route("GET", ".*")
    @route("POST", ".*")
    def forward_request(self, request):
        url = f"{self.upstream}{request.path}?{request.query_string}"
        response = CLIENT.request(
            request.method, url, content=request.body, headers={"content-type": "application/json"}
        )
        return Response(response.content, response.status_code)


def build_alert_labels(log):
    severity = "critical" if log.status == "error" else log.status
    labels = {"alertname": log.message, "service": log.service, "severity": severity, "env": log.environment}
    return {name: value for name, value in labels.items() if value}


class Prometheus(Proxy):
    """Each `log(...)` is an alert that fired then. `rules` are evaluated live."""

    rules = ()

    def __init__(self):
        self.programs = require_program("prometheus"), require_program("promtool")
        super().__init__()

    @property
    def env(self):
        return {"PROMETHEUS_URL": self.url, "PROMETHEUS_TOKEN": self.token}

    def check_request(self, request):
        return super().check_request(request) or check_contract(
            self, "prometheus", request, request.path.removeprefix("/api/v1")
        )

    @cached_property
    def upstream(self):
        self._backfill()
        config = {"global": {"evaluation_interval": "100ms"}, "rule_files": ["rules.yml"]}
        (self.directory / "prometheus.yml").write_text(json.dumps(config))
        (self.directory / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": self.rules}]}))
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:{port}"]
        return self.cleanup.enter_context(run_server([self.programs[0], *flags], self.directory, "/-/ready"))

    def _backfill(self):
        lines = []
        for log, times in self.series:
            labels = ",".join(
                f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in build_alert_labels(log).items()
            )
            lines += [f'ALERTS{{alertstate="firing",{labels}}} 1 {timestamp // 10**6}\n' for timestamp in times]
        if lines:
            (self.directory / "past").write_text("".join(lines) + "# EOF\n")
            command = [self.programs[1], "tsdb", "create-blocks-from", "openmetrics", "past", "data"]
            subprocess.run(command, cwd=self.directory, check=True, capture_output=True)


class Alertmanager(Proxy):
    """Each `log(...)` is an alert, which fires if it was seen in the last hour."""

    def __init__(self):
        self.program = shutil.which("alertmanager") or require_program("prometheus-alertmanager")
        super().__init__()

    @property
    def env(self):
        return {"ALERTMANAGER_URL": self.url, "ALERTMANAGER_TOKEN": self.token}

    @cached_property
    def upstream(self):
        inhibit = {"source_matchers": ["alertname=ClusterDown"], "target_matchers": ["alertname=PodDown"]}
        config = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}], "inhibit_rules": [inhibit]}
        (self.directory / "config.yml").write_text(json.dumps(config))
        flags = ["--config.file=config.yml", "--storage.path=data", "--web.listen-address=127.0.0.1:{port}"]
        command = [self.program, *flags, "--cluster.listen-address="]
        url = self.cleanup.enter_context(run_server(command, self.directory, "/-/ready"))
        alerts = [
            {
                "labels": build_alert_labels(log),
                "startsAt": first.isoformat(),
                "endsAt": (last + timedelta(hours=1)).isoformat(),
            }
            for log, first, last in self.list_spans()
        ]
        CLIENT.post(f"{url}/api/v2/alerts", json=alerts).raise_for_status()
        return url


@contextmanager
def run_opensearch_server():
    """Run OpenSearch in a temporary home directory, since it writes there and cannot run as root. Yield its URL."""
    installed = Path(os.environ.get("TEST_OPENSEARCH_HOME") or pytest.skip("needs TEST_OPENSEARCH_HOME"))
    with tempfile.TemporaryDirectory() as name:
        home, user = Path(name), "nobody" if os.geteuid() == 0 else None
        for part in ("bin", "config", "agent", "lib"):
            shutil.copytree(installed / "libexec/opensearch" / part, home / part)
        for module in ("mapper-extras", "transport-netty4"):
            shutil.copytree(installed / "libexec/opensearch/modules" / module, home / "modules" / module)
        for part in ("plugins", "logs", "tmp"):
            (home / part).mkdir()
        for path in (home, *home.rglob("*")) if user else ():
            shutil.chown(path, user)
        settings = ["discovery.type=single-node", "network.host=127.0.0.1", "http.port={port}", "transport.port=0"]
        settings.append("cluster.routing.allocation.disk.threshold_enabled=false")
        env = {
            "PATH": os.environ["PATH"],
            "OPENSEARCH_JAVA_HOME": str(installed / "lib/jvm"),
            "OPENSEARCH_JAVA_OPTS": "-XX:TieredStopAtLevel=1 -XX:-AlwaysPreTouch",
            "OPENSEARCH_TMPDIR": str(home / "tmp"),
        }
        command = [str(home / "bin/opensearch"), *(f"-E{setting}" for setting in settings)]
        with run_server(command, home, "/_cluster/health?wait_for_status=yellow", env=env, user=user) as url:
            yield url


class OpenSearch(Proxy):
    """A dedicated index with the default mapping: every string is text, with a keyword subfield."""

    scheme = "ApiKey"
    mappings = "{}"

    def __init__(self, server):
        super().__init__()
        self.server, self.index = server, f"logs-{uuid.uuid4().hex}"

    @property
    def env(self):
        return {"ELASTIC_URL": self.url, "ELASTIC_API_KEY": self.token, "ELASTIC_INDEX": f"{self.index}*"}

    @cached_property
    def upstream(self):
        """The server's URL, after indexing. JSON logs get one index per service, as their field types may conflict."""
        indexes = {self.index: []}
        for log, times in self.series:
            indexes.setdefault(f"{self.index}-{log.service}" if log.parsed else self.index, []).append((log, times))
        for index, series in indexes.items():
            self._load_index(f"{self.server}/{index}", series)
        return self.server

    def _load_index(self, url, series):
        mappings = json.loads(self.mappings) | {"properties": {"@timestamp": {"type": "date"}}}
        # A refresh during indexing can reorder the documents of one millisecond, through a segment merge.
        settings = {"number_of_replicas": 0, "translog.durability": "async", "refresh_interval": -1}
        CLIENT.put(url, json={"settings": settings, "mappings": mappings}).raise_for_status()
        self.cleanup.callback(CLIENT.delete, url)
        texts = [(self._serialize_document(log), times) for log, times in series]
        lines = (
            f'{{"index":{{}}}}\n{{"@timestamp":"{format_iso(timestamp)}",{text}\n'
            for text, times in texts
            for timestamp in times
        )
        while batch := "".join(islice(lines, 20_000)):
            headers = {"content-type": "application/x-ndjson"}
            response = CLIENT.post(f"{url}/_bulk?filter_path=errors,items.*.error", content=batch, headers=headers)
            assert not response.json()["errors"], response.text[:1000]
        CLIENT.post(f"{url}/_refresh").raise_for_status()

    @staticmethod
    def _serialize_document(log):
        if log.otel:  # Elasticsearch's own mapping for OpenTelemetry
            resource = {"service.name": log.service, "deployment.environment.name": log.environment}
            fields = {"body": {"text": log.message}, "severity_text": log.status, "attributes": log.exception}
            return json.dumps(fields | {"resource": {"attributes": resource}})[1:]
        service = {name: text for name, text in (("name", log.service), ("environment", log.environment)) if text}
        parts = {"log": log.status and {"level": log.status}, "error": log.stack and {"stack_trace": log.stack}}
        fields = (
            (log.parsed or {"message": log.message})
            | {"service": service}
            | {name: part for name, part in parts.items() if part}
        )
        # keep an empty message
        present_fields = {name: value for name, value in fields.items() if value or name == "message"}
        return json.dumps({name: value for name, value in present_fields.items() if name != "@timestamp"})[1:]


class OpenSearchWithEcs(OpenSearch):
    """The Elastic Common Schema's mapping: the message is text alone, and every other string a keyword."""

    mappings = json.dumps(
        {
            "dynamic_templates": [
                {"message": {"path_match": "message", "mapping": {"type": "text"}}},
                {"strings": {"match_mapping_type": "string", "mapping": {"type": "keyword"}}},
            ]
        }
    )
