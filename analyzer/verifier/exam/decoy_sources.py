"""Reads what an exam is made of: a route's real pairs, and its recent calls."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, text

from hitproof.analyzer.verifier.exam.decoys import DecoyMaker
from hitproof.core.database.texts import Texts, read_texts
from hitproof.core.verdicts import AnswerPair

_HITS_READ = 2000
_JUDGMENTS_APART = 1000
_PAIRS_AT_ONCE = 50
_CALLS_READ = 300
# A pair that comes back is hardly a new trial. It is used again only much later, so that a route
# with few questions still has decoys.
_HITS = f"""
    SELECT id, call_id, entry_id, time,
        id = min(id) OVER (PARTITION BY prompt_key, entry_id, id / {_JUDGMENTS_APART})
    FROM (
        SELECT * FROM judgments WHERE route = :route AND purpose = 'hit'
        ORDER BY id DESC LIMIT {_HITS_READ}
    ) recent
    WHERE {{wanted}} ORDER BY id
"""
_AGREED_BY_THE_LLM = text(
    _HITS.format(wanted="judge = 'llm' AND coalesce(label, verdict) = 'agree'")
)
_NOT_WRONG = text(_HITS.format(wanted="coalesce(label, verdict, '') <> 'disagree'"))
_CALLS = text(f"""
    SELECT id FROM (
        SELECT call_id AS id FROM texts WHERE route = :route
        ORDER BY stored_at DESC LIMIT {_HITS_READ}
    ) recent JOIN calls USING (id) ORDER BY time DESC, id LIMIT {_CALLS_READ}
""")


class Hit(NamedTuple):
    """A judged hit from which decoys may be made."""

    id: int
    call_id: str
    entry_id: str
    time: datetime
    is_first: bool
    """False for a pair that has come back."""


def agreed_hits(connection: Connection, route: str) -> list[Hit]:
    """The recent hits that an LLM found right, oldest first."""
    return [Hit(*row) for row in connection.execute(_AGREED_BY_THE_LLM, {"route": route})]


def undisputed_hits(connection: Connection, route: str) -> list[Hit]:
    """Whoever judged them, so that an LLM can be tried before it has judged any."""
    return [Hit(*row) for row in connection.execute(_NOT_WRONG, {"route": route})]


def pairs_of(connection: Connection, hits: Sequence[Hit]) -> Iterator[tuple[Hit, AnswerPair]]:
    """Those whose text is still stored. It is read as it is needed."""
    for start in range(0, len(hits), _PAIRS_AT_ONCE):
        some = hits[start : start + _PAIRS_AT_ONCE]
        texts = read_texts(
            connection, {each for hit in some for each in (hit.call_id, hit.entry_id)}
        )
        for hit in some:
            if hit.call_id in texts and hit.entry_id in texts:
                yield hit, AnswerPair(*texts[hit.call_id], *texts[hit.entry_id])


def recent_calls(connection: Connection, route: str) -> list[Texts]:
    texts = read_texts(connection, connection.scalars(_CALLS, {"route": route}).all())
    return [texts[call_id] for call_id in sorted(texts)]


def decoy_maker(connection: Connection, route: str) -> DecoyMaker:
    return DecoyMaker(lambda: recent_calls(connection, route))
