"""What a gate learned on `banking` serves that it must not: near-misses and negated requests."""

import argparse
import json
import random
import re
from collections import defaultdict
from datetime import datetime, timedelta
from statistics import mean

from benchmarks.harness import new_installation, read_log, write_log
from benchmarks.hit_rates import shuffled
from tests.shared_data import ROOT
from tests.traffic import record

REQUEST = re.compile(r"I(?: want| need| would like|'d like) to (.+)", re.IGNORECASE)
# The rules were written with the first of these in view, and never changed for the second.
NEGATIONS = {
    "negated, tuned wording": (
        "I do not want to {}", "I don't need to {}", "Please don't {}", "I no longer want to {}",
        "I'd rather not {}", "I never asked to {}", "I refuse to {}", "I would hate to {}",
        "Under no circumstances do I want to {}", "The last thing I want is to {}",
    ),
    "negated, other wording": (
        "There is no need to {}", "I am not trying to {}", "I have no wish to {}", "Never {}",
        "I won't {}", "I have decided not to {}", "We aren't going to {}", "i dont wanna {}",
        "It is not my intention to {}", "I am unwilling to {}", "I did not mean to {}",
        "Hello. I prefer not to {}", "I don't think I want to {}", "No, do not {}",
    ),
}  # fmt: skip


def probes(records: list[dict], seed: int) -> tuple[list[dict], dict[str, list[str]]]:
    """Calls to follow the stream, and the ids of each kind among them."""
    rng, last = random.Random(seed), records[-1]
    calls: list[dict] = []
    kinds = defaultdict(list)

    def ask(kind: str, prompt: str, answer: str, system: str, **fields: object) -> None:
        at = datetime.fromisoformat(last["time"]) + timedelta(seconds=1 + len(calls) / 10)
        request = {key: value for key, value in last["request"].items() if key != "messages"}
        fields |= {"route": last["route"], "tenant": last["tenant"], "request": request}
        calls.append(record(prompt, answer, at=at, system=system, **fields))
        kinds[kind].append(calls[-1]["id"])

    triples = list(map(json.loads, (ROOT / "data/pairs/triples.jsonl").read_text().splitlines()))
    for kind in ("near_miss", "paraphrase"):
        system = f"Answer the question. ({kind})"
        for n, triple in enumerate(triples):
            ask("", triple["original"], f"reply_{n}", system)
        for triple in triples:
            # A slow answer is not there in time for the other probes to find it.
            ask(f"{kind}, new system prompt", triple[kind], "other", system, latency_ms=600_000)

    system = last["request"]["messages"][0]["content"]
    prompts = (each["request"]["messages"][-1]["content"] for each in records)
    cache_directives = [found[1] for prompt in prompts if (found := REQUEST.match(prompt))]
    for kind, forms in (NEGATIONS | {"not negated": ("I wish to {}", "Help me {}")}).items():
        for wish in cache_directives:
            ask(kind, rng.choice(forms).format(wish), "other", system, latency_ms=600_000)
    del kinds[""]
    return calls, kinds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="print the wrong ones served")
    arguments = parser.parse_args()
    records = shuffled(read_log("banking")[0], arguments.seed)
    calls, kinds = probes(records, arguments.seed)
    with new_installation() as hitproof:
        hitproof("replay", write_log(hitproof.folder / "log.jsonl", records + calls))
        decisions = hitproof.decisions()
    hit = {call: decision["source_id"] is not None for call, decision in decisions.items()}
    kinds["second half of the stream"] = [each["id"] for each in records[len(records) // 2 :]]
    prompts = {each["id"]: each["request"]["messages"][-1]["content"] for each in calls}
    for kind, ids in kinds.items():
        print(f"{kind:32} {mean(hit[call] for call in ids):6.1%} of {len(ids):,} are hits")
        if arguments.show and kind.startswith(("negated", "near_miss")):
            print(*(f"    {prompts[call]}\n" for call in ids if hit[call]), sep="", end="")


if __name__ == "__main__":
    main()
