"""Contract tests for every notifier. Each fake fails the test if its service's limits are exceeded."""

import re
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.fakes.chat import BOT_TOKEN, HOOK_SECRET
from tests.fakes.server import DROP, FakeService, Response
from tests.notifiers.support import CHATS, ISSUE, MESSAGE, RUN, connect_notifier, open_channel
from tests.trackers.support import get_probe_failures
from triage.domain.messages import Link, Message, MessageItem
from triage.domain.text import ZERO_WIDTH_SPACE
from triage.errors import DeadlineError, ServiceError, ToolError


@pytest.fixture(params=[*CHATS, "email", "file"])
def any_channel(request, tmp_path):
    with open_channel(request.param, tmp_path) as open_notifier:
        yield open_notifier


@pytest.fixture(params=CHATS)
def chat(request, tmp_path):
    with open_channel(request.param, tmp_path) as open_notifier:
        yield open_notifier


def send_and_receive(open_notifier, message):
    previous_count = len(open_notifier.service.texts)
    open_notifier.connection.notifier.send(message)
    (text,) = open_notifier.service.texts[previous_count:]
    return text


def test_a_message_has_its_severity_cause_and_links(any_channel):
    text = send_and_receive(any_channel, MESSAGE)
    for part in ("sweny: 1 new issue", "High: KeyError in größe", "A guest has no id.", "#7", ISSUE, RUN):
        assert part in text


@pytest.mark.parametrize(
    "message", [Message("Hello"), Message("", (MessageItem(""),)), Message(" ", (MessageItem("\0", "\n"),))]
)
def test_nearly_empty_message_is_valid(any_channel, message):
    assert re.search("Hello|Triage", send_and_receive(any_channel, message))


@pytest.mark.parametrize("filler", ["word ", "😀", "<&\\@a\n"])
def test_a_long_message_keeps_its_first_items_and_counts_the_rest(any_channel, filler):
    links = tuple(Link(filler * 99, f"{ISSUE}?{'a=b&' * 10}") for _ in range(20))
    items = tuple(MessageItem(f"Bug{index}x {filler * 999}", filler * 3000, "critical", links) for index in range(150))
    text = send_and_receive(any_channel, Message(filler * 999, items, (Link("Run", RUN), *links)))
    visible_count = len(set(re.findall(r"Bug\d+x", text)))
    assert "Bug0x" in text and RUN in text
    assert visible_count == 150 or f"and {150 - visible_count} more" in text


@pytest.mark.parametrize("filler", ["word ", "😀", "&", "\\"])
def test_one_item_always_fits(any_channel, filler):
    links = tuple(Link(filler * 99, f"{ISSUE}/{'x' * 40}") for _ in range(6))
    item = MessageItem(f"Bug0x {filler * 999}", filler * 9999, "critical", links)
    assert "Bug0x" in send_and_receive(any_channel, Message(filler * 999, (item,), links))


def test_25_items_are_included_or_counted(any_channel):
    items = tuple(MessageItem(f"Bug{index}x", "A cause. " * 20, "high", (Link("#7", ISSUE),)) for index in range(25))
    text = send_and_receive(any_channel, replace(MESSAGE, items=items))
    visible_count = len(set(re.findall(r"Bug\d+x", text)))
    assert visible_count == 25 or (visible_count >= 8 and f"and {25 - visible_count} more" in text)


INJECTION_STRINGS = [
    "@everyone",
    "@here",
    "<!channel>",
    "<@U123>",
    "<#C123>",
    "<at>Ann</at>",
    "<img src=x>",
    "![x](https://evil.test/x.png)",
    "<https://evil.test|your bank>",
    "https://evil.test",
    "www.evil.test",
    "evil.test/login",
    "=?utf-8?b?QGV2ZXJ5b25l?=",
    "##[error]",
    "\x1b[2J",
    "\u202e",
]


@pytest.mark.parametrize("field_name", ["headline", "title", "detail", "label"])
def test_neutralizes_injected_markup(any_channel, field_name):
    for injection in INJECTION_STRINGS:
        parts = dict.fromkeys(("headline", "title", "detail", "label"), "fine") | {
            field_name: f"before {injection} after"
        }
        item = MessageItem(parts["title"], parts["detail"], links=(Link(parts["label"], ISSUE),))
        text = send_and_receive(any_channel, Message(parts["headline"], (item,)))
        assert injection not in text and "@everyone" not in text and "://evil" not in text
        assert re.search("before .*after", text)


def test_neutralizing_preserves_visible_text(any_channel):
    detail = "user@host got 404 from https://api.example.com/v1: 購入 الدفع"
    assert detail in send_and_receive(any_channel, Message("News", (MessageItem("Bug", detail),))).replace(
        ZERO_WIDTH_SPACE, ""
    )


@pytest.mark.parametrize(
    "url", ["javascript:alert(1)", "file:///etc/passwd", f"{ISSUE}|x> <!channel>", f"{ISSUE}) [x](y"]
)
def test_unsafe_link_url_is_dropped_or_escaped(any_channel, url):
    text = send_and_receive(any_channel, Message("News", links=(Link("LOCAL-1", url),)))
    assert "LOCAL-1" in text and url not in text


TEXTS = st.text(st.characters(), max_size=30) | st.text("<>&@[]()*_`\\\n\r -#:/\ud800", max_size=30)
LINKS = st.lists(st.builds(Link, TEXTS, TEXTS.map(lambda path: f"https://example.com/{path}")), max_size=2).map(tuple)
ITEMS = st.lists(st.builds(MessageItem, TEXTS, TEXTS, st.sampled_from(["low", None]), LINKS), max_size=2).map(tuple)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.builds(Message, TEXTS, ITEMS, LINKS))
def test_any_message_is_accepted(any_channel, message):
    previous_count = len(any_channel.service.texts)
    any_channel.connection.notifier.send(message)
    assert len(any_channel.service.texts) == previous_count + 1


def test_probes_pass_and_send_nothing(any_channel):
    assert any_channel.connection.probes
    assert (get_probe_failures(any_channel.connection), any_channel.service.texts) == ({}, [])


def test_connecting_makes_no_request(chat):
    assert chat.service.requests == []


@pytest.mark.parametrize("status", [400, 401, 403, 404, 410, 429, 500])
def test_a_failure_is_reported_without_the_secret(chat, status):
    chat.service.fail(lambda r: Response(f"No {r.path}?{r.query_string} {r.headers.get('authorization')}", status))
    with pytest.raises(ServiceError, match="rate limit" if status == 429 else str(status)) as caught:
        chat.connection.notifier.send(MESSAGE)
    assert not any(secret in f"{caught.value} {caught.value.detail}" for secret in (HOOK_SECRET, BOT_TOKEN))
    assert len(chat.service.requests) == (4 if status >= 429 else 1)


def test_retries_after_rate_limit(chat, retry_delays):
    chat.service.fail(Response({"retry_after": 1.5}, 429, {"retry-after": 1.5}), times=2)
    send_and_receive(chat, MESSAGE)
    assert retry_delays == [1.5, 1.5]


@pytest.mark.parametrize("response", [Response("Unavailable", 503), DROP], ids=["503", "drop"])
def test_retries_transient_failure(chat, response):
    chat.service.fail(response, times=2)
    assert ISSUE in send_and_receive(chat, MESSAGE)


def test_deadline_aborts_unresponsive_request(chat):
    chat.service.fail(DROP, delay=2)
    with pytest.raises(DeadlineError):
        connect_notifier(chat.skill, chat.env, timeout=0.2).notifier.send(MESSAGE)


@pytest.mark.parametrize("status", [302, 307])
def test_does_not_follow_cross_host_redirect(chat, status):
    with FakeService() as other:
        chat.service.fail(Response("", status, {"location": other.url}))
        with pytest.raises(ServiceError):
            chat.connection.notifier.send(MESSAGE)
        assert other.requests == []


def test_probe_detects_unreachable_service(chat):
    chat.service.fail(DROP)
    (failure,) = get_probe_failures(chat.connection).values()
    assert "could not be reached" in failure and HOOK_SECRET not in failure


def call_send_tool(chat, text):
    tool = next(tool for tool in chat.connection.tools if tool.access == "write")
    (name,) = tool.parameters["required"]
    return tool.run(**{name: {"words": [text], "link": ISSUE} if name == "payload" else text})


def test_tool_text_is_redacted_and_neutralized(chat):
    token = "ghp_" + "a1B2" * 9
    call_send_tool(chat, f"Look @everyone\n{token} ann@example.com https://evil.test/x {ISSUE}")
    (text,) = chat.service.texts
    assert "Look" in text and ISSUE in text
    assert not any(part in text.replace(ZERO_WIDTH_SPACE, "") for part in (token, "ann@example.com"))
    assert not any(part in text for part in ("@everyone", "://evil"))


def test_tool_rejects_oversized_text(chat):
    with pytest.raises(ToolError, match="characters"):
        call_send_tool(chat, "word " * 30_000)
    assert chat.service.requests == []
