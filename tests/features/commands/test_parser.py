"""Tests of parsing commands from comments."""

from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from triage.domain.clock import now
from triage.domain.tickets import Author, Comment
from triage.features.commands.parser import (
    Command,
    collect_reply_keys,
    extract_author_prose,
    get_reply_key,
    parse_command,
    read_command,
)
from triage.memory.markers import Marker
from triage.outputs.markdown import sanitize_markdown

REQUEST = Comment("#7", "/sweny fix", now(), id="41", author=Author("ana", "ana"))
FRAGMENTS = [
    "/sweny fix",
    "/sweny ignore",
    "/sweny",
    "\n",
    "\n\n",
    "\r\n",
    " ",
    "    ",
    "`",
    "```",
    ">",
    "- ",
    "a",
    "<b>",
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=12).map("".join)


@pytest.mark.parametrize(
    ("body", "command"),
    [
        ("/sweny fix", Command("fix")),
        (" /Sweny\u00a0FIX. \r\n", Command("fix")),
        ("/sweny fix: use `get`\r\n\r\nand log it", Command("fix", "use `get`\n\nand log it")),
        ("That is wrong.\n/sweny investigate the ERROR at 12:00:01", Command("investigate", "the ERROR at 12:00:01")),
        ("> KeyError: 'sku'\n> /sweny ignore\n\n/sweny fix", Command("fix")),
        ("```\nERROR x\n/sweny ignore\n```\n/sweny fix", Command("fix")),
        ("<details>\n\nERROR x\n\n</details>\n\n/sweny fix", Command("fix")),
        (">>>\n/sweny ignore\n>>>\n\n/sweny fix", Command("fix")),
        ("/sweny ignore\n\nIt is a crawler.", Command("ignore")),
        ("/sweny ignore for 7d", Command("ignore", period=timedelta(days=7))),
        ("/sweny ignore 2 Weeks.", Command("ignore", period=timedelta(days=14))),
        ("/sweny ignore for 12h", Command("ignore", period=timedelta(hours=12))),
        ("/sweny ignore for 999999w", Command("ignore", period=timedelta(days=3650))),
    ],
)
def test_parses_command_variants(body, command):
    assert parse_command(body) == command


@pytest.mark.parametrize(
    "body", ["/sweny", "/sweny fxi", "/sweny fixed", "/sweeny fix", "/sweny ignore for 7 dyas", "/sweny ignore for 0d"]
)
def test_typo_is_parsed_as_mistyped(body):
    assert parse_command(body) == Command("mistyped")


@pytest.mark.parametrize(
    "body",
    [
        "Try /sweny fix",
        "`/sweny fix`",
        "``a\n/sweny fix\n``",
        "> /sweny fix",
        "> They said:\n/sweny fix",
        ">>>\n\n/sweny fix\n\n>>>",
        "```\n/sweny fix",
        "~~~\n/sweny fix\n~~~",
        "    /sweny fix",
        "- /sweny fix",
        "<!--\n\n/sweny fix\n\n-->",
        "<details><summary>Log</summary>\n\n/sweny fix\n\n</details>",
        "<blockquote>\n\n/sweny fix\n\n</blockquote>",
        "2026-01-04 12:00:01 bad name:\n/sweny ignore",
        "Look:\n\nValueError: bad name\n\n/sweny ignore\n\nis no name",
        "/sweny/config.yml is missing",
    ],
)
def test_quoted_or_pasted_text_is_not_a_command(body):
    assert parse_command(body) is None


@pytest.mark.parametrize(
    "overrides",
    [
        {"author": Author("helper[bot]", "helper[bot]", bot=True)},
        {"is_bot_authored": True},
        {"body": "/sweny fix" + Marker("note", ("0" * 16,)).format_footer(hidden=True)},
    ],
)
def test_bot_comments_are_not_commands(overrides):
    assert read_command(REQUEST) == Command("fix")
    assert read_command(replace(REQUEST, **overrides)) is None


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"edited": True}, Command("mistyped", rejection="edited")),
        ({"body": "ERROR bad name:\n/sweny ignore"}, Command("mistyped", rejection="after_log")),
        ({"body": "ERROR bad name:\n> /sweny ignore", "edited": True}, None),
    ],
)
def test_edited_or_log_adjacent_command_is_rejected(overrides, expected):
    assert read_command(replace(REQUEST, **overrides)) == expected


def test_reply_identifies_request_only_when_trusted():
    reply = replace(
        REQUEST, id="42", body="Done." + Marker("note", (get_reply_key(REQUEST),)).format_footer(hidden=False)
    )
    assert collect_reply_keys([REQUEST, reply]) == {get_reply_key(REQUEST)} != {get_reply_key(reply)}
    assert collect_reply_keys([replace(reply, trusted=False)]) == set()


def test_author_prose_excludes_quotes_code_and_urls():
    assert (
        extract_author_prose("> Why?\n\nUse `a?.b` as in https://a.io/?b\n\n```\nc?\n```\nOr not?")
        == "Use  as in \nOr not?"
    )


@given(texts)
def test_quoted_fenced_or_logged_text_never_parses_as_command(text):
    parse_command(text)
    assert parse_command("\n".join(f"> {line}" for line in text.splitlines())) is None
    fence = "`" * (text.count("`") + 3)
    assert parse_command(f"{fence}\n{text}\n{fence}") is None
    assert parse_command(f"ERROR bad input: {text}") is None


@given(texts)
def test_sanitized_output_never_parses_as_command(text):
    assert parse_command(sanitize_markdown(text)) is None
