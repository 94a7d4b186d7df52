"""A lookup thread's own connection, and what becomes of its batch when the work on it fails."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Event

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from hitproof.core.outages import describe, is_database_outage
from hitproof.core.process import log
from hitproof.service.lookup import Fault, Lookup, LookupReply
from hitproof.service.model_warmup import RequiredModels

# Planning a lookup's statements takes longer than running them.
_PLAN_ONCE = "SET plan_cache_mode = force_generic_plan"


class WorkerSession:
    """One thread's connection, which is opened again when it breaks."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.connection: Connection | None = None
        self.warmed_up: set[RequiredModels] = set()
        self.warmed_at = 0.0
        self.wake, self.is_idle = Event(), False

    def attempt(self, batch: Sequence[Lookup], work: Callable[[Connection], None]) -> bool:
        try:
            if self.connection is None:
                self.connection = self._engine.connect()
                self.connection.detach()  # It is never given back, and the pool is small.
                with self.connection.begin():
                    self.connection.exec_driver_sql(_PLAN_ONCE)
            work(self.connection)
        except Exception as error:
            if not is_database_outage(error):
                log_failure(error)
                return False
            # Not logged here: `RouteSnapshot` logs a lost connection once, not once a batch.
            for lookup in batch:
                lookup.settle(LookupReply(Fault.DATABASE))
            self.disconnect()
            return False
        return True

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        self.warmed_up.clear()
        if connection is not None:
            with suppress(DBAPIError):
                connection.close()


def log_failure(error: Exception) -> None:
    log.error("service: %s", describe(error))
