"""Runs every benchmark, or those named. Each also runs alone, with options: see its --help."""

import subprocess
import sys

BENCHMARKS = (
    "throughput", "hit_rates", "relaxation", "embedding", "decoding", "pairs", "verifier",
    "days", "memory", "soak",
    "promise", "service", "commands", "dashboard", "lag", "faults", "scaling",
    "runs", "suggest", "going_live",
    "http_faults", "gateway", "gateway_install", "no_llm", "log_formats",
    "presets", "exam",
    "budget_forecast",
)  # fmt: skip

for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
