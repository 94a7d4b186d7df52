"""Measures the two ways in which examples do harm: they mislead, and their prompts come back."""

from datetime import datetime, timedelta
from statistics import median_low
from typing import NamedTuple

from sqlalchemy import Connection, text

from hitproof.controller.evidence import bounds

_SURPRISING = 0.05
# Dropping examples is quick and regaining them is slow, so it takes stronger evidence.
_VERY_SURPRISING, _FEWEST_REPEATS = 0.001, 20
# Repeats rise in proportion to the number of examples, and other misses fall with about its root.
# So their sum is least where repeats are a third of it.
_BEST_SHARE = 1 / 3

_EXPECTATIONS = text("""
    SELECT expected_group <> answer_group AS wrong, time - expected_from AS age FROM entries
    WHERE route = :route AND grouped AND expected_from <= time - :ttl AND time > :since
    ORDER BY time DESC LIMIT 1000
""")
_MISSES = text("""
    SELECT count(*), count(*) FILTER (WHERE reason = 'expired' AND expected_group = answer_group)
    FROM (SELECT * FROM entries WHERE route = :route ORDER BY stored_at DESC LIMIT 2000) e
    JOIN decisions d ON d.call_id = e.id AND NOT d.challenger
    WHERE d.outcome = 'miss' AND e.time > :since
""")
_MEDIAN_PREDICTED = text("""
    SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY visible_from) FROM entries
    WHERE route = :route AND visible_from <= :expired AND expected_group = answer_group
""")


class Misses(NamedTuple):
    """A route's recent misses, and those that were expired prompts with an unchanged answer."""

    total: int
    repeats: int

    @property
    def too_many_repeats(self) -> bool:
        return self.repeats >= _FEWEST_REPEATS and bounds.exceeds(
            self.repeats, self.total, _BEST_SHARE, _VERY_SURPRISING
        )

    @property
    def few_repeats(self) -> bool:
        return bounds.exceeds(self.total - self.repeats, self.total, 1 - _BEST_SHARE, _SURPRISING)


def misleading_age(
    connection: Connection, route: str, ttl: timedelta, budget: float, since: datetime
) -> timedelta | None:
    """The typical age of the examples that misled, if expired ones are demonstrably over budget.

    Every call that the cache was sure of and that reached the model tests them, at no cost.
    """
    rows = connection.execute(_EXPECTATIONS, {"route": route, "ttl": ttl, "since": since}).all()
    ages: list[timedelta] = [row.age for row in rows if row.wrong]
    return median_low(ages) if bounds.exceeds(len(ages), len(rows), budget, _SURPRISING) else None


def recent_misses(connection: Connection, route: str, since: datetime) -> Misses:
    return Misses(*connection.execute(_MISSES, {"route": route, "since": since}).one())


def median_predicted(connection: Connection, route: str, expired: datetime) -> datetime:
    """The median time of the examples whose answer the cache predicted."""
    return connection.scalar(_MEDIAN_PREDICTED, {"route": route, "expired": expired}) or expired
