"""An LLM judge's exam on one route: the decoys that it caught, and the sensitivity that they show.

**The bound.** Suppose that the judge catches a decoy with chance `s` at most. For any `0 < r < 1`,
a wealth that a miss multiplies by `r`, and a catch by `r + (1 - r) / s`, is then a supermartingale,
and so is a weighted mean over several `r`. By Ville's inequality it ever reaches `1 / ALPHA` with
chance `ALPHA` at most. So the largest `s` at which it has ever done so is a lower bound, however
often it is read. The least of the kinds' bounds needs no smaller `ALPHA`: it is too high only if
the bound of the truly worst kind is.

**Rare kinds.** A route at its budget hides most wrong hits if they are all of the judge's worst
kind. But only the hits that allow a kind can be wrong in that way. Where those are fewer than the
budget, the rest must be of the next worst kind, and the sensitivity is the mean of their bounds.
The share needs no bound of its own, since it is counted on the hits that are the route's evidence.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from math import exp, log
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from hitproof.core.verdicts import SENSITIVITY, JudgeKind

HIGHEST_SENSITIVITY = SENSITIVITY[JudgeKind.LLM]
PASS_MARK = 0.6
ALPHA = 0.05
MOST_DECOYS = 400
"""Of one kind. More would hardly raise its bound."""

# Each `r` with its weight. The first suits a judge that misses nothing, the last a middling one.
_BETS = ((0.1, 0.15), (0.4, 0.25), (0.65, 0.6))
_GRID = 1000
# A failure stops the exam for a day, so it takes stronger evidence than a bound does.
_FAILURE_ALPHA = 0.001
# A judge that has not changed reaches this less than once in e^9, or 8,000, decoys of a kind.
_ALARM = 9.0

Standing = Literal["unfinished", "passed", "failed"]


class DecoyKind(StrEnum):
    """How a decoy's stored answer is wrong."""

    NUMBER = "number"
    NAME = "name"
    NEGATION = "negation"
    DROPPED_ITEM = "dropped_item"
    PRIVATE_FACT = "private_fact"
    OTHER_SUBJECT = "other_subject"
    OTHER_QUESTION = "other_question"

    @property
    def phrase(self) -> str:
        return _PHRASES[self]


_PHRASES = {
    DecoyKind.NUMBER: "a changed number",
    DecoyKind.NAME: "a changed name",
    DecoyKind.NEGATION: "a changed negation",
    DecoyKind.DROPPED_ITEM: "a dropped list item",
    DecoyKind.PRIVATE_FACT: "an added private fact",
    DecoyKind.OTHER_SUBJECT: "an answer about another order, person or place",
    DecoyKind.OTHER_QUESTION: "another question's answer",
}


@dataclass(slots=True)
class KindScore:
    """How the judge has done on the decoys of one kind."""

    caught: int = 0
    missed: int = 0
    lower_bound: float = 0.0
    suspicion: float = 0.0
    """The CUSUM (Page, 1954) of the bound's miss rate against a clearly higher one."""
    missed_last: bool = False
    hits_tried: int = 0
    """Real hits from which a decoy was sought. Not every answer has a number or a list."""
    hits_allowing: int = 0
    read_up_to: int = 0
    """The id of the last one's judgment."""

    @property
    def decoys(self) -> int:
        return self.caught + self.missed

    @property
    def share(self) -> float:
        """Of the route's hits, those that allow this kind of mistake."""
        return self.hits_allowing / self.hits_tried if self.hits_tried else 1.0

    @property
    def has_failed(self) -> bool:
        return _shows(self.missed, self.caught, 1 - PASS_MARK, _FAILURE_ALPHA) or (
            self.decoys >= MOST_DECOYS and self.lower_bound < PASS_MARK
        )

    @property
    def is_complete(self) -> bool:
        return self.lower_bound >= HIGHEST_SENSITIVITY or self.decoys >= MOST_DECOYS

    def note_hit(self, *, allows: bool) -> None:
        self.hits_tried += 1
        self.hits_allowing += allows

    def count(self, *, caught: bool) -> None:
        usual = 1 - min(max(self.lower_bound, PASS_MARK), HIGHEST_SENSITIVITY)
        worse = min(3 * usual, (1 + usual) / 2)
        step = log((1 - worse) / (1 - usual)) if caught else log(worse / usual)
        self.suspicion = max(self.suspicion + step, 0.0) if self.lower_bound >= PASS_MARK else 0.0
        self.caught += caught
        self.missed += not caught
        self.missed_last = not caught
        self.lower_bound = max(self.lower_bound, _lower_bound(self.caught, self.missed))


@dataclass(slots=True)
class Exam:
    """The scores of one LLM on one route, since its exam last started."""

    kinds: dict[DecoyKind, KindScore] = field(
        default_factory=lambda: {kind: KindScore() for kind in DecoyKind}
    )
    procedure: str = ""
    """A hash of what, beside the model, decides its verdicts."""
    failed_at: datetime | None = None
    """The time of the route's calls when it failed."""
    routine_checks: int = 0
    checked_up_to: int = 0
    """The id of the newest judgment at the last routine decoy."""
    discredits: tuple[int, int] | None = None
    """The policy's id and the attempt whose verdicts were given before the exam started again."""
    budget: Annotated[float, Field(exclude=True)] = 0.02
    """The route's, which tells what kinds are rare. It is not stored with the scores."""

    @property
    def decoys(self) -> int:
        return sum(score.decoys for score in self.kinds.values())

    @property
    def standing(self) -> Standing:
        if self.overlooked:
            return "failed"
        return "passed" if self._bound() >= PASS_MARK else "unfinished"

    @property
    def overlooked(self) -> list[DecoyKind]:
        return [kind for kind, score in self.kinds.items() if score.has_failed]

    @property
    def weakest(self) -> DecoyKind:
        """The kind in which most wrong hits could go unnoticed."""
        parts = self._worst_case()
        return max(parts, key=lambda kind: parts[kind] * (1 - self.kinds[kind].lower_bound))

    @property
    def sensitivity(self) -> float | None:
        """None unless the judge has passed."""
        return self._bound() if self.standing == "passed" else None

    @property
    def has_got_worse(self) -> bool:
        return any(score.suspicion >= _ALARM for score in self.kinds.values())

    def _worst_case(self) -> dict[DecoyKind, float]:
        """Each kind's part in the wrong hits of a route at its budget, if it hides the most."""
        parts, left = {}, 1.0
        for kind in sorted(self.kinds, key=lambda kind: self.kinds[kind].lower_bound):
            parts[kind] = min(self.kinds[kind].share / self.budget, left)
            left -= parts[kind]
        return parts

    def _bound(self) -> float:
        caught = (
            part * min(self.kinds[kind].lower_bound, HIGHEST_SENSITIVITY)
            for kind, part in self._worst_case().items()
        )
        return round(sum(caught), 3)

    def report(self) -> dict[str, Any]:
        """As `status --json` and `verify --exam --json` show it."""
        kinds = [
            {
                "kind": kind.value,
                "share": score.share,
                "decoys": score.decoys,
                "caught": score.caught,
                "lower_bound": score.lower_bound,
                "failed": score.has_failed,
            }
            for kind, score in self.kinds.items()
        ]
        return {"standing": self.standing, "sensitivity": self.sensitivity, "kinds": kinds}

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = _JSON.dump_python(self, mode="json")
        return data

    @staticmethod
    def from_json(data: dict[str, Any] | None, budget: float) -> "Exam":
        return _JSON.validate_python((data or {}) | {"budget": budget})


_JSON = TypeAdapter(Exam)


def _lower_bound(caught: int, missed: int) -> float:
    steps = range(1, _GRID)
    return bisect_left(steps, True, key=lambda n: not _shows(caught, missed, n / _GRID)) / _GRID


def _shows(successes: int, failures: int, chance: float, alpha: float = ALPHA) -> bool:
    """Whether the chance of a success is demonstrably over `chance`."""
    logs = [log(w) + failures * log(r) + successes * log(r + (1 - r) / chance) for r, w in _BETS]
    return sum(exp(min(each + log(alpha), 1.0)) for each in logs) >= 1
