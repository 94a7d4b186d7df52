"""Examples outlive their answers, and never make one stale."""

from datetime import timedelta
from statistics import mean

import pytest

from hitproof.analyzer.cache.invalidation import Selection, invalidate
from hitproof.analyzer.retention import sweep
from hitproof.core.database.engine import connect
from tests.integration.test_learning import LENIENT, reasons, traffic
from tests.shadow import Shadow
from tests.traffic import record

DAY = 86_400
SETTINGS = LENIENT + "holdout = 0.2\nmin_observation = '20m'\ncanary_length = '15m'\n"


@pytest.fixture(scope="module")
def serving_template(new_database):
    url = new_database()
    shadow = Shadow(connect(url), SETTINGS)
    shadow.replay(traffic(1100, every=10))
    assert shadow.status().stage == "serving"
    shadow.engine.dispose()
    return url.database


@pytest.fixture
def serving(new_database, serving_template):
    engine = connect(new_database(serving_template))
    yield Shadow(engine, SETTINGS)
    engine.dispose()


def refunds(at, answer="refund"):
    prompts = ("I need to get a refund here please!", "Help me get a refund in the app thanks!")
    return [record(prompt, answer, at=at + n) for n, prompt in enumerate(prompts)]


def lose_text(shadow):
    for table in ("entries", "texts", "judgments"):
        shadow.sql(f"UPDATE {table} SET stored_at = stored_at - interval '20 days'")
    sweep(shadow.engine, shadow.settings.retention)


@pytest.mark.parametrize("swept", [False, True])
def test_one_real_answer_refreshes_an_expired_group(serving, swept):
    if swept:
        lose_text(serving)
        assert serving.sql("SELECT FROM texts") == []
    miss, hit = serving.replay(refunds(3 * DAY))
    assert (miss["reason"], hit["source_id"]) == ("no_fresh_answer", miss["id"])


def test_an_expired_prompt_goes_to_the_model_and_its_answer_replaces_the_example(serving):
    [first] = traffic(1, every=10)
    prompt = first["request"]["messages"][-1]["content"]
    fresh = traffic(40, start=3 * DAY, every=1, seed=5)
    *_, again = serving.replay([*fresh, record(prompt, "new", at=3 * DAY + 50)])
    assert again["reason"] == "expired"
    assert serving.sql(f"SELECT FROM entries WHERE id = '{first['id']}'") == []


@pytest.mark.parametrize("way", ["invalidate", "retention"])
def test_examples_can_be_removed(serving, way):
    if way == "invalidate":
        invalidate(serving.engine, Selection(tenant="acme"))
    else:
        serving.configure(SETTINGS + "example_retention = 0")
        serving.replay([record("Hello", at=12_000)])
        lose_text(serving)
    assert serving.sql("SELECT FROM entries") == []


def test_a_longer_ttl_does_not_bring_back_an_answer(serving):
    lose_text(serving)
    serving.configure(SETTINGS + "ttl = '30d'")
    decisions = serving.replay(traffic(5, start=3 * DAY, every=0))
    assert {each["reason"] for each in decisions} == {"expired"}


def test_a_short_ttl_shortens_the_memory(serving):
    serving.configure("[defaults]\nttl = '1h'")
    assert serving.settings.route("support").memory == timedelta(hours=28)


def test_renamed_answers_are_learned_again_with_no_operator(serving):
    renamed = traffic(2000, start=11_000, every=10, seed=1, answer=lambda topic, _: f"new_{topic}")
    serving.replay(renamed)
    assert "ones that the route had not given before" in reasons(serving)
    assert (serving.status().gate, serving.status().stage) == ("learned", "serving")
    assert serving.sql("SELECT FROM entries WHERE id LIKE '0-%%'") == []


def test_examples_give_way_where_their_prompts_keep_coming_back(serving):
    """Each would make its prompt a miss once a TTL, though the gate knows the answer."""
    serving.replay(traffic(1100, start=2 * DAY, every=30))
    again = serving.replay(traffic(1100, start=4 * DAY, every=30))
    assert mean(each["reason"] == "expired" for each in again[:100]) > 0.2
    assert mean(each["outcome"] == "miss" for each in again[-300:]) < 0.1
    sources = {each["source_id"] for each in again} - {None}
    assert sources <= {each["id"] for each in again}
