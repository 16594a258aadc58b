"""The GPU tests, with a record that outlives a test that hangs. Torch is not imported here: the tests set it up."""

import json
from pathlib import Path
from typing import Any

UNFINISHED = "did not finish"


class Recorder:
    """A pytest plugin."""

    def __init__(self, path: Path) -> None:
        self.path, self.results = path, dict[str, str]()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._note(nodeid, UNFINISHED)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self._note(report.nodeid, report.outcome)

    def _note(self, test: str, result: str) -> None:
        self.results[test] = result
        partial = self.path.with_suffix(".partial")  # a kill must not leave half a file
        partial.write_text(json.dumps(self.results))
        partial.replace(self.path)


def run_gpu_tests(record: Path, workers: int) -> int:
    """pytest's exit status."""
    import pytest

    arguments = ["tests/gpu", "--verbose", "--tb=short", "--show-capture=no", "--numprocesses", str(workers)]
    return int(pytest.main([*arguments, "--basetemp", str(record.parent / "tmp")], [Recorder(record)]))
