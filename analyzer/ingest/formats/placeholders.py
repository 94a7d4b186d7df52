"""Texts that stand in for the real one. They repeat across calls, and would look like agreement."""

import re

_LOGGER_MARK = re.compile(
    r"redacted[- ]by[- ]litellm|__REDACTED__|\[base64_data truncated: "
    r"|truncated by litellm|litellm_truncated"
)
_BLANKED = re.compile(r"[\[<]redacted[\w: -]{0,40}[\]>]", re.IGNORECASE)
_WHOLE = frozenset({"FILTERED", "REDACTED", "[FILTERED]", "[Filtered]", "***"})


def is_redacted(text: str) -> bool:
    """Whether all or part of a text was removed before it was logged."""
    if "edact" in text or "EDACT" in text or "truncated" in text:
        return bool(_LOGGER_MARK.search(text) or _BLANKED.search(text)) or text in _WHOLE
    return text in _WHOLE


def is_withheld(instructions: str) -> bool:
    """As `is_redacted`, but instructions may well mention "[REDACTED]"."""
    return is_redacted(instructions) and (
        instructions in _WHOLE
        or bool(_LOGGER_MARK.search(instructions) or _BLANKED.fullmatch(instructions))
    )
