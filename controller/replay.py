"""Runs a sorted log through the pipeline, the verifier and the controller, in the log's time."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import groupby, islice
from time import monotonic
from typing import TypeVar

from sqlalchemy import Engine

from hitproof.analyzer.formats.records import DeadLetter
from hitproof.analyzer.pipeline.batches import Pipeline, Placed
from hitproof.analyzer.retention import sweep
from hitproof.analyzer.verifier.worker import Verifier
from hitproof.controller.rollout.controller import RolloutController
from hitproof.core.settings import Settings

TICK = timedelta(minutes=15)
BATCH_SIZE = 256

# Far enough for the embedder to stay busy while a gate is fitted.
_CHUNK, _CHUNKS_AHEAD = 512, 6
_LEAP = timedelta(days=7)
# A run of the controller costs as much as deciding ten calls, and while a route learns its gate
# there is no lease to renew and no evidence to count.
_CALLS_WORTH_A_RUN, _LONGEST_WAIT = 24, timedelta(hours=6)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_T = TypeVar("_T")


@dataclass(slots=True)
class ReplayResult:
    """The counts of a finished replay."""

    outcomes: Counter[str] = field(default_factory=Counter)
    duplicates: int = 0
    reused_ids: list[DeadLetter] = field(default_factory=list)
    verifier_failure: str | None = None
    """Why some hits still lack a verdict."""


def replay(
    engine: Engine,
    settings: Settings,
    calls: Iterable[Placed],
    routes: dict[str, datetime],
    *,
    apply_settings: bool = True,
    batch_size: int = BATCH_SIZE,
    on_progress: Callable[[int], object] = lambda count: None,
) -> ReplayResult:
    """`calls` come by time and id, and `routes` gives a time at or before each route's first one.

    Raises RefusedError, before anything is written, if a route has live traffic.
    """
    pipeline = Pipeline(engine, settings, live=False)
    verifier = Verifier(engine, settings)
    control = RolloutController(engine, settings, apply_settings=apply_settings, actor="replay")
    pipeline.register(routes)
    controlling = _Controlling(control, routes)
    sweep(engine, settings.retention)

    judge = _Judging(verifier)
    result, last_tick = ReplayResult(), None
    for tick, of_tick in groupby(
        _with_look_ahead(pipeline, calls), lambda placed: _tick_after(placed[0].time)
    ):
        active: Counter[str] = Counter()
        for batch in _batches(of_tick, batch_size):
            done = pipeline.process(batch)
            for (route, outcome, _), count in done.outcomes.items():
                result.outcomes[outcome] += count
                active[route] += count
            result.duplicates += done.duplicates
            result.reused_ids += done.dead_letters
            on_progress(len(batch))
        if active:
            judge()
            # The clock follows a leap only once more calls do, so one wrong date ages nothing.
            if last_tick is None or tick - last_tick < _LEAP:
                controlling.tick(tick, active)
            last_tick = tick
    # For what an interrupted replay, or a judge that was down, left in the queue.
    verifier.drain()
    controlling.catch_up()
    control.run(routes)
    result.verifier_failure = verifier.failure
    return result


@dataclass(slots=True)
class _Waiting:
    """The calls of a learning route that the controller has not seen yet."""

    first_tick: datetime
    last_tick: datetime
    calls: int = 0


class _Controlling:
    """Runs the controller for each route that had calls, but seldom for a quiet one that learns."""

    def __init__(self, control: RolloutController, routes: Collection[str]) -> None:
        self._control = control
        self._learning = {each.route: each.learning for each in control.run(routes)}
        self._waiting: dict[str, _Waiting] = {}

    def tick(self, tick: datetime, calls: Counter[str]) -> None:
        due = []
        for route, count in calls.items():
            waiting = self._waiting.setdefault(route, _Waiting(tick, tick))
            waiting.last_tick, waiting.calls = tick, waiting.calls + count
            if (
                not self._learning[route]
                or waiting.calls >= _CALLS_WORTH_A_RUN
                or tick - waiting.first_tick >= _LONGEST_WAIT
            ):
                due.append(route)
        if due:
            self._run(due, tick)

    def catch_up(self) -> None:
        for route, waiting in list(self._waiting.items()):
            self._run([route], waiting.last_tick)

    def _run(self, routes: Collection[str], tick: datetime) -> None:
        for result in self._control.run(routes, log_time=tick):
            self._learning[result.route] = result.learning
            del self._waiting[result.route]


class _Judging:
    """Drains the queue, but spends only a tenth of the time on a judge that keeps failing."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier, self._next_try = verifier, 0.0

    def __call__(self) -> None:
        if (start := monotonic()) < self._next_try:
            return
        self._verifier.drain()
        if self._verifier.failure:
            self._next_try = start + 10 * (monotonic() - start)


def _tick_after(time: datetime) -> datetime:
    return time - (time - _EPOCH) % TICK + TICK


def _with_look_ahead(pipeline: Pipeline, calls: Iterable[Placed]) -> Iterator[Placed]:
    """The same calls, each already embedded by another thread while earlier ones were decided."""
    with ThreadPoolExecutor(1) as thread:
        chunks = _batches(iter(calls), _CHUNK)
        ahead: deque[tuple[list[Placed], Future[None]]] = deque()
        try:
            while True:
                for chunk in islice(chunks, _CHUNKS_AHEAD - len(ahead)):
                    embedded = thread.submit(pipeline.look_ahead, [call for call, _ in chunk])
                    ahead.append((chunk, embedded))
                if not ahead:
                    return
                chunk, embedded = ahead.popleft()
                embedded.result()
                yield from chunk
        finally:
            thread.shutdown(cancel_futures=True)


def _batches(items: Iterator[_T], size: int) -> Iterator[list[_T]]:
    while batch := list(islice(items, size)):
        yield batch
