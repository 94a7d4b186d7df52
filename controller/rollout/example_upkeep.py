"""Drops a route's examples as they fade, and all that came before a change in its answers."""

from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import ARRAY, Text, any_, literal, text
from sqlalchemy.exc import OperationalError

from hitproof.analyzer.cache.invalidation import drop_entries, retire_answers
from hitproof.controller.learning import example_harm, example_pruning
from hitproof.controller.learning.progress import Drift, Training
from hitproof.controller.rollout.locked_route import LockedRoute
from hitproof.controller.rules.state import change
from hitproof.controller.rules.wording import duration
from hitproof.core.database.engine import Lock, lock
from hitproof.core.database.tables import entries

_INTERVAL = timedelta(hours=1)
# An expired answer is still compared with new ones for this long, which is how long it is stored
# by default. A replay, whose text is not deleted as its clock runs, must do without it too.
_COMPARED_AFTER_TTL = timedelta(hours=1)
_TTLS_BEFORE_A_LONGER_MEMORY = 14

_ANSWERS_SINCE = text("""
    SELECT count(*) AS calls, count(*) FILTER (WHERE NOT EXISTS (
        SELECT FROM entries old WHERE old.scope = e.scope AND old.answer_group = e.answer_group
            AND old.visible_from < :since
    )) AS new
    FROM entries e
    WHERE route = :route AND time >= :since AND grouped AND expected_group <> answer_group
""")


def tend(locked: LockedRoute) -> None:
    """Comes last in its transaction, since consumers wait from here until the commit."""
    training, route, connection = locked.training, locked.route, locked.connection
    ttl, memory = route.policy.settings.ttl, route.policy.settings.memory
    if not memory or (training.tended_at and abs(locked.now - training.tended_at) < _INTERVAL):
        return
    training.tended_at = locked.now
    # To a consumer that lags, entries are fresher than the clock says.
    now = min(locked.now, example_pruning.latest_entry(connection, route.name) or locked.now)
    _limit_memory(locked, memory)
    _limit_predicted(locked, now)
    memory = training.memory_limit or memory
    if_predicted = min(training.predicted_limit or memory, memory)
    ids = example_pruning.faded(connection, route.name, now, ttl, memory, if_predicted)
    if _stop_writers(locked):
        retire_answers(
            connection, route.name, entries.c.visible_from < now - ttl - _COMPARED_AFTER_TTL
        )
        if ids:
            among = entries.c.id == any_(literal(list(ids), ARRAY(Text)))
            training.dropped += drop_entries(connection, among)


def relearn(locked: LockedRoute, drift: Drift) -> None:
    """Starts learning again from the calls since the drift began."""
    route, connection = locked.route, locked.connection
    calls, new = connection.execute(
        _ANSWERS_SINCE, {"route": route.name, "since": drift.since}
    ).one()
    if not _stop_writers(locked):
        return
    dropped = drop_entries(
        connection, (entries.c.route == route.name) & (entries.c.time < drift.since)
    )
    cause = "Known answers now go to other prompts"
    if new * 2 > calls:
        cause = "The real answers are mostly ones that the route had not given before"
    why = (
        f"Since {drift.since:%Y-%m-%d %H:%M} UTC, {drift.wrong:,} of {drift.hits:,} judged hits "
        f"were wrong. {cause}. It drops {dropped:,} earlier entries and examples, and learns its "
        "gate again from the calls since."
    )
    limits = locked.training.model_dump(include={"memory_limit", "memory_limited_at"})
    locked.replace_policy(replace(route.policy, learning=True), why)
    locked.training = Training(examples_since=drift.since, **limits)


def _limit_memory(locked: LockedRoute, memory: timedelta) -> None:
    training, route, now = locked.training, locked.route, locked.now
    ttl, limit = route.policy.settings.ttl, training.memory_limit or memory
    since = training.memory_limited_at or training.examples_since
    age = example_harm.misleading_age(
        locked.connection, route.name, ttl, route.settings.budget, since
    )
    if age:
        training.memory_limit, training.memory_limited_at = max(min(age, limit) / 2, ttl), now
        if training.memory_limit < limit:
            why = (
                "Answers keep changing: expired examples pointed to the wrong one more often than "
                f"the budget allows. They are now kept for {duration(training.memory_limit)}."
            )
            locked.apply(change(locked.state, locked.state, why))
    elif training.memory_limit and now - since > _TTLS_BEFORE_A_LONGER_MEMORY * ttl:
        training.memory_limit = limit * 2 if limit * 2 < memory else None
        training.memory_limited_at = now


def _limit_predicted(locked: LockedRoute, now: datetime) -> None:
    """Each example makes its own prompt a miss, and one that the cache predicted adds least."""
    training, route, connection = locked.training, locked.route, locked.connection
    expired = now - route.policy.settings.ttl
    since = max(training.predicted_limited_at or expired, expired)
    misses = example_harm.recent_misses(connection, route.name, since)
    if misses.too_many_repeats:
        median = example_harm.median_predicted(connection, route.name, expired)
        training.predicted_limit, training.predicted_limited_at = now - median, now
    elif misses.few_repeats:
        training.predicted_limit = None


def _stop_writers(locked: LockedRoute) -> bool:
    """False if a batch is stuck. Waiting for it would keep the controller from renewing leases."""
    try:
        with locked.connection.begin_nested():
            locked.connection.execute(text("SET LOCAL lock_timeout = '5s'"))
            lock(locked.connection, Lock.WRITING)
    except OperationalError as error:
        if error.connection_invalidated:
            raise
        return False
    return True
