"""Seeded synthetic logs for the benchmarks of speed, made from the evaluation streams' texts."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta

from benchmarks.harness import read_log
from tests.traffic import record

_CALL_BYTES = 8000
_ROUTES, _TENANTS = 40, 3000


def texts_of(name: str) -> list[tuple[str, str]]:
    return [
        (
            call["request"]["messages"][-1]["content"],
            call["response"]["choices"][0]["message"]["content"],
        )
        for call in read_log(name)[0]
    ]


def repeats(count: int, **fields: object) -> Iterator[dict]:
    """200 questions, asked over and over, ten calls a second."""
    rng, texts = random.Random(0), texts_of("banking")[:200]
    return (record(*rng.choice(texts), at=n / 10, **fields) for n in range(count))


def long_log(count: int) -> Iterator[dict]:
    """Distinct prompts at `banking`'s pace, so that a longer log covers more days."""
    texts = texts_of("banking")
    for n in range(count):
        prompt, answer = texts[n % len(texts)]
        yield record(f"{prompt}{'!' * (n // len(texts))}", answer, at=n * 7.2)


def mix(count: int) -> Iterator[dict]:
    """Calls of 8 KB: retrieval prompts, conversations and classifiers, with skewed tenants."""
    rng = random.Random(0)
    intents, chats = texts_of("banking"), texts_of("support")

    def prose(seed: object) -> str:
        chosen = random.Random(str(seed)).sample(chats, 30)
        return "\n\n".join(answer for _, answer in chosen)[: _CALL_BYTES - 1000]

    weights = [1 / rank for rank in range(1, _TENANTS + 1)]
    for n, tenant in enumerate(rng.choices(range(_TENANTS), weights, k=count)):
        route = rng.randrange(_ROUTES)
        fields = {"at": n / 10, "route": f"route-{route}", "tenant": f"tenant-{tenant}"}
        question, answer = rng.choice(chats)
        if route % 3 == 0:
            yield record(f"{prose(rng.randrange(50))}\n\n{question}", answer, **fields)
        elif route % 3 == 1:
            earlier = [
                {"role": "user", "content": "Hello"},
                {"role": "assistant", "content": prose(n)},
            ]
            yield record(question, answer, history=earlier, **fields)
        else:
            yield record(*rng.choice(intents), system=prose(route), **fields)


def week(count: int, start: datetime) -> Iterator[dict]:
    """Six routes of labels and of free text. Routes, tenants and prompts are all skewed."""
    rng, streams = random.Random(0), list(map(texts_of, ("assistant", "support", "banking")))
    for n in range(count):
        route, tenant = (min(int(rng.paretovariate(1)), most) - 1 for most in (6, 200))
        texts = streams[route % len(streams)]
        prompt, answer = texts[int(len(texts) * rng.random() ** 2)]
        fields = {"route": f"route-{route}", "tenant": f"tenant-{tenant}"}
        yield record(prompt, answer, at=start + timedelta(days=7 * n / count), **fields)


def pairs(count: int) -> Iterator[dict]:
    """Of `support`'s calls, with the columns of both `pairs` and `verify`."""
    rng, texts = random.Random(0), texts_of("support")
    for _ in range(count):
        (a, answer_a), (b, answer_b) = rng.sample(texts, 2)
        answers = {"answer_a": answer_a, "answer_b": answer_b}
        yield {"a": a, "b": b, "prompt_a": a, "prompt_b": b} | answers
