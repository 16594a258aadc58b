"""A run that was saved by the first release still opens in every command."""

import json
import shutil
from pathlib import Path

import pytest

from minirl import Run
from tests.medical.cli.world import succeeds
from tests.shared import ROOT

RUN, NOTES = "medical/run", "medical/notes.jsonl"


@pytest.fixture(autouse=True)
def fixtures(alone, tmp_path):
    shutil.copytree(ROOT / "tests" / "fixtures", tmp_path, dirs_exist_ok=True)


def test_it_resumes_and_keeps_its_history():
    before = Run(RUN).metrics
    succeeds("train", "--resume", "--out", RUN, "--max-steps", 3)
    *history, new = Run(RUN).metrics
    assert history == before and len(before) == 2
    assert new["step"] == 3 and new["grad_norm"] > 0


def test_it_is_reported_evaluated_and_used():
    succeeds("report", RUN)
    assert "Balanced accuracy" in Path(RUN, "report.html").read_text()
    assert json.loads(succeeds("evaluate", RUN, "--data", NOTES, "--json").out)["notes"] == 12
    assert len(succeeds("check", RUN, NOTES, "--json", "--readings", 0).out.splitlines()) == 12
