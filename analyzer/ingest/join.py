"""Pairs the requests and responses of live traffic, through the `halves` table.

A half stays in the table until its call is counted, so a crash at any point loses none.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import orjson
from sqlalchemy import Connection, Engine, text

from hitproof.analyzer.calls import Call, Request, Skip
from hitproof.analyzer.database import tables
from hitproof.analyzer.database.bulk import among, as_json, insert_rows
from hitproof.analyzer.database.engine import Lock, lock
from hitproof.analyzer.database.texts import seal, unseal
from hitproof.analyzer.freshness import bars_since
from hitproof.analyzer.ingest.documents import as_text
from hitproof.analyzer.ingest.halves import join_halves
from hitproof.analyzer.ingest.records import Half, Place, Unreadable

Joined = tuple[Call | Unreadable, Place]
_Sides = dict[str, Half]

_LONGEST_CALL = timedelta(minutes=15)
_NOT_TEXT = ("id", "time", "route", "tenant", "status", "latency_ms", "cost_usd")
_BLANK = {
    "request": {"messages": [{"role": "user", "content": ""}]},
    "response": {"choices": [{"finish_reason": "stop", "message": {"content": ""}}]},
}
_COUNTED = f"SELECT id FROM calls WHERE id = {among('ids')}"
_WAITING = text(f"SELECT * FROM halves WHERE call_id = {among('ids')}")
_RELEASE = text(f"""
    DELETE FROM halves WHERE call_id = ANY(ARRAY({_COUNTED})) OR call_id = {among("failed")}
""")


def pair(engine: Engine, halves: Sequence[Half]) -> list[Joined]:
    """The calls that these halves complete. The other halves are stored, to wait."""
    sides: defaultdict[str, _Sides] = defaultdict(dict)
    with engine.begin() as connection:
        lock(connection, Lock.WRITING, shared=True)
        counted = set(connection.scalars(text(_COUNTED), _ids(half.id for half in halves)))
        forgotten = _forgotten(connection, halves)
        halves = [
            _blank(half) if half.id in forgotten else half
            for half in halves
            if not (half.id in counted and half.id in forgotten)
        ]
        _add_waiting(connection, sides, {half.id for half in halves} - counted)
        rivals = _add(sides, halves)
        alone = {id for id, found in sides.items() if len(found) == 1} - counted
        # Consumers that insert in one order cannot deadlock.
        rows = [_row(half) for id in sorted(alone) for half in sides[id].values()]
        insert_rows(connection, tables.halves, rows, "ON CONFLICT DO NOTHING")
    # Of two consumers that store the two halves at once, the later to commit now sees both.
    with engine.connect() as connection:
        _add_waiting(connection, sides, alone)
    return rivals + [each for found in sides.values() if len(found) == 2 for each in _join(found)]


def release(engine: Engine, halves: Sequence[Half], failed: Collection[Place]) -> None:
    """Deletes the stored halves with these ids, where the call is counted or is a dead letter."""
    given_up = as_json([half.id for half in halves if half.place in failed])
    with engine.begin() as connection:
        connection.execute(_RELEASE, _ids(half.id for half in halves) | {"failed": given_up})


def _ids(ids: Iterable[str]) -> dict[str, str]:
    return {"ids": as_json(list(ids))}


def _add(sides: defaultdict[str, _Sides], halves: Sequence[Half]) -> list[Joined]:
    """Gives a dead letter for each half that differs from an earlier one with its id."""
    return [
        (Unreadable(half.place, f"its id belongs to another {half.side}"), half.place)
        for half in halves
        if sides[half.id].setdefault(half.side, half).record != half.record
    ]


def _add_waiting(
    connection: Connection, sides: defaultdict[str, _Sides], ids: Collection[str]
) -> None:
    for row in connection.execute(_WAITING, _ids(ids)) if ids else ():
        if record := unseal(row.record):
            place = Place(row.source, row.position)
            half = Half(row.call_id, row.side, orjson.loads(record), place)
            sides[half.id].setdefault(half.side, half)


def _join(sides: _Sides) -> list[Joined]:
    joined = join_halves(sides["request"], sides["response"])
    if isinstance(joined, Call):
        return [(joined, sides["request"].place)]
    # Both are dead letters, since a retry has to read both again.
    return [(replace(joined, place=half.place), half.place) for half in sides.values()]


def _row(half: Half) -> dict[str, object]:
    return {
        "call_id": half.id,
        "side": half.side,
        "tenant": half.record.get("tenant"),
        "record": seal(as_text(half.record)),
        **half.place._asdict(),
    }


def _forgotten(connection: Connection, halves: Sequence[Half]) -> set[str]:
    calls = [Call(h.id, _began(h), Request(""), tenant=h.record.get("tenant")) for h in halves]
    bars = bars_since(connection, min(call.time for call in calls))
    return {call.id for call in calls if bars and any(bar.erases for bar in bars.covering(call))}


def _began(half: Half) -> datetime:
    """The earliest that its call is likely to have begun."""
    stated = half.record.get("time")
    time = datetime.fromisoformat(stated) if stated else datetime.now(UTC)
    return time if stated and half.side == "request" else time - _LONGEST_CALL


def _blank(half: Half) -> Half:
    """Enough for the call to be counted."""
    kept = {name: half.record[name] for name in _NOT_TEXT if name in half.record}
    return replace(half, record=kept | {half.side: _BLANK[half.side], "skip": Skip.REDACTED.value})
