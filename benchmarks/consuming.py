"""Calls/s and peak memory of `consume`, beside `replay` on the same calls."""

import argparse
from collections.abc import Sequence

from benchmarks.harness import Timing, new_installation, read_log, timed, write_log
from tests.broker import Broker, call_time


def time_consume(records: Sequence[dict], settings: str = "", partitions: int = 8) -> Timing:
    """Loads a topic, and times one consumer on a new database until every call has its verdict.

    The mock cluster keeps 5 MB a partition after compression, so a long log needs more of them.
    """
    with Broker() as broker, new_installation() as hitproof:
        topic = broker.topic(partitions)
        broker.send(topic, sorted(records, key=call_time), time=call_time)
        hitproof.configure(f"{settings}\n{broker.settings(topic)}")
        timing = timed(hitproof, "consume", "--exit-when-idle")
        counted = sum(route["calls"] for route in hitproof.json("status")["routes"])
        assert counted == len(records), f"only {counted:,} calls came through: add partitions"
        return timing


def time_replay(records: Sequence[dict], settings: str = "") -> Timing:
    with new_installation() as hitproof:
        hitproof.configure(settings)
        return timed(hitproof, "replay", write_log(hitproof.folder / "log.jsonl", records))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stream", default="banking")
    parser.add_argument("--gate", default="learned", choices=("learned", "fixed", "exact"))
    options = parser.parse_args()
    records, _ = read_log(options.stream)
    for name, measure in (("replay", time_replay), ("consume", time_consume)):
        timing = measure(records, f'[defaults]\ngate = "{options.gate}"\n')
        print(f"{name:8}{len(records) / timing.seconds:8,.0f} calls/s {timing.peak_mib:8,.0f} MiB")


if __name__ == "__main__":
    main()
