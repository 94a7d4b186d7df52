"""Figures as they appear in a sentence."""

from datetime import timedelta
from math import ceil, floor, log10


def percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def about(count: float) -> str:
    """Rounded up to two significant digits."""
    unit = 10 ** max(floor(log10(max(count, 1))) - 1, 0)
    return f"{ceil(count / unit) * unit:,}"


def duration(span: timedelta) -> str:
    return hours(span.total_seconds() / 3600)


def hours(count: float) -> str:
    if count < 1.5:
        return f"{max(round(count * 60), 1)} min"
    return f"{count:.0f} h" if count < 72 else f"{count / 24:,.0f} days"


def names(items: list[str] | tuple[str, ...]) -> str:
    shown = ", ".join(repr(item) for item in items[:3])
    return shown if len(items) <= 3 else f"{shown} and {len(items) - 3:,} more"
