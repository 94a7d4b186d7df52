"""From examples to a gate and its cutoff. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hitproof.analyzer.cache.gates import learned
from hitproof.analyzer.cache.gates.features import FEATURES, FEATURES_VERSION
from hitproof.analyzer.cache.guards import GUARDS, HARD_GUARDS
from hitproof.controller.learning.examples import Example
from hitproof.core.gate_parameters import GateParameters

Floats = NDArray[np.float64]

_PENALTY = 1.0
_NEWTON_STEPS = 15
# A feature that hardly varies in training must not decide once the examples grow and it moves.
_LEAST_SCALE = 0.02
_CURVE_POINTS = 60
_WEIGHT_OF_THE_COUNT = 0.25
# A guard is relaxed once it has refused this many hits that the gate would serve, and those were
# wrong no more often than this multiple of the target.
_REFUSALS_TO_RELAX = 10
_RELAXED_WITHIN = 5.0
_SMALLEST_USEFUL_SHARE = 0.03
# The last hits that a gate accepts are wrong about this many times as often as its average one.
_MARGINAL = 5.0


class Point(NamedTuple):
    """What a gate serves at one cut, of all the examples."""

    cut: float
    hits: int
    wrong: int


@dataclass(frozen=True, slots=True)
class Fit:
    """A gate fitted to examples, with its estimated hit rate."""

    gate: GateParameters | None
    """None where no cutoff is safe."""
    examples: int
    hit_rate: float
    learned_curve: list[Point]
    plain_curve: list[Point]
    accuracy: float
    """The share of examples whose proposal was right. It is far less noisy than the hit rate."""


def fit(
    examples: Sequence[Example | None],
    target: float,
    hard_guards: Collection[str] = (),
    *,
    later_targets: Sequence[float] = (),
    relaxed_before: Collection[str] = (),
) -> Fit:
    """The gate that serves most at a false-hit rate of `target` among these examples.

    It has a lower cutoff for each of `later_targets`. A guard in `relaxed_before` stays relaxed if
    too few examples still have the text to test it on.
    """
    known = [example for example in examples if example]
    accuracy = sum(each.right for each in known) / max(len(examples), 1)
    plain = ranked([(each.nearest_similarity, each.nearest_right) for each in known])
    relaxed = [name for name in GUARDS if name not in HARD_GUARDS and name not in hard_guards]
    gate, points = _fit_with(known, relaxed, weighed=relaxed)
    if gate and (cut := _steady_cut(points, target)):
        served = [each for each in known if serves(replace(gate, cutoff=cut.cut), each)]
        relaxed = [
            name
            for name in relaxed
            if _refused_right_hits(name, served, target, name in relaxed_before)
        ]
        # In the end guards get no weight: they cannot be run on examples whose text is gone.
        gate, points = _fit_with(known, relaxed)

    cut = _steady_cut(points, target)
    if not gate or not cut or cut.hits < _SMALLEST_USEFUL_SHARE * len(examples):
        return Fit(None, len(examples), 0.0, thinned(points), thinned(plain), accuracy)
    if cut is points[-1]:  # No example marks where hits go wrong, so the lowest score is chance.
        cut = cut._replace(cut=min(cut.cut, 1 - _MARGINAL * target))
    later = {(_steady_cut(points, each) or cut).cut for each in later_targets}
    lower = sorted((each for each in later if each < cut.cut), reverse=True)
    lowest = replace(gate, cutoff=min([cut.cut, *lower]))
    least = min(min(e.proposal.similarity, e.fresh_similarity) for e in known if serves(lowest, e))
    gate = replace(gate, cutoff=cut.cut, lower_cutoffs=lower, least_similarity=least)
    hit_rate = cut.hits / len(examples)
    return Fit(gate, len(examples), hit_rate, thinned(points), thinned(plain), accuracy)


def serves(gate: GateParameters, example: Example) -> bool:
    return learned.refusal(gate, example.proposal, learned.score(gate, example.proposal)) is None


def ranked(scored: Sequence[tuple[float, bool]]) -> list[Point]:
    """A point for each distinct score, from the strictest cut to the most generous."""
    points: dict[float, Point] = {}
    wrong = 0
    for hits, (score, right) in enumerate(sorted(scored, reverse=True), 1):
        wrong += not right
        points[score] = Point(score, hits, wrong)
    return list(points.values())


def safest_cut(points: Sequence[Point], target: float) -> Point | None:
    """The most generous cut within the target. The extra error keeps a short clean run out."""
    return next((p for p in reversed(points) if p.wrong + 1 <= target * p.hits), None)


def _steady_cut(points: Sequence[Point], target: float) -> Point | None:
    """Like `safest_cut`, where each point's cut is the chance that its hits are right.

    The dozen errors above a cut are too few to place it, and the sum of their chances is far
    steadier. The count has a part in it, and a veto, for the routes that the model does not fit.
    """
    found, expected, hits = None, 0.0, 0
    for point in points:
        expected, hits = expected + (point.hits - hits) * (1 - point.cut), point.hits
        counted = point.wrong + 1
        estimate = _WEIGHT_OF_THE_COUNT * counted + (1 - _WEIGHT_OF_THE_COUNT) * expected
        if max(estimate, counted / 2) <= target * hits:
            found = point
    return found


def thinned(points: list[Point]) -> list[Point]:
    return points[:: -max(len(points) // _CURVE_POINTS, 1)][::-1]


def _refused_right_hits(
    guard: str, served: Sequence[Example], target: float, did_before: bool
) -> bool:
    refused = [each.right for each in served if guard in each.proposal.guards]
    allowed = _RELAXED_WITHIN * target * len(refused)
    return (did_before or len(refused) >= _REFUSALS_TO_RELAX) and refused.count(False) <= allowed


def _fit_with(
    examples: Sequence[Example], relaxed: list[str], weighed: Sequence[str] = ()
) -> tuple[GateParameters | None, list[Point]]:
    usable = [
        each
        for each in examples
        if not each.proposal.veto and set(each.proposal.guards) <= set(relaxed)
    ]
    if not usable:
        return None, []
    features = np.array([each.proposal.features for each in usable])
    means, scales = features.mean(axis=0), features.std(axis=0) + _LEAST_SCALE
    flags = np.array([[name in each.proposal.guards for name in weighed] for each in usable])
    inputs = np.column_stack([np.ones(len(usable)), (features - means) / scales, flags])
    intercept, *weights = logistic(
        inputs, np.array([each.right for each in usable], float)
    ).tolist()
    gate = GateParameters(
        weights={name: w / float(s) for name, w, s in zip(FEATURES, weights, scales, strict=False)},
        means=dict(zip(FEATURES, means.tolist(), strict=True)),
        relaxed_guards=dict.fromkeys(relaxed, 0.0)
        | dict(zip(weighed, weights[len(FEATURES) :], strict=True)),
        intercept=intercept,
        cutoff=0.0,
        least_similarity=-1.0,
        features_version=FEATURES_VERSION,
    )
    return gate, ranked([(learned.score(gate, each.proposal), each.right) for each in usable])


def logistic(inputs: Floats, right: Floats) -> Floats:
    """Ridge logistic regression. Importing a library for it would take longer than the fit."""
    weights = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        chance = (1 + np.tanh(inputs @ weights / 2)) / 2
        gradient = inputs.T @ (chance - right) + _PENALTY * weights
        curvature = (inputs.T * (chance * (1 - chance))) @ inputs + _PENALTY * np.eye(len(weights))
        weights -= np.linalg.solve(curvature, gradient)
    return weights
