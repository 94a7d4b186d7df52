"""Real processes are broken in the middle of their work. Every call still counts once."""

import json
import signal
import time

import pytest
from sqlalchemy import text

from hitproof.core.database.embedded_server import EmbeddedServer
from hitproof.core.database.engine import connect
from tests.broker import Broker
from tests.command import PATIENCE_SECONDS, Command, eventually
from tests.faults import Drill
from tests.replay_faults import ReplayDrill


@pytest.fixture
def broker():
    with Broker() as broker:
        yield broker


@pytest.fixture
def drill(hitproof, broker, engine):
    return Drill(hitproof, broker, engine, max_poll_interval="3s")


def assignments(consumer):
    return [line for line in consumer.log.read_text().splitlines() if " reading " in line]


def test_killing_the_consumer_verifier_and_controller_loses_and_doubles_nothing(drill):
    drill.start("consumer", "verifier", "controller")
    for role in ("consumer", "controller", "verifier", "consumer"):
        drill.kill_one(role)
    drill.check_verdicts_and_stages()


def test_a_killed_replay_goes_on_and_counts_each_call_once(hitproof, engine):
    drill = ReplayDrill(hitproof, engine, calls=1200)
    for _ in range(2):
        drill.kill_one()
    drill.finish()


def test_consumers_that_join_and_leave_in_the_middle_of_a_batch_share_the_work(drill):
    first = drill.start("consumer")
    drill.send_and_catch_in_the_act()
    with drill.engine.begin() as connection:
        connection.execute(text("LOCK TABLE total_counts"))
        drill.send(3000)
        second = drill.start("consumer")
        eventually(lambda: assignments(second))
    drill.send_and_catch_in_the_act()
    first.terminate()
    assert first.wait(PATIENCE_SECONDS) == 0
    drill.send(1000)
    drill.check_calls()
    second.terminate()
    assert second.wait(PATIENCE_SECONDS) == 0
    for consumer in (first, second):
        assert "Consumed: " in consumer.log.read_text()
        assert "Consumed: 0 " not in consumer.log.read_text()


def test_a_batch_slower_than_the_poll_interval_costs_no_partition(drill):
    consumer = drill.start("consumer")
    drill.send_and_catch_in_the_act()
    drill.check_calls()
    before = assignments(consumer)
    with drill.engine.begin() as connection:
        connection.execute(text("LOCK TABLE total_counts"))
        drill.send(3000)
        time.sleep(5)
    drill.check_calls()
    assert assignments(consumer) == before


def test_a_consumer_that_was_frozen_out_of_the_group_joins_again(drill):
    consumer = drill.start("consumer")
    drill.send_and_catch_in_the_act()
    consumer.send_signal(signal.SIGSTOP)
    drill.send(1000)
    time.sleep(7 if drill.broker.is_outside else 4)
    consumer.send_signal(signal.SIGCONT)
    drill.check_calls()


def test_sigterm_commits_exactly_what_was_stored(hitproof, broker, engine):
    drill = Drill(hitproof, broker, engine)
    drill.send(6000)
    consumer = drill.start("consumer")
    eventually(drill.counted)
    consumer.terminate()
    assert consumer.wait(PATIENCE_SECONDS) == 0
    stored = drill.counted()
    assert stored < len(drill.sent)

    successor = hitproof.start("consume", "--exit-when-idle", "--json")
    assert successor.wait(PATIENCE_SECONDS) == 0
    rest = json.loads(successor.log.read_text().splitlines()[-1])
    assert rest["calls"] == len(drill.sent) - stored
    assert rest.get("duplicates", 0) <= 6000 // 20  # Only those that the gateway sent twice.
    drill.check_calls()


def test_a_broker_that_goes_away_and_comes_back_loses_nothing(drill):
    consumer = drill.start("consumer")
    drill.send_and_catch_in_the_act(4000)
    drill.broker.go_down()
    eventually(lambda: "trying again" in consumer.log.read_text())
    time.sleep(3)
    drill.broker.come_back()
    drill.send(1000)
    drill.check_calls()


def test_a_restart_of_postgres_loses_nothing_and_ends_no_process(broker, tmp_path):
    server = EmbeddedServer(tmp_path / "home")
    server.start()
    engine = connect(server.url(), pool_pre_ping=True)
    try:
        with Command(tmp_path, HITPROOF_DATABASE_URL=server.url().render_as_string()) as hitproof:
            drill = Drill(hitproof, broker, engine)
            drill.start("verifier", "controller")
            consumer = drill.start("consumer")
            eventually(
                lambda: len(drill.rows("SELECT FROM system_state WHERE name !~ '^lag'")) == 2
            )
            drill.send_and_catch_in_the_act(3000)
            server.stop()
            drill.send(1000)
            eventually(lambda: consumer.log.read_text().count("trying again") > 3)
            server.start()
            drill.check_verdicts_and_stages()
    finally:
        engine.dispose()
        server.stop()
