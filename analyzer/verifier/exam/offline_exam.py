"""An exam of the configured LLM on a route's stored calls, which changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from sqlalchemy import Connection

from hitproof.analyzer.text.reasoning import final_part
from hitproof.analyzer.verifier.exam import decoy_sources, edits
from hitproof.analyzer.verifier.exam.examiner import Decoy, count, reaches_the_llm, seek_decoy
from hitproof.analyzer.verifier.judges.chain import JudgeChain
from hitproof.analyzer.verifier.judges.exact import answer_key
from hitproof.core.errors import InputError, UnavailableError
from hitproof.core.exams import DecoyKind, Exam
from hitproof.core.routes import Route
from hitproof.core.verdicts import AnswerPair, Ruling, Verdict


@dataclass(frozen=True, slots=True)
class Paper:
    """What an LLM is to be asked."""

    exam: Exam
    decoys: list[Decoy]
    right: list[AnswerPair]
    """They differ only in a courtesy, and show up a judge that disagrees with everything."""
    copies: int
    """Decoys that had to be made from one answer and its copy, which are easier to catch."""


@dataclass(frozen=True, slots=True)
class TrialResult:
    """How an LLM did on a `Paper`."""

    exam: Exam
    right: int
    false_alarms: int
    """The right pairs that did not get `agree`."""
    unsure: int
    copies: int
    cost_usd: float


def set_paper(connection: Connection, route: Route, each_kind: int) -> Paper:
    """Raises InputError if the route has no stored text that an LLM would have to read."""
    policy, calls = route.policy.settings, decoy_sources.recent_calls(connection, route.name)
    hits = decoy_sources.pairs_of(connection, decoy_sources.undisputed_hits(connection, route.name))
    real = [pair for hit, pair in hits if hit.is_first and reaches_the_llm(pair, policy)]
    Random(0).shuffle(real)
    maker = decoy_sources.decoy_maker(connection, route.name)
    exam, copies = Exam(budget=route.settings.budget), 0
    decoys: list[Decoy] = []
    for kind in DecoyKind:
        made: set[AnswerPair] = set()
        for n, pair in enumerate([*real, *(AnswerPair(*call, *call) for call in calls)]):
            if len(made) == each_kind:
                break
            decoy = seek_decoy(exam, maker, kind, pair, policy)
            if decoy and decoy not in made:
                made.add(decoy)
                decoys.append((kind, decoy))
                copies += n >= len(real)
    if not real and all(answer_key(call.answer)[1] for call in calls):
        raise InputError(
            f"route {route.name!r} has no stored free text to make decoys from. Exact comparison "
            "needs no exam; otherwise replay or consume some of its calls first"
        )
    right = (
        AnswerPair(prompt, answer, prompt, edits.change_courtesy(final_part(answer)))
        for prompt, answer in calls
    )
    return Paper(exam, decoys, [*dict.fromkeys(right)][:each_kind], copies)


def sit(paper: Paper, chain: JudgeChain) -> TrialResult:
    """Raises UnavailableError if the LLM cannot be asked."""
    rulings = chain.examine([*(pair for _, pair in paper.decoys), *paper.right])
    given: Sequence[Ruling] = [ruling for ruling in rulings if ruling]
    if len(given) < len(rulings):
        raise UnavailableError(f"the exam could not be finished: {chain.failure}")
    on_decoys, on_right = given[: len(paper.decoys)], given[len(paper.decoys) :]
    count(paper.exam, paper.decoys, on_decoys)
    return TrialResult(
        paper.exam,
        right=len(on_right),
        false_alarms=sum(ruling.verdict is not Verdict.AGREE for ruling in on_right),
        unsure=sum(ruling.verdict is Verdict.UNSURE for ruling in given),
        copies=paper.copies,
        cost_usd=sum(ruling.cost_usd for ruling in given),
    )
