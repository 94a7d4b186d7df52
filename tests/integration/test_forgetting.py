from datetime import UTC, datetime

import pytest

from hitproof.analyzer.cache.invalidation import Selection
from hitproof.analyzer.retention import sweep
from hitproof.controller.rollout.erasure import forget
from hitproof.core.database.tables import metadata
from tests.shadow import Shadow
from tests.traffic import record

SECRET = "zebra"
EXACT = '[defaults]\ngate = "exact"\naudit_share = 0\nholdout = 1\n'


def tables_holding(shadow, *words):
    forms = "|".join(f"{word}|{word.encode().hex()}" for word in words)
    return {
        table
        for table in metadata.tables
        if shadow.sql(f"SELECT FROM {table} t WHERE t::text ~ '{forms}'")
    }


def age(shadow, span):
    for table in ("entries", "texts", "judgments", "decisions"):
        shadow.sql(f"UPDATE {table} SET stored_at = stored_at - interval '{span}'")


@pytest.fixture
def shadow(engine):
    shadow = Shadow(engine, "[defaults]\naudit_share = 0\nholdout = 1")
    shadow.consume(
        [
            record(f"How do I feed a {SECRET}?", f'{{"food": "{SECRET} hay"}}', id="first"),
            record(f"How can I feed a {SECRET}?", f'{{"food": "{SECRET} oats"}}', at=1),
            record("How do I feed a horse?", at=2, tenant="globex", id="other"),
            record(f"A skipped {SECRET}", at=3, tenant="globex", status=500),
        ]
    )
    shadow.control()
    return shadow


def test_text_is_in_one_table_and_forget_erases_a_tenant_for_good(shadow, hitproof):
    assert tables_holding(shadow, SECRET) == {"texts"}
    keys = shadow.sql("SELECT prompt_key FROM judgments")
    assert hitproof.json("forget", "--tenant", "acme") == {"entries": 2, "texts": 2, "halves": 0}
    [late] = shadow.consume([record(f"A late {SECRET}", at=4)])
    assert late["reason"] == "forgotten"
    assert tables_holding(shadow, SECRET) == set()
    assert shadow.sql("SELECT id FROM entries") == [("other",)]
    assert shadow.sql("SELECT * FROM bans") == []
    assert set(keys).isdisjoint(shadow.sql("SELECT prompt_key FROM judgments"))
    assert shadow.status().calls == 5
    [new] = shadow.consume([record("A new question", at=datetime.now(UTC))])
    assert new["outcome"] == "miss"


def stored_hashes(shadow, calls):
    """Every hash of these calls' text, as a dump would spell it."""
    ids = ", ".join(f"'{each['id']}'" for each in calls)
    rows = shadow.sql(f"""
        SELECT encode(prompt_key, 'hex') FROM judgments WHERE call_id IN ({ids})
        UNION SELECT encode(scope, 'hex') FROM entries WHERE id IN ({ids})
        UNION SELECT digest::text FROM calls WHERE id IN ({ids})
        UNION SELECT encode(unnest(user_keys), 'hex') FROM calls WHERE id IN ({ids})
        UNION SELECT unnest(ARRAY[prefix_key::text, encode(scope_parts, 'hex')]) FROM decisions
            WHERE call_id IN ({ids})
    """)
    return [each for (each,) in rows]


def charts(count, **fields):
    """Wrong hits whose answers differ under a key that is a name."""
    return [
        record(f"Chart {n}", f'{{"{SECRET}": {dose}}}', at=dose, system="Be brief.", **fields)
        for dose in (1, 2)
        for n in range(count)
    ]


def test_no_path_or_hash_outlives_a_tenant_and_no_figure_changes(engine):
    shadow, calls = Shadow(engine, EXACT), charts(60, user="u-1")
    shadow.consume([*calls, record("Hello", at=1, tenant="globex", id="other")])
    shadow.control()
    before, hashes = shadow.status(), stored_hashes(shadow, calls)
    assert tables_holding(shadow, SECRET) == {"texts", "judgments", "routes"}
    assert tables_holding(shadow, *hashes) >= {"bans", "calls", "decisions", "judgments"}
    [(counts,)] = shadow.sql("SELECT counts FROM evidence")

    forget(engine, Selection(tenant="acme"))
    assert tables_holding(shadow, SECRET, *hashes) == set()
    [(recounted,)] = shadow.sql("SELECT counts FROM evidence")
    assert set(counts["prompts"]).isdisjoint(recounted["prompts"])
    after = shadow.status()
    assert (after.calls, after.judged, after.false_hits) == (121, 60, 60)
    assert after.upper_bound == before.upper_bound
    assert shadow.sql("SELECT call_id FROM texts") == [("other",)]
    shadow.consume(calls)
    assert (shadow.result.duplicates, shadow.result.dead_letters) == (120, [])


@pytest.mark.parametrize("judged", [True, False])
@pytest.mark.parametrize("which", [0, 1], ids=["the entry", "the hit"])
def test_a_verdict_keeps_nothing_of_either_of_its_calls(engine, which, judged):
    shadow, calls = Shadow(engine, EXACT), charts(1)
    shadow.consume(calls)
    if judged:
        shadow.control()
        assert len(shadow.sql("SELECT FROM bans")) == 1
    forget(engine, Selection(call_id=calls[which]["id"]))
    shadow.control()
    assert shadow.sql("SELECT call_id FROM texts") == [(calls[1 - which]["id"],)]
    assert tables_holding(shadow, SECRET) == {"texts"}
    assert shadow.sql("SELECT FROM bans") == []
    assert shadow.sql("SELECT verdict FROM judgments") == [("disagree" if judged else "unsure",)]


@pytest.mark.parametrize("shares", [False, True])
def test_forget_erases_a_user_wherever_named_and_no_one_else(engine, hitproof, shares):
    shadow = Shadow(engine, EXACT + "share_across_users = true" * shares)
    shadow.consume(
        [
            record(f"Is a {SECRET} striped?", user="walrus"),
            record(f"Is a {SECRET} fast?", request={"safety_identifier": "walrus"}),
            record("Is a horse fast?", user="otter", id="kept"),
            record("Is a pony fast?", user="walrus", tenant="globex", id="namesake"),
        ]
    )
    done = hitproof("forget", "--user", "walrus", "--tenant", "acme")
    assert (done.stdout.strip(), done.stderr) == ("Erased 2 entries, 2 texts, 0 halves.", "")
    late = [record(f"A late {SECRET}", at=1, user="walrus")]
    assert shadow.consume(late)[0]["reason"] == "forgotten"
    assert tables_holding(shadow, SECRET, "walrus") == set()
    assert shadow.sql(f"SELECT digest FROM calls WHERE id = '{late[0]['id']}'") == [(0,)]
    assert shadow.sql("SELECT id FROM entries ORDER BY id") == [("kept",), ("namesake",)]
    asked = [record(each, at=2, user="otter") for each in ("Is a horse fast?", "Is a zebra fast?")]
    assert [each["outcome"] for each in shadow.consume(asked)] == ["exact", "miss"]


def test_a_path_expires_with_the_text_that_it_quotes(engine):
    shadow = Shadow(engine, EXACT)
    shadow.consume(charts(60))
    shadow.control()
    sweep(engine, shadow.settings.retention)
    assert "judgments" in tables_holding(shadow, SECRET)
    age(shadow, "26 hours")
    sweep(engine, shadow.settings.retention)
    shadow.control()
    assert tables_holding(shadow, SECRET) == set()
    assert (shadow.sql("SELECT FROM bans"), shadow.status().false_hits) == ([], 60)


def test_an_attempt_that_never_ends_keeps_only_its_newest_verdicts(engine):
    shadow = Shadow(engine, EXACT + "budget = 0.4\nmin_observation = '0'")
    shadow.replay([record(f"Plan {n % 40}?", f"plan_{n % 40}", at=n * 10) for n in range(1000)])
    newest = shadow.sql("SELECT id FROM judgments ORDER BY id DESC LIMIT 500")
    age(shadow, "91 days")
    sweep(engine, shadow.settings.retention)
    assert shadow.sql("SELECT id FROM judgments ORDER BY id DESC") == newest
    shadow.sql("UPDATE evidence SET counts = '{}'")
    shadow.control()
    assert (shadow.status().stage, shadow.status().judged) == ("serving", 500)


def test_forget_and_invalidate_match_only_what_is_named(shadow, hitproof):
    assert "Erased 1 entries, 1 texts" in hitproof("forget", "--call", "first").stdout
    assert hitproof.json("invalidate", "--route", "support", "--tenant", "initech")["entries"] == 0
    assert hitproof.json("invalidate", "--tenant", "globex") == {
        "entries": 1,
        "routes": {"support": 1},
    }
    assert hitproof("invalidate", check=False).returncode == 1
    assert (
        "is empty"
        in hitproof("invalidate", "--tenant", "", "--route", "support", check=False).stderr
    )
    assert len(shadow.sql("SELECT id FROM entries")) == 1


def test_text_goes_soon_after_its_ttl_audit_samples_later_and_counts_stay(shadow):
    def stored():
        sweep(shadow.engine, shadow.settings.retention)
        return len(shadow.sql("SELECT FROM entries WHERE has_answer")), len(
            shadow.sql("SELECT FROM texts")
        )

    shadow.sql("UPDATE judgments SET audit_sample = true")
    age(shadow, "24 hours")
    assert stored() == (3, 3)
    age(shadow, "2 hours")
    assert stored() == (0, 2)
    age(shadow, "14 days")
    assert stored() == (0, 0)
    age(shadow, "90 days")
    stored()
    assert shadow.sql("SELECT FROM decisions") == []
    shadow.consume([record("How do I feed a horse?", at=2, tenant="globex", id="other")])
    assert (shadow.result.duplicates, shadow.status().calls) == (1, 4)
