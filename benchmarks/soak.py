"""Weeks of live traffic with retention running: the size of each table, and of the process.

One process consumes, judges, controls and sweeps. The database's clock follows the calls.
"""

import argparse
import random
import re
from collections.abc import Iterator
from datetime import timedelta
from itertools import cycle
from pathlib import Path

from benchmarks.exam import databases
from benchmarks.workloads import texts_of
from hitproof.analyzer.retention import sweep
from hitproof.controller.rollout.controller import RolloutController
from tests.shadow import Shadow
from tests.traffic import START, record

# Retention is a quarter of the soak, so that most of it runs on full tables.
SETTINGS = """
[defaults]
example_retention = "7d"
lease = "1h"

[routes.faq]
gate = "exact"

[retention]
decisions = "7d"
audits = "7d"
"""
CLOCK = """
    CREATE SCHEMA clock;
    CREATE TABLE clock.reading AS SELECT timestamptz '{start}' AS time;
    CREATE FUNCTION clock.now() RETURNS timestamptz STABLE RETURN (SELECT time FROM clock.reading);
    CREATE FUNCTION clock.clock_timestamp() RETURNS timestamptz STABLE RETURN clock.now();
    ALTER DATABASE replayed SET search_path = public, clock, pg_catalog
"""
_SIZES = "SELECT relname, pg_total_relation_size(relid) / 2.0 ^ 20 FROM pg_stat_user_tables"
_SHOWN = ("calls", "hourly_counts", "decisions", "entries", "texts", "judgments")
_TICK, _TICKS_A_DAY = timedelta(minutes=30), 48
_TENANTS_A_DAY = 50


def ticks(days: int, calls_a_day: int) -> Iterator[list[dict]]:
    """A route each for prompts that never recur, ones that do, and tenants that come and go."""
    rng, size = random.Random(0), calls_a_day // _TICKS_A_DAY
    texts = texts_of("banking")
    routes = cycle(("intent", "intent", "faq", "tenants"))
    for tick in range(days * _TICKS_A_DAY):
        calls = []
        for n in range(size):
            route, tenant = next(routes), 0
            prompt, answer = rng.choice(texts[:200] if route == "faq" else texts)
            if route == "intent":
                prompt += " " + "".join(rng.choices("!?.", k=6))
            elif route == "tenants":
                tenant = tick * _TENANTS_A_DAY // _TICKS_A_DAY + rng.randrange(_TENANTS_A_DAY)
            time = START + (tick + n / size) * _TICK
            calls.append(record(prompt, answer, at=time, route=route, tenant=f"t{tenant}"))
        yield calls


def resident_mib() -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def report(shadow: Shadow, day: int) -> None:
    sizes = dict(shadow.sql(_SIZES))
    shown = [sizes.pop(name) for name in _SHOWN]
    figures = "".join(f"{each:14.1f}" for each in (*shown, sum(sizes.values()), resident_mib()))
    stages = " ".join(stage for (stage,) in shadow.sql("SELECT stage FROM routes ORDER BY name"))
    print(f"{day:3}{figures}  {stages}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--calls", type=int, default=6000, help="a day")
    options = parser.parse_args()
    print("day" + "".join(f"{name:>14}" for name in (*_SHOWN, "other tables", "process")), "(MiB)")
    with databases() as new_database:
        shadow = Shadow(new_database(CLOCK.format(start=START)), SETTINGS)
        controller = RolloutController(shadow.engine, shadow.settings, apply_settings=True)
        for tick, calls in enumerate(ticks(options.days, options.calls), 1):
            shadow.sql(f"UPDATE clock.reading SET time = '{START + tick * _TICK}'")
            shadow.live.process(shadow.placed(calls))
            shadow.verifier.drain()
            controller.run()
            sweep(shadow.engine, shadow.settings.retention)
            if tick % _TICKS_A_DAY == 0:
                # Autovacuum goes by the real clock, on which a day takes seconds.
                with shadow.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as own:
                    own.exec_driver_sql("VACUUM ANALYZE")
                report(shadow, tick // _TICKS_A_DAY)
        shadow.engine.dispose()


if __name__ == "__main__":
    main()
