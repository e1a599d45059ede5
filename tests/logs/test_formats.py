"""Every logger and wrapper format is detected without a format flag."""

import json
import re
from datetime import UTC, datetime
from itertools import zip_longest

import pytest

from tests.logs.support import make_traceback, scan_counts, scan_logs, scan_one_group
from tests.support import require_shared_path
from triage.domain.events import Query
from triage.skills.sources.log_search.error_filters import build_line_regex

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)
ISO = "2026-01-01T00:00:00Z"
NANO = "2026-01-01T00:00:00.000000000Z"
TEXT = "charge 17 declined"  # contains no failure keyword


def make_json_line(**fields):
    return json.dumps({key.replace("__", "."): value for key, value in fields.items()})


def format_line(line_format, level):
    return line_format.replace("@", level).replace("\\u0040", "@")


def make_otlp_line(level):
    record = {"timeUnixNano": "1767225600000000000", "severityNumber": int(level), "body": {"stringValue": TEXT}}
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    return json.dumps({"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": [record]}]}]})


GCP_ENTRY = make_json_line(severity="@", timestamp=ISO, resource={"labels": {"service_name": "shop"}}, textPayload=TEXT)

# name: (line with @ as the level, error level, info level, service, whether the timestamp has a year)
FORMATS = {
    "pino": (f'{{"level":@,"time":1767225600000,"name":"shop","msg":"{TEXT}"}}', "50", "30", "shop", True),
    "bunyan": (f'{{"name":"shop","level":@,"msg":"{TEXT}","time":"{ISO}","v":0}}', "50", "30", "shop", True),
    "winston": (make_json_line(level="@", message=TEXT, service="shop"), "error", "info", "shop", False),
    "winston simple": (f'\x1b[31m@\x1b[39m: {TEXT} {{"service":"shop"}}', "error", "info", "shop", False),
    "zap": (make_json_line(level="@", ts=1767225600.0, logger="shop", msg=TEXT), "error", "info", "shop", True),
    "zap console": (f"{ISO}\t@\tpay/pay.go:41\t{TEXT}", "ERROR", "INFO", None, True),
    "logfmt": (f'time="{ISO}" level=@ msg="{TEXT}" order=17', "error", "info", None, True),
    "slog text": (f"2026/01/01 00:00:00 @ {TEXT}", "ERROR", "INFO", None, True),
    "structlog": (make_json_line(event=TEXT, level="@", timestamp=ISO), "error", "info", None, True),
    "python": (f"@:shop:{TEXT}", "ERROR", "INFO", "shop", False),
    "python asctime": (f"2026-01-01 00:00:00,000 - shop - @ - {TEXT}", "ERROR", "INFO", "shop", True),
    "uvicorn": (f"@:    {TEXT}", "ERROR", "INFO", None, False),
    "gunicorn": (f"[2026-01-01 00:00:00 +0000] [7] [@] {TEXT}", "ERROR", "INFO", None, True),
    "celery": (f"[2026-01-01 00:00:00,000: @/ForkPoolWorker-2] {TEXT}", "ERROR", "INFO", None, True),
    "flask": (f"[2026-01-01 00:00:00,000] @ in app: {TEXT}", "ERROR", "INFO", None, True),
    "lambda": (f"[@]\t{ISO}\t6f1c2a9e-1b7d-4c55-9a10-3e2f8d7c6b5a\t{TEXT}", "ERROR", "INFO", None, True),
    "loguru": (f"2026-01-01 00:00:00.000 | @    | shop:main:53 - {TEXT}", "ERROR", "INFO", None, True),
    "logback": (f"00:00:00.123 [main] @ com.example.Shop - {TEXT}", "ERROR", "INFO ", None, False),
    "spring": (f"{ISO} @ 7 --- [nio-8080-exec-1] c.e.Shop   : {TEXT}", "ERROR", " INFO", None, True),
    "jul": (f"Jan 01, 2026 12:00:00 AM com.example.Shop pay\n@: {TEXT}", "SEVERE", "INFO", None, True),
    "logstash": (f'{{"\\u0040timestamp":"{ISO}","level":"@","message":"{TEXT}"}}', "ERROR", "INFO", None, True),
    "ecs": (
        make_json_line(log__level="@", message=TEXT, log={}, service={"name": "shop"}),
        "error",
        "info",
        "shop",
        False,
    ),
    "clef": (f'{{"\\u0040t":"{ISO}",@"\\u0040m":"{TEXT}"}}', '"\\u0040l":"Error",', "", None, True),
    "serilog text": (f"2026-01-01 00:00:00.000 +00:00 [@] {TEXT}", "ERR", "INF", None, True),
    "serilog console": (f"[00:00:00 @] {TEXT}", "ERR", "INF", None, False),
    ".net console": (f"@: Shop.Pay[0]\n      {TEXT}", "fail", "info", None, False),
    "rails": (f"E, [2026-01-01T00:00:00.000000 #7] @ -- : [req-17] {TEXT}", "ERROR", " INFO", None, True),
    "laravel": (f"[2026-01-01 00:00:00] production.@: {TEXT}", "ERROR", "INFO", None, True),
    "monolog": (f"[{ISO}] shop.@: {TEXT} [] []", "ERROR", "INFO", "shop", True),
    "klog": (f"@0101 00:00:00.123456       1 sync.go:88] {TEXT}", "E", "I", None, False),
    "glog": (f"@20260101 00:00:00.000000 140123 sync.cc:88] {TEXT}", "E", "I", None, True),
    "glog with no thread": (f"@0101 00:00:00.123456 sync.go:88 {TEXT}", "E", "I", None, False),
    "abseil at start": (f"@0000 00:00:1767225600.123456   71 sync.cc:88] {TEXT}", "E", "I", None, False),
    "grpc core": (f"@0101 00:00:00.123456789   71 sync.cc:88]     {TEXT}", "E", "D", None, False),
    "pytorch": (f"[rank0]:[@101 00:00:00.123456789 sync.cpp:88] {TEXT}", "E", "I", None, False),
    "ray": (f"[2026-01-01 00:00:00,000 @ 71 72] (raylet) sync.cc:88: {TEXT}", "E", "I", None, True),
    "tensorflow": (f"2026-01-01 00:00:00.000000: @ core/sync.cc:88] {TEXT}", "E", "I", None, True),
    "telegraf": (f"2026-01-01T00:00:00Z @! {TEXT}", "E", "I", None, True),
    "capnslog": (f"2026-01-01 00:00:00.000000 @ | {TEXT}", "E", "I", None, True),
    "mongodb text": (f"2026-01-01T00:00:00.000+0000 @  STORAGE  [conn1] {TEXT}", "E", "I", None, True),
    "semantic logger": (f"2026-01-01 00:00:00.000000 @ [71:puma srv tp 001] Pay -- {TEXT}", "E", "I", None, True),
    "android brief": (f"@/Shop    (   71): {TEXT}", "E", "I", None, False),
    "env_logger": (f"[{ISO} @ shop::pay] {TEXT}", "ERROR", "INFO ", None, True),
    "tracing": (f"2026-01-01T00:00:00.000000Z @ shop::pay: {TEXT}", "ERROR", " INFO", None, True),
    "nestjs": (f"[Nest] 7  - 01/01/2026, 12:00:00 AM   @ [Pay] {TEXT}", "ERROR", "  LOG", None, False),
    "postgres": (f"2026-01-01 00:00:00.000 UTC [7] @:  {TEXT}", "ERROR", "LOG", None, True),
    "nginx": (f"2026/01/01 00:00:00 [@] 7#7: *41 {TEXT}, client: 192.0.2.1, server: a", "error", "info", None, True),
    "apache": (f"[Thu Jan 01 00:00:00.000000 2026] [proxy:@] [pid 7] {TEXT}", "error", "info", None, True),
    "rfc 3164": (f"<@>Jan  1 00:00:00 web-1 shop[71]: {TEXT}", "11", "14", "shop", False),
    "rfc 5424": (f"<@>1 {ISO} web-1 shop 71 - - {TEXT}", "11", "14", "shop", True),
    "journald": (
        f'{{"__REALTIME_TIMESTAMP":"1767225600000000","PRIORITY":"@","_SYSTEMD_UNIT":"shop.service","MESSAGE":"{TEXT}"}}',
        *("3", "6", "shop", True),
    ),
    "otlp": (make_otlp_line(99).replace("99", "@"), "17", "9", "shop", True),
    "gcp": (
        f"[{GCP_ENTRY}]",
        *("ERROR", "INFO", "shop", True),
    ),
    "datadog": (
        make_json_line(data=[{"attributes": {"status": "@", "service": "shop", "timestamp": ISO, "message": TEXT}}]),
        *("error", "info", "shop", True),
    ),
    "insights": (
        make_json_line(results=[[{"field": "message", "value": f"@:shop:{TEXT}"}]]),
        *("ERROR", "INFO", "shop", False),
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_parses_level_service_time_and_message(name):
    line_format, error, info, service, has_year = FORMATS[name]
    log = "".join(format_line(line_format, level) + "\n" for level in (info, info, info, error, info, error))
    group = scan_one_group(log)
    assert (group.count, group.level, group.service) == (2, "error", service)
    assert group.title.removeprefix("[Pay] ") == "charge <*> declined"
    assert group.first_seen == (NEW_YEAR if has_year else None)


@pytest.mark.parametrize("name", [name for name, (_, error, *_) in FORMATS.items() if error == "E"])
def test_service_query_matches_one_letter_error_level(name):
    line_format, error, info, *_ = FORMATS[name]
    error_pattern = re.compile(build_line_regex(Query()))
    assert error_pattern.search(format_line(line_format, error))
    assert not error_pattern.search(format_line(line_format, info))


@pytest.mark.parametrize(
    "message, count", [("I failed to charge order 17", 1), ("I [still] cannot pay: error 5", 1), ("E is for effort", 0)]
)
def test_leading_letter_of_sentence_is_not_a_level(message, count):
    assert sum(scan_counts(f"2026-01-01 00:00:00 {message}\n")) == count


@pytest.mark.parametrize("line", ["I/O error (5): write failed", "I/O (5): write failed"])
def test_io_prefix_is_not_an_android_header(line):
    assert scan_counts(f"{line}\n") == [1]


def test_access_log_groups_5xx_by_status_and_route():
    requests = [("/a/17", 502), ("/a/230?x=1", 502), ("/a/17", 503), ("/b", 502), ("/a/17", 200), ("/error", 404)]
    log = "".join(
        f'192.0.2.1 - - [01/Jan/2026:00:00:00 +0000] "GET {path} HTTP/1.1" {status} 157 "-" "curl/8.5.0"\n'
        for path, status in requests * 2
    )
    assert scan_counts(log) == [4, 2, 2]


def test_shared_samples_produce_expected_groups():
    for name, expected in json.loads(require_shared_path("logs/formats/expected.json").read_text()).items():
        groups = scan_logs(require_shared_path(f"logs/formats/{name}").read_bytes()).groups
        assert [group.count for group in groups] == [error["count"] for error in expected["errors"]], name
        if name != "rust-panic.log":  # this sample has no function names
            for group, error in zip(groups, expected["errors"], strict=True):
                assert group.stack.exception_type == error["type"], name
                assert group.stack.frame.function.endswith(error["function"]), name


WRAPPERS = {
    "docker": lambda text, stream_index: make_json_line(
        log=text + "\n", stream=("stdout", "stderr")[stream_index], time=NANO
    ),
    "cri": lambda text, stream_index: f"{NANO} {('stdout', 'stderr')[stream_index]} F {text}",
    "kubectl": lambda text, stream_index: f"[pod/shop-7d9f8c6b5-x2k4{'qz'[stream_index]}/app] {NANO} {text}",
    "compose": lambda text, stream_index: f"shop-{stream_index + 1}  | {text}",
    "journald": lambda text, stream_index: make_json_line(
        PRIORITY="6", _SYSTEMD_UNIT="shop.service", _PID=str(stream_index + 7), MESSAGE=text
    ),
    "journald bytes": lambda text, stream_index: make_json_line(
        _PID=str(stream_index + 7), MESSAGE=list(f"\x1b[0m{text}".encode())
    ),
    "syslog": lambda text, stream_index: f"Jan  1 00:00:00 web-1 shop[7{stream_index}]: {text}",
    "heroku": lambda text, stream_index: f"{ISO} app[web.{stream_index}]: {text}",
    "rfc 5424": lambda text, stream_index: f"<14>1 {ISO} web-1 shop 7{stream_index} - - {text}",
    "cloudwatch": lambda text, stream_index: make_json_line(
        events=[{"logStreamName": f"s/{stream_index}", "timestamp": 1767225600000, "message": text}]
    ),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_traces_are_rejoined_from_interleaved_streams(name):
    unwrapped_logs = [
        f"INFO:shop:ready\nERROR:shop:failed\n{make_traceback(function)}" * 3 for function in ("load", "price")
    ]
    streams = [
        [WRAPPERS[name](text, stream_index) for text in log.splitlines()]
        for stream_index, log in enumerate(unwrapped_logs)
    ]
    log = "".join(f"{text}\n" for pair in zip_longest(*streams) for text in pair)
    assert [(group.fingerprint, 3) for group in scan_logs(*unwrapped_logs).groups] == [
        (group.fingerprint, group.count) for group in scan_logs(log).groups
    ]


@pytest.mark.parametrize(
    "log",
    [
        f"{NANO} stderr P ERROR:shop:charge \n{NANO} stdout F INFO:shop:ok\n{NANO} stderr F 17 declined\n",
        "\n".join(
            make_json_line(log=text, stream="stderr", time=NANO) for text in ("ERROR:shop:charge ", "17 declined\n")
        ),
    ],
)
def test_reassembles_partial_lines(log):
    assert scan_one_group(log).title == "charge <*> declined"


NODE = "TypeError: x\n    at pay (/srv/app/a.js:1:2)"
STRUCTLOG = [{"exc_type": "KeyError", "exc_value": "x", "frames": [{"filename": "a.py", "lineno": 1, "name": "pay"}]}]
PYTHON = make_traceback("pay")


@pytest.mark.parametrize(
    ("log", "exception_type"),
    [
        (make_json_line(level=50, err={"name": "TypeError", "stack": NODE}, msg="failed"), "TypeError"),
        (f"error: failed x {make_json_line(stack=NODE)}", "TypeError"),
        (make_json_line(level="error", msg="failed", stacktrace="main.pay\n\t/srv/app/pay.go:41"), ""),
        (make_json_line(event="failed", level="error", exception=STRUCTLOG), "KeyError"),
        (
            make_json_line(level="ERROR", stack_trace="java.io.IOException: x\n\tat a.Shop.pay(Shop.java:1)"),
            "java.io.IOException",
        ),
        (
            make_json_line(
                log__level="error", error={"type": "KeyError", "stack_trace": '  File "a.py", line 1, in pay'}
            ),
            "KeyError",
        ),
        (
            '{"@t":"2026-01-01T00:00:00Z","@l":"Error","@mt":"x","@x":"System.Exception: x\\n   at Shop.pay()"}',
            "System.Exception",
        ),
        (make_json_line(severity="ERROR", jsonPayload={"message": PYTHON}), "KeyError"),
        (
            make_json_line(data=[{"attributes": {"status": "error", "attributes": {"error": {"stack": NODE}}}}]),
            "TypeError",
        ),
        ("Jan  1 00:00:00 web-1 shop[7]: " + PYTHON.strip().replace("\n", "#012"), "KeyError"),
        ("".join(f"2026-01-01 00:00:00,000 ERROR {text}\n" for text in PYTHON.splitlines()), "KeyError"),
        (
            '2026/01/01 00:00:00 [error] 7#7: *41 FastCGI sent in stderr: "PHP message: PHP Fatal error:  Uncaught '
            "TypeError: x in /srv/app/a.php:3\nStack trace:\n#0 /srv/app/index.php(9): pay()\n#1 {main}\n"
            '  thrown in /srv/app/a.php on line 3" while reading response header, client: 192.0.2.1, server: a',
            "TypeError",
        ),
        (
            "[2026-01-01 00:00:00] production.ERROR: x "
            '{"exception":"[object] (App\\\\Declined(code: 0): x at /srv/app/a.php:3)\n'
            '[stacktrace]\n#0 /srv/app/b.php(9): App\\\\Shop->pay()\n#1 {main}\n"} ',
            "App\\Declined",
        ),
        (
            "F, [2026-01-01T00:00:00.123456 #7] FATAL -- : [req-17]   \n"
            "[req-17] NoMethodError (undefined method 'id'):\n"
            "[req-17]   \n[req-17] app/models/cart.rb:3:in 'Cart#pay'\n",
            "NoMethodError",
        ),
        (
            "E, [2026-01-01T00:00:00.123456 #7] ERROR -- : no card (Declined)\nshop.rb:3:in `pay'\nshop.rb:9:in `run'",
            "Declined",
        ),
        (
            "2026/01/01 00:00:00 [Recovery] 2026/01/01 - 00:00:00 panic recovered:\nruntime error: index out of range\n"
            "/usr/local/go/src/runtime/panic.go:114 (0x43a1)\n\tgoPanicIndex: panic(boundsError{})\n"
            "/srv/app/main.go:20 (0x7b2c)\n\tpay: return items[3]\n",
            "panic",
        ),
    ],
)
def test_finds_trace_in_each_format(log, exception_type):
    group = scan_one_group(f"{log.rstrip()}\n" * 3)
    assert (group.count, group.stack.exception_type) == (3, exception_type)
    assert group.stack.frame.function.endswith("pay")


@pytest.mark.parametrize(
    "text",
    [
        "INFO import failed for 3 rows, see the error report",
        "2026-01-01 00:00:00 a.py:3: DeprecationWarning: this error class will go",
        "2026-01-01 00:00:00 finished with 0 errors",
        "2026-01-01 00:00:00 finished: errors=0 failed=0",
        "2026-01-01 00:00:00 GET /static/error.png 200",
        make_json_line(message="batch done, 0 errors"),
        make_json_line(level="info", msg="retrying", error="timeout"),
        make_json_line(msg="saved", error=None),
        make_json_line(log="listening\n", stream="stderr", time=NANO),
    ],
)
def test_line_that_mentions_errors_is_not_an_error(text):
    source_result = scan_logs(f"{text}\n" * 3)
    assert (source_result.groups, source_result.problems) == ([], [])


def test_fields_distinguish_errors_with_same_message():
    details = [
        {"error": "timeout"},
        {"err": {"code": "EPIPE"}},
        {"exception": "boom"},
        {"status": 502},
        {"status": 503},
    ]
    assert (
        scan_counts(
            "".join(make_json_line(level="error", msg="call failed", **detail) + "\n" for detail in details) * 5
        )
        == [5] * 5
    )


def test_lines_around_trace_form_no_separate_groups():
    log = (
        "ERROR:asyncio:Task failed\n"
        f"future: <Task exception=KeyError()>\n{make_traceback()}(More on this error: docs)\n"
    )
    assert scan_one_group(f"{log}INFO:root:ready\n" * 3).count == 3


def test_nonzero_failure_count_is_an_error():
    assert scan_counts("".join(f"2026-01-01 00:00:00 sync: {number} failed\n" for number in (0, 3, 0, 7, 10, 0))) == [3]


def test_ignores_level_in_message_or_nested_object():
    log = [
        make_json_line(user={"level": "info"}, level="error", msg="a"),
        make_json_line(msg='"level":"info"', level="error"),
    ]
    log += ["2026-01-01 00:00:00 ERROR INFO: missing", 'msg="level=info x=1" level=error']
    assert scan_counts("INFO ready\n" + "".join(f"INFO ready\n{text}\n" for text in log)) == [1, 1, 1, 1]


@pytest.mark.parametrize(
    "timestamp",
    [
        "2026-01-01T01:30:00+01:30",
        "2025-12-31 19:00:00 -0500",
        "01-Jan-2026 00:00:00 UTC",
        "1767225600",
        "20260101 00:00:00",
    ],
)
def test_parses_timestamp_time_zone(timestamp):
    assert scan_one_group(f"{timestamp} ERROR {TEXT}\n" * 5).last_seen == NEW_YEAR


def test_ambiguous_date_is_not_parsed():
    assert scan_one_group(f"01/02/2026 00:00:00 ERROR {TEXT}\n").first_seen is None


def test_newest_first_export_yields_complete_traces():
    events = [{"timestamp": 1767225600000 + step, "message": text} for step, text in enumerate(PYTHON.splitlines())]
    assert scan_one_group(make_json_line(events=events[::-1])).fingerprint == scan_one_group(PYTHON).fingerprint
