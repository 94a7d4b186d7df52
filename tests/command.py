"""Runs the `hitproof` command as users do."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

EXECUTABLE = Path(sys.executable).with_name("hitproof")


class Command:
    """Works in `folder`. What it started in the background ends when its `with` block does."""

    def __init__(self, folder, **environment):
        self.folder = folder
        self.environment = os.environ | environment
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()

    def __call__(self, *arguments, stdin="", check=True):
        done = subprocess.run(
            [EXECUTABLE, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self.folder,
            env=self.environment,
            timeout=900,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    def start(self, *arguments):
        """In the background. Its output goes to the file at `.log`."""
        log = self.folder / f"{arguments[0]}-{len(self._started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [EXECUTABLE, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env=self.environment,
            )
        process.log = log
        self._started.append(process)
        return process

    def configure(self, settings):
        (self.folder / "hitproof.toml").write_text(settings)

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def status(self, route):
        return self.json("status", route)["routes"][0]

    def decisions(self, *options):
        """By id."""
        lines = self("export", "decisions", *options).stdout.splitlines()
        return {row["id"]: row for row in map(json.loads, lines)}


def eventually(condition, seconds=60):
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.1)
    return result
