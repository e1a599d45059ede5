import cmarkgfm

from tests.agent.support import SECRET, AgentHarness, build_script, build_tool
from tests.fakes.model import call, submit
from triage.agent import TranscriptFile
from triage.agent.transcript_file import MAX_TRANSCRIPTS
from triage.domain.run_log import RunLog
from triage.redact import Redactor


def run_conversation(model, directory, text="def greet():\n    pass"):
    run_log = RunLog(node="investigate")
    harness = AgentHarness(model.env, transcript_file=TranscriptFile(directory, run_log, Redactor([SECRET])))
    model.script = build_script([call("read")], [submit(cause=f"It logs {SECRET}.")])
    harness.run(build_tool("read", lambda: text))
    return run_log


def test_contains_redacted_conversation_in_order(model, tmp_path):
    run_conversation(model, tmp_path)
    (path,) = (tmp_path / "transcripts").iterdir()
    text = path.read_text()
    parts = [
        "# investigate",
        "You find causes.",
        "Why did it fail?",
        "Call to `read`",
        "def greet():\n",
        "It logs [redacted].",
    ]
    indexes = [text.index(part) for part in parts]
    assert indexes == sorted(indexes)
    assert "hunter2" not in text


def test_tool_output_is_not_rendered_as_markdown(model, tmp_path):
    run_conversation(model, tmp_path, "```\n# Heading\n![a](https://example.com/a.png)")
    (path,) = (tmp_path / "transcripts").iterdir()
    page = cmarkgfm.github_flavored_markdown_to_html(path.read_text())
    assert "<img" not in page and page.count("<h1>") == 1


def test_prunes_only_old_transcripts(model, tmp_path):
    transcript_directory = tmp_path / "transcripts"
    transcript_directory.mkdir()
    old_names = [f"2020-01-{day:02}T000000Z-abcd.md" for day in range(1, MAX_TRANSCRIPTS + 6)]
    for name in (*old_names, "notes.md"):
        (transcript_directory / name).touch()
    run_conversation(model, tmp_path)
    remaining_names = {path.name for path in transcript_directory.iterdir()}
    assert (
        len(remaining_names) == MAX_TRANSCRIPTS + 1
        and {"notes.md", old_names[-1]} <= remaining_names
        and old_names[5] not in remaining_names
    )


def test_symlinked_directory_is_not_followed_and_run_continues(model, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "transcripts").symlink_to("elsewhere")
    (warning,) = run_conversation(model, tmp_path).warnings
    assert "is a symbolic link" in warning and not list((tmp_path / "elsewhere").iterdir())
