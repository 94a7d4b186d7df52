"""Deletes what has been stored for long enough. Ids, counts and history stay."""

from collections import Counter

from sqlalchemy import Engine, func, text

from hitproof.analyzer.cache.invalidation import retire_answers
from hitproof.analyzer.cache.search.hnsw_indexes import drop_idle_indexes
from hitproof.core.database.engine import Lock, session_lock
from hitproof.core.database.runs import Runs
from hitproof.core.database.system_state import UNPAIRED, add_to_state
from hitproof.core.database.tables import TO_AUDIT, entries
from hitproof.core.routes import RouteRepository
from hitproof.core.settings.services import RetentionSettings

_ROWS_AT_ONCE = 10_000
# So many verdicts are kept that a route at its budget has this many wrong hits among them. That is
# ten proofs' worth, and too long a run for luck to pass a recount that starts later.
_WRONG_HITS_KEPT = 200
_OF_A_ROUTE = {
    "entries": """
        route = :route AND stored_at < now() - :text
            AND (stored_at < now() - :examples OR sketch IS NULL OR vector IS NULL)
        """,
    "texts": f"""call_id = ANY(ARRAY(
        SELECT call_id FROM texts WHERE route = :route AND stored_at < now() - :text
        EXCEPT SELECT unnest(ARRAY[call_id, entry_id]) FROM judgments
        WHERE route = :route AND stored_at > now() - :audits AND purpose = 'hit'
            AND (verdict IS NULL OR {TO_AUDIT})
        LIMIT :most
    ))""",
    # The current attempt's newest verdicts stay, since a person's label has them counted again.
    # So do its audits, which may be all that shows a judge to be blind.
    "judgments": """
        route = :route AND stored_at < now() - :decisions AND (
            NOT (counts_as_evidence AND attempt >= :attempt)
            OR attempt = :attempt AND NOT (audit_sample AND label IS NOT NULL) AND id <= (
                SELECT id FROM judgments WHERE route = :route AND purpose = 'hit'
                    AND counts_as_evidence AND attempt = :attempt AND trial_score IS NULL
                ORDER BY id DESC OFFSET :verdicts LIMIT 1
            )
        )""",
    "evidence": """
        attempt < :attempt AND policy_id IN (SELECT id FROM policies WHERE route = :route)
        """,
}
_OF_ALL_ROUTES = {
    "bans": "NOT EXISTS (SELECT FROM entries WHERE id = entry_id AND has_answer)",
    "decisions": "stored_at < now() - :decisions",
    "lookups": "stored_at < now() - :decisions",
    "invalidations": "NOT erases AND time < now() - :decisions",
    "bound_history": "time < now() - :decisions AND route IN (SELECT name FROM routes WHERE live)",
    "halves": "stored_at < now() - :unpaired",
    "saved_vectors": "stored_at < now() - ttl - :text_after_ttl",
    "saved_replies": "stored_at < now() - :decisions",
}
# A JSON path can quote either answer, so it goes with the first of them.
_PATHS = text("""
    UPDATE judgments j SET path = NULL WHERE path IS NOT NULL AND NOT (
        EXISTS (SELECT FROM texts t WHERE t.call_id = j.call_id)
        AND EXISTS (SELECT FROM texts t WHERE t.call_id = j.entry_id)
    )
""")


def sweep_everywhere(live: Engine, settings: RetentionSettings) -> Counter[str]:
    """Sweeps the live tables and every run."""
    return sum((sweep(engine, settings) for engine in Runs(live).everywhere()), Counter())


def sweep(engine: Engine, settings: RetentionSettings) -> Counter[str]:
    """Returns the rows deleted, by table. Does nothing while another process sweeps."""
    deleted: Counter[str] = Counter()
    spans = settings.model_dump() | {"most": _ROWS_AT_ONCE}
    with session_lock(engine, Lock.MAINTAINING) as connection:
        if connection is None:
            return deleted

        def delete(conditions: dict[str, str], parameters: dict[str, object]) -> None:
            for table, condition in conditions.items():
                expired = f"SELECT ctid FROM {table} WHERE {condition} LIMIT :most"
                statement = text(f"DELETE FROM {table} WHERE ctid = ANY(ARRAY({expired}))")
                while count := connection.execute(statement, spans | parameters).rowcount:
                    deleted[table] += count

        for route in RouteRepository().read(connection).values():
            keep_text = route.policy.settings.ttl + settings.text_after_ttl
            kept = {"text": keep_text, "examples": route.policy.settings.memory or keep_text}
            expired = entries.c.stored_at < func.now() - keep_text
            retire_answers(connection, route.name, expired)
            verdicts = round(_WRONG_HITS_KEPT / route.settings.budget)
            own = {"route": route.name, "attempt": route.attempt, "verdicts": verdicts}
            delete(_OF_A_ROUTE, kept | own)
        delete(_OF_ALL_ROUTES, {})
        connection.execute(_PATHS)
        if deleted["halves"]:
            add_to_state(connection, UNPAIRED, deleted["halves"])
    drop_idle_indexes(engine)
    return deleted
