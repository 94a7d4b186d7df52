"""What the reader of a wrapping format hands on: a native record, and who made the call."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from hitproof.analyzer.ingest.documents import Document, as_text, unquote
from hitproof.analyzer.ingest.formats.fields import MAX_NAME
from hitproof.analyzer.sheets import column_name

NATIVE = "native"
NOT_A_MODEL_CALL = "not a call to a chat model"

_ID = r"(_?(id|uuid|name|email|hash))?$"
_PERSON = re.compile(r"(^|[._])(user|enduser|member)" + _ID)
_GROUP = re.compile(
    r"(^|[._])(tenant|org|organi[sz]ation|team|workspace|customer|account|company)" + _ID
)


@dataclass(frozen=True, slots=True)
class Identity:
    name: str
    path: str
    """The expression that finds it, for `[mapping]`."""
    value: Any
    is_group: bool = False


@dataclass(frozen=True, slots=True)
class Envelope:
    format: str
    record: Document
    """Its `user` is the caller, as far as the format can vouch for one."""
    claimed: list[Identity] = field(default_factory=list)
    """Identities that the caller supplied. They narrow the scope, but never make a tenant."""
    wider: list[Identity] = field(default_factory=list)
    """Identities that could be mapped to `tenant`."""


def identities_in(holder: Any, path: str = "") -> list[Identity]:
    """The fields of an object whose names say that they identify a person or a group."""
    holder = unquote(holder)
    return [
        Identity(name, f"{path}{'.' if path else ''}{_step(name)}", value, kind == "group")
        for name, value in (holder.items() if isinstance(holder, dict) else ())
        if value is not None and value != "" and (kind := _kind(name))
    ]


@lru_cache(maxsize=4096)
def _kind(name: str) -> str | None:
    name = column_name(name)
    return "person" if _PERSON.search(name) else "group" if _GROUP.search(name) else None


def _step(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else as_text([name])[1:-1]


def narrowest_user(caller: str | None, claimed: list[Identity]) -> str | None:
    """One name for a set of identities, such as "alice&end_user=7". Different sets differ."""
    parts = sorted(f"{_escape(one.name)}={_escape(as_text(one.value))}" for one in claimed)
    user = "&".join([_escape(caller or ""), *parts])
    return hashlib.sha256(user.encode()).hexdigest() if len(user) > MAX_NAME else user or None


def _escape(text: str) -> str:
    return re.sub("[%&=]", lambda found: quote(found[0]), text)
