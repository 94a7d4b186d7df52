"""`kill -9` of consumers, a verifier, a controller and replays, and what is counted after."""

import argparse
import time
from collections import Counter

from benchmarks.harness import new_installation
from hitproof.core.database.embedded_server import EmbeddedServer
from hitproof.core.database.engine import connect
from tests.broker import Broker
from tests.faults import ROLES, Drill
from tests.replay_faults import ReplayDrill

_KILLS_A_ROUTE = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    start = time.monotonic()
    with Broker() as broker, new_installation() as hitproof:
        engine = connect(EmbeddedServer(hitproof.folder.resolve()).url())
        drill = Drill(hitproof, broker, engine, options.seed)
        drill.start("consumer", *ROLES)
        replays = ReplayDrill(hitproof, engine, 2500, options.seed)
        killed: Counter[str] = Counter()
        try:
            for number in range(1, options.kills + 1):
                killed[role := drill.random.choice([*ROLES, "replay"])] += 1
                if role == "replay":
                    drill.send(400)
                    replays.kill_one()
                else:
                    drill.kill_one(role, calls=400)
                # New routes keep promotions happening from the first kill to the last.
                if number % _KILLS_A_ROUTE == 0:
                    drill.routes.append(f"right-{number}")
                    print(f"{number} kills, {drill.counted():,} calls", flush=True)
            drill.check_verdicts_and_stages()
            replays.finish()
            hits = drill.number("SELECT count(*) FROM judgments WHERE purpose = 'hit'")
            examples = drill.number("SELECT count(*) FROM decisions WHERE reason = 'expired'")
        finally:
            engine.dispose()
    print(f"Killed: {dict(killed)}, in {time.monotonic() - start:.0f} s.")
    print(
        f"Each of {len(drill.sent):,} calls is counted once, each of {hits:,} drawn hits has one "
        f"verdict, and each of {len(drill.routes)} routes went to canary and to serving once. "
        f"{examples:,} prompts met their own example, and {replays.finished} runs are whole."
    )


if __name__ == "__main__":
    main()
