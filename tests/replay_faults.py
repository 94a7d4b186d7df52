"""Replays that are killed and run again, for tests and benchmarks."""

import random
import time

from sqlalchemy import NullPool, text

from hitproof.core.database.engine import connect
from hitproof.core.database.runs import Runs
from tests.command import eventually
from tests.faults import check_counts, check_rules
from tests.integration.test_learning import LENIENT, traffic
from tests.traffic import lines

# The log lasts many TTLs, so its gate is steered by examples, and they are pruned.
_SETTINGS = LENIENT + "ttl = '2h'\n"


class ReplayDrill:
    """Replays one log into one run after another."""

    def __init__(self, hitproof, live, calls, seed=0):
        self._hitproof, self._live, self._random = hitproof, live, random.Random(seed)
        self._records = traffic(calls, every=60)
        (hitproof.folder / "drill.jsonl").write_text(lines(self._records))
        (hitproof.folder / "drill.toml").write_text(_SETTINGS)
        self.finished = 0

    def kill_one(self):
        """With SIGKILL, once it has got further. A replay that ends first is checked instead."""
        before, victim = self._counted(), self._hitproof.start(*self._command())
        eventually(lambda: self._counted() > before or victim.poll() is not None)
        time.sleep(self._random.uniform(0, 1))
        if victim.poll() is None:
            victim.kill()
            victim.wait()
        else:
            self.finish()
            self.kill_one()

    def finish(self):
        """Asserts that the run ends with each call counted once, and its route promoted."""
        self._hitproof(*self._command())
        engine = self._engine()
        check_counts(engine, {each["id"] for each in self._records})
        check_rules(engine)
        with engine.connect() as connection:
            assert connection.scalar(text("SELECT stage FROM routes")) == "serving"
            assert connection.scalar(text("SELECT count(*) FROM entries WHERE NOT has_answer"))
        self.finished += 1

    def _command(self):
        return "replay", "drill.jsonl", "--config", "drill.toml", "--run", f"drill-{self.finished}"

    def _engine(self):
        for run in Runs(self._live).all():
            if run.name == self._command()[-1]:
                url = self._live.url
                return connect(url, schema=run.schema, live=self._live, poolclass=NullPool)
        return None

    def _counted(self):
        if (engine := self._engine()) is None:
            return 0
        with engine.connect() as connection:
            return connection.scalar(text("SELECT count(*) FROM calls"))
