"""Better Stack. Its SQL runs in a real ClickHouse (chdb); its sources and incidents are fakes."""

import json
import re
from datetime import UTC, datetime, timedelta
from functools import cache

import pytest

from tests.fakes.log_store import LogService, encode_basic_auth, to_micros
from tests.fakes.server import Response, route

SOURCE = {"name": "Shop", "team_id": 123, "table_name": "shop", "platform": "http", "token": "ingest-token-0123456789"}


@cache
def get_clickhouse_session():
    session = pytest.importorskip("chdb.session").Session()
    session.query("SET max_query_size = 10000000")  # for loading
    for table in ("t123_shop_logs", "t123_shop_s3"):
        session.query(f"CREATE TABLE {table} (dt DateTime64(6, 'UTC'), raw String, _row_type UInt8) ENGINE = Memory")
    return session


def _paginate(request, items):
    number, size = int(request.query.get("page", 1)), min(int(request.query.get("per_page", 10)), 50)
    next_url = f"https://betterstack.example{request.path}?page={number + 1}" if items[number * size :] else None
    return {"data": items[(number - 1) * size : number * size], "pagination": {"next": next_url}}


class FakeIncidents(LogService):
    """Accepts the API token only. Each `log(...)` is an incident, resolved unless its status is "open"."""

    token = "bs-token-" + "0123456789"
    secrets = (token,)

    @property
    def env(self):
        urls = {"BETTERSTACK_TELEMETRY_URL": self.url, "BETTERSTACK_UPTIME_URL": self.url}
        return {"BETTERSTACK_API_TOKEN": self.token} | urls

    def check_request(self, request):
        is_authorized = request.headers.get("authorization") == f"Bearer {self.token}"
        return None if is_authorized else Response({"errors": "Invalid Team API token."}, 401)

    def get_incidents(self):
        return self.list_spans()

    @route("GET", "/api/v3/incidents")
    def list_incidents(self, request):
        query, incidents = request.query, []
        for number, (log, started_at, _) in enumerate(self.get_incidents()):
            resolved = log.status != "open"
            is_in_range = query.get("from", "0") <= started_at.date().isoformat() <= query.get("to", "9")
            if is_in_range and not (resolved and query.get("resolved") == "false"):
                labels = {"Service": log.service, "Environment": log.environment}
                attributes = {
                    "name": log.message,
                    "cause": "Status 500",
                    "started_at": started_at.isoformat(),
                    "resolved_at": started_at.isoformat() if resolved else None,
                    "response_content": "Private Person",
                    "metadata": {name: [{"type": "String", "value": text}] for name, text in labels.items() if text},
                }
                incidents.append({"id": str(number), "attributes": attributes, "relationships": {}})
        return _paginate(request, incidents)

    @route("GET", "/api/v2/sources")
    def list_sources(self, request):
        return _paginate(request, [{"id": "7", "attributes": SOURCE}])

    @route("GET", "/api/v2/sources/7")
    def get_source(self, request):
        return {"data": {"id": "7", "attributes": SOURCE}}


class FakeBetterStack(FakeIncidents):
    """Adds an SQL connection. `log(...)` adds logs: the last hour's go to the hot table, and the rest to S3."""

    password = "bs-password-" + "0123456789"
    secrets = (FakeIncidents.token, password)

    def __init__(self):
        self.sql = get_clickhouse_session()
        super().__init__()
        self.outages = []
        self._loaded = 0
        self.sql.query("TRUNCATE t123_shop_logs; TRUNCATE t123_shop_s3")
        self.sql.query("""INSERT INTO t123_shop_s3 VALUES (now() - 5, '{"level":"error","message":"a span"}', 3)""")

    @property
    def env(self):
        connection = {"ENDPOINT": self.url, "USERNAME": "reader", "PASSWORD": self.password}
        return super().env | {f"BETTERSTACK_QUERY_{name}": value for name, value in connection.items()}

    def get_incidents(self):
        return self.outages

    def check_request(self, request):
        if request.path != "/":
            return super().check_request(request)
        is_authorized = request.headers.get("authorization") == encode_basic_auth("reader", self.password)
        return None if is_authorized else Response("Code: 516. DB::Exception: Authentication failed", 401)

    @route("POST", "/")
    def run_query(self, request):
        self._load_logs()
        sql = re.sub(r"\b(?:remote\(|s3Cluster\(primary, )(t\d+_\w+)\)", r"\1", request.body.decode())
        assert sql.endswith(" FORMAT JSONEachRow") and len(sql) < 262_144
        try:
            return Response(self.sql.query(sql, "JSONEachRow").bytes())
        except RuntimeError as error:
            return Response(str(error), 400)

    def _load_logs(self):
        rows = []
        for log, times in self.series[self._loaded :]:
            fields = json.loads(log.line) if log.status else dict(log.parsed) or {"message": log.message}
            fields |= {name: text for name, text in (("service", log.service), ("env", log.environment)) if text}
            rows.append(f"('{json.dumps(fields)[1:].encode().hex()}', {times.start}, {times.stop}, {times.step})")
        self._loaded = len(self.series)
        recent_cutoff = to_micros(datetime.now(UTC) - timedelta(hours=1))
        for table, operator in (("t123_shop_logs", ">="), ("t123_shop_s3", "<")) if rows else ():
            self.sql.query(
                f"""INSERT INTO {table} SELECT fromUnixTimestamp64Micro(at, 'UTC') AS dt,
                concat('{{"dt": "', toString(dt), '", ', unhex(rest)), 1
                FROM (SELECT rest, arrayJoin(range(a, b, c)) AS at
                      FROM values('rest String, a Int64, b Int64, c Int64', {", ".join(rows)}))
                WHERE at {operator} {recent_cutoff}"""
            )
