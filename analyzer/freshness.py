"""Invalidating entries, and forgetting a tenant or a call."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    Row,
    Table,
    delete,
    func,
    insert,
    literal_column,
    select,
    update,
)

from hitproof.analyzer.calls import Call
from hitproof.analyzer.database import tables
from hitproof.analyzer.database.engine import Lock, database_time, lock
from hitproof.analyzer.errors import InputError


@dataclass(frozen=True, slots=True)
class Selection:
    """Matches what meets every condition that is set."""

    route: str | None = None
    tenant: str | None = None
    dependency: str | None = None
    call_id: str | None = None
    """Also the id of the call's entry."""

    def __post_init__(self) -> None:
        if "" in asdict(self).values():
            raise InputError("a name to match is empty")
        if not any(asdict(self).values()):
            raise InputError("name a dependency, a route, a tenant or an entry")


def invalidate(
    engine: Engine, selection: Selection, time: datetime | None = None
) -> dict[str, int]:
    """Removes the matching entries, and returns their number by route.

    With `time`, as an event carries it, only the entries of calls that began by then.
    """
    with engine.begin() as connection:
        return _remove_entries(connection, selection, time, erases=False)


def forget(
    engine: Engine, *, tenant: str | None = None, call_id: str | None = None
) -> dict[str, int]:
    """Erases text, vectors and the hashes of prompts. Returns the number of rows, by table.

    Ids and counts stay, so that no call is counted again and no figure changes.
    """
    selection = Selection(tenant=tenant, call_id=call_id)
    judgments = tables.judgments
    with engine.begin() as connection:
        erased = {
            "entries": sum(_remove_entries(connection, selection, None, erases=True).values())
        }
        for table in (tables.texts, tables.halves):
            gone = connection.execute(delete(table).where(*_matching(table, selection)))
            erased[table.name] = gone.rowcount
    # Apart, since it may wait for a verifier. Equal prompts stay equal, but cannot be guessed.
    with engine.begin() as connection:
        unguessable = func.sha256(judgments.c.prompt_key.concat(os.urandom(16)))
        connection.execute(
            update(judgments).where(*_matching(judgments, selection)).values(prompt_key=unguessable)
        )
    return erased


class Bars:
    """Indexed, since a busy topic of invalidations makes many."""

    def __init__(self, rows: list[Row[Any]]) -> None:
        self._by_name: defaultdict[str, list[Row[Any]]] = defaultdict(list)
        for bar in rows:
            self._by_name[bar.call_id or bar.dependency or bar.tenant or bar.route].append(bar)

    def __bool__(self) -> bool:
        return bool(self._by_name)

    def covering(self, call: Call) -> Iterator[Row[Any]]:
        for name in {call.id, call.tenant or "", call.route, *call.depends_on}:
            for bar in self._by_name.get(name, ()):
                if (
                    call.time <= bar.time
                    and bar.route in (None, call.route)
                    and bar.tenant in (None, call.tenant)
                    and bar.call_id in (None, call.id)
                    and bar.dependency in (None, *call.depends_on)
                ):
                    yield bar


def bars_since(connection: Connection, time: datetime) -> Bars:
    return Bars(list(connection.execute(select(tables.bars).where(tables.bars.c.time >= time))))


def _remove_entries(
    connection: Connection, selection: Selection, time: datetime | None, *, erases: bool
) -> Counter[str]:
    # A batch in flight has not seen the bar, so it must commit before anything is matched.
    lock(connection, Lock.WRITING)
    entries = tables.entries.c
    matching = _matching(tables.entries, selection)
    if selection.dependency:
        matching += [
            entries.depends_on.op("@>")([selection.dependency]),
            literal_column(tables.DEPENDENT),
        ]
    if time:
        matching.append(entries.time <= time)
    removed = (
        delete(tables.entries)
        .where(*matching)
        .returning(entries.id, entries.route, entries.scope)
        .cte()
    )
    unbanned = delete(tables.bans).where(tables.bans.c.entry_id.in_(select(removed.c.id))).cte()
    of_scope = (removed.c.route, removed.c.scope)
    rows = connection.execute(
        select(*of_scope, func.count()).group_by(*of_scope).add_cte(unbanned)
    ).all()

    now = database_time(connection)
    bar = {"time": min(time or now, now), "erases": erases, "scopes": [row.scope for row in rows]}
    connection.execute(insert(tables.bars).values(asdict(selection) | bar))
    by_route: Counter[str] = Counter()
    for route, _, count in rows:
        by_route[route] += count
    return by_route


def _matching(table: Table, selection: Selection) -> list[ColumnElement[bool]]:
    key = "id" if table is tables.entries else "call_id"
    wanted = {key: selection.call_id, "tenant": selection.tenant, "route": selection.route}
    return [table.c[name] == value for name, value in wanted.items() if value is not None]
