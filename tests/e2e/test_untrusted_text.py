"""Untrusted text from a log or a model is escaped in every output, and secrets are redacted."""

import json
import re

import pytest
from markdown_it import MarkdownIt

from tests.e2e import app
from tests.e2e.environment import open_environment
from tests.fakes.chat import FakeDiscord
from tests.fakes.model import call, submit

FORGED_MARKER = f"<!-- sweny:v1:bug:{'a' * 16} -->"
MALICIOUS_TEXT = (
    "@everyone <!channel> Fixes #1 <img src=x onerror=alert(1)> ![x](https://evil.example/p.png) ##[error]boo "
    f"[click](https://evil.example/a) {FORGED_MARKER} [skip ci] [bold]x[/bold] "
    "\x1b[2J\n/close\n```\n::error::boo\n@octocat"
)
SECRETS = ["ghp_" + "a1B2" * 9, "jane.doe@example.org", "hunter2hunter2"]
TEXT_WITH_SECRETS = f"token {SECRETS[0]} for {SECRETS[1]} at postgres://app:{SECRETS[2]}@db/shop"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Yield, by kind, every output of a sweep that filed a ticket, commented on another and opened a PR."""
    with open_environment(tmp_path_factory.mktemp("e2e")) as e2e:
        discord = e2e.add_fake(FakeDiscord())
        e2e.github.add_issue("ValueError in load")
        text = f"{MALICIOUS_TEXT} {TEXT_WITH_SECRETS} {e2e.datadog.api_key}"
        e2e.datadog.log(text, stack=f"{app.capture_real_trace()} {text}", service="shop`@team|<b>")
        e2e.log_error("load", message=text)
        finding_fields = dict.fromkeys(
            ("title", "root_cause", "impact", "reproduction", "fix_approach"), f"{MALICIOUS_TEXT} {TEXT_WITH_SECRETS}"
        )
        finding_fields["evidence"] = [
            {"file": "shop/users.py", "line": 2, "note": f"{MALICIOUS_TEXT} {TEXT_WITH_SECRETS}"}
        ]
        duplicate_fields = {"is_duplicate": True, "duplicate_of": "#1"}
        e2e.script.judge = lambda text: finding_fields | ({} if "display_name" in text else duplicate_fields)
        noisy_test = app.TEST | {"content": f"print({MALICIOUS_TEXT!r})\n{app.TEST['content']}"}
        submission = submit(
            summary=finding_fields["title"], test_files=[app.TEST["path"]], test_command=app.TEST_COMMAND
        )
        e2e.script.implement = lambda turn: [call("edit_file", **app.FIX), call("write_file", **noisy_test), submission]
        staged = e2e.run_action(stage="true", verbose="true")
        terminal_run = e2e.run_command("triage", "--stage", "--verbose")
        streamed = e2e.run_command("triage", "--stage", "--stream", "--json")
        run = e2e.run_action(verbose="true", notification_provider="console,slack,discord")
        issue, (comment,), (pull_request,) = e2e.github.issues[1], e2e.github.comments, e2e.github.pull_requests
        masks = re.compile(r"(?m)^::add-mask::.*\n")
        yield {
            "bodies": [issue["body"], comment["body"], pull_request["body"]],
            "titles": [
                issue["title"],
                pull_request["title"],
                e2e.run_remote_git("log", "-1", "--format=%B", pull_request["branch"]),
            ],
            "summaries": [run.summary, staged.summary],
            "job logs": [masks.sub("", job.out + job.err) for job in (run, staged)],
            "terminal": [terminal_run.out, terminal_run.err, streamed.out],
            "slack": [json.dumps(message, ensure_ascii=False) for message in e2e.slack.messages],
            "discord": [json.dumps(message, ensure_ascii=False) for message in discord.messages],
            "model": [request.body.decode() for request in e2e.model.requests],
            "stored": [json.dumps(run.json), e2e.run_remote_git("show", "refs/sweny/memory:memory.json")],
            "own key": e2e.datadog.api_key,
        }


def parse_markdown(markdown):
    """Return the text of `markdown` outside code, and its tokens."""
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
    tokens = [child for block in blocks for child in block.children or [block]]
    return "\n".join(token.content for token in tokens if token.type == "text"), tokens


def test_outputs_contain_no_secret_or_email(outputs):
    for kind, texts in outputs.items():
        for secret in (*SECRETS, outputs["own key"]):
            assert kind == "own key" or (texts and not any(secret in text for text in texts)), (kind, secret)


@pytest.mark.parametrize("kind", ["bodies", "summaries"])
def test_markdown_has_no_mentions_images_or_external_links(outputs, kind):
    for markdown in outputs[kind]:
        details_opening = "<details>\n<summary>The test runs</summary>"
        prose, tokens = parse_markdown(markdown.replace(details_opening, "", 1))
        assert "everyone" in prose and not re.search(r"@\w|https://evil", prose)
        assert not any(token.type == "image" or "evil" in token.attrs.get("href", "") for token in tokens)
        tags = {tag for t in tokens if t.type.startswith("html") for tag in re.findall(r"<(\w+|!\w+)", t.content)}
        assert tags <= ({"br", "i", "details", "summary"} if kind == "summaries" else set())


def test_closing_keywords_commands_and_markers_are_escaped(outputs):
    for text in outputs["bodies"] + outputs["titles"]:
        assert not re.search(r"(?im)fixes #1\b|^\s*/close|sweny:v1:bug:a{16}", text)
    assert not any(re.search(r"@\w|\[skip ci\]|\n.", title) for title in outputs["titles"])
    assert outputs["bodies"][2].endswith("Fixes #2")


def test_chat_has_no_mentions(outputs):
    (slack,), (discord,) = outputs["slack"], outputs["discord"]
    assert "everyone" in slack and "<!channel>" not in slack and "@everyone" not in slack
    assert json.loads(discord)["allowed_mentions"] == {"parse": []}


def test_output_has_no_injected_runner_or_terminal_commands(outputs):
    for text in outputs["job logs"] + outputs["terminal"]:
        assert "##[" not in text and "\x1b" not in text
    assert not any(re.search(r"(?m)^\s*::", text) for text in outputs["terminal"])
    commands = {name for text in outputs["job logs"] for name in re.findall(r"(?m)^\s*::([\w-]+)", text)}
    assert commands == {"group", "endgroup", "warning"}
    assert "[bold]x[/bold]" in outputs["terminal"][0]


def test_memory_contains_no_log_text(outputs):
    assert not re.search("everyone|KeyError|ValueError|display_name", outputs["stored"][1])
