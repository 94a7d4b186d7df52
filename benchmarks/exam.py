"""Replays `support` with LLM judges that err: who is promoted, how wrongly, and at what cost.

To make many replays affordable they run in this process, each prompt is embedded once, and the
judge is called without HTTP.
"""

import argparse
import re
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from unittest.mock import patch

from sqlalchemy import NullPool, create_engine, text

from benchmarks.harness import read_log
from benchmarks.hit_rates import shuffled
from hitproof.analyzer.models.llm import Llm, LlmReply
from hitproof.analyzer.models.onnx.embedder import OnnxEmbedder
from hitproof.core.database.embedded_server import EmbeddedServer
from hitproof.core.database.engine import connect
from tests.shadow import Shadow
from tests.simulated_judges import SimulatedJudge, without_numbers

SETTINGS = '[llm]\nurl = "http://localhost/v1"\nmodel = "simulated"\n'
GOOD = {"false_alarms": 0.02, "misses": 0.08}
NOISY = {"false_alarms": 0.05, "misses": 0.05}
# The options of each judge, and what it makes of a call's truth, which is "intent:entity".
JUDGES = {
    "good": (GOOD, str),
    "good-repeats": (GOOD | {"repeats": True}, str),
    "noisy": (NOISY, str),
    "noisy-repeats": (NOISY | {"repeats": True}, str),
    "always-agrees": ({"misses": 1.0}, str),
    "entity-blind": ({}, lambda truth: truth.partition(":")[0]),
    "number-blind": ({"blur": without_numbers}, lambda truth: re.sub(r"\d+", "0", truth)),
}
_PHASE = """
    SELECT CASE WHEN learning THEN 'learning' WHEN stage = 'shadow' THEN 'proving'
        ELSE 'promoted' END
    FROM routes JOIN policies p ON p.id = policy_id
"""


@contextmanager
def databases():
    """Gives a function that opens a new, empty database, after any SQL to prepare it."""
    with tempfile.TemporaryDirectory() as folder:
        server = EmbeddedServer(Path(folder))
        server.start()
        admin = create_engine(server.url(), isolation_level="AUTOCOMMIT")

        def new(preparation="SELECT"):
            with admin.connect() as connection:
                connection.execute(text("DROP DATABASE IF EXISTS replayed WITH (FORCE)"))
                connection.execute(text("CREATE DATABASE replayed"))
                connection.execute(text("ALTER DATABASE replayed SET synchronous_commit = off"))
            with create_engine(server.url("replayed"), poolclass=NullPool).begin() as connection:
                connection.exec_driver_sql(preparation)
            return connect(server.url("replayed"))

        try:
            yield new
        finally:
            server.stop()


def embedding_once():
    embed, vectors = OnnxEmbedder.embed, {}

    def remembered(self, texts):
        if new := [each for each in texts if each not in vectors]:
            vectors.update(zip(new, embed(self, new), strict=True))
        return [vectors[each] for each in texts]

    return patch.object(OnnxEmbedder, "embed", remembered)


def run(shadow: Shadow, name: str, seed: int, records: list[dict], truth: dict[str, str]) -> dict:
    options, meaning = JUDGES[name]
    meanings = {
        call["response"]["choices"][0]["message"]["content"]: meaning(truth[call["id"]])
        for call in records
    }
    judge = SimulatedJudge(meanings, seed=seed, **options)
    calls, requests, phases = Counter(), Counter(), ["learning"]

    def ask(self, instructions, items, **options):
        requests[phases[-1]] += len(items)
        return [LlmReply(judge.verdict(item)) for item in items]

    def count(batch: int) -> None:
        phases.append(shadow.sql(_PHASE)[0][0])
        calls[phases[-1]] += batch

    with patch.object(Llm, "ask", ask):
        decisions = shadow.replay(shuffled(records, seed), on_progress=count)
    promoted = [each for each in decisions if each["stage"] in ("canary", "serving")]
    wrong = [truth[d["id"]] != truth[d["source_id"]] for d in promoted if d["source_id"]]
    status = shadow.status()
    return {
        "promoted at call": len(decisions) - len(promoted) if promoted else None,
        "hits in the second half": mean(
            bool(d["source_id"]) for d in decisions[len(decisions) // 2 :]
        ),
        "hits while promoted": len(wrong) / len(promoted) if promoted else None,
        "false while promoted": mean(wrong) if wrong else None,
        "sensitivity": status.exam["sensitivity"],
        **{f"judgments a call, {phase}": requests[phase] / calls[phase] for phase in calls},
    }


def summary(results: list[dict]) -> str:
    lines = [f"  promoted in {sum(bool(each['promoted at call']) for each in results)} runs"]
    for name in dict.fromkeys(name for each in results for name in each):
        if values := [each[name] for each in results if each.get(name) is not None]:
            lines.append(
                f"  {name}: {min(values):.4g} to {max(values):.4g}, mean {mean(values):.4g}"
            )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("judges", nargs="*", default=list(JUDGES), help=", ".join(JUDGES))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 11))
    parser.add_argument("--show", action="store_true", help="print each run's history and exam")
    arguments = parser.parse_args()
    records, truth = read_log("support")
    with databases() as new_database, embedding_once():
        for name in arguments.judges:
            results = []
            for seed in arguments.seeds:
                shadow = Shadow(new_database(), SETTINGS)
                results.append(run(shadow, name, seed, records, truth))
                if arguments.show:
                    status = shadow.status()
                    events = [f"{each['time']:%H:%M} {each['reason']}" for each in shadow.history()]
                    spent = shadow.sql("SELECT purpose, judgments FROM daily_judging")
                    print(
                        *events, status.reason, *status.exam["kinds"], spent, sep="\n", flush=True
                    )
                shadow.engine.dispose()
            print(f"{name}, {len(results)} seeds", summary(results), sep="\n", flush=True)


if __name__ == "__main__":
    main()
