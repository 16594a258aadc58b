"""A run that was saved in any released format still opens in every command."""

import json
import shutil
from pathlib import Path

import pytest

from minirl import Run
from tests.medical.cli.world import succeeds
from tests.shared import ROOT

NOTES = "medical/notes.jsonl"
each_format = pytest.mark.parametrize("run", ["medical/run", "medical/run_format_2"])


@pytest.fixture(autouse=True)
def fixtures(alone, tmp_path):
    shutil.copytree(ROOT / "tests" / "fixtures", tmp_path, dirs_exist_ok=True)


@each_format
def test_it_resumes_and_keeps_its_history(run):
    before = Run(run).metrics
    succeeds("train", "--resume", "--out", run, "--max-steps", 3)
    *history, new = Run(run).metrics
    assert history == before and len(before) == 2
    assert new["step"] == 3 and new["grad_norm"] > 0


@each_format
def test_it_is_reported_evaluated_and_used(run):
    succeeds("report", run)
    assert "Balanced accuracy" in Path(run, "report.html").read_text()
    assert json.loads(succeeds("evaluate", run, "--data", NOTES, "--json").out)["notes"] == 12
    assert len(succeeds("check", run, NOTES, "--json", "--readings", 0).out.splitlines()) == 12
