"""The SQL that reads entries."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, TextClause, text

from hitproof.analyzer.cache.entries import NEIGHBOURS, Candidate, Entry, Probe, nearest_first
from hitproof.analyzer.database.bulk import among, as_json
from hitproof.analyzer.database.texts import unseal
from hitproof.analyzer.hashing import number_of

# The text is looked up row by row: a join would let stale statistics scan all of `texts`.
ENTRY_COLUMNS = """
    e.id, e.prompt_key, (SELECT prompt FROM texts WHERE call_id = e.id), halfvec_send(e.vector),
    e.visible_from, e.answer_key, e.answer_group
"""
_HALFVEC_HEADER = 4
_BY_ID = text(f"SELECT {ENTRY_COLUMNS} FROM entries e WHERE e.id = {among('ids')}")
_BY_PROMPT = text(f"""
    SELECT e.id, e.prompt_key, NULL, NULL, e.visible_from, e.answer_key, e.answer_group
    FROM entries e WHERE e.prompt_key = {among("keys", "bytea")} AND e.visible_from > :after
""")
_BANS = text(f"SELECT prompt_key, entry_id FROM bans WHERE prompt_key = {among('keys', 'bytea')}")
_ANSWERS = text(f"""
    SELECT e.id, e.checksum, (SELECT answer FROM texts WHERE call_id = e.id)
    FROM entries e WHERE e.id = {among("ids")}
""")
_NEAREST = """
    SELECT p.n, near.id
    FROM json_to_recordset(CAST(:probes AS json))
        AS p(n int, scope bytea, vector halfvec, after timestamptz, until timestamptz)
    CROSS JOIN LATERAL (
        SELECT e.id FROM entries e
        WHERE e.scope = {scope} AND e.vector IS NOT NULL
            AND e.visible_from > p.after AND e.visible_from <= p.until
        ORDER BY {order} LIMIT {neighbours}
    ) near
"""
_SCAN = text(
    _NEAREST.format(scope="p.scope", order="e.vector <#> p.vector, e.id", neighbours=NEIGHBOURS)
)
# The iterative scan goes on past expired entries. With sorting off, the plan is the index.
_PREFER_INDEX = text("""
    SELECT set_config('hnsw.ef_search', :breadth, true), set_config('enable_sort', :sort, true),
        set_config('hnsw.iterative_scan', 'relaxed_order', true)
""")


def as_entry(row: Sequence[Any]) -> Entry:
    """From `ENTRY_COLUMNS`. One whose text cannot be read has an empty question."""
    entry_id, prompt_key, prompt, packed, visible_from, answer_key, answer_group = row[:7]
    vector = packed and np.frombuffer(packed, ">f2", offset=_HALFVEC_HEADER).astype(np.float32)
    question = unseal(prompt) or ""
    return Entry(entry_id, prompt_key, question, vector, visible_from, answer_key, answer_group)


def exact_entries(
    connection: Connection, prompt_keys: Collection[bytes], after: datetime
) -> defaultdict[bytes, list[Entry]]:
    """By prompt, without questions or vectors."""
    found = defaultdict(list)
    for row in connection.execute(_BY_PROMPT, {"keys": as_json(list(prompt_keys)), "after": after}):
        found[row.prompt_key].append(as_entry(row))
    return found


def read_bans(connection: Connection, prompt_keys: Collection[bytes]) -> dict[bytes, set[str]]:
    found: dict[bytes, set[str]] = {}
    for key, entry_id in connection.execute(_BANS, {"keys": as_json(list(prompt_keys))}):
        found.setdefault(key, set()).add(entry_id)
    return found


def sound_answers(connection: Connection, entry_ids: Collection[str]) -> dict[str, str | None]:
    """Each entry's answer, or None where it is gone, unreadable or not what was stored."""
    found: dict[str, str | None] = dict.fromkeys(entry_ids)
    for entry_id, checksum, sealed in connection.execute(_ANSWERS, {"ids": as_json(list(found))}):
        if (answer := unseal(sealed)) is not None and number_of(answer) == checksum:
            found[entry_id] = answer
    return found


def scan(connection: Connection, probes: Sequence[Probe]) -> list[list[Candidate]]:
    """pgvector's exact search, for probes of any scopes."""
    return _candidates(connection, probes, _search(connection, _SCAN, probes))


def search_index(
    connection: Connection, probes: Sequence[Probe], index_bytes: int
) -> list[list[Candidate]]:
    """pgvector's approximate search, for probes of one scope that has an index."""
    kind = f"halfvec({len(probes[0].vector)})"
    query = _NEAREST.format(
        scope=scope_literal(probes[0].scope),
        order=f"CAST(e.vector AS {kind}) <#> p.vector",
        neighbours=NEIGHBOURS,
    )
    # A larger graph needs a wider search for the same recall: 300 at 100,000 entries of the
    # default embedder, and 450 at a million.
    breadth = str(min(max(round(300 * (index_bytes / 117e6) ** 0.18), 200), 1000))
    connection.execute(_PREFER_INDEX, {"breadth": breadth, "sort": "off"})
    found = _search(connection, text(query), probes)
    connection.execute(_PREFER_INDEX, {"breadth": breadth, "sort": "on"})
    return _candidates(connection, probes, found)


def scope_literal(scope: bytes) -> str:
    """A partial index is only used when the planner sees its scope as a constant."""
    return f"CAST('\\x{scope.hex()}' AS bytea)"


def _search(
    connection: Connection, query: TextClause, probes: Sequence[Probe]
) -> Sequence[Row[int, str]]:
    numbered = [probe._asdict() | {"n": n} for n, probe in enumerate(probes)]
    return connection.execute(query, {"probes": as_json(numbered)}).all()


def _candidates(
    connection: Connection, probes: Sequence[Probe], matches: Sequence[Row[int, str]]
) -> list[list[Candidate]]:
    ids = as_json(list({entry_id for _, entry_id in matches}))
    entries = {row.id: as_entry(row) for row in connection.execute(_BY_ID, {"ids": ids}).all()}
    found: list[list[Candidate]] = [[] for _ in probes]
    for n, entry_id in matches:
        if (entry := entries.get(entry_id)) and entry.vector is not None:
            found[n].append(Candidate(float(entry.vector @ probes[n].vector), entry))
    return [nearest_first(candidates) for candidates in found]
