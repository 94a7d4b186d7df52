"""Where logs come from, and how their fields are found."""

from pathlib import Path
from typing import Annotated, Self

import jmespath
from pydantic import AfterValidator, Field, model_validator

from hitproof.analyzer.settings.base import Section


class KafkaSettings(Section):
    pass


class AvroSettings(Section):
    """The registry's secret is `HITPROOF_REGISTRY_PASSWORD`, or `HITPROOF_REGISTRY_TOKEN`."""

    registry_url: str | None = Field(None, pattern=r"^https?://")
    registry_username: str | None = None
    registry_headers: dict[str, str] = Field(default_factory=dict)
    registry_ca_file: Path | None = None
    schema_file: Path | None = None
    """For messages that are bare Avro data. Relative paths start at the settings file."""


def _check_expression(expression: str) -> str:
    try:
        jmespath.compile(expression)
    except ValueError:
        raise ValueError(
            f"{expression!r} is not a JMESPath expression: a name with a space, dot or dash needs "
            'quotes, as in headers."x-tenant"'
        ) from None
    return expression


Expression = Annotated[str, AfterValidator(_check_expression)]


class MappingSettings(Section):
    """Where a logged record holds each native field, as JMESPath expressions."""

    when: Expression | None = None
    """Records for which this finds nothing, or false, are not model calls."""
    no_permissions: bool = False
    """Declares that the users of one tenant may all see the same answers."""
    id: Expression | None = None
    time: Expression | None = None
    route: Expression | None = None
    tenant: Expression | None = None
    user: Expression | None = None
    permissions: Expression | None = None
    locale: Expression | None = None
    versions: dict[str, Expression] = Field(default_factory=dict)
    depends_on: Expression | None = None
    model: Expression | None = None
    request: Expression | None = None
    response: Expression | None = None
    system: Expression | None = None
    prompt: Expression | None = None
    answer: Expression | None = None
    status: Expression | None = None
    latency_ms: Expression | None = None
    cost_usd: Expression | None = None
    served_from_cache: Expression | None = None
    no_cache: Expression | None = None
    no_store: Expression | None = None
    skip: Expression | None = None

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        rivals = [("request", "prompt"), ("request", "system"), ("response", "answer")]
        for one, other in (*rivals, ("permissions", "no_permissions")):
            if getattr(self, one) and getattr(self, other):
                raise ValueError(f"set {one!r} or {other!r}, not both")
        return self
