"""A whole installation under live traffic, for tests and benchmarks to break."""

import json
import random
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from sqlalchemy import text

from tests.command import eventually
from tests.integration.test_learning import traffic
from tests.traffic import record

# A wide budget and no waiting, so that routes are promoted while things break.
SETTINGS = """
[defaults]
gate = "exact"
budget = 0.3
holdout = 0.5
min_observation = "0"
canary_length = "1s"
judged_per_hour = 10_000_000

[routes.learned]
gate = "learned"
ttl = "10s"

[control]
interval = "200ms"
"""
ROLES = {"consumer": ("consume", "--no-judge"), "verifier": ("judge",), "controller": ("control",)}
_PROMPTS = 60
_COUNTS = {"decisions": "count(*) FILTER (WHERE NOT challenger)"} | dict.fromkeys(
    ("total_counts", "hourly_counts"), "sum(calls)"
)
# Each finds the rows that break a rule.
_RULES = {
    "a drawn hit has one verdict": """
        SELECT id FROM calls JOIN decisions d ON call_id = id
        WHERE sampled AND entry_id IS NOT NULL AND 1 <> (
            SELECT count(*) FROM judgments j WHERE j.call_id = d.call_id AND purpose = 'hit'
                AND j.policy_id = d.policy_id AND verdict IS NOT NULL
        )""",
    "a verdict is on a drawn hit": """
        SELECT id FROM judgments j WHERE purpose = 'hit' AND trial_score IS NULL AND NOT EXISTS (
            SELECT FROM decisions d JOIN calls c ON c.id = d.call_id AND sampled
            WHERE (d.call_id, d.policy_id, d.entry_id) = (j.call_id, j.policy_id, j.entry_id)
        )""",
    "an entry is of a counted call": "SELECT id FROM entries EXCEPT SELECT id FROM calls",
    "an answer has its text": """
        SELECT id FROM entries WHERE has_answer EXCEPT SELECT call_id FROM texts""",
    "no hit is on an expired answer": """
        SELECT call_id FROM decisions d JOIN calls source ON source.id = entry_id
        JOIN policies p ON p.id = policy_id
        WHERE d.time - source.time > CAST(p.settings ->> 'ttl' AS interval)""",
}
_PATIENCE_SECONDS = 240


def halves_of(call):
    request = {name: value for name, value in call.items() if name != "response"}
    return request, {"id": call["id"], "response": call["response"]}


def check_counts(engine, call_ids):
    """Asserts that these calls and no others are counted, each once."""
    with engine.connect() as connection:
        assert set(connection.scalars(text("SELECT id FROM calls"))) == call_ids
        for table, total in _COUNTS.items():
            assert connection.scalar(text(f"SELECT {total} FROM {table}")) == len(call_ids), table
        assert not connection.execute(text("SELECT * FROM dead_letters")).all()


def check_rules(engine):
    with engine.connect() as connection:
        for rule, broken in _RULES.items():
            assert not connection.execute(text(broken)).all(), rule


class Drill:
    """Route "wrong" keeps the verifier busy, and "learned" has examples that come and go.

    The others are right, and must end up serving.
    """

    def __init__(self, hitproof, broker, engine, seed=0, **kafka):
        self.hitproof, self.broker, self.engine = hitproof, broker, engine
        self.topics = [broker.topic(4, name) for name in ("calls", "requests", "responses")]
        hitproof.configure(SETTINGS + broker.settings(*self.topics, **kafka))
        self.random = random.Random(seed)
        self.routes = ["right-0"]
        self.sent = set()
        self.running = {}

    def start(self, *roles):
        for role in roles:
            self.running[self.hitproof.start(*ROLES[role])] = role, time.monotonic()
        return list(self.running)[-1]

    def send(self, count):
        """A third of the calls go as halves, and one in twenty goes twice."""
        now = datetime.now(UTC)
        calls = [self._call(now - timedelta(microseconds=count - n)) for n in range(count)]
        self.sent |= {call["id"] for call in calls}
        calls += self.random.sample(calls, count // 20)
        self.random.shuffle(calls)
        split = len(calls) // 3
        parts = calls[split:], *zip(*map(halves_of, calls[:split]), strict=True)
        for topic, records in zip(self.topics, parts, strict=True):
            self.broker.send(topic, self.random.sample(records, len(records)))

    def _call(self, at):
        route = self.random.choice(["wrong", self.routes[-1], self.random.choice(self.routes)])
        if self.random.random() < 0.1:
            [call] = traffic(1, seed=self.random.getrandbits(60))
            return call | {"route": "learned", "time": at.isoformat()}
        number = self.random.randrange(_PROMPTS)
        label = self.random.randrange(1000) if route == "wrong" else number
        return record(f"Question {number}", json.dumps({"label": label}), at=at, route=route)

    def rows(self, query):
        with self.engine.connect() as connection:
            return connection.execute(text(query)).all()

    def number(self, query):
        return self.rows(query)[0][0]

    def counted(self):
        return self.number("SELECT count(*) FROM calls")

    def send_and_catch_in_the_act(self, count=1500):
        """Returns once some of the new calls are counted."""
        before = self.counted()
        self.send(count)
        eventually(lambda: self.counted() > before)

    def kill_one(self, role, calls=1500):
        """With SIGKILL, at a random point of its work, and starts another in its place."""
        victim = next(process for process, (its, _) in self.running.items() if its == role)
        eventually(lambda: time.monotonic() - self.running[victim][1] > 2)
        self.send_and_catch_in_the_act(calls)
        time.sleep(self.random.uniform(0, 0.3))
        assert victim.poll() is None, victim.log.read_text()
        victim.kill()
        victim.wait()
        del self.running[victim]
        self.start(role)

    def check_calls(self):
        """Waits for the consumers, and asserts that each call is counted once."""
        eventually(lambda: self.counted() >= len(self.sent), _PATIENCE_SECONDS)
        eventually(lambda: not self.number("SELECT count(*) FROM halves"))
        check_counts(self.engine, self.sent)
        for process in self.running:
            log = process.log.read_text()
            assert process.poll() in (None, 0) and "Traceback" not in log, log

    def check_verdicts_and_stages(self):
        """Asserts that each hit is judged once, and that each promotion happened once."""
        held_back = """
            SELECT name, state ->> 'reason' FROM routes
            WHERE stage != 'serving' AND name != 'learned'"""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        # A canary needs verdicts on calls that began after it did.
        while True:
            self.send(300)
            self.check_calls()
            if len(waiting := self.rows(held_back)) == 1:
                break
            assert time.monotonic() < deadline, waiting
        eventually(lambda: not self.number("SELECT count(*) FROM judgments WHERE verdict IS NULL"))
        check_rules(self.engine)
        moves = defaultdict(list)
        for row in self.rows("SELECT * FROM transitions WHERE from_stage != to_stage ORDER BY id"):
            moves[row.route].append((row.from_stage, row.to_stage))
        moves.pop("learned", None)
        promoted = [("shadow", "canary"), ("canary", "serving")]
        assert moves == dict.fromkeys(self.routes, promoted)
