"""Threads with connections of their own, which take whatever lookups wait as one batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from threading import Event, Lock, Thread
from time import monotonic, thread_time

from sqlalchemy import Connection, Engine

from hitproof.analyzer.cache.decider import Decider
from hitproof.analyzer.cache.decision import Query
from hitproof.analyzer.cache.loaded_models import Models
from hitproof.analyzer.cache.search.recall import Recall
from hitproof.core.outages import is_database_outage
from hitproof.core.routes import Route
from hitproof.core.settings import Settings
from hitproof.service.handler import LookupHandler
from hitproof.service.large_scopes import LargeScopes
from hitproof.service.lookup import Fault, Lookup, LookupReply
from hitproof.service.lookup_queue import LookupQueue
from hitproof.service.model_warmup import WarmModels, required_models
from hitproof.service.worker_session import WorkerSession, log_failure

_IDLE_SECONDS = 0.2


class BatchWorker:
    """Answers the waiting lookups in batches. Of its two threads, one decides while one embeds.

    `routes` gives the routes whose lookups may come here, and whose models are loaded. Between
    batches, it copies scopes into memory a step at a time. A thread that only copied would slow
    every lookup, which gives up the GIL dozens of times.
    """

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        models: WarmModels,
        routes: Callable[[], Iterable[Route]],
        large_scopes: LargeScopes,
    ) -> None:
        self._engine, self._routes, self._large_scopes = engine, routes, large_scopes
        self._lock = _FairLock()
        """Held for all work but embedding, since the handler is not thread-safe."""
        decider = Decider(_UnlockedModels(engine, settings, self._lock), Recall(deadlines=True))
        self._handler = LookupHandler(decider, models)
        self._copying: Iterator[None] | None = None
        self._waiting, self._stop = LookupQueue(), Event()
        self._sessions = [WorkerSession(engine), WorkerSession(engine)]
        self._threads = [
            Thread(target=self._work, args=[each], name="lookups", daemon=True)
            for each in self._sessions
        ]
        self.open = 0
        """Counted by the event loop."""

    def start(self) -> None:
        """Returns once the connections, statements and busy scopes are warmed up."""
        first = self._sessions[0]
        with self._lock:
            for session in self._sessions:
                self._keep_warm(session)
            first.attempt([], lambda connection: self._handler.preload(connection, self._routes()))
            while self._copy_a_step(first):
                pass
        for thread in self._threads:
            thread.start()

    def stop(self, seconds: float) -> None:
        until = monotonic() + seconds
        self._stop.set()
        for session, thread in zip(self._sessions, self._threads, strict=True):
            session.wake.set()
            thread.join(until - monotonic())

    def put(self, lookup: Lookup) -> None:
        self._waiting.put(lookup)
        self._wake_one()

    def retract(self, row_id: int) -> None:
        self._handler.undelivered.append(row_id)
        self._wake_one()

    def _wake_one(self) -> None:
        """The first if it is free, whose memory is still in the processor's cache."""
        next((each for each in self._sessions if each.is_idle), self._sessions[0]).wake.set()

    def _work(self, session: WorkerSession) -> None:
        while not self._stop.is_set():
            with self._lock:
                self._do_what_is_due(session)
                is_copying = session is self._sessions[0] and self._copy_a_step(session)
            session.is_idle = True
            if not (is_copying or self._waiting):
                session.wake.wait(_IDLE_SECONDS)
            session.is_idle = False
            session.wake.clear()
        if self._handler.undelivered:
            with self._lock:
                session.attempt([], self._handler.correct)
        session.disconnect()

    def _do_what_is_due(self, session: WorkerSession) -> None:
        if batch := self._waiting.take():
            start, cpu_start = monotonic(), thread_time()
            self._answer(session, batch)
            self._waiting.learn(batch, monotonic() - start, thread_time() - cpu_start)
        if self._handler.undelivered:
            session.attempt([], self._handler.correct)
        if monotonic() - session.warmed_at >= _IDLE_SECONDS:
            self._keep_warm(session)

    def _copy_a_step(self, session: WorkerSession) -> bool:
        """Whether there may be more to do at once."""
        if self._copying is None:
            if session.connection is None or not self._handler.recall.has_work:
                return False
            self._copying = self._handler.recall.catch_up(self._engine)
        try:
            next(self._copying)
        except Exception as error:
            self._copying = None
            if not (isinstance(error, StopIteration) or is_database_outage(error)):
                log_failure(error)
        return self._copying is not None

    def _answer(self, session: WorkerSession, batch: Sequence[Lookup]) -> None:
        if session.attempt(batch, lambda connection: self._handler.answer(connection, batch)):
            return
        # One lookup that breaks the code must not fail the others of its batch.
        for lookup in [each for each in batch if not each.reply.done()]:
            if len(batch) > 1:
                self._answer(session, [lookup])
            lookup.settle(LookupReply(Fault.INTERNAL))

    def _keep_warm(self, session: WorkerSession) -> None:
        """Also finds out that the connection broke, before a lookup does."""

        def warm(connection: Connection) -> None:
            with connection.begin():
                connection.exec_driver_sql("SELECT")
                if session is self._sessions[0]:
                    self._handler.recall.prepare(connection, self._large_scopes.of(self._routes()))
            for route in self._routes():
                if (models := required_models(route.policy.settings)) not in session.warmed_up:
                    session.warmed_up.add(models)
                    self._handler.warm_up(connection, route)

        session.attempt([], warm)
        session.warmed_at = monotonic()


class _FairLock:
    """Goes to the thread that waits. A plain lock would be taken again by the one that copies."""

    def __init__(self) -> None:
        self._next, self._held = Lock(), Lock()

    def acquire(self) -> None:
        with self._next:
            self._held.acquire()

    def release(self) -> None:
        self._held.release()

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()


class _UnlockedModels(Models):
    """Gives up the caller's lock while it embeds, which needs neither the handler nor the GIL."""

    def __init__(self, engine: Engine, settings: Settings, lock: _FairLock) -> None:
        super().__init__(engine, settings, for_lookups=True)
        self._lock = lock

    def embed(self, queries: Sequence[Query]) -> dict[Query, str]:
        if not queries:
            return {}
        self._lock.release()
        try:
            return super().embed(queries)
        finally:
            self._lock.acquire()
