"""Stacks that Sentry delivers without in-app flags, outside the `exception` entry, or inside a `SuppressedError`."""

import json

import pytest

from tests.logs.support import scan_one_group as scan_one_group
from tests.sources.support import SDK_OUTPUT, connect_source, fetch_errors, parametrize_source
from triage.domain.events import Query
from triage.fix.error_match import ErrorSignature

pytestmark = parametrize_source("sentry")

NODE_DISPOSAL, GO_PANIC, PYTHON_MESSAGE = map(json.loads, (SDK_OUTPUT / "sentry-stacks.jsonl").read_text().splitlines())
JAVA_FILES = ["src/main/java/com/shop/Cart.java", "src/main/java/com/shop/Checkout.java"]
JAVA_FRAMES = [  # innermost first: class, method and file
    ("java.util.Objects", "requireNonNull", "Objects.java"),
    ("net.unlisted.money.Amount", "parse", "Amount.java"),
    ("com.shop.Cart", "total", "Cart.java"),
    ("jdk.proxy2.$Proxy12", "total", None),
    ("com.shop.Checkout", "pay", "Checkout.java"),
    ("java.lang.Thread", "run", "Thread.java"),
]


def build_java_event(in_app_class=None):
    """Build an event in sentry-java's format, which omits `in_app` outside the configured packages."""
    frames = [
        {"module": module, "function": method, "filename": file, "lineno": 14}
        | ({"in_app": True} if module == in_app_class else {})
        for module, method, file in reversed(JAVA_FRAMES)
    ]
    exception = {"type": "NullPointerException", "value": "no price", "stacktrace": {"frames": frames}}
    return {"platform": "java", "environment": "production", "exception": {"values": [exception]}}


def list_in_app_functions(group):
    return [frame.function for frame in group.stack.frames if frame.in_app]


@pytest.mark.parametrize("in_app_class", [None, "com.shop.Checkout"])
def test_the_repository_identifies_the_jvm_frames_that_sentry_did_not_mark(service, in_app_class):
    service.add_sdk_event(build_java_event(in_app_class))
    (group,) = fetch_errors(service.env, repository_files=lambda: JAVA_FILES).groups
    assert list_in_app_functions(group) == ["com.shop.Cart.total", "com.shop.Checkout.pay"]


def test_an_unmarked_jvm_stack_has_the_in_app_frames_of_its_log_trace(service):
    service.add_sdk_event(build_java_event())
    lines = [f"\tat {module}.{method}({file or 'Unknown Source'}:14)" for module, method, file in JAVA_FRAMES]
    logged = scan_one_group("ERROR [shop] failed\njava.lang.NullPointerException: no price\n" + "\n".join(lines))
    (group,) = fetch_errors(service.env).groups
    assert list_in_app_functions(group) == list_in_app_functions(logged) != []


def test_a_browser_stack_that_the_sdk_marked_as_third_party_has_no_in_app_frame(service):
    frame = {"abs_path": "https://cdn.example.com/widget.js", "function": "render", "lineno": 3, "in_app": False}
    exception = {"type": "TypeError", "value": "x", "stacktrace": {"frames": [frame]}}
    service.add_sdk_event({"platform": "javascript", "environment": "production", "exception": {"values": [exception]}})
    assert fetch_errors(service.env).groups[0].stack.frame is None


def test_a_go_panic_with_a_string_has_its_threads_stack(service):
    service.add_sdk_event(GO_PANIC, status="fatal")
    (group,) = fetch_errors(service.env).groups
    assert group.title == "panic in loadCart: cart has no owner"
    assert list_in_app_functions(group) == ["loadCart", "checkout", "main"]


def test_messages_from_one_function_stay_separate_and_are_reproduced_by_an_assertion(service):
    for message in ("refund rejected", "the ledger is read-only"):
        service.add_sdk_event(PYTHON_MESSAGE | {"message": message})
    groups = fetch_errors(service.env).groups
    assert [group.stack.frame.function for group in groups] == ["refund", "refund"]
    assert ErrorSignature.from_stack(groups[0].stack).describe_mismatch("E   assert caplog.records == []") is None


(PYTHON_THREAD,) = PYTHON_MESSAGE["threads"]["values"]
IDLE_THREAD = {"id": 1, "stacktrace": {"frames": [{"filename": "pool.py", "function": "idle", "in_app": True}]}}


@pytest.mark.parametrize(
    "interfaces",
    [
        {"stacktrace": PYTHON_THREAD["stacktrace"]},
        {"threads": [IDLE_THREAD, PYTHON_THREAD]},
        {"threads": [IDLE_THREAD | {"current": True}, PYTHON_THREAD | {"current": False, "crashed": True}]},
        {
            "threads": [IDLE_THREAD | {"current": True}, PYTHON_THREAD | {"id": 2, "current": False}],
            "exception": [{"type": "Hang", "value": "blocked", "thread_id": 2}],
        },
    ],
    ids=["top-level stacktrace", "current thread", "crashed thread", "thread of the exception"],
)
def test_the_failing_thread_is_selected(service, interfaces):
    service.add_sdk_event(
        {"message": "refund rejected", "environment": "production", "platform": "python"} | interfaces
    )
    assert fetch_errors(service.env).groups[0].stack.frame.function == "refund"


def test_a_dump_of_idle_threads_gives_no_stack(service):
    service.add_sdk_event(PYTHON_MESSAGE | {"threads": [IDLE_THREAD, IDLE_THREAD | {"id": 2}]})
    assert fetch_errors(service.env).groups[0].stack is None


def test_a_webhook_has_its_threads_stack(name):
    webhook = {"data": {"event": PYTHON_MESSAGE | {"title": "refund rejected", "issue_id": "7"}}}
    (group,) = connect_source({"SWENY_ALERT": json.dumps(webhook)}).source.fetch(Query()).groups
    assert group.stack.frame.function == "refund"


def test_a_suppressed_error_is_the_error_of_the_using_block(service):
    service.add_sdk_event(NODE_DISPOSAL)
    (group,) = fetch_errors(service.env).groups
    assert group.title == "TypeError in load: Cannot read properties of null (reading 'x')"
    assert group.stack.causes == ("Error: closed",)
