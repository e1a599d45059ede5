"""The level of a trace after another line or inside a wrapper, and the boundaries between events."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.logs.support import format_errors, make_traceback, scan_counts, scan_logs, scan_one_group
from triage.domain.events import Query, Record
from triage.logs import group_records
from triage.redact import Redactor

TIME = "2026-01-01 00:00:00,000"
CRASH = make_traceback().replace("in handle", "in <module>")
JAVA = "java.io.IOException: x\n\tat com.shop.Cart.pay(Cart.java:1)\n\tat com.shop.Api.post(Api.java:2)\n"
NODE = "TypeError: x\n    at pay (/app/cart.js:1:2)\n    at post (/app/api.js:3:4)\n"
NODE_CRASH = f"/app/cart.js:1\nthrow new Error(order.total);\n^\n\n{NODE}\nNode.js v22.1.0\n"
GO = "panic: x\n\ngoroutine 1 [running]:\nmain.pay(0x0)\n\t/app/cart.go:1 +0x1\nmain.main()\n\t/app/main.go:2 +0x1\n"
RUBY = "cart.rb:1:in `pay': x (KeyError)\n\tfrom main.rb:2:in `<main>'\n"
PHP = "PHP Fatal error:  Uncaught Error: x in /app/a.php:1\nStack trace:\n#0 /app/b.php(2): A->pay()\n#1 {main}\n"
DOTNET = (
    "System.Exception: x\n   at Shop.Cart.Pay() in /app/Cart.cs:line 1\n   at Shop.Api.Post() in /app/Api.cs:line 2\n"
)
TRACES = {
    "python": make_traceback(),
    "python crash": CRASH,
    "java": JAVA,
    "node": NODE,
    "node crash": NODE_CRASH,
    "go": GO,
    "ruby": RUBY,
    "php": PHP,
    ".net": DOTNET,
}
PRECEDING_LINES = [
    f"{TIME} WARNING the queue is long",
    f"{TIME} INFO ready",
    f"{TIME} DEBUG polling",
    f"{TIME} ready",
    "warn: the queue is long",
    "(node:7) DeprecationWarning: this will go",
    '{"level":40,"msg":"the queue is long"}',
    'level=warn msg="the queue is long"',
    '192.0.2.1 - - [01/Jan/2026:00:00:00 +0000] "GET / HTTP/1.1" 200 1',
    "ready",
]
parametrize_traces = pytest.mark.parametrize("trace", TRACES.values(), ids=TRACES)


@parametrize_traces
def test_trace_is_an_error_after_any_line(trace):
    group = scan_one_group("".join(f"{before}\n{trace}" for before in PRECEDING_LINES))
    assert (group.fingerprint, group.count) == (scan_one_group(trace).fingerprint, len(PRECEDING_LINES))


@parametrize_traces
@pytest.mark.parametrize("level", ["info", "warning"])
def test_trace_is_an_error_at_any_wrapper_level(trace, level):
    expected = [(scan_one_group(trace).fingerprint, "error")]
    record_lists = [
        [Record(trace, level=level)],
        [Record(line, level=level) for line in trace.splitlines()],
        [Record({"level": level, "message": trace})],
        [Record(f"{TIME} {level.upper()} {line}") for line in trace.splitlines()],
    ]
    for records in record_lists:
        groups = group_records(records, Query(), Redactor()).groups
        assert [(group.fingerprint, group.level) for group in groups] == expected, records


@pytest.mark.parametrize(
    "log",
    [
        json.dumps({"level": "warn", "msg": "the cache is away", "stack": NODE}),
        json.dumps({"level": "warning", "message": f"the cache is away\n{make_traceback()}"}),
        f"{TIME} WARNING the cache is away, retrying in 5 s\n{make_traceback()}",
        f"{TIME} WARN falling back to the database\n{JAVA}",
        "(node:7) MaxListenersExceededWarning: 11 listeners\n    at add (/app/bus.js:1:2)",
        "2026-01-01T00:00:00Z\tWARN\tpay.go:4\tslow\nmain.pay\n\t/app/pay.go:4",
    ],
)
def test_handled_trace_remains_a_warning(log):
    assert scan_counts(f"{log.rstrip()}\n") == []
    assert [group.level for group in scan_logs(f"{log.rstrip()}\n", focus="warnings").groups] == ["warning"]


@pytest.mark.parametrize(
    "log",
    [
        f"{TIME} WARNING retrying in 5 s\n{CRASH}",
        f"{TIME} WARNING retrying in 5 s\n{NODE_CRASH}",
        json.dumps({"level": "warn", "msg": "Unhandled rejection", "stack": NODE}),
        "no such card\napp/cart.rb:3:in `pay'\napp/api.rb:9:in `post'",
    ],
)
def test_ambiguous_trace_is_an_error(log):
    group = scan_one_group(f"{log.rstrip()}\n")
    assert (group.level, bool(group.stack)) == ("error", True)


def test_thread_dump_is_not_an_error():
    dump = '"main" #1 prio=5\n   java.lang.Thread.State: RUNNABLE\n\tat com.shop.Cart.pay(Cart.java:1)\n'
    assert scan_counts(f"{TIME} INFO ready\n{dump}") == []


@pytest.mark.parametrize("crash", [CRASH, NODE_CRASH, GO, RUBY, PHP, f'Exception in thread "main" {JAVA}'])
@pytest.mark.parametrize(
    "error", [f"{TIME} ERROR no rate for lane 4", '{"level":"error","service":"toll","msg":"no rate for lane 4"}']
)
def test_unrelated_error_before_crash_is_separate_group(error, crash):
    expected_fingerprints = {scan_one_group(f"{error}\n").fingerprint, scan_one_group(crash).fingerprint}
    assert {group.fingerprint for group in scan_logs(f"{error}\n{crash}").groups} == expected_fingerprints


@pytest.mark.parametrize("message", ["job 17 failed", "Unhandled exception in the nightly job", "no user 'user-17'"])
def test_introducing_message_joins_script_exception(message):
    assert message in scan_one_group(f"{TIME} ERROR {message}\n{CRASH}").samples[0]


@parametrize_traces
def test_interleaved_line_does_not_split_trace(trace):
    lines = trace.splitlines(keepends=True)
    frame_starts = ("    at", "   at", "\t", "  F", "#")
    first_frame = next(index for index, line in enumerate(lines) if line.startswith(frame_starts))
    for insert_index in range(first_frame + 1, len(lines)):
        log = "".join([*lines[:insert_index], f"{TIME} INFO ready\n" * 2, *lines[insert_index:]])
        assert scan_one_group(log).fingerprint == scan_one_group(trace).fingerprint, log


def test_interleaved_error_is_separate_group():
    start, middle, end = make_traceback().partition('  File "/srv/app/shop.py"')
    groups = scan_logs(f"{start}{TIME} ERROR no rate\n{middle}{end}").groups
    assert sorted(group.title for group in groups) == ["KeyError in load_user", "no rate"]


@pytest.mark.parametrize(
    "trace_format",
    [
        "\n  {type}: x\n      at {function} (/app/cart.js:1:2)\n\n",
        "2026-01-01 00:00:00 - {type} - x:\n\tcart.rb:3:in `{function}'\n2026-01-01 00:00:00 INFO ready\n",
        "INFO ready\nINFO caught Declined: x\n    at {function} (/app/cart.js:1:2)\n",
    ],
    ids=["koa", "sinatra", "after a level"],
)
def test_consecutive_traces_are_not_joined(trace_format):
    bugs = [("KeyError", "pay"), ("RangeError", "price"), ("KeyError", "pay")]
    assert scan_counts(
        "".join(trace_format.format(type=exception_type, function=function) for exception_type, function in bugs)
    ) == [2, 1]


TERMINATION_LINES = [
    "REPORT RequestId: 2a318785-3184\tDuration: 6000.00 ms\tMax Memory Used: 80 MB\tStatus: timeout",
    "2m   Warning   BackOff   pod/kiln-6d5f7c9b8d-x2k9w   Back-off restarting failed container kiln",
    "kiln-6d5f7c9b8d-x2k9w   0/1   CrashLoopBackOff   7   12m",
    "Jan  1 00:00:00 web-1 kernel: Out of memory: Killed process 4021 (python)",
    "<12>Jan  1 00:00:00 web-1 systemd[1]: kiln.service: Main process exited, code=killed, status=9/KILL",
    f"{TIME} WARN exited: kiln (exit status 1; not expected)",
    f"{TIME} INFO gave up: kiln entered FATAL state, too many start retries too quickly",
    "[01-Jan-2026 00:00:00] WARNING: [pool www] child 14 exited on signal 11 (SIGSEGV) after 3.1 seconds",
    "[01-Jan-2026 00:00:00] WARNING: [pool www] child 14, script 'a.php' execution timed out (31 sec), terminating",
    "NOTICE: PHP message: PHP Fatal error:  Allowed memory size of 134217728 bytes exhausted in /a.php on line 3",
    "[2026-01-01 00:00:00 +0000] [7] [WARNING] Worker with pid 9 was terminated due to signal 9",
    "PM2      | App [kiln:0] exited with code [1] via signal [SIGINT]",
    "2026-01-01T00:00:00+00:00 heroku[web.1]: State changed from up to crashed",
    "/start.sh: line 4:     7 Killed                  python app.py",
    "shop-1 exited with code 137",
    '{"severity":"WARNING","textPayload":"Memory limit of 512 MiB exceeded with 530 MiB used."}',
    "2026-01-01 00:00:00.000 UTC [7] LOG:  server process (PID 14) was terminated by signal 9: Killed",
    "[E 260101 00:00:00 web:2108] no rate for lane 4",
]


@pytest.mark.parametrize("line", TERMINATION_LINES)
def test_timeout_kill_or_crash_loop_is_an_error(line):
    assert scan_one_group(f"{line}\n").level == "error"


@pytest.mark.parametrize(
    "line",
    [
        "PM2      | App [kiln:0] exited with code [0] via signal [SIGINT]",
        f"{TIME} INFO exited: kiln (exit status 0; expected)",
        "shop-1 exited with code 0",
        f"{TIME} WARN worker 3 was terminated by signal 15",
        f"{TIME} GC(3) Pause Young (Allocation Failure) 24M->4M",
        f"{TIME} INFO looking for OOMKilled pods",
        f"{TIME} WARN state: OOMKilled=false",
        f"{TIME} WARN the request timed out, retrying",
        f"{TIME} 0 jobs timed out",
    ],
)
def test_benign_termination_keyword_is_not_an_error(line):
    assert scan_counts(f"{line}\n") == []


@settings(max_examples=60, derandomize=True)
@given(
    st.lists(st.tuples(st.lists(st.sampled_from(PRECEDING_LINES), max_size=3), st.sampled_from(list(TRACES.values()))))
)
def test_each_trace_in_mixed_log_is_counted_once(parts):
    log = "".join("".join(f"{line}\n" for line in before) + trace for before, trace in parts)
    assert sum(scan_counts(log)) == len(parts)


def test_headerless_failure_does_not_end_interrupted_traceback():
    first, *rest = make_traceback().splitlines(keepends=True)
    log = "".join([first, "2026-01-01 00:00:00,000 INFO ready\n", "job 7 failed\n", *rest])
    assert {group.title for group in scan_logs(log).groups} == {"KeyError in load_user", "job <*> failed"}


def test_truncated_relogged_traceback_does_not_join_next_errors():
    truncated = format_errors(*make_traceback().splitlines()[:3])
    groups = scan_logs(truncated + format_errors(*["the card was declined"] * 30)).groups
    assert (groups[0].title, groups[0].count) == ("the card was declined", 30)


def test_prelude_without_level_line_keeps_frames():
    prelude = "Jan 01, 2026 12:00:00 AM com.example.Shop pay\n"
    log = f"{prelude}\tat com.example.Shop.pay(Shop.java:9)\nSEVERE: the card was declined\n"
    assert [bool(group.stack) for group in scan_logs(log, focus="all").groups].count(True) == 1
