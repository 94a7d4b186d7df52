"""Native records for tests."""

import itertools
import json
from datetime import UTC, datetime, timedelta

START = datetime(2026, 12, 1, tzinfo=UTC)

_numbers = itertools.count()


def record(prompt, answer="fine", *, at=0, system="Help.", history=(), finish="stop", **fields):
    """`at` is a time, or seconds after START. `request` adds to the request's body."""
    time = at if isinstance(at, datetime) else START + timedelta(seconds=at)
    messages = [
        {"role": "system", "content": system},
        *history,
        {"role": "user", "content": prompt},
    ]
    message = {"role": "assistant", "content": answer}
    return {
        "id": f"call-{next(_numbers):07}",
        "time": time.isoformat(),
        "route": "support",
        "tenant": "acme",
        "request": {"model": "m", "messages": messages} | fields.pop("request", {}),
        "response": {"choices": [{"finish_reason": finish, "message": message}]},
    } | fields


def lines(records):
    return "".join(json.dumps(each) + "\n" for each in records)
