"""The lookup service, without its HTTP: deadlines, workers and the work between lookups."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from threading import Event, Thread

from sqlalchemy import URL, Engine

from hitproof.analyzer.models.onnx.network import thread_count
from hitproof.core import metrics
from hitproof.core.calls import Call
from hitproof.core.database.system_state import SERVICE_FALLBACK, add_to_state
from hitproof.core.database.texts import check_keys
from hitproof.core.outages import is_database_outage
from hitproof.core.routes import Route
from hitproof.core.settings import Settings
from hitproof.service.batch_worker import BatchWorker
from hitproof.service.large_scopes import LargeScopes
from hitproof.service.lookup import Fault, Lookup, LookupReply
from hitproof.service.lookup_queue import MOST_OPEN
from hitproof.service.model_warmup import WarmModels
from hitproof.service.route_snapshot import RouteSnapshot
from hitproof.service.worker_session import log_failure

_TASK_SECONDS = 0.2
_STOP_SECONDS = 2
# The rest of the deadline is for writing the reply.
_SHARE_FOR_DECIDING = 0.9
# Without these, a server that vanished from the network would hold a worker for a quarter hour.
_KEEPALIVES = {"keepalives_idle": "2", "keepalives_interval": "1", "tcp_user_timeout": "5000"}


def with_keepalives(url: URL) -> URL:
    return url.update_query_dict({k: v for k, v in _KEEPALIVES.items() if k not in url.query})


class Service:
    """Hands each lookup to a worker, and replies within its deadline.

    Routes with a reader or an embedder on an endpoint are slow, and have a worker each. All the
    others share one.
    """

    def __init__(self, engine: Engine, settings: Settings) -> None:
        """Returns once every live route's models are loaded. Call `stop` afterwards."""
        check_keys(engine)
        settings = _for_lookups(settings)
        self._engine, self._settings = engine, settings
        self._models, self._fallbacks = WarmModels(settings), _FallbackCounter(engine)
        self._workers: dict[str | None, BatchWorker] = {}
        self._stop = Event()
        self.snapshot = RouteSnapshot(engine)
        self.snapshot.refresh()
        if not self.snapshot.live():  # A new installation's first route will need these.
            self._models.load([settings.defaults, *settings.routes.values()])
        self._large_scopes = LargeScopes(engine)
        self._large_scopes.refresh()
        self._prepare()
        self.snapshot.refresh()
        tasks = (
            self.snapshot.refresh,
            self._prepare,
            self._fallbacks.save,
            self._large_scopes.refresh,
        )
        self._tasks = [Thread(target=self._repeat, args=[task], daemon=True) for task in tasks]
        for thread in self._tasks:
            thread.start()

    def stop(self) -> None:
        """Does not wait long for a database that hangs."""
        until = time.monotonic() + _STOP_SECONDS
        self._stop.set()
        for worker in list(self._workers.values()):
            worker.stop(until - time.monotonic())
        for thread in self._tasks:
            thread.join(until - time.monotonic())

    async def look_up(self, call: Call, arrived: float) -> LookupReply:
        """Replies within the deadline, counted from `arrived`, whatever goes wrong."""
        route = self.snapshot.routes.get(call.route)
        own_worker, limits = _worker_name(route, self._settings), self._settings.service
        deadline = limits.reader_deadline if own_worker else limits.deadline
        lookup = Lookup(call, arrived, deadline.total_seconds() * _SHARE_FOR_DECIDING)
        worker = self._workers.get(own_worker) or self._workers[None]
        reply = (
            await _wait(worker, lookup)
            if worker.open < MOST_OPEN
            else LookupReply(Fault.OVERLOADED)
        )
        self._fallbacks.count(reply.reason)
        # Callers choose names, and each label costs memory.
        metrics.LOOKUPS.labels(call.route if route else "", reply.reason).inc()
        metrics.LOOKUP_SECONDS.observe(time.monotonic() - arrived)
        return reply

    def retract(self, reply: LookupReply) -> None:
        """For a hit whose caller had stopped waiting."""
        if reply.row_id is not None:
            self._workers[None].retract(reply.row_id)

    def _prepare(self) -> None:
        routes = self.snapshot.live()
        self._models.load(route.policy.settings for route in routes)
        names = {None, *(_worker_name(route, self._settings) for route in routes)}
        for name in names - self._workers.keys():
            self._workers[name] = self._start_worker(name)

    def _start_worker(self, name: str | None) -> BatchWorker:
        def routes() -> list[Route]:
            own = (
                route
                for route in self.snapshot.live()
                if _worker_name(route, self._settings) == name
            )
            return [route for route in own if self._models.has(route.policy.settings)]

        worker = BatchWorker(self._engine, self._settings, self._models, routes, self._large_scopes)
        worker.start()
        return worker

    def _repeat(self, task: Callable[[], None]) -> None:
        stopping = False
        while not stopping:
            stopping = self._stop.wait(_TASK_SECONDS)
            try:
                task()
            except Exception as error:
                log_failure(error)


class _FallbackCounter:
    """Counts the misses that failures caused, and adds them to the database when it can.

    One thread counts and another saves. Each writes only to its own counter, so no lock is needed.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._seen = Counter[str](dict.fromkeys(Fault, 0))
        self._saved = Counter[str]()

    def count(self, reason: str) -> None:
        if reason in self._seen:
            self._seen[reason] += 1

    def save(self) -> None:
        """What an outage keeps from being saved is kept for the next time."""
        if not (unsaved := self._seen - self._saved):
            return
        try:
            with self._engine.begin() as connection:
                for reason, count in sorted(unsaved.items()):
                    add_to_state(connection, SERVICE_FALLBACK + reason, count)
            self._saved += unsaved
        except Exception as error:
            if not is_database_outage(error):
                raise


def _worker_name(route: Route | None, settings: Settings) -> str | None:
    """None stands for the worker that the quick routes share."""
    if route is None or not route.live:
        return None
    policy = route.policy.settings
    is_remote = policy.gate != "exact" and policy.embedder in settings.embedders
    return route.name if policy.reader or is_remote else None


def _for_lookups(settings: Settings) -> Settings:
    # A vector that comes after the deadline is of no use, and holds up later lookups.
    limits = {"retries": 0, "timeout": settings.service.reader_deadline}
    embedders = {name: each.model_copy(update=limits) for name, each in settings.embedders.items()}
    # A worker's two threads share the cores.
    threads = max(thread_count(settings.runtime) // 2, 1)
    runtime = settings.runtime.model_copy(update={"threads": threads})
    return settings.model_copy(update={"embedders": embedders, "runtime": runtime})


async def _wait(worker: BatchWorker, lookup: Lookup) -> LookupReply:
    left = lookup.seconds_left
    if left <= 0:  # Reading it took that long, and deciding it would make others late too.
        return LookupReply(Fault.TIMEOUT)
    timer = asyncio.get_running_loop().call_later(left, lookup.settle, LookupReply(Fault.TIMEOUT))
    reply = asyncio.wrap_future(lookup.reply)
    worker.open += 1
    worker.put(lookup)
    try:
        return await reply
    finally:
        worker.open -= 1
        timer.cancel()
