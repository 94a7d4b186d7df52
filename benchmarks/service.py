"""The lookup service over loopback, with a learned gate and many entries in one scope."""

import argparse
import asyncio
import json
import os
import signal
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count, cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sqlalchemy import Engine, func, select

from benchmarks.embedding import Embed, plain_embedder, read_stream
from benchmarks.entries import fill
from hitproof.analyzer.cache.invalidation import Selection, invalidate
from hitproof.analyzer.formats.native import read_call
from hitproof.analyzer.formats.records import SourcePosition
from hitproof.analyzer.models.onnx.embedder import OnnxEmbedder
from hitproof.analyzer.pipeline.batches import Pipeline
from hitproof.analyzer.verifier.worker import Verifier
from hitproof.controller.rollout.actions import promote
from hitproof.controller.rollout.controller import RolloutController
from hitproof.core.database import tables
from hitproof.core.database.embedded_server import EmbeddedServer
from hitproof.core.database.engine import connect
from hitproof.core.settings import Settings, parse_settings
from tests.command import Command, eventually
from tests.service import Served, serve
from tests.traffic import record

_SETTINGS = '[defaults]\nttl = "30d"\n'
_STORED = 2000
_ASKED_SINGLY = 2000
_CLIENTS = (4, 8, 64)
_ROUNDS = 10
_NEW_SCOPE = 15_000
_LARGE_LOOKUPS = 5
_LOAD_SECONDS = 4
_SHED = ("timeout", "overloaded")
# A gateway goes to the model after a miss. It does not ask again at once.
_PAUSE_AFTER_SHEDDING = 0.1


class Timed(NamedTuple):
    reason: str
    milliseconds: float


def build(engine: Engine, settings: Settings, entries: int) -> None:
    """Real entries through the pipeline, which train the gate, then synthetic ones among them."""
    prompts, truths = (part[:_STORED] for part in read_stream("banking"))
    now = datetime.now(UTC)
    calls = [read_call(record(*pair, at=now)) for pair in zip(prompts, truths, strict=True)]
    Pipeline(engine, settings, live=True).process(
        [(c, SourcePosition("benchmark", 0)) for c in calls]
    )
    Verifier(engine, settings).drain()
    RolloutController(engine, settings, apply_settings=False).run()
    real = OnnxEmbedder(settings.defaults.embedder, settings.runtime).embed(prompts)
    fill(engine, calls[0], entries - _count(engine), np.array(real))


def _count(engine: Engine) -> int:
    with engine.connect() as connection:
        return connection.execute(select(func.count()).select_from(tables.entries)).scalar_one()


async def _client(port: int, prompts: Iterator[str], until: float, **fields: str) -> list[Timed]:
    """Bare HTTP on one connection, since a client library costs as much as an exact hit."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    timed = []
    for prompt in prompts:
        asked = record(prompt, at=datetime.now(UTC), id=uuid.uuid4().hex, response=None, **fields)
        body = json.dumps(asked).encode()
        head = f"POST /v1/lookup HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        start = time.perf_counter()
        writer.write(head.encode() + body)
        await reader.readuntil(b"content-length: ")
        length = int((await reader.readuntil(b"\r\n\r\n")).split()[0])
        reason = json.loads(await reader.readexactly(length))["reason"]
        timed.append(Timed(reason, (time.perf_counter() - start) * 1000))
        if reason in _SHED:
            await asyncio.sleep(_PAUSE_AFTER_SHEDDING)
        if time.monotonic() > until:
            break
    writer.close()
    await writer.wait_closed()
    return timed


async def _ask(port: int, prompts: Iterator[str], clients: int, seconds: float) -> list[Timed]:
    until = time.monotonic() + seconds
    results = await asyncio.gather(*(_client(port, prompts, until) for _ in range(clients)))
    return [each for timed in results for each in timed]


def _spread(milliseconds: Sequence[float]) -> str:
    median, p99 = np.percentile(milliseconds, (50, 99))
    return f"median {median:.1f} ms, p99 {p99:.1f} ms, of {len(milliseconds):,}"


def _time_embedder(embed: Embed, prompts: Sequence[str]) -> list[float]:
    milliseconds = []
    for prompt in prompts:
        start = time.perf_counter()
        embed([prompt])
        milliseconds.append((time.perf_counter() - start) * 1000)
    return milliseconds


def _singly(port: int, new: Sequence[str], stored: Sequence[str]) -> None:
    """Lookups and embeddings take turns, so that a change in the machine's load hits both."""
    timed: list[Timed] = []
    plain, embedded = plain_embedder(threads=1), []
    for start in range(_ROUNDS):
        timed += asyncio.run(_ask(port, iter(new[start::_ROUNDS]), 1, np.inf))
        embedded += _time_embedder(plain, new[start::_ROUNDS])
    repeats = asyncio.run(_ask(port, iter(stored), 1, np.inf))
    looked_up = [each.milliseconds for each in timed]
    print("One client")
    print(f"  the first lookup after start-up: {timed[0].milliseconds:.1f} ms, {timed[0].reason}")
    print(f"  repeated prompts: {_spread([each.milliseconds for each in repeats])}")
    print(f"  new prompts: {_spread(looked_up)}")
    print(f"  a plain fp32 embedding on one thread: {_spread(embedded)}")
    print(f"  a new prompt over an embedding: {np.median(looked_up) / np.median(embedded):.2f}")
    print(f"  timed out: {sum(each.reason in _SHED for each in timed + repeats)}")


def _beside_large_lookups(service: Served, prompts: Iterator[str]) -> None:
    asked = record("And now?", at=datetime.now(UTC), response=None)
    turn = {"role": "assistant", "tool_calls": [{"id": "c"}] * 20_000}
    asked["request"]["messages"].insert(0, turn)
    body = json.dumps(asked).encode()

    def send() -> None:
        for _ in range(_LARGE_LOOKUPS):
            service.client.post("/v1/lookup", content=body).raise_for_status()
            time.sleep(_LOAD_SECONDS / _LARGE_LOOKUPS / 2)

    with ThreadPoolExecutor(1) as thread:
        sent = thread.submit(send)
        timed = asyncio.run(_ask(service.port, prompts, 1, _LOAD_SECONDS))
        sent.result()
    print(
        f"One client beside {_LARGE_LOOKUPS} lookups of {len(body) // 1000} KB:"
        f" {sum(each.reason in _SHED for each in timed)} timed out;"
        f" {_spread([each.milliseconds for each in timed])}"
    )


def _in_a_new_scope(service: Served, engine: Engine, prompts: Iterator[str], paused: bool) -> None:
    """If the service is paused while the scope is filled, the lookups come before its copy."""
    real, tenant = plain_embedder(threads=1)(list(islice(prompts, 100))), uuid.uuid4().hex
    service.process.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)
    try:
        like = read_call(record("First", at=datetime.now(UTC), tenant=tenant))
        fill(engine, like, _NEW_SCOPE, np.array(real, np.float32))
    finally:
        service.process.send_signal(signal.SIGCONT)
    eventually(service.healthy)
    until = time.monotonic() + _LOAD_SECONDS
    timed = asyncio.run(_client(service.port, prompts, until, tenant=tenant))
    invalidate(engine, Selection(tenant=tenant))
    print(
        f"One client, as a scope of {_NEW_SCOPE:,} {'appears' if paused else 'turns busy'}:"
        f" {sum(each.reason in _SHED for each in timed)} timed out;"
        f" {_spread([each.milliseconds for each in timed])}"
    )


def measure(service: Served, engine: Engine) -> None:
    prompts, _ = read_stream("banking")
    port, stored, new = service.port, prompts[:_STORED], prompts[_STORED:]
    _singly(port, new[:_ASKED_SINGLY], stored)

    # Numbered, so that the embedder remembers none of them.
    never_seen = (f"{prompt} {n}" for n, prompt in zip(count(), cycle(new)))
    for kind, source in (("repeated", cycle(stored)), ("new", never_seen)):
        for clients in _CLIENTS:
            timed = asyncio.run(_ask(port, source, clients, _LOAD_SECONDS))
            rates = Counter(each.reason in _SHED for each in timed)
            print(
                f"{clients} clients, {kind} prompts: {rates[False] / _LOAD_SECONDS:,.0f} decided/s,"
                f" {rates[True] / _LOAD_SECONDS:,.0f} shed/s;"
                f" {_spread([each.milliseconds for each in timed])}"
            )
    _beside_large_lookups(service, never_seen)
    for paused in (False, True):
        _in_a_new_scope(service, engine, never_seen, paused)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--home", type=Path, help="keep the database here, for the next run")
    options, settings = parser.parse_args(), parse_settings(_SETTINGS)
    with tempfile.TemporaryDirectory() as scratch:
        home = (options.home or Path(scratch)).resolve()
        server = EmbeddedServer(home)
        server.start()
        engine = connect(server.url())
        try:
            if not _count(engine):
                build(engine, settings, options.entries)
            promote(engine, "support", "benchmark", "to measure the service", force=True)
            print(f"{_count(engine):,} entries in one scope; load average {os.getloadavg()[0]:.1f}")
            own = {"HITPROOF_DATABASE_URL": "", "HITPROOF_TOKEN": "", "HITPROOF_HOME": str(home)}
            with Command(Path(scratch), **own) as hitproof, serve(hitproof) as service:
                measure(service, engine)
        finally:
            engine.dispose()
            server.stop()


if __name__ == "__main__":
    main()
