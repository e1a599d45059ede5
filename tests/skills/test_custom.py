import json

import pytest

from tests.support import make_skill_context
from triage.domain.mcp_server import parse_server
from triage.domain.options import Settings
from triage.errors import ConfigError
from triage.skills.custom.skill_files import (
    ALLOW_HOSTS,
    ALLOW_STDIO,
    SERVERS,
    discover_skills,
    load_configured_servers,
    parse_inline_skill,
)

STYLE = "---\nname: style\ndescription: How we write.\nlicense: MIT\n---\n\nBe brief.\n\n---\n\nBe kind.\n"
TOKEN = "t0ken" * 5


def write_skill(root, text, directory=".claude", name="style"):
    path = root / directory / "skills" / name / "SKILL.md"
    path.parent.mkdir(parents=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def load_skills(root, env=None, values=None):
    return discover_skills(root, env or {}, make_skill_context(root, values or {}).settings)


def build_skill_text(**keys):
    return "---\n" + "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()) + "---\nUse it."


@pytest.mark.parametrize("text", [STYLE, "\ufeff" + STYLE.replace("\n", "\r\n"), "\n" + STYLE.replace("-\nn", "- \nn")])
def test_parses_body_despite_bom_and_line_endings(tmp_path, text):
    write_skill(tmp_path, text)
    skill = load_skills(tmp_path)["style"]
    assert (skill.description, skill.problem) == ("How we write.", None)
    assert skill.instruction == "Be brief.\n\n---\n\nBe kind."


def test_later_directory_takes_precedence_and_supplies_default_name(tmp_path):
    for directory in (".sweny", ".gemini", ".claude"):
        write_skill(tmp_path, STYLE + directory, directory)
    write_skill(tmp_path, build_skill_text(description="x"), ".agents", "other")
    skills = load_skills(tmp_path)
    assert set(skills) == {"style", "other"} and skills["style"].instruction.endswith(".sweny")


def test_invalid_front_matter_reports_line_and_hint(tmp_path):
    write_skill(tmp_path, STYLE.replace("How we write.", "Use when: writing"))
    skill = load_skills(tmp_path)["style"]
    assert skill.problem.startswith(".claude/skills/style/SKILL.md:3:") and "quote" in skill.problem


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("Only a body.", "between two lines of ---"),
        ("---\nname: style\n---\n", "needs an instruction"),
        ("---\nname: style\nname: again\n---\nx", "SKILL.md:3"),
        (build_skill_text(config=["KEY"]), "`config`"),
        (build_skill_text(mcp={"comand": "x"}), "Did you mean 'command'?"),
        ((STYLE + "é").encode("cp1252"), "UTF-8"),
        (STYLE + "x" * 200_000, "limit"),
    ],
    ids=range(7),
)
def test_invalid_file_does_not_affect_other_skills(tmp_path, text, expected_message):
    write_skill(tmp_path, text)
    write_skill(tmp_path, build_skill_text(name="sound"), name="sound")
    skills = load_skills(tmp_path)
    assert expected_message in skills["style"].problem and skills["sound"].problem is None


def test_rejects_symlink_outside_repository(tmp_path):
    (tmp_path / "private.md").write_text(STYLE)
    path = write_skill(tmp_path / "repo", "")
    path.unlink()
    path.symlink_to(tmp_path / "private.md")
    skill = load_skills(tmp_path / "repo")["style"]
    assert "in the repository" in skill.problem and not skill.instruction


def test_a_command_runs_only_when_allowed_and_gets_its_config(tmp_path):
    config = {"WIKI_TOKEN": {"required": True}, "WIKI_SPACE": {"description": "Optional."}}
    write_skill(tmp_path, build_skill_text(config=config, mcp={"command": "wiki"}))
    env = {"WIKI_TOKEN": TOKEN, "OTHER": "x"}
    rejected = load_skills(tmp_path, env)["style"]
    assert rejected.server is None and "SWENY_ALLOW_SKILL_STDIO_COMMAND" in rejected.problem
    skill = load_skills(tmp_path, env, {ALLOW_STDIO: "1"})["style"]
    assert (skill.required_variables, skill.server.env) == (("WIKI_TOKEN",), {"WIKI_TOKEN": TOKEN})


@pytest.mark.parametrize(
    ("url", "allowed", "expected_message"),
    [
        ("https://wiki.test/mcp", "wiki.test=WIKI_TOKEN", None),
        ("https://wiki.test/mcp", "wiki.test", "add wiki.test=WIKI_TOKEN to allow-skill-hosts"),
        ("https://wiki.test/mcp", "other.test=WIKI_TOKEN", "add wiki.test=WIKI_TOKEN"),
        ("https://wiki.test/${OTHER}", "wiki.test=WIKI_TOKEN", "add wiki.test=OTHER"),
        ("https://${OTHER}.wiki.test/", "wiki.test=WIKI_TOKEN", "must be literal"),
        ("http://wiki.test/mcp", "wiki.test=WIKI_TOKEN", "https"),
    ],
)
def test_variables_require_grant_per_host(tmp_path, url, allowed, expected_message):
    write_skill(tmp_path, build_skill_text(mcp={"url": url, "headers": {"Authorization": "Bearer ${WIKI_TOKEN}"}}))
    skill = load_skills(tmp_path, {"WIKI_TOKEN": TOKEN, "OTHER": "x"}, {ALLOW_HOSTS: allowed})["style"]
    if expected_message:
        assert expected_message in skill.problem and skill.server is None
    else:
        assert skill.server.headers == {"Authorization": f"Bearer {TOKEN}"}


def test_parses_inline_skill():
    server = {"command": "wiki", "args": ["--port", 80, "${MODE:-quiet}"], "env": {"KEY": "${WIKI_TOKEN}", "ON": True}}
    skill = parse_inline_skill(
        "wiki", {"instruction": "Search first.", "mcp": server}, {"WIKI_TOKEN": TOKEN}, Settings()
    )
    assert (skill.instruction, skill.required_variables) == ("Search first.", ("WIKI_TOKEN",))
    assert (skill.server.args, skill.server.env) == (("--port", "80", "quiet"), {"KEY": TOKEN, "ON": "true"})
    assert TOKEN not in repr(skill)


@pytest.mark.parametrize(
    ("server", "option", "value"),
    [({"command": "wiki"}, ALLOW_STDIO, "true"), ({"url": "https://a.test/${KEY}"}, ALLOW_HOSTS, "a.test=KEY")],
)
def test_inline_server_requires_permission_in_job(tmp_path, server, option, value):
    job_env = {"GITHUB_ACTIONS": "true"}
    with pytest.raises(ConfigError, match="to allow that"):
        parse_inline_skill("wiki", {"mcp": server}, job_env, Settings())
    assert parse_inline_skill(
        "wiki", {"mcp": server}, job_env, make_skill_context(tmp_path, {option: value}).settings
    ).server


@pytest.mark.parametrize("wrap", [dict, lambda servers: {"mcpServers": servers}])
def test_parses_servers_with_or_without_wrapper_key(tmp_path, wrap):
    servers = {"a": {"command": "a", "args": []}, "b": {"type": "streamable-http", "url": "https://b.test/mcp"}}
    skills = load_configured_servers(make_skill_context(tmp_path, {SERVERS: json.dumps(wrap(servers))}).settings, {})
    assert (skills["a"].server.command, skills["b"].server.url) == ("a", "https://b.test/mcp")


@pytest.mark.parametrize(
    ("server", "expected_message"),
    [
        (TOKEN, "a map"),
        ({"type": "sse", "url": f"https://a.test/{TOKEN}"}, "streamable HTTP"),
        ({"url": TOKEN}, "http or https"),
        ({"command": "a", "args": TOKEN}, "a list"),
        ({"command": "a", "headers": {"key": TOKEN}}, "not a setting of a stdio server"),
        ({"env": {"key": TOKEN}}, "needs `command`"),
    ],
)
def test_invalid_server_error_omits_values(server, expected_message):
    with pytest.raises(ValueError, match=f"the server 'a': .*{expected_message}") as raised:
        SERVERS.parse(json.dumps({"a": server}))
    assert TOKEN not in str(raised.value)


def test_distinguishes_secrets_from_other_settings():
    plain = {"LEVEL": "error", "REGION": "eu-central-1", "DB": "/var/lib/shop/errors.db", "AT": "https://wiki.acme.io"}
    env = plain | {"PASSWORD": "hunter2", "WIKI": TOKEN}
    stdio = parse_server({"command": "wiki", "args": ["--api-key=abcdefg", "--mode", "verbose"], "env": env})
    assert set(stdio.list_secrets()) == {"hunter2", TOKEN, "abcdefg"}
    http = parse_server(
        {"url": f"https://a.test/{TOKEN}/mcp?key=abcdefg", "headers": {"Authorization": "Bearer hunter2"}}
    )
    assert set(http.list_secrets()) == {"hunter2", TOKEN, "abcdefg"}
