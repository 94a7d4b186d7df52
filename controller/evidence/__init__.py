"""Pure statistics: verdicts are folded into counts, and counts are held against a budget."""

from hitproof.controller.evidence.assessment import (
    Assessment,
    Standing,
    TenantRate,
    assess,
)
from hitproof.controller.evidence.counts import Evidence
from hitproof.controller.evidence.observations import Marks, Observation, count_ready

__all__ = [
    "Assessment",
    "Evidence",
    "Marks",
    "Observation",
    "Standing",
    "TenantRate",
    "assess",
    "count_ready",
]
