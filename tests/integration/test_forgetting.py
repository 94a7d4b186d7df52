from datetime import UTC, datetime

import pytest

from hitproof.analyzer.database.tables import metadata
from hitproof.analyzer.retention import sweep
from tests.shadow import Shadow
from tests.traffic import record

SECRET = "zebra"


def tables_holding(shadow, word):
    forms = f"'%%{word}%%', '%%{word.encode().hex()}%%'"
    return {
        table
        for table in metadata.tables
        if shadow.sql(f"SELECT FROM {table} t WHERE t::text LIKE ANY(ARRAY[{forms}])")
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
        return len(shadow.sql("SELECT FROM entries")), len(shadow.sql("SELECT FROM texts"))

    shadow.sql("UPDATE judgments SET blind_audit = true")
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
