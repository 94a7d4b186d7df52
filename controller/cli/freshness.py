"""`hitproof invalidate` and `forget`."""

from typing import Annotated

import typer

from hitproof.analyzer.errors import InputError
from hitproof.controller.cli.database import database
from hitproof.controller.cli.output import AsJson, print_json, say

app = typer.Typer()


@app.command(rich_help_panel="Data")
def invalidate(
    dependency: Annotated[str | None, typer.Option(help="A name in `depends_on`.")] = None,
    route: Annotated[str | None, typer.Option(help="A route.")] = None,
    tenant: Annotated[str | None, typer.Option(help="A tenant.")] = None,
    entry: Annotated[str | None, typer.Option(help="An entry: a decision's `source_id`.")] = None,
    as_json: AsJson = False,
) -> None:
    """Remove the entries that match every option given, and bar older calls that arrive late."""
    from hitproof.analyzer import freshness

    selection = freshness.Selection(route, tenant, dependency, entry)
    with database() as engine:
        removed = freshness.invalidate(engine, selection)
    if as_json:
        return print_json({"entries": sum(removed.values()), "routes": removed})
    by_route = "".join(f"\n  {name}: {count:,}" for name, count in sorted(removed.items()))
    return say(f"Invalidated {sum(removed.values()):,} entries.{by_route}")


@app.command(rich_help_panel="Data")
def forget(
    tenant: Annotated[str | None, typer.Option(help="Erase all of this tenant's calls.")] = None,
    call: Annotated[str | None, typer.Option(help="Erase the call with this id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Erase text and vectors for good, also of older calls that arrive late. Counts stay."""
    from hitproof.analyzer import freshness

    if not (tenant or call):
        raise InputError("give --tenant or --call")
    with database() as engine:
        erased = freshness.forget(engine, tenant=tenant, call_id=call)
    if as_json:
        return print_json(erased)
    return say("Erased " + ", ".join(f"{count:,} {table}" for table, count in erased.items()) + ".")
