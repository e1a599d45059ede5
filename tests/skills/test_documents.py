import re
from types import SimpleNamespace

import pytest

from tests.support import make_skill_context
from triage.domain import general_options
from triage.errors import ConfigError, ToolError
from triage.skills.custom.documents import PAGE_LENGTH, DocumentLoader


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo/flows").mkdir(parents=True)
    (tmp_path / "repo/rules.md").write_bytes("\ufeffBe brief.\r\nCafé.".encode())
    (tmp_path / "outside.md").write_text("Private.")
    return tmp_path / "repo"


def create_loader(repo, values=None, readers=()):
    return DocumentLoader(make_skill_context(repo, values or {}), readers, repo, resolve=pytest.fail)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("./rules.md", "Be brief.\nCafé."),
        (" ./rules.md\n", "Be brief.\nCafé."),
        ({"file": "rules.md"}, "Be brief.\nCafé."),
        ("rules.md", "rules.md"),
        ({"inline": "./rules.md"}, "./rules.md"),
        ("/api is public.\n/admin is not.", "/api is public.\n/admin is not."),
    ],
)
def test_a_source_is_a_file_or_text(repo, source, text):
    assert create_loader(repo).load(source).text == text


def test_resolves_path_against_workflow_then_working_directory(repo):
    assert create_loader(repo).load("./rules.md", repo / "flows").text.startswith("Be brief.")
    (repo / "flows/rules.md").write_text("Nearer.")
    assert create_loader(repo).load("./rules.md", repo / "flows").text == "Nearer."


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("./absent.md", "not a file"),
        ("./flows", "not a file"),
        ("../outside.md", "outside the repository"),
        ("./link.md", "outside the repository"),
        ("./.env", "credentials"),
        ("./env-link.md", "credentials"),
        ("./.git/config", "credentials"),
        ("./huge.md", "limit"),
        ("./latin.md", "save it as UTF-8"),
        ("./binary.md", "save it as UTF-8"),
        ({"path": "rules.md"}, "exactly one of"),
    ],
)
def test_rejects_invalid_files(repo, source, expected_message):
    (repo / ".env").write_text("KEY=1")
    (repo / "link.md").symlink_to("../outside.md")
    (repo / "env-link.md").symlink_to(".env")
    for name, content in {"huge": b"x" * 1_000_001, "latin": b"Caf\xe9", "binary": b"a\0b"}.items():
        (repo / f"{name}.md").write_bytes(content)
    with pytest.raises(ConfigError, match=expected_message):
        create_loader(repo).load(source)


def test_file_root_sets_allowed_directory(repo):
    assert create_loader(repo, {general_options.FILE_ROOT: ".."}).load("../outside.md").text == "Private."
    with pytest.raises(ConfigError, match="outside flows"):
        create_loader(repo, {general_options.FILE_ROOT: "flows"}).load("./rules.md")


def test_tracker_document_is_cached_and_redacted(repo):
    requested_urls = []
    reader = SimpleNamespace(read=lambda url: requested_urls.append(url) or "Use ghp_" + "a1B2" * 9)
    loader = create_loader(repo, readers=[reader])
    assert [loader.load("https://tracker.test/doc").text for _ in range(2)] == ["Use [redacted]"] * 2
    assert requested_urls == ["https://tracker.test/doc"]
    with pytest.raises(ConfigError, match="offline"):
        create_loader(repo, {general_options.OFFLINE: True}, [reader]).load("https://tracker.test/doc")


def test_long_document_has_outline_and_is_paginated(repo):
    text = "".join(f"## Part {n}\n\n```\n# no heading\n```\n{'word ' * 600}\n" for n in range(9))
    loader = create_loader(repo)
    assert (loader.format_for_prompt(loader.load("Short.")), loader.build_tools()) == ("Short.", [])
    preview = loader.format_for_prompt(loader.load(text))
    [tool] = loader.build_tools()
    offsets = re.findall(r"(?m)^#+ .* \(offset (\d+)\)$", preview)
    assert len(preview) < 2500 and len(offsets) == 9
    assert tool.run(document=1, offset=int(offsets[7])).startswith("## Part 7")
    pages = [tool.run(document=1, offset=offset) for offset in range(0, len(text), PAGE_LENGTH)]
    assert "".join(page[:PAGE_LENGTH] for page in pages) == text
    with pytest.raises(ToolError, match="numbered 1 to 1"):
        tool.run(document=2)
