"""Examples under strain: answers that change, prompts that recur, and a month of traffic."""

import argparse
import random
import resource
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from statistics import mean

from benchmarks.days import false_rate
from benchmarks.harness import new_installation, read_log, timed, write_log
from tests.traffic import START, record

DAY = 86_400
OPENINGS = "I wonder about|Tell me|Could you check|Please look up|I want to know|Remind me of"
SUBJECTS = "the stock of|the availability of|the supply of|how things stand with"
ITEMS = (
    "kettles sofas bicycles violins tents printers candles mirrors helmets ladders pillows drills "
    "umbrellas cameras carpets skates wallets toasters easels kayaks aprons clocks gloves lamps"
)
ENDINGS = "please|thanks|if you can|for a customer|for my order|in the shop|online|in the warehouse"
STATES = ("in_stock", "sold_out", "on_order", "few_left")

Stream = tuple[list[dict], dict[str, str]]


def shop(days: int, calls_a_day: int, changes_a_day: float, seed: int = 1) -> Stream:
    """Items share four answers, so one item keeps fresh the answer that another has left.

    The calls come in eight hours of each day.
    """
    rng, items = random.Random(seed), ITEMS.split()
    state, records, truth = {item: rng.choice(STATES) for item in items}, [], {}
    for n in range(days * calls_a_day):
        if rng.random() < changes_a_day / calls_a_day:
            changed = rng.choice(items)
            state[changed] = rng.choice([each for each in STATES if each != state[changed]])
        item, (day, rest) = rng.choice(items), divmod(n, calls_a_day)
        opening, subject, ending = (rng.choice(p.split("|")) for p in (OPENINGS, SUBJECTS, ENDINGS))
        at = day * DAY + rest / calls_a_day * DAY / 3
        records.append(record(f"{opening} {subject} {item} {ending}", state[item], at=at))
        truth[records[-1]["id"]] = state[item]
    return records, truth


def popular(days: int, calls_a_day: int, seed: int = 1) -> Stream:
    """The prompts of `banking`, the nth of them asked in proportion to 1 / n^0.8."""
    rng, (records, truth) = random.Random(seed), read_log("banking")
    rng.shuffle(records)
    weights = [rank**-0.8 for rank in range(1, len(records) + 1)]
    drawn = rng.choices(records, weights, k=days * calls_a_day)
    calls = [
        call | {"id": str(n), "time": (START + timedelta(days=n / calls_a_day)).isoformat()}
        for n, call in enumerate(drawn)
    ]
    return calls, {str(n): truth[call["id"]] for n, call in enumerate(drawn)}


def compare(name: str, stream: Callable[[int], Stream]) -> None:
    """Means of three seeds, with examples and without."""
    for kind, retention in (("memory", "28d"), ("no memory", "0")):
        scores = []
        for records, truth in map(stream, (1, 2, 3)):
            with new_installation() as hitproof:
                hitproof.configure(f'[defaults]\nexample_retention = "{retention}"')
                hitproof("replay", write_log(hitproof.folder / "log.jsonl", records))
                decisions = list(hitproof.decisions().values())
            served = [each for each in decisions if each["would_serve"]]
            hits = mean(each["source_id"] is not None for each in decisions)
            wrong = false_rate(decisions, truth), false_rate(served, truth)
            scores.append((hits, len(served) / len(decisions), *wrong))
        hits, served, wrong, wrong_served = zip(*scores, strict=True)
        print(
            f"{name}, {kind:9} hits {mean(hits):.1%} ({mean(wrong):.2%} false),"
            f" served {mean(served):.1%} (at worst {max(wrong_served):.2%} false)",
            flush=True,
        )


def changing() -> None:
    for changes in (0.7, 4):
        compare(f"{changes} changes a day", partial(shop, 8, 700, changes))


def repeating() -> None:
    compare("popular prompts", partial(popular, 8, 2000))


def month() -> None:
    """Each third is a process of its own, which continues the run."""
    records, _ = shop(30, 300, 0)
    third = len(records) // 3
    with new_installation() as hitproof:
        for n in range(3):
            log = write_log(hitproof.folder / f"{n}.jsonl", records[n * third : (n + 1) * third])
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            peak = timed(hitproof, "replay", log).peak_mib
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            print(
                f"to day {10 * n + 10}: {1000 * seconds / third:.1f} CPU ms a call, {peak:.0f} MiB"
            )


def main() -> None:
    cases = {each.__name__: each for each in (changing, repeating, month)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    for name in parser.parse_args().cases:
        cases[name]()


if __name__ == "__main__":
    main()
