"""A thread with a connection of its own, which takes whatever lookups wait as one batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from threading import Event, Thread
from time import monotonic

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from hitproof.core.outages import describe, is_database_outage
from hitproof.core.process import log
from hitproof.core.routes import Route
from hitproof.service.handler import LookupHandler
from hitproof.service.large_scopes import LargeScopes
from hitproof.service.lookup import Fault, Lookup, LookupReply
from hitproof.service.lookup_queue import LookupQueue
from hitproof.service.model_warmup import RequiredModels, required_models

_IDLE_SECONDS = 0.2
# Planning a lookup's statements takes longer than running them.
_PLAN_ONCE = "SET plan_cache_mode = force_generic_plan"


class BatchWorker:
    """A thread that answers the waiting lookups in batches, on a connection of its own.

    `routes` gives the routes whose lookups may come here, and whose models are loaded. Between
    batches, it copies scopes into memory a step at a time. Another thread would slow every lookup,
    which gives up the GIL dozens of times.
    """

    def __init__(
        self,
        engine: Engine,
        handler: LookupHandler,
        routes: Callable[[], Iterable[Route]],
        large_scopes: LargeScopes,
    ) -> None:
        self._engine, self._handler, self._routes = engine, handler, routes
        self._large_scopes = large_scopes
        self._copying: Iterator[None] | None = None
        self._connection: Connection | None = None
        self._warmed_up: set[RequiredModels] = set()
        self._waiting = LookupQueue()
        self._wake, self._stop = Event(), Event()
        self._thread = Thread(target=self._work, name="lookups", daemon=True)
        self.open = 0
        """Counted by the event loop."""

    def start(self) -> None:
        """Returns once the connection, statements and busy scopes are warmed up."""
        self._attempt([], self._keep_warm)
        self._attempt([], lambda connection: self._handler.preload(connection, self._routes()))
        while self._copy_a_step():
            pass
        self._thread.start()

    def stop(self, seconds: float) -> None:
        self._stop.set()
        self._wake.set()
        self._thread.join(seconds)

    def put(self, lookup: Lookup) -> None:
        self._waiting.put(lookup)
        self._wake.set()

    def retract(self, row_id: int) -> None:
        self._handler.undelivered.append(row_id)
        self._wake.set()

    def _work(self) -> None:
        warmed_at = monotonic()
        while not self._stop.is_set():
            if not (self._copy_a_step() or self._waiting):
                self._wake.wait(_IDLE_SECONDS)
            self._wake.clear()
            if batch := self._waiting.take():
                start = monotonic()
                self._answer(batch)
                self._waiting.learn(len(batch), monotonic() - start)
            if self._handler.undelivered:
                self._attempt([], self._handler.correct)
            if monotonic() - warmed_at >= _IDLE_SECONDS:
                self._attempt([], self._keep_warm)
                warmed_at = monotonic()
        self._disconnect()

    def _copy_a_step(self) -> bool:
        """Whether there may be more to do at once."""
        if self._copying is None:
            if self._connection is None or not self._handler.recall.has_work:
                return False
            self._copying = self._handler.recall.catch_up(self._engine)
        try:
            next(self._copying)
        except Exception as error:
            self._copying = None
            if not (isinstance(error, StopIteration) or is_database_outage(error)):
                log_failure(error)
        return self._copying is not None

    def _answer(self, batch: Sequence[Lookup]) -> None:
        if self._attempt(batch, lambda connection: self._handler.answer(connection, batch)):
            return
        # One lookup that breaks the code must not fail the others of its batch.
        for lookup in [each for each in batch if not each.reply.done()]:
            if len(batch) > 1:
                self._answer([lookup])
            lookup.settle(LookupReply(Fault.INTERNAL))

    def _attempt(self, batch: Sequence[Lookup], work: Callable[[Connection], None]) -> bool:
        try:
            if self._connection is None:
                self._connection = self._engine.connect()
                self._connection.detach()  # It is never given back, and the pool is small.
                with self._connection.begin():
                    self._connection.exec_driver_sql(_PLAN_ONCE)
            work(self._connection)
        except Exception as error:
            if not is_database_outage(error):
                log_failure(error)
                return False
            # Not logged here: `RouteSnapshot` logs a lost connection once, not once a batch.
            for lookup in batch:
                lookup.settle(LookupReply(Fault.DATABASE))
            self._disconnect()
            return False
        return True

    def _keep_warm(self, connection: Connection) -> None:
        """Also finds out that the connection broke, before a lookup does."""
        with connection.begin():
            connection.exec_driver_sql("SELECT")
            self._handler.recall.prepare(connection, self._large_scopes.of(self._routes()))
        for route in self._routes():
            if (models := required_models(route.policy.settings)) not in self._warmed_up:
                self._warmed_up.add(models)
                self._handler.warm_up(connection, route)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        self._warmed_up.clear()
        if connection is not None:
            with suppress(DBAPIError):
                connection.close()


def log_failure(error: Exception) -> None:
    log.error("service: %s", describe(error))
