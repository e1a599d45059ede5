"""Which differences between events change a fingerprint, and which do not."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.logs.support import format_errors, make_traceback, scan_counts, scan_logs, scan_one_group
from triage.domain.events import Frame, Query, Record, Stack
from triage.logs import explain_fingerprint, group_records, merge_groups
from triage.logs.grouping import mask_patterns, masks
from triage.redact import Redactor
from triage.skills.sources.sentry import stacks

# These are stored in users' tickets. Changing one requires a new marker format version.
GOLDEN = {
    "python": (f"ERROR:shop:failed\n{make_traceback()}", "ee224772c38c7c3f"),
    "node": (
        "TypeError: x\n    at Cart.total (/app/orders/index.js:1:2)\n    at async run (/app/main.js:3:4)\n",
        "b695e75c4bd1f034",
    ),
    "java": (
        "java.lang.RuntimeException: x\n\tat a.Api.get(Api.java:1)\nCaused by: java.io.IOException: y\n"
        "\tat a.Shop$Cart.lambda$total$0(Shop.java:2)\n\t... 1 more\n",
        "76a517cd603d7731",
    ),
    "go": ("panic: x\n\ngoroutine 1 [running]:\nmain.(*Cart).total(0x0)\n\t/app/shop.go:1 +0x1\n", "9ef1f2c603637875"),
    "ruby": ("shop.rb:1:in `block in total': x (KeyError)\n\tfrom main.rb:2:in `<main>'\n", "7c03c7888968a7f8"),
    "php": (
        "PHP Fatal error:  Uncaught Error: x in /app/a.php:1\nStack trace:\n#0 /app/b.php(2): A->total()\n",
        "85901f082e7469e7",
    ),
    ".net": (
        "System.Exception: x\n   at Shop.Cart.<Total>d__2.MoveNext() in /app/Cart.cs:line 1\n",
        "b82c7425485a0bf2",
    ),
    "rust": ("thread 'main' panicked at src/main.rs:3:67:\nx\n", "ddd34f33f078064c"),
    "library frames only": (
        "Error: read ECONNRESET\n    at TCP.onStreamRead (node:internal/stream:1:2)\n",
        "3c43f70064c510ad",
    ),
    "message": (
        format_errors("GET /v1/orders/17 returned 502 after 3 retries: ECONNRESET user=ada"),
        "17f3040e42d303c1",
    ),
    "other alphabets": (format_errors("订单17支付失败: ошибка für José"), "f09f4d035b1bc663"),
}


@pytest.mark.parametrize("name", GOLDEN)
def test_golden_fingerprints(name):
    log, fingerprint = GOLDEN[name]
    assert scan_one_group(log).fingerprints == (fingerprint,)


def test_golden_template_alert_and_external_id():
    assert (
        scan_one_group(format_errors(*(f"login of user {name} refused" for name in ("ada", "bo", "chen")))).template
        == "47dfa73c462409fe"
    )
    (group,) = group_test_records(Record("Disk full", identity="DiskFull{job=db}", external_id="sentry:1"))
    assert group.fingerprints == ("4c532f907326ec12", "b88d58bb93323ee6")


def group_test_records(*records):
    return group_records(records, Query(), Redactor()).groups


def count_by_keys(*logs):
    return {group.keys: group.count for group in scan_logs(*logs).groups}


numbers = st.integers(0, 10**12).map(str)
hosts = st.one_of(
    st.ip_addresses().map(str).filter(lambda address: not address.endswith(":")),
    st.from_regex(r"(web|db|ip)-[0-9]{1,3}(\.[a-z]{3,8}\.internal)?", fullmatch=True),
    st.from_regex(r"[a-z]{3,8}\.example\.com(:[0-9]{2,5})?", fullmatch=True),
)
ids = st.one_of(
    numbers,
    st.uuids().map(str),
    st.binary(min_size=4, max_size=20).map(bytes.hex),
    st.from_regex(r"(cus|req)_[0-9][A-Za-z0-9]{13}", fullmatch=True),
    st.from_regex(r"[a-z]{2,8}@[a-z]{2,8}\.de", fullmatch=True),
)
times = st.datetimes(datetime(2001, 1, 1), datetime(2090, 1, 1), timezones=st.just(UTC))  # noqa: DTZ001
roots = st.sampled_from(["/srv/app", "/app", "/home/ci/shop", "/var/www/releases/20260101", "C:\\shop", "."])
functions = st.from_regex(r"[a-z][a-z_]{0,8}[0-9]{0,2}", fullmatch=True)


@given(ids, times, hosts, numbers)
def test_message_fingerprint_ignores_ids_times_and_hosts(id_, time, host, number):
    def make_line(id_, time, host, number):
        return f"{time:%F %T} ERROR job {id_} on {host} stalled at {time.isoformat()} after {number} ms ({time:%c})\n"

    baseline = make_line("7", datetime(2026, 1, 1, tzinfo=UTC), "web-1", "5")
    assert scan_counts(baseline + make_line(id_, time, host, number)) == [2]


@given(roots, st.integers(1, 9999), ids)
def test_trace_fingerprint_is_stable_across_deploys(root, line, detail):
    assert count_by_keys(make_traceback(root=root, line=line, detail=detail)) == count_by_keys(make_traceback())


@given(roots)
def test_common_file_name_excludes_deploy_root(root):
    assert scan_counts(
        "".join(f"TypeError: x\n    at pay ({deploy_root}/index.js:1:2)\n" for deploy_root in (root, "/opt/shop"))
    ) == [2]


@given(st.lists(functions, min_size=2, max_size=8, unique=True))
def test_different_functions_form_different_groups(names):
    log = "".join(format_errors("failed") + make_traceback(name) for name in names)
    assert scan_counts(log * 3) == [3] * len(names)


EVENTS = [
    *(format_errors("failed") + make_traceback(function) for function in ("load", "price")),
    *(format_errors(f"login of user {name} refused") for name in ("ada", "bo", "chen", "dita")),
    *(format_errors(f"gateway returned {status}") for status in (502, 503)),
    "INFO ready\n",
]


@given(st.lists(st.sampled_from(EVENTS), max_size=30), st.randoms(), st.integers(0, 30))
def test_groups_are_independent_of_order_and_file_split(events, rng, split_index):
    shuffled = rng.sample(events, len(events))
    assert count_by_keys("".join(shuffled[:split_index]), "".join(shuffled[split_index:])) == count_by_keys(
        "".join(events)
    )


@pytest.mark.parametrize(
    "messages",
    [
        ["upstream returned 502", "upstream returned 503"],
        ["call failed: 401 Unauthorized", "call failed: 403 Forbidden"],
        [f"socket error {code} on write" for code in ("ECONNRESET", "EPIPE", "ETIMEDOUT", "ENOSPC", "EACCES", "EIO")],
        [f"database connection {verb}" for verb in ("refused", "closed", "reset", "aborted", "lost", "timeout")],
        [f"failed to {verb} the order" for verb in ("load", "save", "ship", "price", "cancel", "refund")],
        [f"failed to load {noun}" for noun in ("config", "cart", "order", "invoice", "stock", "prices")],
        [f"{noun} request failed" for noun in ("payment", "search", "mail", "stock", "login", "tax")],
        [f"call to the {noun} service failed" for noun in ("payment", "search", "mail", "stock", "login", "tax")],
        [f"column '{name}' does not exist" for name in ("email", "price", "total", "name", "tax", "city")],
        [rf'query failed err="relation \"{name}\" does not exist"' for name in ("orders", "users")],
        ["Internal Server Error: /checkout/", "Internal Server Error: /login/"],
        ["POST https://a.example.com/v1/charges failed", "POST https://a.example.com/v1/refunds failed"],
        ["[Redis] - timeout", "[Postgres] - timeout", "[S3] timeout", "db.connect: timeout", "cache.connect: timeout"],
        ["S3 call failed", "EC2 call failed"],
        ["job died: psycopg2.OperationalError", "job died: psycopg2.IntegrityError"],
        ["worker ended with exit code 1", "worker ended with exit code 137"],
        ["query failed: ORA-00942", "query failed: ORA-01017"],
        ["Division by zero in /srv/app/cart.php on line 3", "Division by zero in /srv/app/tax.php on line 3"],
        ["支付失败", "登录失败"],
        [f"Shop\\Jobs\\{job} ran out of attempts" for job in ("SendReceipt", "OrderStems")],
        [f"class com/shop/{name} is missing" for name in ("Billing", "Shipping")],
        [f"no match for customer {noun}" for noun in ("address", "invoices", "record")],
        [f"user {noun} is unavailable" for noun in ("service", "directory")],
        [f"no handler for {name}" for name in ("on_orderCreated", "on_invoicePaid", "getXMLHttpUrl", "getSQLByID")],
    ],
    ids=lambda messages: messages[0],
)
def test_distinct_bugs_form_separate_groups(messages):
    assert scan_counts(format_errors(*messages * 4)) == [4] * len(messages)


@pytest.mark.parametrize(
    "messages",
    [
        [f"no cart for user {name}" for name in ("ada", "José", "Вера", "7")],
        [f"sync failed for {name}" for name in ("ada", "bo", "chen", "dita", "emil")],
        [
            f"unknown coupon '{code}'"
            for code in ("easter", "summer", "autumn", "winter", "friends", "staff", "vip", "x")
        ],
        [f"no page at /products/{slug}" for slug in ("red-shoes", "hat", "blue-coat", "scarf")],
        ["quota exceeded user=ada", "quota exceeded user=bo"],
        ["lost 1 message", "lost 12 messages"],
        ["slow after 503 ms", "slow after 1.2 s", "slow after 404ms"],
        ["cannot open /tmp/a/x.csv", "cannot open /var/data/y.csv"],
        ["订单17支付失败", "订单230支付失败"],
        [f"import failed for customer {name}" for name in ("acme", "Globex Corp")],
        [f"lease ended {day}" for day in ("Monday, January 4, 2027 9:15 am", "Tuesday, 2nd of March 2027 3:40 pm")],
        [f"no plan for {name}" for name in ("acct_KqZtLwYbHcdX", "acct_qzkxwvbnrtjp", "acct_1Nv0FGQ9RKHg")],
        [f"worker {pod} died" for pod in ("api-bhhckqwwbr-pzqgp", "api-7d9f8b6c5-x2k4p")],
        [f"bad sum {text}" for text in ("/kq3Zt+Lw/Yb0aHc5dXe1g==", "Akq3Zt+Lw/Yb0aHc5dXe1g==")],
        [f"cannot load {path}: No such file or directory" for path in ("/p/jobs/run", "/q/other/start")],
    ],
    ids=lambda messages: messages[0],
)
def test_messages_differing_in_values_form_one_group(messages):
    assert scan_counts(format_errors(*messages)) == [len(messages)]


def test_pronounceable_prefixed_id_merges_with_other_ids():
    refunds = [f"re_3Nv{number}FGQ9RKHg" for number in range(200)] + ["re_UmaOifoluErerDR"]
    assert scan_counts(format_errors(*(f"Refund {refund} was rejected" for refund in refunds))) == [201]


def test_single_message_matches_template_of_previous_sweep():
    previous_group = scan_one_group(format_errors(*(f"login of user {name} refused" for name in ("ada", "bo", "chen"))))
    current_group = scan_one_group(format_errors("login of user dita refused"))
    assert previous_group.title == "login of user <*> refused"
    assert previous_group.template in current_group.near


def test_distinct_stacks_with_same_function_form_separate_groups():
    java = "java.lang.RuntimeException: x\n\tat a.A.pay(A.java:1)\nCaused by: {}: y\n\tat a.A.pay(A.java:2)\n"
    handler = f"{make_traceback()}\nDuring handling of the above exception, another exception occurred:\n\n"
    for logs in (
        [make_traceback(), make_traceback().replace("KeyError", "IndexError")],
        [f"ERROR:{service}:failed\n{make_traceback()}" for service in ("shop", "mail")],
        [make_traceback(root=f"/srv/app/{package}").replace("shop.py", "views.py") for package in ("orders", "users")],
        [java.format(cause) for cause in ("java.io.IOException", "java.sql.SQLException")],
        [handler + make_traceback(function).replace("shop.py", "db.py") for function in ("fetch", "store")],
    ):
        assert scan_counts("".join(logs * 3)) == [3, 3]


def test_distant_callers_do_not_split_a_group():
    outer = 'Traceback (most recent call last):\n  File "/srv/app/{}.py", line 1, in main\n    go()\n'
    assert scan_counts(
        "".join(outer.format(name) + make_traceback().partition("\n")[2] for name in ("cron", "api"))
    ) == [2]


def test_service_parsed_stack_matches_logged_stack():
    frames = (Frame("shop.py", 9, "load_user"), Frame("web.py", 2, "handle"))
    (parsed,) = group_test_records(
        Record("KeyError", stack=Stack("KeyError", "x", frames), external_id="sentry:1", count=9)
    )
    (merged,) = merge_groups([parsed, scan_one_group(make_traceback() * 2)])
    assert (len(merged.fingerprints), merged.count, merged.alert) == (2, 9, False)


def test_alert_groups_by_identity_and_survives_merge():
    (alert,) = group_test_records(
        *(Record(text, identity="Disk", external_id="pager:1") for text in ("91% full", "No space"))
    )
    (issue,) = group_test_records(Record("disk trouble", external_id="pager:1", count=50))
    assert (alert.count, alert.alert, issue.alert) == (2, True, False)
    assert [group.alert for group in merge_groups([issue, alert])] == [True]


def test_fingerprint_ignores_ansi_codes_in_fields():
    plain_records = (
        {"level": "error", "message": "charge declined"},
        {"level": "error", "message": "x", "stack": make_traceback()},
    )
    for record in plain_records:
        ansi_record = {key: f"\x1b[31m{value}\x1b[39m" for key, value in record.items()}
        assert scan_counts(f"{json.dumps(record)}\n{json.dumps(ansi_record)}\n") == [2]


@pytest.mark.parametrize(
    "trace",
    [
        make_traceback(root="ROOT"),
        make_traceback(root="ROOT").replace("shop.py", "views.py").replace("in handle", "in <module>"),
        "TypeError: x\n    at pay (ROOT/index.js:1:2)\n    at next (ROOT/node_modules/express/route.js:1:2)\n",
    ],
    ids=["a rare name", "beside the script", "beside the libraries"],
)
def test_fingerprint_ignores_nonstandard_deploy_root(trace):
    assert scan_counts(
        "".join(trace.replace("ROOT", root) for root in ("/app", "/acme/services/blue", "/x/green"))
    ) == [3]


@pytest.mark.parametrize(
    ("source", "link"),
    [
        ("__context__", "During handling of the above exception, another exception occurred:"),
        ("__cause__", "The above exception was the direct cause of the following exception:"),
    ],
)
def test_sentry_exception_chain_matches_logged_chain(source, link):
    chain = [("KeyError", "shop.py", "load", {"source": source}), ("OSError", "db.py", "undo", {})]
    exceptions = [
        {
            "type": exception_type,
            "mechanism": mechanism,
            "stacktrace": {"frames": [{"filename": file, "lineNo": 1, "function": name}]},
        }
        for exception_type, file, name, mechanism in chain
    ]
    log = f"\n\n{link}\n\n".join(
        f'Traceback (most recent call last):\n  File "{file}", line 1, in {name}\n{exception_type}: x'
        for exception_type, file, name, _ in chain
    )
    records = [Record(log), Record("x", level="error", stack=stacks.build_stack(exceptions))]
    assert [group.count for group in group_test_records(*records)] == [2]


@pytest.mark.parametrize(
    "mask",
    [*mask_patterns.PHRASE_MASKS, *mask_patterns.TOKEN_MASKS, *mask_patterns.CONTEXT_MASKS, mask_patterns.RANDOM_ID],
    ids=lambda mask: mask.name,
)
def test_each_mask_matches_its_example(mask):
    assert mask.name in {token.mask for token in masks.tokenize_message(mask.example, failure=not mask.info_only)}


def test_customer_name_is_masked_on_first_occurrence():
    first, second = (scan_one_group(format_errors(f"Import for customer {name} failed")) for name in ("acme", "globex"))
    assert first.keys == second.keys


def test_id_candidate_merges_only_when_rare():
    id_messages = [f"voucher A{number}X was refused" for number in range(10)]
    assert scan_counts(format_errors(*id_messages, "voucher QZKXWV was refused")) == [11]
    assert scan_counts(format_errors(*id_messages, *["voucher QZKXWV was refused"] * 4)) == [10, 4]


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        (["HTTP 401 Unauthorized", "HTTP 503 Service Unavailable"], [1, 1]),
        (["connect ECONNREFUSED 10.0.0.1", "connect ETIMEDOUT 10.0.0.1"], [1, 1]),
        (["code=card_declined", "code=rate_limit"], [1, 1]),
        (["CARD_DECLINED: order 1", "RATE_LIMITED: order 2"], [1, 1]),
        (["expected 3, got 404", "expected 3, got 500", "no rate for EUR", "no rate for 'NEW_YORK'"], [4]),
    ],
)
def test_shared_throw_site_splits_by_code_not_by_value(details, expected):
    assert (
        scan_counts("".join(make_traceback(detail=detail).replace("KeyError", "ApiError") for detail in details))
        == expected
    )


@pytest.mark.parametrize(
    "info_messages",
    [
        [f"Unpacking {name} (1.2)" for name in ("gpg", "less", "make", "curl", "vim", "zip", "sed", "tar", "g++-12")],
        [
            f"moved {first} into {second} today"
            for first in ("ant", "bee", "cat", "dog")
            for second in ("w", "x", "y", "z")
        ],
        ["listening on" + " port 80" * times for times in (1, 2, 5)],
        ["session state=open owner 7", "session state=idle owner null"],
        ["started com.shop.cart in 5 kb", "started org.example.mail in 2 mb"],
        [f'"Caches are synced" controller="{name}"' for name in ("tokens", "TTL after finished", "")],
        [f"moved to the queue plugins={plugins} today" for plugins in ("{}", '{"Fit":{}}', "{a: {b: c} d: [e f]}")],
        ["got {'op': 'ping', 'reply': True}", "got {'op': 'beat', 'load': {'cpu': 1}}", "got {'cut': 'off"],
        [f"FLAG: --{first}-{second}=1" for first in "wxyz" for second in ("dir", "url", "key", "log")]
        + ["FLAG: --tracing=1"],
    ],
    ids=lambda info_messages: info_messages[0],
)
def test_info_messages_merge_aggressively(info_messages):
    assert scan_counts("".join(f"INFO {message}\n" for message in info_messages), focus="all") == [len(info_messages)]


@pytest.mark.parametrize(
    "info_messages",
    [
        ['worker said msg="cart was saved"', 'worker said msg="mail was sent"'],
        ["worker {'id': 1, 'event': 'cart was saved'}", "worker {'id': 1, 'event': 'mail was sent'}"],
        ["copied {a: 1} from the disk {b: 2}", "copied {a: 1} onto the tape {b: 2}"],
        [f"the nightly job {state} today" for state in ("started", "stopped", "paused", "resumed", "waiting")],
    ],
    ids=lambda info_messages: info_messages[0],
)
def test_distinct_info_messages_form_separate_groups(info_messages):
    assert scan_counts("".join(f"INFO {message}\n" for message in info_messages), focus="all") == [1] * len(
        info_messages
    )


@pytest.mark.parametrize("message_format", ['sync stopped err="%s"', "sync stopped {'cause': '%s'}"])
def test_failure_keeps_quoted_values_and_objects_unmasked(message_format):
    assert scan_counts(format_errors(message_format % "disk is full", message_format % "peer went away")) == [1, 1]


def test_escaped_quotes_equal_unescaped_quotes():
    messages = [f"sync failed: no table {quote}orders{quote} here" for quote in ('"', r"\"", r"\\\"")]
    group = scan_one_group(format_errors(*reversed(messages)))
    assert (group.count, group.title) == (3, messages[0])


def test_explain_lists_fingerprint_parts():
    assert dict(explain_fingerprint(scan_one_group(format_errors("failed") + make_traceback()).samples[0])) == {
        "exception type": ("KeyError",),
        "innermost application frames": ("", "shop:load_user", "web:handle"),
    }
    assert dict(explain_fingerprint(scan_one_group(format_errors("slow after 1.5 seconds")).samples[0])) == {
        "message": ("slow", "after", "<*>"),
        "masked: amount": ("1.5 seconds",),
    }
