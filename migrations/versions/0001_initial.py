"""The first schema."""

import sqlalchemy as sa
from alembic import op
from pgvector.sqlalchemy import HALFVEC
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

Name = sa.Text(collation="C")
Time = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.execute("CREATE EXTENSION IF NOT EXISTS vector")
    op.create_table(
        "bans",
        sa.Column("prompt_key", sa.LargeBinary(), nullable=False),
        sa.Column("entry_id", Name, nullable=False),
        sa.PrimaryKeyConstraint("prompt_key", "entry_id"),
    )
    op.create_table(
        "bars",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("erases", sa.Boolean(), nullable=False),
        sa.Column("time", Time, nullable=False),
        sa.Column("route", Name),
        sa.Column("tenant", Name),
        sa.Column("dependency", Name),
        sa.Column("call_id", Name),
        sa.Column(
            "scopes", sa.ARRAY(sa.LargeBinary()), server_default=sa.text("'{}'"), nullable=False
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("bars_by_time", "bars", ["time"])
    op.create_table(
        "bounds",
        sa.Column("route", Name, nullable=False),
        sa.Column("time", Time, nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("judged", sa.BigInteger(), nullable=False),
        sa.Column("false_hits", sa.BigInteger(), nullable=False),
        sa.Column("upper_bound", sa.Double(), nullable=False),
        sa.Column("effective_budget", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("route", "time"),
    )
    op.create_table(
        "calls",
        sa.Column("id", Name, nullable=False),
        sa.Column("digest", sa.BigInteger(), nullable=False),
        sa.Column("route", Name, nullable=False),
        sa.Column("tenant", Name),
        sa.Column("time", Time, nullable=False),
        sa.Column("stage", Name, nullable=False),
        sa.Column("holdout", sa.Boolean(), nullable=False),
        sa.Column("sampled", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "daily_judging",
        sa.Column("route", Name, nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("purpose", Name, nullable=False),
        sa.Column("judgments", sa.BigInteger(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("route", "day", "purpose"),
    )
    op.create_table(
        "dead_letters",
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column("stored_at", Time, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("source", "position"),
    )
    op.create_table(
        "decisions",
        sa.Column("call_id", Name, nullable=False),
        sa.Column("route", Name, nullable=False),
        sa.Column("time", Time, nullable=False),
        sa.Column("policy_id", sa.BigInteger(), nullable=False),
        sa.Column("outcome", Name, nullable=False),
        sa.Column("reason", Name, nullable=False),
        sa.Column("entry_id", Name),
        sa.Column("similarity", sa.REAL()),
        sa.Column("score", sa.REAL()),
        sa.Column("candidates", sa.JSON()),
        sa.Column("served", sa.Boolean(), nullable=False),
        sa.Column("challenger", sa.Boolean(), nullable=False),
        sa.Column("scope_parts", sa.LargeBinary()),
        sa.Column("prefix_key", sa.BigInteger()),
        sa.Column("prefix_tokens", sa.Integer()),
        sa.Column("stored_at", Time, server_default=sa.text("now()"), nullable=False),
    )
    op.create_index("decisions_by_age", "decisions", ["stored_at"], postgresql_using="brin")
    op.create_index("decisions_by_call", "decisions", ["call_id", "policy_id"], unique=True)
    op.create_index("decisions_by_route", "decisions", ["route", "time"])
    op.create_index(
        "decisions_of_challengers",
        "decisions",
        ["policy_id"],
        postgresql_where=sa.text("challenger"),
    )
    op.create_table(
        "entries",
        sa.Column("id", Name, nullable=False),
        sa.Column("route", Name, nullable=False),
        sa.Column("tenant", Name),
        sa.Column("scope", sa.LargeBinary(), nullable=False),
        sa.Column("prompt_key", sa.LargeBinary(), nullable=False),
        sa.Column("vector", HALFVEC()),
        sa.Column("time", Time, nullable=False),
        sa.Column("visible_from", Time, nullable=False),
        sa.Column("variant", Name, nullable=False),
        sa.Column("depends_on", sa.ARRAY(Name), nullable=False),
        sa.Column("checksum", sa.BigInteger(), nullable=False),
        sa.Column("answer_key", sa.BigInteger(), nullable=False),
        sa.Column("answer_group", sa.BigInteger(), nullable=False),
        sa.Column("grouped", sa.Boolean(), nullable=False),
        sa.Column("blind", sa.Boolean(), nullable=False),
        sa.Column(
            "written_by",
            sa.BigInteger(),
            server_default=sa.text("pg_current_xact_id()::text::bigint"),
            nullable=False,
        ),
        sa.Column("stored_at", Time, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "entries_by_dependency",
        "entries",
        ["depends_on"],
        postgresql_using="gin",
        postgresql_where=sa.text("cardinality(depends_on) > 0"),
    )
    op.create_index("entries_by_prompt", "entries", ["prompt_key", "visible_from"])
    op.create_index("entries_by_route", "entries", ["route", "stored_at"])
    op.create_index("entries_by_scope", "entries", ["scope", "written_by"])
    op.create_table(
        "evidence",
        sa.Column("policy_id", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("read_up_to", sa.BigInteger(), nullable=False),
        sa.Column("folded", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("policy_id", "attempt"),
    )
    op.create_table(
        "halves",
        sa.Column("call_id", Name, nullable=False),
        sa.Column("side", Name, nullable=False),
        sa.Column("tenant", Name),
        sa.Column("record", sa.LargeBinary(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("stored_at", Time, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("call_id", "side"),
    )
    op.create_table(
        "hourly_counts",
        sa.Column("route", Name, nullable=False),
        sa.Column("hour", Time, nullable=False),
        sa.Column("model", Name, nullable=False),
        sa.Column("outcome", Name, nullable=False),
        sa.Column("reason", Name, nullable=False),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.Column("served", sa.BigInteger(), nullable=False),
        sa.Column("scope_mismatches", sa.BigInteger(), nullable=False),
        sa.Column("priced_calls", sa.BigInteger(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cached_tokens", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_cached_tokens", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("reader_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.Column("latency_ms", sa.Double(), nullable=False),
        sa.Column("reader_cost_usd", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("route", "hour", "model", "outcome", "reason"),
    )
    op.create_table(
        "judgments",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("purpose", Name, nullable=False),
        sa.Column("call_id", Name, nullable=False),
        sa.Column("entry_id", Name, nullable=False),
        sa.Column("route", Name, nullable=False),
        sa.Column("policy_id", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("steers", sa.Boolean(), nullable=False),
        sa.Column("time", Time, nullable=False),
        sa.Column("tenant", Name),
        sa.Column("variant", Name, nullable=False),
        sa.Column("prompt_key", sa.LargeBinary(), nullable=False),
        sa.Column("semantic", sa.Boolean(), nullable=False),
        sa.Column("holdout", sa.Boolean(), nullable=False),
        sa.Column("similarity", sa.REAL()),
        sa.Column("neighbours", sa.ARRAY(Name)),
        sa.Column("verdict", Name),
        sa.Column("judge", Name),
        sa.Column("reason", sa.Text()),
        sa.Column("path", sa.Text()),
        sa.Column("cost_usd", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("blind_audit", sa.Boolean(), nullable=False),
        sa.Column("label", Name),
        sa.Column("labelled_by", sa.Text()),
        sa.Column("labelled_at", Time),
        sa.Column("stored_at", Time, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("judgments_by_call", "judgments", ["call_id"])
    op.create_index("judgments_by_route", "judgments", ["route", "purpose", "id"])
    op.create_index(
        "judgments_labelled", "judgments", ["route"], postgresql_where=sa.text("label IS NOT NULL")
    )
    op.create_index(
        "judgments_pending",
        "judgments",
        ["purpose", "id"],
        postgresql_where=sa.text("verdict IS NULL"),
    )
    op.create_index(
        "judgments_to_audit",
        "judgments",
        ["route", "id"],
        postgresql_where=sa.text("purpose = 'hit' AND (blind_audit OR verdict = 'unsure')"),
    )
    op.create_table(
        "llm_spending",
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("day"),
    )
    op.create_table(
        "lookups",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("call_id", Name, nullable=False),
        sa.Column("route", Name, nullable=False),
        sa.Column("tenant", Name),
        sa.Column("user", Name),
        sa.Column("time", Time, nullable=False),
        sa.Column("scope", sa.LargeBinary(), nullable=False),
        sa.Column("stage", Name, nullable=False),
        sa.Column("holdout", sa.Boolean(), nullable=False),
        sa.Column("policy_id", sa.BigInteger(), nullable=False),
        sa.Column("outcome", Name, nullable=False),
        sa.Column("reason", Name, nullable=False),
        sa.Column("entry_id", Name),
        sa.Column("similarity", sa.REAL()),
        sa.Column("score", sa.REAL()),
        sa.Column("candidates", sa.JSON()),
        sa.Column("served", sa.Boolean(), nullable=False),
        sa.Column("reader_tokens", sa.Integer(), nullable=False),
        sa.Column("reader_cost_usd", sa.Double(), nullable=False),
        sa.Column("stored_at", Time, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("lookups_by_age", "lookups", ["stored_at"], postgresql_using="brin")
    op.create_index("lookups_by_call", "lookups", ["call_id"])
    op.create_table(
        "notes",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("detail", JSONB(), nullable=False),
        sa.Column("stored_at", Time, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "policies",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("route", Name, nullable=False),
        sa.Column("settings", JSONB(), nullable=False),
        sa.Column("embedder_fingerprint", Name, nullable=False),
        sa.Column("llm_model", Name),
        sa.Column("learned_gate", JSONB()),
        sa.Column("exact_only", sa.Boolean(), nullable=False),
        sa.Column("learning", sa.Boolean(), nullable=False),
        sa.Column("stored_at", Time, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "routes",
        sa.Column("name", Name, nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column("policy_id", sa.BigInteger(), nullable=False),
        sa.Column("challenger_id", sa.BigInteger()),
        sa.Column("challenger_attempt", sa.Integer()),
        sa.Column("settings", JSONB(), nullable=False),
        sa.Column("stage", Name, nullable=False),
        sa.Column("attempt", sa.Integer(), server_default=sa.text("1"), nullable=False),
        sa.Column("lease_until", Time),
        sa.Column("holdout", sa.Double(), nullable=False),
        sa.Column("sample_share", sa.Double()),
        sa.Column("served_variants", sa.ARRAY(Name)),
        sa.Column(
            "blocked_tenants", sa.ARRAY(Name), server_default=sa.text("'{}'"), nullable=False
        ),
        sa.Column("first_call_at", Time, nullable=False),
        sa.Column("replayed_until", Time),
        sa.Column("state", JSONB()),
        sa.Column("training", JSONB()),
        sa.Column("curves", JSONB()),
        sa.Column("summary", JSONB()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "texts",
        sa.Column("call_id", Name, nullable=False),
        sa.Column("route", Name, nullable=False),
        sa.Column("tenant", Name),
        sa.Column("prompt", sa.LargeBinary(), nullable=False),
        sa.Column("answer", sa.LargeBinary(), nullable=False),
        sa.Column("stored_at", Time, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("call_id"),
    )
    op.create_index("texts_by_route", "texts", ["route", "stored_at"])
    op.create_table(
        "total_counts",
        sa.Column("route", Name, nullable=False),
        sa.Column("model", Name, nullable=False),
        sa.Column("outcome", Name, nullable=False),
        sa.Column("reason", Name, nullable=False),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.Column("served", sa.BigInteger(), nullable=False),
        sa.Column("scope_mismatches", sa.BigInteger(), nullable=False),
        sa.Column("priced_calls", sa.BigInteger(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cached_tokens", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_cached_tokens", sa.BigInteger(), nullable=False),
        sa.Column("unpriced_output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("reader_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.Column("latency_ms", sa.Double(), nullable=False),
        sa.Column("reader_cost_usd", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("route", "model", "outcome", "reason"),
    )
    op.create_table(
        "transitions",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("route", Name, nullable=False),
        sa.Column("time", Time, nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column("from_stage", Name, nullable=False),
        sa.Column("to_stage", Name, nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("policy_id", sa.BigInteger(), nullable=False),
        sa.Column("evidence", JSONB()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("transitions_by_route", "transitions", ["route", "id"])
    op.create_table(
        "unsent_notifications",
        sa.Column("transition_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("transition_id"),
    )
    op.execute("ALTER TABLE entries ALTER COLUMN vector SET STORAGE MAIN")
    op.execute(
        "CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE EXCEPTION 'rows of % cannot be changed', TG_TABLE_NAME; END $$"
    )
    for table in ("policies", "transitions"):
        op.execute(
            f"CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON {table} "
            "FOR EACH ROW EXECUTE FUNCTION refuse_change()"
        )
