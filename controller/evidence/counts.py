"""The evidence of one attempt: counts of bounded size, which know nothing of the budget."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from heapq import nlargest
from typing import Any

from pydantic import TypeAdapter

from hitproof.analyzer.settings.routes import MOST_DISTINCT
from hitproof.analyzer.verdicts import Judge, Verdict
from hitproof.controller.evidence.drift import Series
from hitproof.controller.evidence.observations import Marks, Observation
from hitproof.controller.evidence.tally import Bursts, Tally, VariantTally

MOST_TENANTS = 2000
MOST_VARIANTS = 100
_NO_MARKS = Marks()


@dataclass(slots=True)
class Evidence:
    """Depends on the observations and their order, never on how they were split between calls."""

    every: Series = field(default_factory=Series)
    semantic: Series = field(default_factory=Series)
    missing: int = 0
    agreed_by: dict[Judge, int] = field(default_factory=dict)
    prompts: set[int] = field(default_factory=set)
    entries: set[int] = field(default_factory=set)
    first_time: datetime | None = None
    last_time: datetime | None = None
    """The call time of the last drawn hit that has a verdict."""
    tenants: dict[str, Tally] = field(default_factory=dict)
    tenants_tested: int = 0
    without_tenant: int = 0
    variants: dict[str, VariantTally] = field(default_factory=dict)
    bursts: Bursts = field(default_factory=Bursts)

    @property
    def observed(self) -> timedelta:
        if self.first_time is None or self.last_time is None:
            return timedelta()
        return self.last_time - self.first_time

    def add(self, observations: Iterable[Observation], marks: Marks = _NO_MARKS) -> None:
        """Fold in hits, which must come in the order in which they were drawn.

        A blocked tenant's hit counts only for that tenant. After a promotion, the hit of a variant
        that is not served counts only for that variant, and other hits only in the holdout.
        Hits that cannot be served for lack of a tenant never vouch for those that can.
        """
        for hit in observations:
            if hit.tenant is None:
                if self.tenants and not marks.shared:
                    continue
                self.without_tenant += 1
            elif self.without_tenant and not marks.shared:
                self._clear()
            for_tenant = for_variant = for_route = True
            if marks.blocked_tenants and marks.blocks_tenant(hit):
                for_variant = for_route = False
            elif marks.follows_promotion(hit):
                if not marks.serves_variant(hit):
                    for_tenant = for_route = False
                elif not hit.holdout:
                    continue

            timestamp = hit.time.timestamp()
            doubted = hit.verdict is not Verdict.AGREE
            wrong = doubted and hit.verdict is Verdict.DISAGREE
            pair = (hit.prompt * 0x9E3779B97F4A7C15 + hit.entry) % 1_000_000_000_039
            earlier = self.bursts.join(pair, int(timestamp), doubted, wrong)

            if for_tenant and hit.tenant is not None:
                tenant = self.tenants.get(hit.tenant) or self._admit_tenant(hit.tenant)
                tenant.count(earlier, doubted, wrong)
            if for_variant:
                variant = self.variants.get(hit.variant) or self._admit_variant(hit)
                variant.count(hit, earlier, doubted, wrong)
            if for_route:
                self._note(hit)
                for series in (self.every, self.semantic) if hit.semantic else (self.every,):
                    series.tally.count(earlier, doubted, wrong)
                    if doubted:
                        series.note_doubt(timestamp, earlier[2] + 1 if wrong else 0)

    def to_json(self) -> dict[str, Any]:
        """Plain JSON data, in which the order of keys means nothing."""
        data: dict[str, Any] = _JSON.dump_python(self, mode="json", exclude_defaults=True)
        return data | {"prompts": sorted(self.prompts), "entries": sorted(self.entries)}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Evidence":
        return _JSON.validate_python(data)

    def _clear(self) -> None:
        empty = Evidence()
        for each in fields(self):
            setattr(self, each.name, getattr(empty, each.name))

    def _note(self, hit: Observation) -> None:
        if hit.verdict is None:
            self.missing += 1
            return
        if hit.verdict is Verdict.AGREE:
            judge = hit.judge or Judge.LOCAL
            self.agreed_by[judge] = self.agreed_by.get(judge, 0) + 1
        if self.first_time is None:
            self.first_time = hit.time
        self.last_time = hit.time
        if len(self.prompts) < MOST_DISTINCT:
            self.prompts.add(hit.prompt)
        if len(self.entries) < MOST_DISTINCT:
            self.entries.add(hit.entry)

    def _admit_tenant(self, name: str) -> Tally:
        """When the table is full, the busiest and the most suspect stay. Others start again."""
        if len(self.tenants) >= MOST_TENANTS:
            rows, kept = sorted(self.tenants.items()), MOST_TENANTS // 4
            busiest = nlargest(kept, rows, key=lambda row: row[1].hits)
            suspect = nlargest(kept, rows, key=lambda row: row[1].wrong / (row[1].hits + 20))
            self.tenants = dict(busiest + suspect)
        self.tenants_tested += 1
        return self.tenants.setdefault(name, Tally())

    def _admit_variant(self, hit: Observation) -> VariantTally:
        if len(self.variants) >= MOST_VARIANTS:
            del self.variants[min(self.variants, key=lambda v: (self.variants[v].last_time, v))]
        return self.variants.setdefault(hit.variant, VariantTally(hit.time, hit.time))


_JSON = TypeAdapter(Evidence)
