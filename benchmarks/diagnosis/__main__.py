"""Measures how often the evidence bundle contains a seeded bug's line and commit: python -m benchmarks.diagnosis"""

import tempfile
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path

import click

from benchmarks.diagnosis.scores import score_bundle, score_model
from benchmarks.diagnosis.seeds import build_case, load_bugs


@click.command(help=__doc__)
@click.option("--only", default="*", help="A glob for the name, app or split of the bugs to run.")
@click.option("--depth", type=click.Choice(["quick", "standard", "thorough"]), default="standard")
@click.option("--seeds", default=1, help="How many differently ordered histories to build for each bug.")
@click.option("--keep", type=click.Path(path_type=Path), help="A new directory for the repositories, logs and bundles.")
@click.option("--with-model", is_flag=True, help="Score complete triage runs instead. Sends paid model requests.")
def main(only: str, depth: str, seeds: int, keep: Path | None, with_model: bool) -> None:
    bugs = [bug for bug in load_bugs() if any(fnmatch(name, only) for name in (bug.name, bug.app, bug.split))]
    if not bugs:
        raise click.UsageError(f"No bug, app or split matches {only!r}.")
    totals = defaultdict(list)
    with tempfile.TemporaryDirectory() as temp_directory:
        for bug, seed in ((bug, seed) for bug in bugs for seed in range(seeds)):
            try:
                case = build_case(bug, (keep or Path(temp_directory)).resolve() / f"{bug.name}-{seed}", seed)
                score = (score_model if with_model else score_bundle)(case, depth)
            except RuntimeError as error:
                raise click.ClickException(str(error)) from error
            missed = [name for name, value in score.items() if value is False and not name.startswith("plain")]
            click.echo(f"{bug.name}-{seed}: {'missed ' + ', '.join(missed) if missed else 'ok'}", err=True)
            for subset in ("", f", cause: {bug.kind}", f", language: {case.language}"):
                totals[bug.split + subset].append(score)
    columns = list(score)
    rows = [[name, *(_format_cell(column, totals[name]) for column in columns)] for name in sorted(totals)]
    for row in (["bugs", *columns], ["---"] * (len(columns) + 1), *rows):
        click.echo(f"| {' | '.join(row)} |")


def _format_cell(column: str, scores: list[dict]) -> str:
    values = [score[column] for score in scores if score[column] is not None]
    if not values:
        return "none"
    if column == "bytes":
        return f"{sum(values) // len(values):,} mean, {max(values):,} max"
    if column == "cost_usd":
        return f"${sum(values) / len(values):.4f} mean"
    return f"{sum(values)}/{len(values)} ({sum(values) / len(values):.0%})"


if __name__ == "__main__":
    main()
