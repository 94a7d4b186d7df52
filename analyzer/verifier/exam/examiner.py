"""Gives a route's LLM judge the decoys that are due, and keeps its score.

A decoy is asked as a hit is, with the same instructions and appeals. Only the count is stored, so
no decoy can reach evidence, answer groups or reviews.
"""

from collections.abc import Sequence
from datetime import timedelta
from itertools import islice

from sqlalchemy import Connection, select, update
from sqlalchemy.dialects.postgresql import insert

from hitproof.analyzer.verifier.exam.decoy_sources import Hit, agreed_hits, decoy_maker, pairs_of
from hitproof.analyzer.verifier.exam.decoys import DecoyMaker
from hitproof.analyzer.verifier.judges.chain import JudgeChain
from hitproof.analyzer.verifier.judges.exact import judge_exactly
from hitproof.analyzer.verifier.judges.llm import SET_ASIDE
from hitproof.analyzer.verifier.judgment_quota import read_allowance
from hitproof.core.database.bulk import add_to_rows
from hitproof.core.database.tables import daily_judging, exams
from hitproof.core.exams import DecoyKind, Exam
from hitproof.core.routes import Route
from hitproof.core.settings.routes import PolicySettings
from hitproof.core.verdicts import AnswerPair, Ruling, Verdict

_HITS_PER_ROUTINE_DECOY = 20
_JUDGMENTS_PER_DECOY = 2
_MOST_AT_ONCE, _MOST_OF_A_KIND = 64, 16
_MOST_UNANSWERED = 0.1
_RETAKEN_AFTER = timedelta(days=1)

Decoy = tuple[DecoyKind, AnswerPair]


def read_exam(connection: Connection, route: Route) -> Exam:
    """That of the route's LLM. It is empty until that has judged a hit."""
    scores = select(exams.c.scores).filter_by(route=route.name, llm_model=route.policy.llm_model)
    return Exam.from_json(connection.scalar(scores), route.settings.budget)


def reaches_the_llm(pair: AnswerPair, policy: PolicySettings) -> bool:
    """A decoy that exact comparison would catch says nothing of the LLM."""
    return judge_exactly(pair, policy.compare_paths, result_only=policy.result_only) is None


def seek_decoy(
    exam: Exam, maker: DecoyMaker, kind: DecoyKind, pair: AnswerPair, policy: PolicySettings
) -> AnswerPair | None:
    """A decoy for the LLM, if the pair allows one. Either way it counts for the kind's share."""
    decoy = maker.make(kind, pair)
    allows = decoy is not None and reaches_the_llm(decoy, policy)
    exam.kinds[kind].note_hit(allows=allows)
    return decoy if allows else None


def count(exam: Exam, decoys: Sequence[Decoy], rulings: Sequence[Ruling | None]) -> None:
    """`unsure` is a catch, since it counts against promotion. A pair that was not read is none."""
    for (kind, _), ruling in zip(decoys, rulings, strict=True):
        if ruling and ruling.reason not in SET_ASIDE:
            exam.kinds[kind].count(caught=ruling.verdict is not Verdict.AGREE)


class Examiner:
    """One round of the exam of a route's LLM, in the caller's transaction."""

    def __init__(self, connection: Connection, chain: JudgeChain, route: Route) -> None:
        self._connection, self._chain, self._route = connection, chain, route
        self._key = {"route": route.name, "llm_model": route.policy.llm_model}
        self._maker = decoy_maker(connection, route.name)

    def run(self) -> bool:
        """Whether another round may be due. If the LLM cannot be asked, `chain.failure` says so."""
        hits = agreed_hits(self._connection, self._route.name)
        if not hits or (exam := self._lock()) is None:
            return False
        if self._must_start_again(exam, hits[-1]):
            exam = self._start_again(exam)
        decoys = [] if exam.overlooked else self._due(exam, hits)
        rulings = self._chain.examine([pair for _, pair in decoys])
        self._pay([ruling for ruling in rulings if ruling], hits[-1])
        # A catch takes more requests than a miss, so an outage would leave mostly misses.
        is_down = rulings.count(None) > _MOST_UNANSWERED * len(rulings)
        count(exam, decoys, [None] * len(decoys) if is_down else rulings)
        if exam.has_got_worse:
            exam = self._start_again(exam)
        elif exam.overlooked:
            exam.failed_at = exam.failed_at or hits[-1].time
        self._connection.execute(update(exams).filter_by(**self._key).values(scores=exam.to_json()))
        return bool(decoys) and not is_down

    def _lock(self) -> Exam | None:
        """None while another worker has it."""
        stored = select(exams.c.scores).filter_by(**self._key)
        if self._connection.scalar(stored) is None:
            new = Exam(procedure=self._chain.procedure).to_json()
            row = insert(exams).values(scores=new, **self._key)
            self._connection.execute(row.on_conflict_do_nothing())
        scores = self._connection.scalar(stored.with_for_update(skip_locked=True))
        return None if scores is None else Exam.from_json(scores, self._route.settings.budget)

    def _must_start_again(self, exam: Exam, newest: Hit) -> bool:
        has_waited = exam.failed_at is not None and newest.time - exam.failed_at >= _RETAKEN_AFTER
        return has_waited or exam.procedure != self._chain.procedure

    def _start_again(self, old: Exam) -> Exam:
        attempt = (self._route.policy.id, self._route.attempt)
        exam = Exam(procedure=self._chain.procedure, discredits=attempt)
        for kind, score in exam.kinds.items():
            score.read_up_to = old.kinds[kind].read_up_to
        return exam

    def _due(self, exam: Exam, hits: Sequence[Hit]) -> list[Decoy]:
        """The weakest kinds first, within the allowance. Then the routine checks."""
        decoys: list[Decoy] = []
        allowed = read_allowance(self._connection, self._route).for_the_exam / _JUDGMENTS_PER_DECOY
        by_weakness = sorted(exam.kinds, key=lambda kind: exam.kinds[kind].lower_bound)
        for kind in by_weakness:
            room = int(min(allowed, _MOST_AT_ONCE)) - len(decoys)
            if room > 0 and not exam.kinds[kind].is_complete:
                decoys += self._make(exam, kind, hits, min(room, _MOST_OF_A_KIND))
        if decoys:
            exam.checked_up_to = hits[-1].id
            return decoys
        # A miss is followed up at once, so that a judge which has changed is soon found out.
        kinds = [kind for kind, score in exam.kinds.items() if score.missed_last]
        unchecked = sum(hit.is_first and hit.id > exam.checked_up_to for hit in hits)
        if unchecked >= _HITS_PER_ROUTINE_DECOY:
            exam.checked_up_to = hits[-1].id
            kinds.append(list(DecoyKind)[exam.routine_checks % len(DecoyKind)])
            exam.routine_checks += 1
        return [decoy for kind in kinds for decoy in self._make(exam, kind, hits, 1)]

    def _make(self, exam: Exam, kind: DecoyKind, hits: Sequence[Hit], most: int) -> list[Decoy]:
        """A hit gives one decoy of a kind at most, since two edits of one pair fare alike."""
        score = exam.kinds[kind]
        unread = [hit for hit in hits if hit.id > score.read_up_to]

        def attempt(hit: Hit, pair: AnswerPair) -> AnswerPair | None:
            score.read_up_to = hit.id
            decoy = seek_decoy(exam, self._maker, kind, pair, self._route.policy.settings)
            return decoy if hit.is_first else None

        made = filter(None, (attempt(*each) for each in pairs_of(self._connection, unread)))
        return [(kind, decoy) for decoy in islice(made, most)]

    def _pay(self, rulings: Sequence[Ruling], newest: Hit) -> None:
        if rulings:
            row = {"route": self._route.name, "day": newest.time.date(), "purpose": "exam"}
            spent = {
                "judgments": sum(1 + ruling.appeals for ruling in rulings),
                "cost_usd": sum(ruling.cost_usd for ruling in rulings),
            }
            add_to_rows(self._connection, daily_judging, [row | spent])
