"""Evidence held against a budget."""

from dataclasses import dataclass
from enum import StrEnum
from math import ceil

from hitproof.analyzer.settings.routes import RolloutSettings
from hitproof.analyzer.verdicts import SENSITIVITY
from hitproof.controller.evidence import bounds
from hitproof.controller.evidence.counts import Evidence
from hitproof.controller.evidence.drift import Series
from hitproof.controller.evidence.tally import Tally

# With fewer bets than this, a variant was only glimpsed, and the route's proof does not cover it.
VARIANT_SEEN = 100
SCARCE_SEMANTIC_SHARE = 0.05


class Standing(StrEnum):
    WITHIN = "within budget"
    OVER = "over budget"
    SHORT = "short of evidence"


@dataclass(frozen=True, slots=True)
class TenantRate:
    tenant: str
    judged: int
    wrong: int
    doubtful: int
    """Unsure or missing."""
    over_budget: bool

    @property
    def rate(self) -> float:
        return self.wrong / self.judged


@dataclass(frozen=True, slots=True)
class Assessment:
    standing: Standing
    judged: int
    """Every hit counted, the unsure and the missing included."""
    wrong: int
    unsure: int
    missing: int
    semantic_judged: int
    semantic_wrong: int
    upper_bound: float
    """The worse of all hits and semantic hits alone, with doubt counted as false."""
    effective_budget: float
    needed: int | None
    """About how many more judged hits the bound needs. None if none would do at this rate."""
    semantic_scarce: bool
    """The minimum observation time is over, and only its few semantic hits fail the route."""
    tenants: tuple[TenantRate, ...]
    """Those with the most wrong hits first. Of very many, the busiest and the most suspect."""
    tenants_over_budget: tuple[str, ...]
    tenants_within_budget: tuple[str, ...]
    variants_proven: tuple[str, ...]
    """Within budget on their own hits, over the minimum observation time."""
    variants_covered: tuple[str, ...]
    """Seen enough, and right enough, for a proof of the whole route to speak for them."""


def assess(
    evidence: Evidence, settings: RolloutSettings, attempt: int, *, exact_only: bool = False
) -> Assessment:
    """Where the evidence stands. `attempt` counts from 1, and sets its share of the allowance."""
    allowed = bounds.allowance(settings.confidence, attempt)
    budget = settings.budget * min((SENSITIVITY[j] for j in evidence.agreed_by), default=1.0)
    every, semantic = evidence.every.tally, evidence.semantic.tally
    tallies = [series.tally for series in tested(evidence, exact_only)]

    bound = max(bound_of(tally, allowed) for tally in tallies)
    needed: int | None = 0
    standing = Standing.WITHIN
    if bound > budget:
        over = any(_is_over(tally, settings.budget, allowed) for tally in tallies)
        standing = Standing.OVER if over else Standing.SHORT
        needed = _needed(tallies, every.hits, budget, allowed)

    tenants = _tenant_rates(evidence, settings)
    return Assessment(
        standing=standing,
        judged=every.hits,
        wrong=every.wrong,
        unsure=every.doubted - every.wrong - evidence.missing,
        missing=evidence.missing,
        semantic_judged=semantic.hits,
        semantic_wrong=semantic.wrong,
        upper_bound=bound,
        effective_budget=budget,
        needed=needed,
        semantic_scarce=bound > budget
        and semantic.bets < SCARCE_SEMANTIC_SHARE * every.bets
        and evidence.observed >= settings.min_observation
        and bound_of(every, allowed) <= budget,
        tenants=tenants,
        tenants_over_budget=tuple(each.tenant for each in tenants if each.over_budget),
        tenants_within_budget=tuple(
            each.tenant
            for each in tenants
            if bound_of(evidence.tenants[each.tenant], allowed) <= budget
        ),
        variants_proven=_proven_variants(evidence, settings, allowed, exact_only),
        variants_covered=_covered_variants(evidence, budget),
    )


def tested(evidence: Evidence, exact_only: bool) -> tuple[Series, ...]:
    """The series that must each be within budget."""
    if exact_only and not evidence.semantic.tally.hits:
        return (evidence.every,)
    return (evidence.every, evidence.semantic)


def bound_of(tally: Tally, allowed: float) -> float:
    bets = tally.bets
    return bounds.upper_bound(round(tally.rate * bets, 6), bets, allowed)


def _is_over(tally: Tally, budget: float, allowed: float) -> bool:
    """Only confirmed wrong hits can show it, and against the full budget."""
    burst = tally.wrong_burst
    return bounds.exceeds(tally.wrong / burst, tally.hits / burst, budget, allowed)


def _needed(tallies: list[Tally], judged: int, budget: float, allowed: float) -> int | None:
    most = 1.0
    for tally in tallies:
        total = bounds.hits_to_prove(tally.rate, budget, allowed)
        if total is None:
            return None
        most = max(most, (total - tally.bets) * max(judged, 1) / max(tally.bets, 1))
    return ceil(most)


def _tenant_rates(evidence: Evidence, settings: RolloutSettings) -> tuple[TenantRate, ...]:
    # Among thousands of sound tenants, some look bad by chance. They share one allowance.
    allowed = bounds.allowance(settings.confidence, max(evidence.tenants_tested, 1))
    rates = (
        TenantRate(
            name, t.hits, t.wrong, t.doubted - t.wrong, _is_over(t, settings.budget, allowed)
        )
        for name, t in evidence.tenants.items()
    )
    return tuple(sorted(rates, key=lambda each: (-each.wrong, -each.judged, each.tenant)))


def _proven_variants(
    evidence: Evidence, settings: RolloutSettings, allowed: float, exact_only: bool
) -> tuple[str, ...]:
    return tuple(
        name
        for name, own in sorted(evidence.variants.items())
        if own.last_time - own.first_time >= settings.min_observation
        and bound_of(own.every, allowed) <= settings.budget * own.sensitivity
        and (exact_only or bound_of(own.semantic, allowed) <= settings.budget * own.sensitivity)
    )


def _covered_variants(evidence: Evidence, budget: float) -> tuple[str, ...]:
    enough = min(VARIANT_SEEN, evidence.every.tally.bets / max(len(evidence.variants), 1))
    return tuple(
        name
        for name, own in sorted(evidence.variants.items())
        if own.every.bets >= enough and max(own.every.rate, own.semantic.rate) <= budget
    )
