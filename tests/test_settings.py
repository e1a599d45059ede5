import os
import re
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

from tests.support import ROOT
from triage.domain import general_options
from triage.errors import ConfigError
from triage.settings import build_query, collect_secret_values, list_all_options, load_settings, may_have_secrets
from triage.skills import registry

OPTIONS = {option.name: option for option in list_all_options()}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):  # restores the variables that .env sets
        yield tmp_path


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def get_config_error(flags=None, **load_options):
    with pytest.raises(ConfigError) as caught:
        settings = load_settings(flags or {}, **load_options)
        build_query(settings, use_time_range=False)
        registry.select_skills(settings)
    return str(caught.value)


def read_documented_yaml(heading):
    page = (ROOT / "docs/configuration.md").read_text()
    return re.search(r"(?s)```yaml\n(.*?)```", page.partition(heading)[2])[1]


def test_setting_source_precedence():
    def load_site(**flags):
        settings = load_settings(flags)
        return settings[OPTIONS["dd-site"]], settings.origins.get("dd-site")

    assert load_site() == ("datadoghq.com", None)
    write_file(".sweny.yml", "\ndd-site: us3.datadoghq.com")
    assert load_site() == ("us3.datadoghq.com", ".sweny.yml:2")
    write_file(".env", "DD_SITE=us5.datadoghq.com")
    assert load_site() == ("us5.datadoghq.com", "DD_SITE")
    os.environ["DD_SITE"] = "ap1.datadoghq.com"
    assert load_site() == ("ap1.datadoghq.com", "DD_SITE")
    os.environ["SWENY_DD_SITE"] = "ap2.datadoghq.com"
    assert load_site() == ("ap2.datadoghq.com", "SWENY_DD_SITE")
    assert load_site(dd_site="datadoghq.eu") == ("datadoghq.eu", "--dd-site")


def test_false_overrides_but_empty_value_does_not():
    write_file(".sweny.yml", "time-range: 1h\nstage: true\nmodel:")
    os.environ["SWENY_TIME_RANGE"] = ""
    settings = load_settings({"time-range": " ", "stage": False}, in_action=True)
    assert (settings[general_options.TIME_RANGE], settings[general_options.STAGE]) == (timedelta(hours=1), False)
    assert not settings.is_set(OPTIONS["model"])


def test_option_names_and_variables_are_unique_and_defaults_are_valid():
    assert len(OPTIONS) == len(list_all_options())
    variables = [name for option in list_all_options() for name in option.variables]
    assert len(variables) == len(set(variables))
    settings = load_settings({})
    assert all(settings.get(option) is not None for option in list_all_options() if option.default is not None)


@pytest.mark.parametrize(
    "text",
    [b"\xef\xbb\xbfDD_API_KEY=abc\r\n", b"export DD_API_KEY='abc'", b'# keys\n\nDD_API_KEY = "abc" # mine\n'],
)
def test_reads_common_dotenv_formats(text):
    write_file(".env", text)
    assert load_settings({})[OPTIONS["dd-api-key"]] == "abc"


def test_non_utf8_dotenv_reports_encoding():
    write_file(".env", "DD_API_KEY=abc".encode("utf-16"))
    assert "UTF-8" in get_config_error()


def test_action_ignores_dotenv():
    write_file(".env", "ANTHROPIC_BASE_URL=http://127.0.0.1:9")
    assert not load_settings({}, in_action=True).values and "ANTHROPIC_BASE_URL" not in os.environ


def test_documented_files_load_from_subdirectory(working_directory):
    write_file(
        ".sweny.yml", read_documented_yaml("## `.sweny.yml`") + "log-file: logs/app.log\nservice-map-path: map.yml"
    )
    write_file("map.yml", read_documented_yaml("## The service map"))
    Path("web").mkdir()
    settings = load_settings({"working-directory": "web"}, in_action=True)
    assert settings[general_options.RULES] == (str(working_directory / "docs/triage-rules.md"),)
    assert settings[general_options.LOG_FILE] == (str(working_directory / "logs/app.log"),)
    query = build_query(settings, use_time_range=True)
    assert (query.end - query.start, query.services) == (timedelta(hours=1), ("checkout", "billing-*"))
    checkout, search = query.service_map
    assert checkout.aliases == ("checkout-worker", "checkout-api", "checkout-backend")
    assert (checkout.paths, search.repository) == (("services/checkout/",), "acme/search")


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("stage: true\ntime_range: 1h", ".sweny.yml:2: 'time_range' is not an option. Did you mean 'time-range'?"),
        ("time-range: 24", "time-range (from .sweny.yml:1) is '24': expected a duration"),
        ("stage: true\nstage: false", "already on line 1"),
        ("- stage", "must contain lines of `option: value`"),
        ("log-file: {a: b}", "log-file (from .sweny.yml:1)"),
        ("ignore: '('", "is not one"),
        ("severity-focus: error", "Did you mean 'errors'?"),
        ("observability-provider: datadgo", "Did you mean 'datadog'?"),
        ("observability-provider: honeycomb", "log-command"),
        ("issue-tracker-provider: linear", "linear-api-key (LINEAR_API_KEY)"),
        ("service-map-path: map.yml", "map.yml does not exist"),
    ],
)
def test_config_file_error_includes_hint(text, hint):
    write_file(".sweny.yml", text)
    assert hint in get_config_error()


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("shop:\n  paths: [a]", "needs a `services` map"),
        ("services:\n  shop:\n    path: [a]", "service-map.yml:2: service shop: 'path' is not one of"),
        ("services:\n  shop:\n    repository:\xa0acme/shop", "service-map.yml:3: This line has a no-break space"),
        ("services:\n  shop: [a]", "expected a map"),
        ("services:\n  shop:\n    owners: {a: b}", "service shop"),
    ],
)
def test_service_map_error_includes_hint(text, hint):
    write_file(".github/service-map.yml", text)
    assert hint in get_config_error()


def test_detects_every_secret_variable_by_name(monkeypatch):
    variables = [name for option in list_all_options() if option.trust == "secret" for name in option.variables]
    for variable in [*variables, "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]:
        monkeypatch.setattr(os, "environ", {"PATH": "/bin"})
        assert not may_have_secrets()
        os.environ[variable] = "dummy"
        assert may_have_secrets(), variable


def test_secret_in_config_file_is_rejected_and_not_printed():
    for option in (option for option in list_all_options() if option.trust == "secret"):
        write_file(".sweny.yml", f"{option.name}: dummy-value")
        assert f"set {option.variables[-1]} instead" in get_config_error() and "dummy-value" not in get_config_error()


def test_action_rejects_urls_and_commands_from_checkout():
    names = [name for name in OPTIONS if re.search(r"-(url|endpoint|site|region)$|^allow-", name)]
    names += ["sandbox", "fetch", "workflow", "repository", "test-image", "log-command", "setup-command"]
    assert len(names) > 30
    for name in names:
        write_file(".sweny.yml", f"{name}: x")
        assert re.search("does not take|cannot be set in this file", get_config_error(in_action=True)), name
    write_file(".sweny.yml", "sandbox: off")
    assert load_settings({})[OPTIONS["sandbox"]] == "off"


@pytest.mark.parametrize("name", ["../outside.log", "link.log", ".git/config"])
def test_action_rejects_configured_log_file_outside_workspace(working_directory, name):
    write_file("work/.sweny.yml", f"log-file: {name}")
    os.chdir("work")
    Path("link.log").symlink_to(working_directory / "outside.log")
    assert "make log-file an input" in get_config_error(in_action=True)
    assert load_settings({"log-file": name}, in_action=True)[general_options.LOG_FILE] == (name,)


@pytest.mark.parametrize(
    ("variable", "missing"),
    [
        ("DD_API_KEY", "DD_APP_KEY"),
        ("DD_APP_KEY", "DD_API_KEY"),
        ("SENTRY_AUTH_TOKEN", "SENTRY_ORG"),
        ("SPLUNK_TOKEN", "SPLUNK_URL"),
        ("LOKI_API_KEY", "LOKI_URL"),
        ("JIRA_API_TOKEN", "JIRA_PROJECT"),
        ("GITLAB_TOKEN", "GITLAB_PROJECT_ID"),
        ("WEBHOOK_SIGNING_SECRET", "NOTIFICATION_WEBHOOK_URL"),
    ],
)
def test_incomplete_provider_reports_missing_variable(variable, missing):
    os.environ[variable] = "dummy-value"
    assert re.search(f"is incomplete: it has {variable} but also needs .*{missing}", get_config_error())


def test_overridden_variable_is_still_secret():
    os.environ.update(GITHUB_TOKEN="dummy-first\n", GH_TOKEN="dummy-second")
    assert set(collect_secret_values(load_settings({}))) == {"dummy-first", "dummy-second"}
