"""How long each command and Python function takes, on a log and on one ten times as long."""

import argparse
import sys
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from benchmarks import workloads
from benchmarks.harness import new_installation, timed, write_log
from tests.command import Command

COMMANDS = (
    "--help",
    "inspect log.jsonl",
    "pairs pairs.jsonl --out hits.jsonl",
    "verify pairs.jsonl --out verdicts.jsonl",
    "suggest log.jsonl --out suggested.toml",
    "replay log.jsonl",
    "status",
    "status route-0",
    "history route-0",
    "tune route-0",
    "explain {call}",
    "export decisions",
    "audit export --out audit.csv",
    "report --out report.html",
    "runs",
    "dead-letters list",
    "control --once",
    "pause route-0",
    "resume route-0",
    "demote route-0",
    "doctor",
    "db sweep",
    "Python: [run.routes for run in hitproof.runs().values()]",
    "Python: list(hitproof.runs()['run-1'].decisions())",
    "Python: hitproof.replay('log.jsonl')",
    "compare log.jsonl --with short.toml",
    "consume -",
    "invalidate --tenant tenant-1",
    "forget --tenant tenant-0",
    "runs remove run-1",
)
_CALLS_A_PAIR = 50


def prepare(hitproof: Command, calls: int) -> str:
    """Writes the files that the commands read, and gives the id of a call."""
    records = list(workloads.week(calls, datetime.now(UTC) - timedelta(days=7)))
    write_log(hitproof.folder / "log.jsonl", records)
    write_log(hitproof.folder / "pairs.jsonl", workloads.pairs(calls // _CALLS_A_PAIR))
    (hitproof.folder / "short.toml").write_text('[defaults]\nttl = "4h"\n')
    return records[-1]["id"]


def seconds_of(hitproof: Command, command: str) -> float:
    if code := command.partition("Python: ")[2]:
        return timed(hitproof, "-c", f"import hitproof; {code}", program=sys.executable).seconds
    with (hitproof.folder / "log.jsonl").open() as log:
        return timed(hitproof, *command.split(), stdin=log).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[5000, 50_000])
    sizes, seconds = parser.parse_args().calls, defaultdict(list)
    for size in sizes:
        with new_installation() as hitproof:
            call = prepare(hitproof, size)
            for command in COMMANDS:
                seconds[command].append(seconds_of(hitproof, command.format(call=call)))
    print(f"{'seconds, by calls':60}" + "".join(f"{size:10,}" for size in sizes))
    for command, times in seconds.items():
        print(f"{command:60}" + "".join(f"{each:10.2f}" for each in times))


if __name__ == "__main__":
    main()
