"""A gate's life, on generated questions whose topic decides the answer."""

import random

import pytest

from hitproof.controller.rollout import actions
from hitproof.core.database.engine import connect
from tests.llm_server import llm_server
from tests.shadow import Shadow
from tests.traffic import record

TOPICS = {
    "password": "reset my password|recover my login password|pick a new password",
    "refund": "get a refund|have my money refunded|request a refund",
    "delivery": "track the delivery|see where my parcel is|follow the shipment",
    "invoice": "download an invoice|get the invoice as a file|print my invoice",
}
OPENINGS = "I need to|Help me|I would like to|Show me how to|I am trying to|Is there a way to"
PLACES = "on the website|in the app|from my phone|on my laptop|from my tablet|in the browser|here"
ENDINGS = "please|thanks|if possible|quickly|when you can|somehow|again|myself|at some point|soon"

# Proofs come many times sooner, and no quiet spell grows the holdout.
LENIENT = "[defaults]\nbudget = 0.25\nholdout_hits_per_hour = 0\nfreshness = '4h'\n"


def traffic(count, *, start=0, every=30, answer=lambda topic, rng: topic, seed=0):
    rng, records = random.Random(seed), []
    for n in range(count):
        topic = rng.choice(list(TOPICS))
        words = [rng.choice(part.split("|")) for part in (OPENINGS, TOPICS[topic], PLACES, ENDINGS)]
        name = f"{seed}-{start}-{n}"
        records.append(record(" ".join(words), answer(topic, rng), at=start + n * every, id=name))
    return records


def at_random(topic, rng):
    return rng.choice(list(TOPICS))


def reasons(shadow):
    return " ".join(event["reason"] for event in shadow.history())


def test_only_calls_after_the_freeze_certify_and_their_hits_are_not_stored(engine):
    shadow = Shadow(engine, LENIENT)
    decisions = shadow.replay(traffic(1200, every=60))
    frozen_at = shadow.history()[0]["time"]
    assert (shadow.status().gate, shadow.status().stage) == ("learned", "serving")
    assert shadow.sql("SELECT min(time) FROM judgments WHERE counts_as_evidence")[0][0] >= frozen_at

    stored = {entry for (entry,) in shadow.sql("SELECT id FROM entries")}
    for each in decisions:
        is_kept = each["outcome"] == "miss" or (
            each["outcome"] == "semantic" and (each["holdout"] or each["time"] < frozen_at)
        )
        assert (each["id"] in stored) == is_kept


def test_free_text_answers_are_grouped_by_the_verifier_within_its_budget(engine):
    def worded(topic, rng):
        return f"{topic} is what you want, and here is reply number {rng.random()} about it."

    def judge(asked):
        first_words = {asked.item[side].split()[0] for side in ("answer_a", "answer_b")}
        return "agree" if len(first_words) == 1 else "disagree"

    with llm_server(judge) as server:
        llm = f'[llm]\nurl = "{server.url}"\nmodel = "judge"\n'
        shadow = Shadow(engine, f"{llm}[defaults]\nlearning_judgments_per_day = 50")
        records = traffic(400, answer=worded)
        shadow.replay(records)
    topic_of = {
        r["id"]: r["response"]["choices"][0]["message"]["content"].split()[0] for r in records
    }
    groups = shadow.sql("SELECT array_agg(id) FROM entries WHERE grouped GROUP BY answer_group")
    assert len(groups) <= 2 * len(TOPICS)
    assert all(len({topic_of[entry] for entry in members}) == 1 for (members,) in groups)
    [(spent,)] = shadow.sql("SELECT judgments FROM daily_judging WHERE purpose = 'label'")
    assert 50 <= spent < 100


def test_a_frozen_gate_that_turns_out_wrong_is_given_up(engine):
    shadow = Shadow(engine)
    shadow.replay(traffic(1100) + traffic(1300, start=33_000, answer=at_random, seed=1))
    assert "learns its gate again from the calls since" in reasons(shadow)
    assert (shadow.status().stage, shadow.status().gate) == ("shadow", "exact")


def test_a_gate_that_was_too_generous_from_the_start_is_replaced_by_a_stricter_one(engine):
    def unsteady(topic, rng):
        return rng.choice(["refund", "voucher"]) if topic == "refund" else topic

    shadow = Shadow(engine)
    decisions = shadow.replay(traffic(720) + traffic(1800, start=21_600, answer=unsteady, seed=1))
    assert "so it learns a stricter one" in reasons(shadow)
    assert (reasons(shadow).count("The gate is frozen"), shadow.status().gate) == (2, "learned")
    semantic = [each["verdict"] for each in decisions[-200:] if each["outcome"] == "semantic"]
    assert len(semantic) > 50
    assert semantic.count("disagree") <= 2


def test_a_route_of_fifty_questions_does_not_wait_for_examples(engine):
    shadow, rng = Shadow(engine), random.Random(0)
    asked = [rng.randrange(50) for _ in range(1700)]
    shadow.replay(
        [record(f"Tell me of plan {q}", f"plan_{q}", at=n * 12) for n, q in enumerate(asked)]
    )
    assert (shadow.status().gate, shadow.status().stage) in (
        ("exact", "canary"),
        ("exact", "serving"),
    )


@pytest.fixture(scope="module")
def too_strict_template(new_database):
    """A serving route whose gate was cut far too high, a day ago."""
    url = new_database()
    shadow = Shadow(connect(url), LENIENT + 'ttl = "7d"')
    shadow.replay(traffic(1200, every=60))
    shadow.sql("ALTER TABLE policies DISABLE TRIGGER append_only")
    shadow.sql(
        """UPDATE policies SET learned_gate = learned_gate || '{"least_similarity": 0.96}'"""
    )
    shadow.engine.dispose()
    return url.database


@pytest.fixture
def too_strict(new_database, too_strict_template):
    engine = connect(new_database(too_strict_template))
    yield Shadow(engine, LENIENT + 'ttl = "7d"')
    engine.dispose()


@pytest.mark.parametrize("approval", ["automatic", "manual"])
def test_a_challenger_takes_over_on_its_own_proof_with_no_gap_in_serving(too_strict, approval):
    champion = too_strict.status().policy_id
    too_strict.configure(f'{LENIENT}ttl = "7d"\napproval = "{approval}"')
    later = too_strict.replay(traffic(2400, start=72_000, every=100, seed=2))
    if approval == "manual":
        assert too_strict.status().policy_id == champion
        assert "A better gate is proven" in too_strict.status().reason
        actions.promote(too_strict.engine, "support", "operator")
    status = too_strict.status()
    assert (status.policy_id != champion, status.attempt, status.challenged) == (True, 2, False)
    assert "A new policy took over" in reasons(too_strict)
    assert {each["stage"] for each in later} == {"serving"}
    assert (
        max(sum(each["holdout"] for each in later[n : n + 500]) for n in range(0, 2000, 500)) > 50
    )
    measured = "SELECT DISTINCT holdout FROM decisions JOIN calls ON id = call_id WHERE challenger"
    assert too_strict.sql(measured) == [(True,)]
