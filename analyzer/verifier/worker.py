"""Judges what is queued in Postgres. Several workers can share the queue.

A worker holds its rows' locks while it judges, so the rows of one that dies are free at once.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import date
from functools import partial
from itertools import groupby
from threading import Event
from typing import Any

from sqlalchemy import Connection, Engine, Row, select, text

from hitproof.analyzer.models.spending import open_llm
from hitproof.analyzer.verifier.bans import ban
from hitproof.analyzer.verifier.call_judging import JudgingSession
from hitproof.analyzer.verifier.exam.examiner import Examiner
from hitproof.analyzer.verifier.grouping import Effort, Grouping, Rivals, UngroupedEntry
from hitproof.analyzer.verifier.judges.chain import JudgeChain
from hitproof.analyzer.verifier.judgment_quota import read_allowance
from hitproof.core import metrics
from hitproof.core.database import tables
from hitproof.core.database.bulk import add_to_rows, among, as_json
from hitproof.core.database.system_state import VERIFIER, write_state
from hitproof.core.database.texts import check_keys
from hitproof.core.outages import surviving_outages
from hitproof.core.process import beat, log
from hitproof.core.routes import Route, RouteRepository
from hitproof.core.settings import Settings
from hitproof.core.verdicts import JudgeKind, Ruling, Verdict

Settled = list[tuple[Row[Any], Ruling]]

_BATCH = 64
_PATIENCE = 2
_BATCHES_PER_EXAM_ROUND = 16
_IDLE_SECONDS = 0.5
_FAILED_SECONDS = 10
_JUDGMENTS_PER_ENTRY = 3
_MOST_RIVALS = 100_000
_NO_VOTE = Ruling(Verdict.UNSURE, JudgeKind.EXACT, "no answers were compared")
_OVER_BUDGET = Ruling(Verdict.UNSURE, JudgeKind.EXACT, "the day's learning budget is spent")
_TAKE = text(f"""
    SELECT * FROM judgments WHERE verdict IS NULL AND purpose = :purpose AND id > :after
        AND policy_id <> ALL(CAST(:stalled AS bigint[]))
    ORDER BY id LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
""")
_SETTLE = text(f"""
    UPDATE judgments j
    SET verdict = r.verdict, judge = r.judge, reason = r.reason, path = r.path,
        cost_usd = r.cost_usd
    FROM json_populate_recordset(NULL::judgments, CAST(:rows AS json)) r
    WHERE j.id = r.id AND j.id = {among("ids", "bigint")}
""")


class Verifier:
    """A worker that judges the queued hits, groups answers for learning, and examines the LLM."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        check_keys(engine)
        self._engine, self._settings = engine, settings
        self._chain = JudgeChain(settings, partial(open_llm, engine), sample=True)
        self._repository = RouteRepository()
        self._rivals: Rivals = Counter()
        self._to_examine: list[str] = []
        self._stored_failure: str | None = "nothing yet"
        self.failure: str | None = None
        """Why the last `drain` left rows in the queue, if it did."""

    def drain(self, keep_going: Callable[[], bool] = lambda: True) -> Counter[tuple[str, str, str]]:
        """Judges all that can be judged now. Returns the hits' count by route, judge and verdict.

        What a judge cannot answer stays queued, and holds up nothing behind it.
        """
        self.failure = None
        verdicts: Counter[tuple[str, str, str]] = Counter()
        after = {"hit": 0, "label": 0}  # Hits come first: a lease depends on them.
        failed_batches: Counter[int] = Counter()
        batches = 0
        while keep_going():
            stalled = [policy for policy, count in failed_batches.items() if count >= _PATIENCE]
            with self._engine.begin() as connection:
                rows: Sequence[Row[Any]] = ()
                for purpose, last in after.items():
                    if rows := connection.execute(
                        _TAKE, {"purpose": purpose, "after": last, "stalled": stalled}
                    ).all():
                        break
                batches += 1
                # A queue that is never empty must not leave the judge unwatched.
                if self._to_examine and (not rows or batches % _BATCHES_PER_EXAM_ROUND == 0):
                    self._examine(connection)
                    continue
                if not rows:
                    break
                after[rows[-1].purpose] = rows[-1].id
                settled = self._judge(connection, rows)
            # A judge that is down would fail the rest of its backlog too, and slowly.
            done = {row.id for row, _ in settled}
            read = {row.policy_id for row, ruling in settled if ruling.judge is not JudgeKind.EXACT}
            failed_batches.update({row.policy_id for row in rows if row.id not in done} - read)
            verdicts.update(
                (row.route, r.judge, r.verdict) for row, r in settled if row.purpose == "hit"
            )
        if self.failure != self._stored_failure:
            with self._engine.begin() as connection:
                write_state(connection, VERIFIER, {"failure": self.failure})
            self._stored_failure = self.failure
        return verdicts

    def _judge(self, connection: Connection, rows: Sequence[Row[Any]]) -> Settled:
        settled: Settled = []
        spending, groupings = [], []
        for (policy_id, day), alike in groupby(sorted(rows, key=_policy_and_day), _policy_and_day):
            group = list(alike)
            policy = self._repository.policy(connection, policy_id)
            session = JudgingSession(connection, self._settings, self._chain, policy)
            route, purpose = group[0].route, group[0].purpose
            if purpose == "hit":
                pairs = [(row.call_id, row.entry_id) for row in group]
                rulings = session.compare(pairs, appeals=True)
                by_the_llm = any(ruling and ruling.judge is JudgeKind.LLM for ruling in rulings)
                if by_the_llm and route not in self._to_examine:
                    self._to_examine.append(route)
            elif self._may_learn(connection, route, day):
                entries = self._ungrouped(connection, self._route(connection, route), group)
                groupings.append(Grouping(connection, entries, self._rivals))
                groupings[-1].find(session.compare)
                rulings = [_ruling_of(each) for each in entries]
            else:
                rulings = [_OVER_BUDGET] * len(group)
            settled += [(row, ruling) for row, ruling in zip(group, rulings, strict=True) if ruling]
            self.failure = session.failure or self.failure
            key = {"route": route, "day": day, "purpose": purpose}
            spending.append(key | {"judgments": session.judgments, "cost_usd": session.cost_usd})
        for grouping in groupings:
            grouping.store()
        _store(connection, settled)
        add_to_rows(connection, tables.daily_judging, spending)
        return settled

    def _may_learn(self, connection: Connection, route: str, day: date) -> bool:
        daily = tables.daily_judging.c
        today = select(daily.judgments).where(
            daily.route == route, daily.day == day, daily.purpose == "label"
        )
        allowed = self._route(connection, route).settings.learning_judgments_per_day
        return (connection.scalar(today) or 0) < allowed

    def _ungrouped(
        self, connection: Connection, route: Route, rows: Sequence[Row[Any]]
    ) -> list[UngroupedEntry]:
        """Each gets as much effort as the route's allowance still pays for."""
        if len(self._rivals) > _MOST_RIVALS:
            self._rivals.clear()
        allowance = read_allowance(connection, route)

        def effort(n: int) -> Effort:
            needed = (n + 1) * _JUDGMENTS_PER_ENTRY
            if needed <= allowance.for_thorough_grouping:
                return Effort.THOROUGH
            return Effort.FRUGAL if needed <= allowance.for_frugal_grouping else Effort.LEAST

        return [UngroupedEntry(r.call_id, r.neighbours, effort(n)) for n, r in enumerate(rows)]

    def _examine(self, connection: Connection) -> None:
        """One round, so that new hits never wait long. The route stays listed if more are due."""
        route = self._route(connection, self._to_examine.pop(0))
        if route.policy.settings.judge == "llm" and not route.policy.llm_fault(self._settings):
            self._chain.failure = None
            if Examiner(connection, self._chain, route).run():
                self._to_examine.append(route.name)
            self.failure = self._chain.failure or self.failure

    def _route(self, connection: Connection, name: str) -> Route:
        return self._repository.read(connection, [name])[name]


def judge_until(stop: Event, verifier: Verifier) -> None:
    def keep_going() -> bool:
        beat("verifier")
        return not stop.is_set()

    while keep_going():
        with surviving_outages("verifier"):
            for labels, count in verifier.drain(keep_going).items():
                metrics.VERDICTS.labels(*labels).inc(count)
        if verifier.failure:
            metrics.ERRORS.labels("verifier").inc()
            log.warning("verifier: %s; the hits stay queued", verifier.failure)
        stop.wait(_FAILED_SECONDS if verifier.failure else _IDLE_SECONDS)


def _policy_and_day(row: Row[Any]) -> tuple[int, date]:
    return row.policy_id, row.time.date()


def _ruling_of(ungrouped: UngroupedEntry) -> Ruling | None:
    """The last one that was had on it, which takes its row out of the queue."""
    return None if ungrouped.stalled else [_NO_VOTE, *ungrouped.rulings.values()][-1]


def _store(connection: Connection, settled: Settled) -> None:
    rows = [asdict(ruling) | {"id": row.id} for row, ruling in settled]
    connection.execute(
        _SETTLE, {"rows": as_json(rows), "ids": as_json([row["id"] for row in rows])}
    )
    ban(connection, [row._mapping for row, ruling in settled if ruling.verdict is Verdict.DISAGREE])
