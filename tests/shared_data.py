"""Evaluation data that lives beside the checkout, and is read in place."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("HITPROOF_TEST_DATA") or Path(__file__).parents[2] / "shared")


def shared(relative):
    """The path of a data file. Skips the test where the data is absent."""
    path = ROOT / relative
    if not path.exists():
        pytest.skip(f"the evaluation data is absent: set HITPROOF_TEST_DATA ({relative})")
    return path
