"""The commands, inputs and links in the docs work."""

import gzip
import os
import re
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.e2e import app
from tests.support import ROOT, SWENY
from triage.settings import list_all_options

pytestmark = pytest.mark.slow

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse_tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def list_code_blocks(page, language):
    return [token.content for token in parse_tokens(page) if token.type == "fence" and token.info == language]


def list_commands(page):
    return [
        line
        for block in list_code_blocks(page, "sh")
        for line in block.splitlines()
        if re.search(r"(^|\| )sweny ", line)
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if list_commands(page)], ids=lambda page: page.name)
def test_documented_commands_succeed(e2e, page, tmp_path):
    log = f"ERROR request failed\n{app.capture_real_trace()}\n"
    (e2e.repo / "app.log").write_text(log)
    (e2e.repo / "app.log.1.gz").write_bytes(gzip.compress(log.encode()))
    (e2e.repo / "export.csv").write_text("timestamp,level,message\n2027-01-04T10:00:00Z,error,Payment failed\n")
    (kubectl := tmp_path / "kubectl").write_text("#!/bin/sh\ncat app.log\n")
    kubectl.chmod(0o755)
    while len(e2e.github.issues) < 41:
        e2e.github.add_issue("An older bug")
    e2e.github.add_issue("Guests", f"{log}\n<!-- sweny:v1:bug:9509e7c26709eb09 -->", author="us")
    path = os.pathsep.join([str(Path(SWENY).parent), str(tmp_path), os.environ["PATH"]])
    env = os.environ | e2e.env | {"PATH": path, "TMPDIR": str(tmp_path)}
    for command in list_commands(page):
        process = subprocess.run(["bash", "-o", "pipefail", "-c", command], cwd=e2e.repo, env=env, capture_output=True)
        assert process.returncode == 0, f"{command}\n{process.stdout.decode()}{process.stderr.decode()}"


def iter_action_inputs(data):
    if isinstance(data, dict) and "sweny" in data.get("uses", "sweny"):
        yield from data.get("with") or ()
    for part in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from iter_action_inputs(part)


def test_documented_action_inputs_exist():
    steps = [yaml.safe_load(block) for page in PAGES for block in list_code_blocks(page, "yaml") if "with:" in block]
    input_names = set(iter_action_inputs(steps))
    assert input_names and input_names <= {option.name for option in list_all_options()}


def list_anchors(page):
    page_tokens = parse_tokens(page)
    headings = [text.content for opener, text in pairwise(page_tokens) if opener.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages
def test_relative_links_resolve(page):
    inline = [child for token in parse_tokens(page) for child in token.children or ()]
    targets = [
        child.attrs.get("href") or child.attrs["src"] for child in inline if child.type in ("link_open", "image")
    ]
    for name, _, anchor in (target.partition("#") for target in targets if "://" not in target):
        target_path = page.parent / name if name else page
        assert target_path.exists() and (not anchor or anchor in list_anchors(target_path)), f"{name}#{anchor}"
