"""Which examples to drop: the old, the replaced, the contradicted and the redundant."""

from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, text

from hitproof.analyzer.cache.entries import NEIGHBOURS, Entry
from hitproof.analyzer.cache.search.entry_store import ENTRY_COLUMNS, as_entry

MOST_EXAMPLES_OF_A_SCOPE = 10_000

_TRIMMED_TO = 0.9
_ROWS_AT_ONCE = 500
_CONTRADICTIONS_TO_OVERRULE = 2

_LATEST = text("""
    SELECT max(visible_from) FROM (
        SELECT visible_from FROM entries WHERE route = :route ORDER BY stored_at DESC LIMIT 500
    ) newest
""")
_USELESS = text("""
    SELECT id FROM (
        SELECT id, visible_from, has_answer, grouped AND sketch IS NOT NULL AS is_example,
            expected_group = answer_group AS was_predicted,
            visible_from < max(visible_from) OVER (PARTITION BY prompt_key) AS is_replaced
        FROM entries WHERE route = :route
    ) e
    WHERE visible_from <= :expired AND (
        visible_from <= CASE WHEN was_predicted THEN :forgotten_if_predicted ELSE :forgotten END
        OR is_replaced OR NOT (has_answer OR is_example)
    )
""")
_CONTRADICTED = text("""
    SELECT DISTINCT scope, expected_group FROM entries
    WHERE route = :route AND grouped AND expected_group <> answer_group AND visible_from > :since
""")
_OF_A_GROUP = text(f"""
    SELECT {ENTRY_COLUMNS} FROM entries e
    WHERE scope = :scope AND vector IS NOT NULL AND grouped
        AND (answer_group = :group OR expected_group = :group AND visible_from > :since)
    ORDER BY visible_from, id
""")
_CROWDED = text("""
    SELECT scope FROM entries WHERE route = :route AND visible_from <= :expired
    GROUP BY scope HAVING count(*) > :most
""")
_OF_A_SCOPE = text(f"""
    SELECT {ENTRY_COLUMNS} FROM entries e
    WHERE scope = :scope AND visible_from <= :expired AND vector IS NOT NULL
    ORDER BY visible_from, id
""")


def latest_entry(connection: Connection, route: str) -> datetime | None:
    latest: datetime | None = connection.scalar(_LATEST, {"route": route})
    return latest


def faded(
    connection: Connection,
    route: str,
    now: datetime,
    ttl: timedelta,
    memory: timedelta,
    memory_if_predicted: timedelta,
) -> set[str]:
    """The ids of the examples to drop. No entry within the TTL is among them."""
    expired = now - ttl
    asked = {"route": route, "expired": expired, "since": expired - ttl}
    ages = {"forgotten": now - memory, "forgotten_if_predicted": now - memory_if_predicted}
    found = set(connection.scalars(_USELESS, asked | ages))
    for scope, group in connection.execute(_CONTRADICTED, asked).all():
        rows = connection.execute(_OF_A_GROUP, asked | {"scope": scope, "group": group})
        found |= overruled(list(map(as_entry, rows)), group, expired)
    most = MOST_EXAMPLES_OF_A_SCOPE
    for scope in connection.scalars(_CROWDED, asked | {"most": most}).all():
        rows = connection.execute(_OF_A_SCOPE, asked | {"scope": scope})
        left = [as_entry(row) for row in rows if row.id not in found]
        found |= most_redundant(left, len(left) - int(most * _TRIMMED_TO))
    return found


def overruled(entries: list[Entry], group: int, expired_before: datetime) -> set[str]:
    """The group's examples around prompts that were expected to get its answer and did not.

    `entries` are the group's and those prompts', oldest first. One such prompt may be a mistake of
    the gate. So an example goes only if the two nearest real answers since then both contradict
    it, or if the answer has no copy left that could confirm it.
    """
    is_member = np.array([entry.answer_group == group for entry in entries], bool)
    is_expired = np.array([not entry.is_fresh(expired_before) for entry in entries], bool)
    has_copy = any(entry.has_answer for entry in entries if entry.answer_group == group)
    needed = _CONTRADICTIONS_TO_OVERRULE if has_copy else 1
    vectors, found = _vectors(entries), set()
    for start in np.flatnonzero(~is_member):
        older = np.flatnonzero((is_member & is_expired)[:start])
        if len(entries) - start >= needed:
            near = older[np.argsort(-(vectors[older] @ vectors[start]))[:NEIGHBOURS]]
            since = np.argsort(-(vectors[near] @ vectors[start:].T))[:, :needed]
            found |= {entries[n].id for n in near[~is_member[start:][since].any(axis=1)]}
    return found


def most_redundant(examples: list[Entry], count: int) -> set[str]:
    """Those that a newer example of the same answer stands in for best, away from other answers.

    `examples` come oldest first. The newest of each answer has no stand-in, so it goes last.
    """
    vectors = _vectors(examples)
    groups = np.array([example.answer_group for example in examples])
    positions, redundancy = np.arange(len(examples)), np.empty(len(examples))
    for start in range(0, len(examples), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        similarities, same = vectors[some] @ vectors.T, groups[some, None] == groups
        stand_in = similarities.max(1, where=same & (positions[some, None] < positions), initial=-3)
        redundancy[some] = stand_in - similarities.max(1, where=~same, initial=0)
    return {examples[n].id for n in np.argsort(-redundancy, kind="stable")[: max(count, 0)]}


def _vectors(entries: list[Entry]) -> NDArray[np.float32]:
    return np.array([entry.vector for entry in entries], np.float32)
