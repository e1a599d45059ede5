"""Scores the evidence bundle of a seeded bug, or a model's complete triage of it."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.diagnosis.seeds import SeededCase
from triage.domain.clock import Deadline
from triage.domain.events import Group, Query
from triage.domain.options import Settings
from triage.evidence import CodeIndex, EvidenceBundle, build_bundle
from triage.evidence.attribution import CommitEvidence, attribute_error
from triage.git.repository import Checkout, Mirror
from triage.logs import scan_files
from triage.redact import Redactor
from triage.skills.base import SkillContext
from triage.skills.trackers import local


def scan_error_groups(log: Path) -> list[Group]:
    return scan_files([str(log)], Query(), Redactor()).groups


@contextmanager
def open_code_index(repository: Path) -> Iterator[CodeIndex]:
    redact, deadline = Redactor(), Deadline()
    checkout = Checkout.find(repository, deadline, redact)
    host = local.SKILL.connect(SkillContext(Settings(), deadline, redact, repository, repository.parent)).code_host
    with closing(Mirror(checkout, None, deadline, redact)) as mirror:
        yield CodeIndex(checkout, mirror, host, (), redact)


def find_ticket_commit(bundle: EvidenceBundle, group: Group) -> str | None:
    """Return the commit that a ticket names without a model."""
    commit = bundle.failing_line_commit
    if commit is None:
        return None
    evidence = CommitEvidence(commit.sha, commit.time, group.first_seen, has_model=False, wrote_failing_line=True)
    return commit.sha if attribute_error(evidence) == commit.sha else None


def score_bundle(case: SeededCase, depth: str) -> dict:
    """Score the bundle of the log's largest group. The `plain` metrics are baselines that use no bundle."""
    group = max(scan_error_groups(case.log), key=lambda group: group.count, default=None)
    if group is None:
        raise RuntimeError(f"{case.bug.name}: the log has no error")
    with open_code_index(case.repository) as code_index:
        bundle, checkout = build_bundle(group, code_index, depth), code_index.checkout
    (case.log.parent / "pack.txt").write_text(bundle.text)
    top_location = bundle.locations[0] if bundle.locations else None
    suspect_shas = [commit.sha for commit in bundle.suspects]
    ticket_commit = find_ticket_commit(bundle, group)
    latest_shas = checkout.git("rev-list", "-5", f"--until={group.first_seen:%FT%TZ}", "HEAD")
    blame_output = (
        checkout.git("blame", "-l", f"-L{top_location.line},{top_location.line}", "--", top_location.path)
        if top_location
        else ""
    )
    return {
        "faulty line": case.bug.faulty in bundle.text,
        "bug commit": case.bug_commit[:10] in bundle.text,
        "bug commit first": suspect_shas[:1] == [case.bug_commit],
        "in ticket": ticket_commit == case.bug_commit,
        "right when named": ticket_commit == case.bug_commit if ticket_commit else None,
        "plain: 10 lines around": bool(
            top_location and top_location.path == case.bug.file and abs(top_location.line - (case.line or -99)) <= 10
        ),
        "plain: blame": case.bug_commit in blame_output,
        "plain: last 5": case.bug_commit in latest_shas,
        "bytes": len(bundle.text.encode()),
    }


def score_model(case: SeededCase, depth: str) -> dict:
    """Score a run of the installed command. This process's environment must contain a model credential."""
    command = [Path(sys.executable).with_name("sweny"), "triage", "--json", "--log-file", case.log]
    command += ["--investigation-depth", depth, "--output-dir", case.log.parent / "output"]
    # Set explicitly, so that a credential in the environment never selects a real service.
    command += ["--observability-provider", "file", "--notification-provider", "file"]
    command += ["--issue-tracker-provider", "file", "--source-control-provider", "file"]
    process = subprocess.run(command, cwd=case.repository, capture_output=True, text=True)
    if process.returncode not in (0, 1) or not process.stdout:
        raise RuntimeError(f"{case.bug.name}: {process.stderr.strip()}")
    (case.log.parent / "run.json").write_text(process.stdout)
    run = json.loads(process.stdout)
    if not run["usage"]["requests"]:
        raise RuntimeError(f"No model request was made: set a model credential.\n{process.stderr}")
    data = {node: result.get("data") or {} for node, result in run["results"].items()}
    return {
        "root cause": any(
            _matches_root_cause(finding, case) for finding in data.get("investigate", {}).get("findings", [])
        ),
        "proven fix": data.get("implement", {}).get("verification", {}).get("status") == "proven",
        "cost_usd": run["usage"]["cost_usd"],
    }


def _matches_root_cause(finding: dict, case: SeededCase) -> bool:
    """Return whether `finding` cites the bug-introducing commit or the faulty line, in its evidence or root cause.

    A cited line number may be off by two.
    """
    is_cited = any(
        citation.get("commit") == case.bug_commit
        or (citation.get("file") == case.bug.file and case.line is not None and abs(citation["line"] - case.line) <= 2)
        for citation in finding.get("evidence", [])
    )
    return (
        is_cited
        or case.bug_commit[:7] in finding["root_cause"]
        or case.bug.faulty.rstrip(";,{ ") in finding["root_cause"]
    )
