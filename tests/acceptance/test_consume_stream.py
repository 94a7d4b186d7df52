import gzip
import json
from itertools import islice

from tests.broker import Broker, call_time
from tests.command import Command
from tests.shared_data import shared
from tests.traffic import lines

PLAIN = '[defaults]\ngate = "fixed"\nsimilarity = 0.8\nguards = false\n'


def rows(name, count=None):
    with gzip.open(shared(f"data/streams/{name}.jsonl.gz")) as file:
        return [json.loads(line) for line in islice(file, count)]


def test_banking_through_kafka_hits_as_in_a_replay_and_each_verdict_is_the_truth(
    hitproof, new_database, tmp_path
):
    calls = sorted(rows("banking"), key=call_time)[:1500]
    truth = {row["id"]: row["truth"] for row in rows("banking.truth")}
    with Broker() as broker:
        topic = broker.topic(4)
        broker.send(topic, calls, time=call_time)
        hitproof.configure(PLAIN + broker.settings(topic))
        hitproof("consume", "--exit-when-idle")
    live = hitproof.decisions()
    hits = [each for each in live.values() if each["source_id"]]
    assert len(live) == len(calls)
    for hit in hits:
        is_right = truth[hit["id"]] == truth[hit["source_id"]]
        assert hit["verdict"] == ("agree" if is_right else "disagree")

    with Command(tmp_path, HITPROOF_DATABASE_URL=new_database().render_as_string(False)) as other:
        other("replay", "-", stdin=lines(calls))
        # A replay also runs the controller, which widens the holdout, and so stores more.
        assert 0.95 < len(hits) / other.status("banking")["hits"] < 1.05
