"""How many judgments a route may spend for each call. Sampled hits are judged regardless."""

from dataclasses import dataclass

from sqlalchemy import Connection, select, text
from sqlalchemy.dialects.postgresql import insert

from hitproof.core.database.tables import allowances
from hitproof.core.routes import Route

IN_SHADOW, WHEN_PROMOTED = 2.4, 0.18
# While the gate is learned the answer groups come first, and the exam has only enough to find a
# blind judge. Then the exam comes first, and the groups get only a surplus that it leaves.
_KEPT_FOR_THE_EXAM = 0.05
_SURPLUS = 300
# The first calls cost most, since every answer is new. Later ones pay that back.
_OVERDRAFT = 130

_TOTALS = text("""
    SELECT (SELECT coalesce(sum(calls), 0) FROM total_counts WHERE route = :route)::bigint,
        coalesce(sum(judgments), 0)::bigint,
        coalesce(sum(judgments) FILTER (WHERE purpose = 'exam'), 0)::bigint
    FROM daily_judging WHERE route = :route
""")


@dataclass(frozen=True, slots=True)
class Allowance:
    """The judgments that a route has left. Less than none is a debt, which later calls pay."""

    for_thorough_grouping: float
    for_frugal_grouping: float
    for_the_exam: float


def read_allowance(connection: Connection, route: Route) -> Allowance:
    """It is counted from the last promotion or demotion, so a surplus does not cross one."""
    calls, judgments, on_exams = connection.execute(_TOTALS, {"route": route.name}).one()
    stored = connection.execute(select(allowances).filter_by(route=route.name)).first()
    promoted, calls_before, judgments_before = stored[1:] if stored else (False, 0, 0)
    if promoted != route.promoted:
        start = {"promoted": route.promoted, "calls": calls, "judgments": judgments}
        with connection.engine.begin() as own:  # No other worker waits for the caller's judge.
            row = insert(allowances).values(route=route.name, **start)
            own.execute(row.on_conflict_do_update(index_elements=["route"], set_=start))
        calls_before, judgments_before = calls, judgments
    rate = WHEN_PROMOTED if route.promoted else IN_SHADOW
    left = rate * (calls - calls_before) - (judgments - judgments_before)
    if route.promoted:
        return Allowance(0, left, 0)
    kept = _KEPT_FOR_THE_EXAM * calls - on_exams
    if route.policy.learning:
        return Allowance(left, left + _OVERDRAFT, kept)
    return Allowance(left - _SURPLUS, left + _OVERDRAFT, max(left, kept))
