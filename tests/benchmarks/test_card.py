"""How `make card` runs its stages. CI runs the stages themselves, with `--tiny`."""

import json
import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from benchmarks import card, gpu_tests, stages
from benchmarks.contest import Bench
from benchmarks.isolation import Failure, run_isolated
from benchmarks.stages import Outcome
from benchmarks.workloads import TINY
from minirl.backend import PATH_IS_OFF


@pytest.fixture
def bench(tmp_path):
    return Bench(TINY, card.UNMEASURED, tmp_path, (), 60)


def statuses(path):
    return [stage["status"] for stage in json.loads(path.read_text())["stages"].values()]


def test_a_failed_stage_does_not_stop_the_next(bench, tmp_path, capsys):
    to_run = {
        "raises": lambda bench: 1 / 0,
        "exits": lambda bench: sys.exit("no | space\nleft"),
        "hangs": lambda bench: Outcome("timed out", ""),
        "works": lambda bench: Outcome("passed", "5 s"),
    }
    assert card.run_stages(to_run, bench, tmp_path / "card.json") == 1
    assert statuses(tmp_path / "card.json") == ["failed", "failed", "timed out", "passed"]
    table = capsys.readouterr().out.splitlines()[-6:]
    assert [row.count(" | ") for row in table] == [3] * 6 and table[-1].startswith("| works | passed | 5 s |")


def test_each_result_is_written_as_its_stage_ends(bench, tmp_path):
    def looks(bench):
        seen.append(statuses(tmp_path / "card.json"))
        return Outcome("passed", "")

    seen = []
    assert card.run_stages({"first": looks, "second": looks}, bench, tmp_path / "card.json") == 0
    assert seen == [["not run", "not run"], ["passed", "not run"]]


def test_tests_that_fail_or_hang_are_named_when_the_time_is_up(bench, monkeypatch):
    def killed(job, *rest, **options):
        recorder = gpu_tests.Recorder(job.args[0])
        for name, results in {"a": ["passed"] * 3, "b": ["passed", "failed", "passed"], "c": ["passed"]}.items():
            recorder.pytest_runtest_logstart(f"file::{name}")
            for when, result in zip(("setup", "call", "teardown"), results, strict=False):
                report = SimpleNamespace(nodeid=f"file::{name}", when=when, outcome=result, passed=result == "passed")
                recorder.pytest_runtest_logreport(report)
        return Failure("timed out", "no result in 60 s")

    monkeypatch.setattr(stages, "run_isolated", killed)
    outcome = stages.gpu_tests(bench)
    assert outcome.status == "timed out" and "1 passed" in outcome.summary
    assert outcome.summary.endswith("b failed; c did not finish")


def test_a_benchmark_and_what_it_starts_fail_where_a_run_would_fall_back(tmp_path, capsys):
    warns = [sys.executable, "-c", f"import warnings; warnings.warn('{PATH_IS_OFF}. The draw kernel')"]
    assert subprocess.call(warns, env=os.environ | {"PYTHONWARNINGS": ""}) == 0
    assert run_isolated(partial(subprocess.call, warns), tmp_path / "log", 60, echo=True) == 1
    assert "The draw kernel" in capsys.readouterr().out


def test_without_a_gpu_only_the_tiny_workload_runs(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(SystemExit):
        card.main(["--folder", str(tmp_path)])
    assert "no usable GPU" in capsys.readouterr().err
