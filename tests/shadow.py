"""The pipeline in this process, for tests that need no command line."""

import json

from sqlalchemy import NullPool

from hitproof.analyzer.formats.decoder import Decoder
from hitproof.analyzer.formats.records import SourcePosition
from hitproof.analyzer.pipeline.batches import Pipeline
from hitproof.analyzer.verifier.worker import Verifier
from hitproof.controller.replay import replay
from hitproof.controller.reports import history
from hitproof.controller.reports.status import route_status
from hitproof.controller.rollout.controller import RolloutController
from hitproof.core.database.engine import connect
from hitproof.core.database.runs import Runs
from hitproof.core.settings import parse_settings


def connect_to_latest_run(url):
    live = connect(url, poolclass=NullPool)
    return connect(url, schema=Runs(live).all()[0].schema, live=live, poolclass=NullPool)


class Shadow:
    def __init__(self, engine, settings=""):
        self.engine = engine
        self.configure(settings)

    def configure(self, settings):
        """As after a restart with another settings file."""
        self.settings = parse_settings(settings)
        self.live = Pipeline(self.engine, self.settings, live=True)
        self.verifier = Verifier(self.engine, self.settings)

    def placed(self, records):
        decoder, places = (
            Decoder(self.settings),
            (SourcePosition("test", n) for n in range(len(records))),
        )
        return [
            (decoder.decode(json.dumps(record).encode(), place)[0], place)
            for record, place in zip(records, places, strict=True)
        ]

    def replay(self, records, **options):
        """Gives each record's decision."""
        calls = sorted(self.placed(records), key=lambda placed: (placed[0].time, placed[0].id))
        routes = {call.route: calls[0][0].time for call, _ in calls}
        self.result = replay(self.engine, self.settings, calls, routes, **options)
        return self.decisions(records)

    def consume(self, records):
        """One live batch, with no verdicts yet. Gives each record's decision."""
        self.result = self.live.process(self.placed(records))
        return self.decisions(records)

    def control(self, **options):
        self.verifier.drain()
        return RolloutController(self.engine, self.settings, apply_settings=True).run(**options)

    def decisions(self, records):
        with self.engine.connect() as connection:
            found = {
                row["id"]: row for row in history.decisions(connection, history.DecisionFilter())
            }
        return [found.get(record["id"]) for record in records]

    def status(self, route="support"):
        with self.engine.connect() as connection:
            return route_status(connection, route)

    def history(self, route="support"):
        with self.engine.connect() as connection:
            return history.route_history(connection, route)

    def sql(self, statement):
        with self.engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None
