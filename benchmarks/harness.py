"""What the benchmarks share: the evaluation streams, and the real command on a new database."""

import gzip
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tests.command import EXECUTABLE, Command
from tests.shared_data import ROOT

# A small process of its own, since a child's peak memory starts from its parent's.
_STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mib: float


def read_log(name: str) -> tuple[list[dict], dict[str, str]]:
    """A stream's records, and the truth of each id."""

    def rows(suffix: str) -> list[dict]:
        with gzip.open(ROOT / f"data/streams/{name}{suffix}.jsonl.gz") as lines:
            return [json.loads(line) for line in lines]

    return rows(""), {row["id"]: row["truth"] for row in rows(".truth")}


def write_log(path: Path, records: Iterable[dict]) -> Path:
    with path.open("w") as lines:
        lines.writelines(json.dumps(record) + "\n" for record in records)
    return path


@contextmanager
def new_installation() -> Iterator[Command]:
    """With its embedded server started, and durable writes as users have them."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {"HITPROOF_HOME": folder, "HITPROOF_DATABASE_URL": "", "HITPROOF_CONFIG": ""}
        with Command(Path(folder), **environment) as hitproof:
            hitproof("db", "start")
            try:
                yield hitproof
            finally:
                hitproof("db", "stop")


def timed(
    hitproof: Command, *arguments: object, program: object = EXECUTABLE, stdin: IO | None = None
) -> Timing:
    """From the start of the process to its end."""
    measured = subprocess.check_output(
        [sys.executable, "-c", _STOPWATCH, *map(str, (program, *arguments))],
        stdin=stdin,
        cwd=hitproof.folder,
        env=hitproof.environment,
    )
    seconds, peak_kib = map(float, measured.split())
    return Timing(seconds, peak_kib / 1024)
