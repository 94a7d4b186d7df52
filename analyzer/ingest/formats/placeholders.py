"""Texts that stand in for the real one. They repeat across calls, and would look like agreement."""

import re

_LOGGER_MARK = re.compile(
    r"redacted[- ]by[- ]litellm|__REDACTED__|\[base64_data truncated: "
    r"|truncated by litellm|litellm_truncated"
)
_BLANKED = re.compile(r"[\[<]redacted[\w: -]{0,40}[\]>]", re.IGNORECASE)
# A bare word such as "hidden" could be a class label, so most need their brackets.
_WHOLE = re.compile(
    r"\s*(?:(?-i:FILTERED)|redacted|\*{3,}"
    r"|[\[<(]+ ?(?:redacted|masked|hidden|filtered|removed|omitted|scrubbed|censored) ?[\]>)]+"
    r")\s*",
    re.IGNORECASE,
)


def is_redacted(text: str) -> bool:
    """Whether all or part of a text was removed before it was logged."""
    if _WHOLE.fullmatch(text):
        return True
    may_be_marked = "edact" in text or "EDACT" in text or "truncated" in text
    return may_be_marked and bool(_LOGGER_MARK.search(text) or _BLANKED.search(text))


def is_withheld(instructions: str) -> bool:
    """As `is_redacted`, but instructions may well mention "[REDACTED]"."""
    return is_redacted(instructions) and bool(
        _WHOLE.fullmatch(instructions)
        or _LOGGER_MARK.search(instructions)
        or _BLANKED.fullmatch(instructions)
    )
