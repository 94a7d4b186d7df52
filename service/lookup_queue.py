"""Which of the waiting lookups to decide next, so that no work goes to one that will be late."""

from collections import deque
from collections.abc import Sequence

from hitproof.service.lookup import Fault, Lookup, LookupReply

MOST_OPEN = 256

_LARGEST_BATCH = 32
_WEIGHT_OF_THE_LAST = 0.3
# A batch often takes this much more work than expected.
_MARGIN = 1.4


class LookupQueue:
    """Any thread may put, while one at a time takes.

    Under overload the oldest lookup has too little time left to share a batch, and small batches
    are slow. So the newest go first.
    """

    def __init__(self) -> None:
        # While the database hangs, lookups that have long been answered fall off the end.
        self._waiting: deque[Lookup] = deque(maxlen=MOST_OPEN)
        self._work_each = 0.0
        self._wait = 0.0
        """For Postgres or an endpoint, which takes a large batch hardly longer than a small one."""

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def put(self, lookup: Lookup) -> None:
        self._waiting.append(lookup)

    def take(self) -> list[Lookup]:
        """As many as can be decided in time. Those that cannot outlast that batch are shed."""
        waiting, batch = self._waiting, list[Lookup]()
        while waiting and len(batch) < _LARGEST_BATCH:
            if batch and waiting[-1].seconds_left < self._expected(_MARGIN * (len(batch) + 1)):
                break
            if not (lookup := waiting.pop()).reply.done():
                batch.append(lookup)
        while waiting and waiting[0].seconds_left < self._expected(len(batch) + 1):
            waiting.popleft().settle(LookupReply(Fault.OVERLOADED))
        return batch

    def learn(self, batch: Sequence[Lookup], seconds: float, cpu_seconds: float) -> None:
        """How long a batch took. A database that hung says nothing of the next one."""
        wait = min(seconds - cpu_seconds, batch[0].seconds_allowed)
        self._wait += _WEIGHT_OF_THE_LAST * (wait - self._wait)
        self._work_each += _WEIGHT_OF_THE_LAST * (cpu_seconds / len(batch) - self._work_each)

    def _expected(self, lookups: float) -> float:
        return self._wait + lookups * self._work_each
