"""Counts of hits that know how much of their evidence is repetition.

A *burst* is a run of hits of one prompt against one entry. Its verdicts go together, so it is worth
one bet, weighted by its size up to `CAP`.
"""

from dataclasses import dataclass, field
from datetime import datetime

from hitproof.analyzer.verdicts import SENSITIVITY, Judge
from hitproof.controller.evidence.observations import Observation

CAP = 5
BURST_SECONDS = 30 * 60
PAIRS_REMEMBERED = 2048

# The second it opened, the fewest hits with which it can end, and its hits, doubted and wrong.
_Burst = tuple[int, int, int, int, int]


@dataclass(slots=True)
class Bursts:
    """The open bursts of the most recent pairs, in two generations so that forgetting is cheap."""

    newer: dict[int, _Burst] = field(default_factory=dict)
    older: dict[int, _Burst] = field(default_factory=dict)

    def join(self, pair: int, second: int, doubted: bool, wrong: bool) -> tuple[int, int, int]:
        """Add a hit to its burst, and return the burst's earlier hits, doubted and wrong.

        A pair's first burst ends once it is both old and full, and later ones once they are old.
        A question that keeps coming back all day is thus a new sample of the traffic, which a
        retry or a handful of repeats is not.
        """
        burst = self.newer.get(pair) or self.older.pop(pair, None) or (second, CAP, 0, 0, 0)
        opened, fewest, hits, doubts, wrongs = burst
        if hits >= fewest and second - opened >= BURST_SECONDS:
            opened, fewest, hits, doubts, wrongs = second, 1, 0, 0, 0
        self.newer[pair] = (opened, fewest, hits + 1, doubts + doubted, wrongs + wrong)
        if len(self.newer) >= PAIRS_REMEMBERED:
            self.newer, self.older = {}, self.newer
        return hits, doubts, wrongs


@dataclass(slots=True)
class Tally:
    """`doubted` is every hit that was not agreed: wrong, unsure or missing.

    `capped` counts only the first `CAP` hits of each burst. `squares` sums the square of a count
    over the bursts; divided by that count, it is the size of the burst that a typical hit is in.
    """

    hits: int = 0
    capped: int = 0
    capped_squares: int = 0
    doubted: int = 0
    doubted_capped: int = 0
    doubted_squares: int = 0
    wrong: int = 0
    wrong_squares: int = 0

    def count(self, earlier: tuple[int, int, int], doubted: bool, wrong: bool) -> None:
        hits, doubts, wrongs = earlier
        self.hits += 1
        if hits < CAP:
            self.capped += 1
            self.capped_squares += 2 * hits + 1
        if doubted:
            self.doubted += 1
            self.doubted_capped += hits < CAP
            self.doubted_squares += 2 * doubts + 1
            if wrong:
                self.wrong += 1
                self.wrong_squares += 2 * wrongs + 1

    @property
    def rate(self) -> float:
        """The doubted share, with or without the cap, whichever is worse.

        The cap stops a storm of right hits from diluting the rest. Going without it stops a
        popular wrong pair from hiding.
        """
        if not self.doubted:
            return 0.0
        return max(self.doubted / self.hits, self.doubted_capped / max(self.capped, 1))

    @property
    def doubted_burst(self) -> float:
        return self.doubted_squares / self.doubted if self.doubted else 1.0

    @property
    def wrong_burst(self) -> float:
        return self.wrong_squares / self.wrong if self.wrong else 1.0

    @property
    def bets(self) -> float:
        """How many independent hits these are worth: fewer if any repeat, the doubted above all."""
        if not self.capped:
            return 0.0
        burst, doubted_burst = self.capped_squares / self.capped, self.doubted_burst
        # Where wrong pairs repeat more than right ones, the clean run before the first of them was
        # worth less than it seemed. That risk has been taken, so the rest of the test takes less.
        caution = min(max(min(doubted_burst, CAP) / burst, 1.0), 2.0)
        return min(self.capped / burst, self.hits / (doubted_burst * caution))


@dataclass(slots=True)
class VariantTally:
    """All that it takes to test one model and prompt version on its own."""

    first_time: datetime
    last_time: datetime
    every: Tally = field(default_factory=Tally)
    semantic: Tally = field(default_factory=Tally)
    sensitivity: float = 1.0

    def count(
        self, hit: Observation, earlier: tuple[int, int, int], doubted: bool, wrong: bool
    ) -> None:
        self.last_time = hit.time
        self.every.count(earlier, doubted, wrong)
        if hit.semantic:
            self.semantic.count(earlier, doubted, wrong)
        if not doubted:
            self.sensitivity = min(self.sensitivity, SENSITIVITY[hit.judge or Judge.LOCAL])
