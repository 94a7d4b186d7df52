"""A lookup on its way through the service, and its reply."""

import time
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from hitproof.core.calls import Call


class Fault(StrEnum):
    """The reasons for a miss that a failure caused, in the service or in the decision."""

    TIMEOUT = "timeout"
    OVERLOADED = "overloaded"
    DATABASE = "database_error"
    INTERNAL = "internal_error"
    MODEL_NOT_READY = "model_not_ready"
    CORRUPT_ENTRY = "corrupt_entry"
    EMBEDDER_CHANGED = "embedder_changed"
    EMBEDDER_FAILED = "embedder_failed"
    READER_FAILED = "reader_failed"
    UNKNOWN_FEATURES = "unknown_features"


@dataclass(slots=True)
class LookupReply:
    """The service's answer to a lookup. A miss gives its reason, and nothing about any entry."""

    reason: str
    response: dict[str, Any] | None = None
    entry: str | None = None
    age_seconds: float | None = None
    similarity: float | None = None
    row_id: int | None = None
    """The row of `lookups` that says that it was served."""

    @property
    def hit(self) -> bool:
        return self.response is not None


@dataclass(slots=True, eq=False)
class Lookup:
    """A gateway's question, with its deadline and its future reply."""

    call: Call
    arrived: float
    """On the clock of `time.monotonic`."""
    seconds_allowed: float
    reply: Future[LookupReply] = field(default_factory=Future)

    @property
    def seconds_left(self) -> float:
        return self.arrived + self.seconds_allowed - time.monotonic()

    def settle(self, reply: LookupReply) -> bool:
        """The worker and the deadline race to call this. Returns whether `reply` won."""
        try:
            self.reply.set_result(reply)
        except InvalidStateError:
            return False
        return True
