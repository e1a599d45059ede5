"""Trace formats of frameworks, platforms and structured loggers, and the frame attributes parsed from them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.logs.support import make_traceback, scan_counts, scan_logs, scan_one_group
from tests.logs.test_cases import CASES
from triage.logs import parse_stack

NODE = "TypeError: x\n    at pay (/app/cart.js:14:2)\n    at post (/app/api.js:3:4)"


def make_record(**fields):
    return json.dumps({"level": "error", "message": "could not charge", **fields})


def prefix_lines(prefix, text=NODE):
    return "\n".join(prefix + line for line in text.splitlines())


TRACE_FORMATS = {
    "tslog": (
        "2026-01-01 00:00:00.000\tERROR\tweb.js:3\tshop\trequest failed\n\n Declined  no card\nerror stack:\n"
        "  • cart.js\tObject.pay [as post]\n\t/src/cart.js:14\n  • run_main\t\n\tnode:internal/main/run_main:28",
        "Declined",
    ),
    "tslog's JSON": (
        json.dumps(
            {
                "message": "request failed",
                "level": "ERROR",
                "error": {
                    "name": "Declined",
                    "message": "no card",
                    "stack": [{"fileName": "cart.js", "fileLine": "14", "filePath": "src/cart.js", "method": "pay"}],
                },
            }
        ),
        "Declined",
    ),
    "lambda's record": (
        json.dumps(
            {
                "errorMessage": "x",
                "errorType": "KeyError",
                "stackTrace": ['  File "/var/task/cart.py", line 14, in pay\n    return a[b]\n'],
            }
        ),
        "KeyError",
    ),
    "lambda's invoke error": (
        "2026-01-01T00:00:00.000Z\t6f1c2a9e-1b7d\tERROR\tInvoke Error \t"
        + json.dumps({"errorType": "TypeError", "errorMessage": "x", "stack": NODE.splitlines()}),
        "TypeError",
    ),
    "lambda's own name": (
        '[ERROR] Declined: x\rTraceback (most recent call last):\r\xa0\xa0File "/var/task/a.py", line 14, in pay\r',
        "Declined",
    ),
    "safari": (
        make_record(name="TypeError", stack="pay@https://a.example/cart.js:14:9\nforEach@[native code]\n[native code]"),
        "TypeError",
    ),
    "firefox as text": ("TypeError: x\npay/<@https://a.example/cart.js?v=3:14:9\n@https://a.example/:1:1", "TypeError"),
    "phoenix": (
        "00:00:00.000 request_id=F3x [error] #PID<0.9.0> running ShopWeb.Endpoint terminated\n"
        "Request: GET /cart\n** (exit) an exception was raised:\n    ** (Ecto.NoResultsError) expected one\n"
        "        (ecto 3.10.1) lib/ecto/repo/queryable.ex:161: Ecto.Repo.Queryable.one!/3\n"
        "        (shop 0.1.0) lib/shop/cart.ex:14: anonymous fn/2 in Shop.Cart.pay/1",
        "Ecto.NoResultsError",
    ),
    "french .net": (
        "System.Exception: x\n   à System.Linq.Enumerable.First[T](IEnumerable`1 a)\n"
        "   à Shop.Cart.pay(Int32 id) dans C:\\src\\Cart.cs:ligne 14\n   --- Fin de la trace de la pile ---",
        "System.Exception",
    ),
    "japanese .net": ("System.Exception: x\n   場所 Shop.Cart.pay() 場所 C:\\src\\Cart.cs:行 14", "System.Exception"),
    "php joined with spaces": (
        "[2026-01-01 00:00:00] app.ERROR: Declined: x in /app/Cart.php:14 Stack trace: #0 /app/b.php(9): Cart->pay() "
        "#1 {main} [] []",
        "Declined",
    ),
    "php through fastcgi": (
        "[Thu Jan 01 00:00:00 2026] [proxy_fcgi:error] [pid 7] AH01071: Got error 'PHP message: PHP Fatal error:  "
        "Uncaught Error: x in /app/a.php:14\\nStack trace:\\n#0 /app/b.php(9): pay()\\n#1 {main}'",
        "Error",
    ),
    "escaped python": (f"ERROR could not charge exc={make_traceback('pay', line=14)!r}", "KeyError"),
    "escaped node": (f"ERROR could not charge stack={json.dumps(NODE)} order=17", "TypeError"),
    "node's inspect": (
        "ERROR could not charge {\n  stack: 'TypeError: x\\n' +\n    '    at pay (/app/cart.js:14:2)\\n' +\n"
        "    '    at post (/app/api.js:3:4)'\n}",
        "TypeError",
    ),
    "an unusual field": (make_record(meta={"failure": {"originalStack": NODE}}), "TypeError"),
    "a list of lines": (
        make_record(
            exception={"name": "KeyError", "stack_trace": ["app/cart.rb:14:in `pay'", "app/api.rb:3:in `post'"]}
        ),
        "KeyError",
    ),
    "zerolog": (make_record(error="x", stack=[{"func": "pay", "line": "14", "source": "cart.go"}]), ""),
    "log4j's json": (
        make_record(
            thrown={
                "name": "java.io.IOException",
                "extendedStackTrace": [{"class": "com.shop.Cart", "method": "pay", "file": "Cart.java", "line": 14}],
            }
        ),
        "java.io.IOException",
    ),
    "php's getTrace": (
        make_record(
            exception={
                "class": "Declined",
                "file": "/app/Cart.php",
                "line": 14,
                "trace": [{"file": "/app/b.php", "line": 9, "function": "pay", "class": "Cart", "type": "->"}],
            }
        ),
        "Declined",
    ),
    "powertools": (
        make_record(
            stack_trace={
                "type": "KeyError",
                "frames": [
                    {"file": "/var/task/app.py", "line": 3, "function": "handler"},
                    {"file": "/var/task/cart.py", "line": 14, "function": "pay", "statement": "a[b]"},
                ],
            }
        ),
        "KeyError",
    ),
    "faulthandler": (
        'Fatal Python error: Segmentation fault\n\nThread 0x7f (most recent call first):\n  File "/app/cart.py", '
        'line 14 in pay\n  File "/app/api.py", line 3 in post',
        "Fatal Python error",
    ),
    "stripped lines": ("\n".join(map(str.strip, make_traceback("pay", line=14).splitlines())), "KeyError"),
    ".net on one line": (
        "fail: Shop.Api[13] No. System.Exception: x    at Shop.Cart.pay() in /src/Cart.cs:line 14    at A.B()",
        "System.Exception",
    ),
    "lambda's go runtime": (
        "2026/01/01 00:00:00 "
        + json.dumps({"errorType": "plainError", "stackTrace": [{"path": "shop/a.go", "line": 14, "label": "pay"}]}),
        "plainError",
    ),
    "lambda's java runtime": ("x: a.BadError: a.BadError\na.BadError: x\n\tat a.A.pay(A.java:14)", "a.BadError"),
    "lambda's ruby runtime": (
        "Error raised from handler method\n"
        + json.dumps({"errorType": "Function<KeyError>", "stackTrace": ["/var/task/a.rb:14:in `pay'"]}, indent=2),
        "KeyError",
    ),
    "a message of several lines": ('ZodError: [\n  {\n    "a": 1\n  }\n]\n    at pay (/app/a.js:14:3)', "ZodError"),
    "an emitted error": (
        f"{NODE}\nEmitted 'error' event on Server instance at:\n    at emit (node:net:1:8)",
        "TypeError",
    ),
    "sqlalchemy": (
        f"{make_traceback('pay', line=14)}[SQL: SELECT error FROM a]\n(Background on this error)",
        "KeyError",
    ),
    "sidekiq, a namespaced class": (
        "2026-01-01T00:00:00Z pid=4 tid=abc WARN: Shop::Declined: no card\n"
        "2026-01-01T00:00:00Z pid=4 tid=abc WARN: /app/cart.rb:14:in `pay'\n/app/job.rb:5:in `perform'",
        "Shop::Declined",
    ),
    "sidekiq, at info": (
        "INFO  2026-01-01T00:00:00Z pid=4 tid=abc class=Job: /app/cart.rb:14:in 'Cart#pay': x (KeyError)\n"
        "\tfrom /app/job.rb:5:in 'Job#perform'",
        "KeyError",
    ),
    "a ruby thread": (
        "#<Thread:0x7f a.rb:4 run> terminated with exception (report_on_exception is true):\n"
        "a.rb:14:in `pay': x (KeyError)",
        "KeyError",
    ),
    "sanic": (
        f"Main  2026-01-01 00:00:00 +0000 ERROR: could not handle /a\n{make_traceback('pay', line=14)}",
        "KeyError",
    ),
    "mod_wsgi": (
        prefix_lines(
            "[Thu Jan 01 00:00:00 2026] [wsgi:error] [pid 7] ", f"Exception occurred\n{make_traceback('pay', line=14)}"
        ),
        "KeyError",
    ),
    "wildfly": (
        prefix_lines("00:00:00,000 ERROR [stderr] (task-1) ", "a.BadException: x\n\tat a.A.pay(A.java:14)"),
        "a.BadException",
    ),
    "foreman": (prefix_lines("00:00:00 web.1  | "), "TypeError"),
    "concurrently": (prefix_lines("[api] ", make_traceback("pay", line=14)), "KeyError"),
    "turborepo": (prefix_lines("web:start: "), "TypeError"),
    "pm2 with times": (prefix_lines("0|shop  | 2026-01-01T00:00:00: "), "TypeError"),
    "swarm": (prefix_lines("shop.1.k2x9w@node-1    | "), "TypeError"),
    "fly": (prefix_lines("2026-01-01T00:00:00Z app[148ed1] ams [info]"), "TypeError"),
    "cloud foundry": (prefix_lines("   2026-01-01T00:00:00.00+0000 [APP/PROC/WEB/0] ERR "), "TypeError"),
    "aws logs tail": (prefix_lines(f"2026-01-01T00:00:00.120000+00:00 2026/01/01/[$LATEST]{'0f' * 16} "), "TypeError"),
    "stern": (prefix_lines("shop-7d9f8c6b5-x2k4q app "), "TypeError"),
}


@pytest.mark.parametrize("name", TRACE_FORMATS)
def test_parses_exception_and_frame_of_each_format(name):
    log, exception_type = TRACE_FORMATS[name]
    group = scan_one_group(f"{log}\n" * 3)
    assert (group.count, group.stack.exception_type, group.stack.frame.line) == (3, exception_type, 14)
    assert "pay" in group.stack.frame.function


@pytest.mark.parametrize(
    ("case", "column", "source"),
    [
        ("installed-app.log", None, 'return order["glaze"]'),
        ("rich-traceback.log", None, 'return order["glaze"]'),
        ("rails-template.log", None, "<%= @owner.name %>"),
        ("node-crash-after-warning.log", 16, "return order.total;"),
        ("stray-line.log", 10, "report(error)"),
        ("firefox-safari.log", 9, None),
    ],
)
def test_frame_has_column_and_source(case, column, source):
    frame = scan_logs((CASES / case).read_bytes()).groups[0].stack.frame
    assert (frame.column, frame.source) == (column, source)


@pytest.mark.parametrize(
    ("trace", "causes"),
    [
        (
            f"{make_traceback()}\nThe above exception was the direct cause of the following exception:\n\n"
            + make_traceback().replace("KeyError", "Declined"),
            ("KeyError: 'user-17'",),
        ),
        (
            "a.Declined: x\n\tat a.A.pay(A.java:1)\n\tSuppressed: java.io.IOException: closed\n\t\tat a.A.b(A.java:2)\n"
            "Caused by: a.Mid: y\n\t... 1 more\nCaused by: java.sql.SQLException: no table\n\tat a.A.c(A.java:3)",
            ("java.io.IOException: closed", "a.Mid: y", "java.sql.SQLException: no table"),
        ),
        (f"{NODE} {{\n  [cause]: RangeError: y\n      at get (/app/db.js:1:2)\n}}", ("RangeError: y",)),
        (
            "System.Exception: x\n ---> System.IO.IOException: y\n   at Shop.Cart.Pay() in /a/Cart.cs:line 1",
            ("System.IO.IOException: y",),
        ),
        ("a.rb:2:in `rescue in pay': x (Declined)\na.rb:1:in `pay': y (KeyError)", ("KeyError: y",)),
        (
            "KeyException: y in /a.php:1\nStack trace:\n#0 {main}\n\n"
            "Next Declined: x in /a.php:2\nStack trace:\n#0 {main}",
            ("KeyException: y",),
        ),
    ],
    ids=["python", "java", "node", ".net", "ruby", "php"],
)
def test_stack_has_type_and_message_of_each_cause(trace, causes):
    assert parse_stack(trace).causes == causes


@pytest.mark.parametrize(
    ("files", "group_count"),
    [
        (["basket-CwRtzLqK.js", "basket-Dk-9a_Qe.js", "basket-QWERTZUI.js", "basket.3f2a9c1b.js"], 1),
        (["412.js", "87.js", "412-0f3a9c1b2d4e5f60.js", "7.3f2a9c1b.chunk.js"], 1),
        (["use-CartItem.js", "use-UserList.js", "use-settings.js", "use-checkout.js"], 4),
    ],
)
def test_strips_only_hash_from_bundle_name(files, group_count):
    log = "".join(f"TypeError: x\n    at pickYarn (https://a.example/assets/{file}:1:310)\n" for file in files)
    assert len(scan_counts(log)) == group_count


def test_minified_variable_does_not_split_group():
    messages = ["t.map is not a function", "e.map is not a function", "t.filter is not a function"]
    assert scan_counts(
        "".join(f"TypeError: {text}\n    at {text[0]} (/app/main.js:1:9000)\n" for text in messages)
    ) == [
        2,
        1,
    ]


TRACE_LINES = [line for log, _ in TRACE_FORMATS.values() for line in log.splitlines()] + [
    "",
    "╭─ Traceback ─╮",
    "│",
    "│ ❱ 1 │",
]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(TRACE_LINES), st.integers(1, 300)), max_size=12))
def test_reader_accepts_truncated_and_shuffled_traces(fragments):
    result = scan_logs("".join(f"{line[:length]}\n" for line, length in fragments), focus="all")
    assert result.events <= len(fragments)
