"""How far a route's learning has come, and the pure rules of when to fit and when to freeze."""

from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from hitproof.analyzer.cache.entries import NEIGHBOURS
from hitproof.controller.learning.examples import MOST_EXAMPLES
from hitproof.controller.learning.fitting import Fit

# Shares of the effective budget. Nearer the budget, a proof takes too long to come and to keep.
LOOSEST_TARGET = 0.45
LATER_TARGETS = (0.55, 0.65, 0.75, 0.85, 1.0, 1.15)
"""Of the lower cutoffs. These are estimates at the freeze, and more examples bring them down."""
_STRICTER_AFTER_A_FAILURE = 0.7

_FIRST_FIT = 400
_GROWTH = 1.6
_ENOUGH = 2500
_FLAT = 0.03
# Where an LLM judges most hits, each example is paid for, and each wrong hit delays a proof that is
# longer anyway. So the gate is frozen sooner and starts stricter. Lower cutoffs regain the hits.
_ENOUGH_FOR_AN_LLM = 1600
_TARGET_FOR_AN_LLM = 0.28
"""A share of the whole budget, since the judge's exam has hardly begun at the freeze."""
_DAY = timedelta(days=1)
_LONGEST_REST = 16 * _DAY


class Drift(BaseModel):
    """The rise in wrong hits for which a route was demoted."""

    since: datetime
    wrong: int
    hits: int


class Training(BaseModel):
    """The stored progress of a route's learning."""

    examples_since: datetime = datetime(1900, 1, 1, tzinfo=UTC)
    """Older entries may have been made under other settings."""
    started: datetime | None = None
    """When this spell of learning first had real traffic."""
    fitted_at: datetime | None = None
    examples: int = 0
    dropped: int = 0
    """Examples dropped since the last fit. They count towards the next, or it might never come."""
    hit_rate: float = 0.0
    """As estimated by the last fit, of the calls that are not exact repeats."""
    awaits_second_look: bool = False
    """The gate is to be frozen at the next run, once its suspect examples have been judged."""
    by_an_llm: bool = False
    failures: int = 0
    """Frozen gates that were given up."""
    fruitless_challenges: int = 0
    accuracy: float = 0.0
    answers: int = 0
    calls_at_start: int = 0
    challenger_since: datetime | None = None
    challenger_ready: bool = False
    """Proven, and waiting for an operator."""
    earlier_steps: list[int] = []
    """The policies that had the current gate at higher cutoffs. Their verdicts count for it too."""
    next_step: int | None = None
    """The policy with the next lower cutoff."""
    nears_next_step: bool = False
    drift: Drift | None = None
    """Set from a demotion until learning has started again."""
    tended_at: datetime | None = None
    memory_limit: timedelta | None = None
    """The age at which examples are dropped, where old ones were found to mislead."""
    memory_limited_at: datetime | None = None
    predicted_limit: timedelta | None = None
    """The same for those whose answer the cache predicted, where their prompts keep coming back."""
    predicted_limited_at: datetime | None = None

    @property
    def examples_for_next_fit(self) -> int:
        return min(max(_FIRST_FIT, round(self.examples * _GROWTH)), self._enough)

    @property
    def _enough(self) -> int:
        """A route with many answers goes on until each could fill a prompt's neighbours."""
        return (
            _ENOUGH_FOR_AN_LLM
            if self.by_an_llm
            else min(max(_ENOUGH, NEIGHBOURS * self.answers), MOST_EXAMPLES)
        )

    def has_levelled_off(self, fit: Fit) -> bool:
        """The frozen gate still gains from each new example, so only its weights must be ready."""
        gain = max(fit.accuracy - self.accuracy, fit.hit_rate - self.hit_rate)
        is_flat = min(gain, 1 - fit.hit_rate) < _FLAT
        return fit.examples >= self._enough or (self.examples > 0 and is_flat)

    def has_rested(self, now: datetime) -> bool:
        """A challenger costs holdout and alpha, so fruitless ones slow the next."""
        rest = min(_DAY * 2 ** min(self.fruitless_challenges, 10), _LONGEST_REST)
        return self.fitted_at is None or now - self.fitted_at >= rest

    def target(self, budget: float, sensitivity: float) -> float:
        """Of the effective budget. The less of the budget a judge leaves, the longer a proof is."""
        share = _TARGET_FOR_AN_LLM / sensitivity if self.by_an_llm else LOOSEST_TARGET * sensitivity
        return share * budget * _STRICTER_AFTER_A_FAILURE ** min(self.failures, 3)
