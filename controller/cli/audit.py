"""`hitproof audit`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from hitproof.analyzer.errors import InputError
from hitproof.controller.cli.database import database
from hitproof.controller.cli.output import plain, say, warn

app = typer.Typer()
audit = typer.Typer(
    no_args_is_help=True, help="Have people judge the unsure hits and a blind sample."
)
app.add_typer(audit, name="audit", rich_help_panel="Measure")

_TEXTS = ("route", "prompt", "real_answer", "stored_prompt", "stored_answer")


@audit.command("export")
def export_cases(
    out: Annotated[
        Path | None, typer.Option(help="The CSV file to write, in place of stdout.")
    ] = None,
    route: Annotated[str | None, typer.Option(help="Only this route.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="The most cases.")] = 200,
) -> None:
    """Write the audit queue as CSV. It does not show what the judge said.

    Fill in `same` with yes where the stored answer would have done, and no where it would not.
    """
    from hitproof.analyzer.sheets import write_csv
    from hitproof.analyzer.verifier.audits import cases

    with database() as engine, engine.connect() as connection:
        found = cases(connection, "audit", route, limit)
    rows = [
        (case.id, "", *(plain(getattr(case, name).replace("\r\n", "\n")) for name in _TEXTS))
        for case in found
    ]
    with (
        out.open("w", encoding="utf-8-sig", newline="")
        if out
        else nullcontext(sys.stdout) as stream
    ):
        write_csv(stream, ("id", "same", *_TEXTS), rows)
    warn(f"Exported {len(found):,} cases.")


@audit.command("import")
def import_labels(
    file: Annotated[Path, typer.Argument(help="An exported file, with `same` filled in.")],
    by: Annotated[str | None, typer.Option(help="Who labelled it. By default, you.")] = None,
) -> None:
    """Record people's labels, which override the judge's. Rows with no label are left queued."""
    from hitproof.analyzer.sheets import parse_bool, read_rows
    from hitproof.controller.rollout import actions

    labels: dict[int, bool] = {}
    for row in read_rows(file, ("id", "same")):
        if (same := parse_bool(row.get("same"), row.place)) is None:
            continue
        case_id = row.text("id").strip().removesuffix(".0")
        if not (case_id.isascii() and case_id.isdigit() and len(case_id) < 19):
            raise InputError(
                f"{row.place}: the id {case_id!r} is not one that `audit export` wrote"
            )
        if labels.setdefault(int(case_id), same) != same:
            raise InputError(f"{row.place}: case {case_id} is labelled both yes and no")
    if not labels:
        raise InputError(f"{file} has no label: fill in `same` with yes or no")
    with database() as engine:
        actions.label(engine, labels, by or actions.local_user())
    right = sum(labels.values())
    say(f"Recorded {len(labels):,} labels: {right:,} right, {len(labels) - right:,} wrong.")
