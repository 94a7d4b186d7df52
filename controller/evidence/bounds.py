"""Tests on a count of errors that stay valid however often they are consulted.

If each hit is wrong with chance `b` or more, then for any `r < 1` the quantity
`r ** errors * exp((1 - r) * b * hits)` is a supermartingale that starts at 1, and so is an average
over several `r`. By Ville's inequality it ever reaches `1 / allowance` with chance `allowance` at
most. With `r > 1` the same goes for a rate of `b` or less. All of it is done in logs.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import exp, log

# The true rates that are bet on, as multiples of the rate tested. There is no bet on zero: it would
# shorten the clean run that promotes a route, and a short run can miss rare bursts of wrong hits.
_BETTER = (0.3, 0.4, 0.5, 0.6, 0.7, 0.9)
_WORSE = (1.25, 1.5, 2.0, 4.0, 8.0, 16.0)


def allowance(confidence: float, number: int) -> float:
    """The chance of error granted to test `number`, from 1. All sum to `1 - confidence`.

    The first gets two thirds, since most routes need no second.
    """
    first = (1 - confidence) * 2 / 3
    return first if number == 1 else first / (number * (number + 1))


def upper_bound(errors: float, hits: float, allowed: float) -> float:
    """The rate that the truth exceeds, now or at any other look, with chance `allowed` at most."""
    return min(1.0, _expected_errors_ruled_out(errors, allowed) / hits) if hits else 1.0


def hits_to_prove(rate: float, budget: float, allowed: float) -> float | None:
    """How many hits at `rate` bring the bound down to `budget`. None if no number does."""
    slopes = [rate * log(r) + (1 - r) * budget for r in _BETTER]
    if max(slopes) <= 0:
        return None
    return _crossing([(0.0, slope) for slope in slopes], allowed)


def exceeds(errors: float, hits: float, budget: float, allowed: float) -> bool:
    """Whether the rate is demonstrably over `budget`."""
    if errors <= budget * hits:
        return False
    logs = [errors * log(r) + (1 - r) * budget * hits for r in _WORSE]
    top = max(logs)
    return top + log(sum(exp(each - top) for each in logs) / len(logs)) >= -log(allowed)


@lru_cache(maxsize=4096)
def _expected_errors_ruled_out(errors: float, allowed: float) -> float:
    return _crossing([(errors * log(r), 1 - r) for r in _BETTER], allowed)


def _crossing(lines: Sequence[tuple[float, float]], allowed: float) -> float:
    """The `x` at which the mean of `exp(start + slope * x)` rises through `1 / allowed`."""
    target = log(len(lines) / allowed)
    # The log of the sum is convex, so Newton's steps from the right never pass the crossing.
    x = min((target - start) / slope for start, slope in lines if slope > 0)
    while True:
        total = gradient = 0.0
        for start, slope in lines:
            term = exp(start + slope * x - target)
            total += term
            gradient += term * slope
        move = log(total) * total / gradient
        if move <= x * 1e-6:
            return x
        x -= move
