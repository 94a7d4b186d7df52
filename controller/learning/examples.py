"""Training examples: each fairly stored entry, asked of the cache as if it were a new call.

Leaving one out shows every example the cache as full as it is now, and costs no judgment.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, text

from hitproof.analyzer.cache.entries import Candidate, Entry, Probe, without_replaced
from hitproof.analyzer.cache.gates.gate import FreshAnswers
from hitproof.analyzer.cache.gates.learned_choice import (
    ANSWER_CHANGED,
    NO_FRESH_ANSWER,
    Proposal,
    propose,
    propose_for_example,
)
from hitproof.analyzer.cache.search.entry_store import ENTRY_COLUMNS, as_entry
from hitproof.analyzer.cache.search.recall import Recall
from hitproof.core.routes import Route

MOST_EXAMPLES = 4000

_AT_ONCE = 500
_FAIR = """
    route = :route AND always_stored AND grouped AND vector IS NOT NULL AND time >= :since
        AND (has_answer OR sketch IS NOT NULL)
"""
_COUNT = text(f"SELECT count(*) FROM (SELECT FROM entries WHERE {_FAIR} LIMIT :most) few")
_NEWEST = text(f"""
    SELECT {ENTRY_COLUMNS}, e.scope
    FROM (SELECT * FROM entries WHERE {_FAIR} ORDER BY time DESC, id LIMIT {MOST_EXAMPLES}) e
""")
_SHARING = text("""
    SELECT count(*) FILTER (WHERE prompts > 1) FROM (
        SELECT count(DISTINCT prompt_key) AS prompts FROM entries WHERE route = :route
        GROUP BY scope, answer_group
    ) answers
""")


class Example(NamedTuple):
    """A past call to learn from: the hit that would be proposed, and whether it was right."""

    proposal: Proposal
    right: bool
    nearest_similarity: float
    nearest_right: bool
    """What a plain threshold would make of it."""
    entry_id: str = ""
    fresh_similarity: float = 1.0
    """To the nearest neighbour within the TTL, which is all that is left if the examples fade."""


def count_examples(connection: Connection, route: str, since: datetime, most: int) -> int:
    count: int = connection.scalar(_COUNT, {"route": route, "since": since, "most": most})
    return count


def gather(
    connection: Connection, route: Route, since: datetime, now: datetime
) -> list[Example | None]:
    """None stands for a call that no other could have answered."""
    if not connection.scalar(_SHARING, {"route": route.name}):
        return [None] * count_examples(connection, route.name, since, MOST_EXAMPLES)
    rows = connection.execute(_NEWEST, {"route": route.name, "since": since}).all()
    settings, recall = route.policy.settings, Recall()
    span = settings.memory or settings.ttl
    now = min(now, max((row.visible_from for row in rows), default=now))

    def example(entry: Entry, probe: Probe, found: list[Candidate]) -> Example | None:
        def others(candidates: list[Candidate]) -> list[Candidate]:
            return [
                c for c in candidates if c.entry.prompt_key != entry.prompt_key and c.entry.grouped
            ]

        def in_group(group: int) -> list[Candidate]:
            asked = probe._replace(after=fresh.expired_before, group=group)
            return fresh.among(others(recall.in_group(connection, asked)))

        fresh = FreshAnswers(probe.until - settings.ttl, in_group)
        if not (near := without_replaced(others(found), fresh.expired_before)):
            return None
        proposal = (
            propose(entry.question, near, settings.fields, (), fresh) if entry.question else None
        )
        if proposal is None or proposal.veto in (NO_FRESH_ANSWER, ANSWER_CHANGED):
            proposal = propose_for_example(entry.sketch, near)
        is_right = proposal.candidate.entry.answer_group == entry.answer_group
        nearest_is_right = near[0].entry.answer_group == entry.answer_group
        fresh_similarity = (fresh.among(near) or near)[0].similarity
        return Example(
            proposal, is_right, near[0].similarity, nearest_is_right, entry.id, fresh_similarity
        )

    def examples() -> Iterator[Example | None]:
        for start in range(0, len(rows), _AT_ONCE):
            asked = []
            for row in rows[start : start + _AT_ONCE]:
                entry = as_entry(row)
                # An entry that is past the memory is set among the neighbours that it had.
                until = min(now, entry.visible_from + span)
                if (entry.question or entry.stored_sketch) and entry.vector is not None:
                    asked.append((entry, Probe(row.scope, entry.vector, until - span, until)))
            recalled = recall.nearest(connection, [probe for _, probe in asked])
            for (entry, probe), found in zip(asked, recalled, strict=True):
                yield example(entry, probe, found)

    return list(examples())
