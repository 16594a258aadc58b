"""Data that may not be committed. It lives in a folder beside the checkout, or in $MINIRL_SHARED."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("MINIRL_SHARED") or ROOT.parent / "shared")
MEDEC_VALIDATION = SHARED / "medec" / "MEDEC-MS-ValidationSet-with-GroundTruth-and-ErrorType.csv"
MEDEC_PAIRS = SHARED / "medec" / "medec_pairs_train.jsonl"

# A folder that was asked for by name and is missing fails the tests; it does not skip them.
needs_shared = pytest.mark.skipif(
    "MINIRL_SHARED" not in os.environ and not SHARED.is_dir(), reason="no MEDEC files: set MINIRL_SHARED"
)
