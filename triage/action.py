"""The GitHub Action: options come from `INPUT_*`, and results go to the job's outputs."""

import os
import secrets
import signal
import sys
from difflib import get_close_matches
from pathlib import Path

from triage.domain import general_options
from triage.domain.options import Settings
from triage.domain.text import to_safe_json
from triage.domain.tools import Json
from triage.errors import ConfigError, TriageError, suggest_close_match
from triage.files import make_output_dir, write_atomically
from triage.outputs.markdown import escape_markdown
from triage.report.annotations import format_command, format_mask_command
from triage.report.record import Report
from triage.run import run_and_report
from triage.settings import OPTION_ALIASES, collect_secret_values, list_all_options, load_settings
lazy from triage.cli.report import DEFAULT_PERIOD, show_overview

OUTPUTS = {
    "status": "`success` or `failed`. It is the only output of a run that could not start.",
    "novel-count": "How many findings are new, low ones included.",
    "duplicate-count": "How many findings already had a ticket.",
    "issue-count": "How many tickets were filed. Previews do not count.",
    "issue-urls": "The URLs of those tickets, one per line.",
    "pr-url": "The URL of the PR, if one was opened.",
    "cost-usd": "What the model cost, in dollars.",
    "result-path": "The JSON result, relative to the workspace: what `sweny triage --json` prints.",
}
_REPORT_WORKFLOW = "report"  # this value of `workflow` runs `sweny report`


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a container's first process would ignore it
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or ".").resolve()
    os.chdir(workspace)
    outputs: dict[str, object] = {"status": "failed"}
    try:
        settings = load_settings(_read_inputs(), in_action=True)
        for secret in collect_secret_values(settings):
            print(format_mask_command(secret), flush=True)
        output_dir = _resolve_output_dir(settings, workspace)
        if settings.get(general_options.WORKFLOW) == _REPORT_WORKFLOW:
            return _run_period_report(settings, output_dir, workspace, outputs)
        try:
            report = run_and_report(settings, log=sys.stdout)
            outputs |= _build_outputs(report)
            outputs["result-path"] = os.path.relpath(_save_result(report.as_json(), output_dir), workspace)
        finally:
            _restore_ownership(output_dir, workspace)
        return report.exit_code
    except TriageError as error:
        return _report_failure(str(error), error.exit_code, outputs)
    except KeyboardInterrupt:
        return _report_failure("The run was cancelled.", 130, outputs)
    finally:
        _set_outputs(outputs)


def _run_period_report(settings: Settings, output_dir: Path, workspace: Path, outputs: dict[str, object]) -> int:
    """Run `sweny report` over the step's `time-range` input. The value in .sweny.yml applies only to sweeps."""

    since = _read_inputs().get(general_options.TIME_RANGE.name, DEFAULT_PERIOD)
    try:
        text, succeeded = show_overview(settings, since, notify=not general_options.is_preview(settings))
        outputs["result-path"] = os.path.relpath(_save_result(text.as_json(), output_dir), workspace)
    finally:
        _restore_ownership(output_dir, workspace)
    outputs["status"] = "success" if succeeded else "failed"
    return 0 if succeeded else 1


def _read_inputs() -> dict[str, str]:
    """Return the `INPUT_*` values by option name. Underscores are accepted for dashes, which a shell cannot set."""
    option_names = [option.name for option in list_all_options()]
    inputs = {}
    for variable, value in os.environ.items():
        if variable.startswith("INPUT_") and value.strip():
            input_name = variable.removeprefix("INPUT_").lower()
            name = input_name.replace("_", "-")
            if (name := OPTION_ALIASES.get(name, name)) in option_names:
                inputs[name] = value
            # The runner only warns, and a misspelt dry-run would file real tickets. INPUT_DIR may be the job's own.
            elif "-" in input_name or get_close_matches(name, option_names, cutoff=0.8):
                raise ConfigError(
                    f"{input_name!r} is not an input.{suggest_close_match(name, option_names) or ' Remove it.'}"
                )
    return inputs


def _report_failure(reason: str, exit_code: int, outputs: dict[str, object]) -> int:
    outputs["status"] = "failed"
    print(format_command("error", reason), flush=True)
    _append_to_runner_file("GITHUB_STEP_SUMMARY", f"## ❌ {escape_markdown(reason)}\n")
    return exit_code


def _save_result(document: Json, output_dir: Path) -> Path:
    try:
        result = make_output_dir(output_dir) / "result.json"
        write_atomically(result, to_safe_json(document, 2) + "\n")
    except OSError as error:
        raise TriageError(f"The result cannot be saved in {output_dir} ({error.strerror}): set output-dir.") from None
    return result


def _resolve_output_dir(settings: Settings, workspace: Path) -> Path:
    """Return the output directory. Reject a default that symlinks out of the workspace: the checkout is untrusted."""
    path = Path(settings[general_options.OUTPUT_DIR]).absolute()
    if not settings.is_set(general_options.OUTPUT_DIR) and not path.resolve().is_relative_to(workspace):
        raise ConfigError(
            f"{settings[general_options.OUTPUT_DIR]} is a link that leaves the workspace: set output-dir."
        )
    return path


def _restore_ownership(output_dir: Path, workspace: Path) -> None:
    """Give `output_dir` to the owner of `workspace`, because root-owned files would break the job's later steps."""
    owner = workspace.stat()
    output_dir = output_dir.resolve()
    if os.geteuid() == 0 and output_dir.is_dir() and output_dir.is_relative_to(workspace):
        parents = [directory for directory in output_dir.parents if directory.is_relative_to(workspace)]
        for path in (*parents, output_dir, *output_dir.rglob("*")):
            if path.lstat().st_uid == 0:
                os.lchown(path, owner.st_uid, owner.st_gid)


def _build_outputs(report: Report) -> dict[str, object]:
    filed = [write_result for write_result in report.receipts if write_result.status == "filed"]
    issue_urls = [write_result.url for write_result in filed if write_result.type == "issue"]
    return {
        "status": report.status,
        "novel-count": sum(1 for finding in report.findings if not finding.is_duplicate),
        "duplicate-count": sum(1 for finding in report.findings if finding.is_duplicate),
        "issue-count": len(issue_urls),
        "issue-urls": "\n".join(issue_urls),
        "pr-url": next((write_result.url for write_result in filed if write_result.type == "pr"), ""),
        "cost-usd": f"{report.usage.cost_usd:.4f}",
    }


def _set_outputs(outputs: dict[str, object]) -> None:
    delimiter = secrets.token_hex(16)
    _append_to_runner_file(
        "GITHUB_OUTPUT", "".join(f"{name}<<{delimiter}\n{value}\n{delimiter}\n" for name, value in outputs.items())
    )


def _append_to_runner_file(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("a") as file:
            file.write(text)
