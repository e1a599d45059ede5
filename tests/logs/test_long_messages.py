"""A multiline exception message changes neither the group nor the location, whatever its lines contain."""

import json

import pytest

from tests.logs.support import format_errors, make_traceback, scan_counts, scan_one_group
from tests.logs.test_formats import WRAPPERS
from triage.logs.inputs.samples import compute_sample_keys

RAILS = "[a1]   \n[a1] Shop::Declined (%s):\n[a1]   \n[a1] app/controllers/carts_controller.rb:14:in `pay'\n"
PHP_FRAMES = "#0 /app/index.php(9): Shop\\pay()\n#1 {main}\n"
PHP = "Shop\\Declined: %s in /app/Cart.php:14\nStack trace:\n" + PHP_FRAMES
MONOLOG = "[object] (Shop\\\\Declined(code: 0): %s at /app/Cart.php:14)\n[stacktrace]\n" + PHP_FRAMES
NODE = "Declined: %s\n    at pay (/app/cart.js:14:2)\n"
JAVA = "shop.Declined: %s\n\tat shop.Cart.pay(Cart.java:14)\n"

# Each as its runtime prints it, with %s for the message.
TRACE_FORMATS = {
    "rails": "[a1] Completed 500 Internal Server Error in 3ms\n" + RAILS,
    "rails without tags": RAILS.replace("[a1] ", ""),
    "rails with a header": "F, [2026-01-01T00:00:00.000000 #7] FATAL -- : " + RAILS,
    "ruby's logger": "E, [2026-01-01T00:00:00.000000 #7] ERROR -- : %s (Shop::Declined)\ncart.rb:14:in `pay'\n",
    "php": "PHP Fatal error:  Uncaught " + PHP,
    "laravel": '[2026-01-01 00:00:00] production.ERROR: failed {"exception":"' + MONOLOG + '"} \n',
    "node": "/app/cart.js:14\n  throw declined\n  ^\n\n" + NODE,
    "node, logged": "2026-01-01T00:00:00.000Z ERROR request failed " + NODE,
    "java": 'Exception in thread "main" ' + JAVA,
    "java, logged": format_errors("request failed") + JAVA,
    "java.util.logging": "Jan 01, 2026 12:00:00 AM shop.Web serve\nSEVERE: request failed\n" + JAVA,
    "go": "panic: %s\n\ngoroutine 1 [running]:\nmain.pay()\n\t/src/cart.go:14 +0x1d\n",
    "rust": "thread 'main' panicked at src/cart.rs:14:5:\n%s\nstack backtrace:\n   0: shop::pay\n"
    "             at ./src/cart.rs:14:5\n",
    "perl": "%s at /app/Cart.pm line 14.\n\tCart::pay() called at /app/shop.pl line 9\n",
}
DATABASE = 'ERROR:  duplicate key value violates "carts_pkey"\nDETAIL:  Key (id)=(7) already exists.'
RESPONSE = "the bank said:\n" + json.dumps({"error": "busy", "id": 7})
MESSAGES = {
    "a database's": DATABASE,
    "a database's, with its line end": DATABASE + "\n",
    "a database's, with its query": 'ERROR:  no column "total"\nLINE 1: SELECT total FROM carts\n               ^\n',
    "a response": RESPONSE,
    "a response, with its line end": RESPONSE + "\n",
    "an excerpt": "undefined method `total' for nil\n\n    cart.total\n        ^^^^^^",
}
# Perl prints no exception type, so a quoted response is indistinguishable from a log record.
CASES = [
    (trace_format, message)
    for trace_format in TRACE_FORMATS
    for message in MESSAGES
    if trace_format != "perl" or "database" in message
]


@pytest.mark.parametrize(("trace_format", "message"), CASES)
def test_multiline_message_keeps_fingerprint_and_location(trace_format, message):
    single_line_group = scan_one_group(TRACE_FORMATS[trace_format] % "no card")
    group = scan_one_group(TRACE_FORMATS[trace_format] % MESSAGES[message] * 3)
    assert (group.count, group.fingerprint, group.stack.frame.line) == (3, single_line_group.fingerprint, 14)
    assert compute_sample_keys(group.samples[0], None) == group.keys
    assert scan_one_group((TRACE_FORMATS[trace_format] % MESSAGES[message]).replace("\n", "  \n")).keys == group.keys


@pytest.mark.parametrize("trace_format", ["java, logged", "php", "go", "rust"])
def test_sample_includes_quoted_response(trace_format):
    assert '{"error": "busy", "id": 7}' in scan_one_group(TRACE_FORMATS[trace_format] % RESPONSE).samples[0]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_joins_quoted_response_in_container_log(wrapper):
    lines = (TRACE_FORMATS["java, logged"] % RESPONSE * 2).splitlines()
    group = scan_one_group("".join(f"{WRAPPERS[wrapper](line, False)}\n" for line in lines))
    assert (group.count, group.stack.exception_type) == (2, "shop.Declined")


def test_response_joins_python_exception_only_after_colon():
    assert scan_counts(make_traceback(detail=RESPONSE) * 2) == [2]
    assert scan_counts(make_traceback(detail=RESPONSE.replace(":\n", "\n")) * 2) == [2, 2]


def test_record_after_error_without_trace_is_separate():
    assert scan_counts((format_errors("no cart:") + '{"error": "busy"}\n') * 2) == [2, 2]


@pytest.mark.parametrize("message", ["Error: no card", "no card: CardError", "error: no card"])
def test_error_name_in_rust_panic_message_is_not_the_type(message):
    group = scan_one_group(TRACE_FORMATS["rust"] % message)
    assert (group.stack.exception_type, group.stack.frame.line) == ("panic", 14)
    assert "no card" in group.title


def test_parses_node_crash_whose_type_resembles_a_level():
    group = scan_one_group(TRACE_FORMATS["node"].replace("Declined", "error") % "no card" * 2)
    assert (group.count, group.stack.frame.line) == (2, 14)
    assert "error: no card" in group.samples[0]


@pytest.mark.parametrize(
    ("second_type", "expected_counts"), [("PG::UniqueViolation", [2]), ("PG::UndefinedColumn", [2, 2])]
)
def test_ruby_crash_joins_cause_named_in_message(second_type, expected_counts):
    crash = "db.rb:3:in `exec': %sERROR:  no (%s)\nDETAIL:  Key (id)=(7)\n\tfrom cart.rb:14:in `pay'\n"
    assert (
        scan_counts((crash % ("PG::UniqueViolation: ", "Sequel::DatabaseError") + crash % ("", second_type)) * 2)
        == expected_counts
    )


def test_crash_without_frames_does_not_join_next_trace():
    crash = "/app/cart.js:14\n  throw 'no card'\n  ^\nno card\n(Use `node --trace-uncaught ...`)\n\nNode.js v20.20.2\n"
    assert scan_counts(crash + NODE.replace("Declined", "TypeError") % "x") == [1, 1]
