"""The stages of `benchmarks.card`. Each does its work in processes of its own, and sums it up in a line."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import game, logprob, report, step
from benchmarks.contest import Bench, Section
from benchmarks.gpu_tests import UNFINISHED, run_gpu_tests
from benchmarks.isolation import Failure, run_isolated
from benchmarks.kernel_times import kernel_times
from benchmarks.report import number
from benchmarks.train_command import resume_training, start_training

TEST_WORKERS = 4  # the tests mostly wait for the compiler
SHOWN_KERNELS = 15


@dataclass(frozen=True)
class Outcome:
    status: str  # passed, not run, or one of a `Failure`'s
    summary: str
    figures: Mapping[str, Any] = field(default_factory=dict)
    tables: str = ""
    seconds: float = 0


def weights(bench: Bench) -> Outcome:
    names = dict.fromkeys((bench.workloads.step.model, bench.workloads.game.model, bench.workloads.game.judge))
    size = sum(file.stat().st_size for name in names for file in bench.model(name).iterdir())
    return Outcome("passed", f"{' and '.join(names)}, {number(size / 1e9)} GB")


def gpu_tests(bench: Bench) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch, "tests.json")
        workers = min(TEST_WORKERS, os.cpu_count() or 1) if bench.machine.on_gpu else 0
        code = run_isolated(partial(run_gpu_tests, record, workers), bench.log("tests"), bench.time_limit, echo=True)
        tests: dict[str, str] = json.loads(record.read_text()) if record.exists() else {}
    counts = Counter(tests.values())
    parts = [f"{count} {result}" for result, count in counts.items()]
    parts += [
        f"{name.partition('::')[2]} {result}" for name, result in tests.items() if result in ("failed", UNFINISHED)
    ]
    if isinstance(code, Failure):
        status, parts = code.status, [code.reason, *parts]
    elif code:
        status, parts = "failed", parts or [f"pytest's exit status is {code}"]
    else:
        status = "passed" if counts["passed"] else "skipped"
    return Outcome(status, "; ".join(parts), {"tests": tests})


def train_command(bench: Bench, data: Path | None) -> Outcome:
    work = bench.workloads.game
    with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
        out = Path(scratch, "run")
        start = partial(start_training, bench.model(work.model), bench.model(work.judge), work, data, out)
        for label, job in (("train", start), ("resume", partial(resume_training, out))):
            ran = run_isolated(job, bench.log(label), bench.time_limit, {"HF_HUB_OFFLINE": "1"})
            if isinstance(ran, Failure):
                return Outcome(ran.status, f"{label}: {ran.reason}")
    summary = "{warm_start_steps} steps of warm start, {steps} of self-play across a resume, {evaluations} evaluations"
    return Outcome("passed", summary.format(**ran), ran)


def reference_step(bench: Bench) -> Outcome:
    return _timed(bench, *step.against_trl(bench))


def fused_logprob(bench: Bench) -> Outcome:
    return _timed(bench, *logprob.race(bench))


def self_play_step(bench: Bench) -> Outcome:
    return _timed(bench, *game.game(bench))


def time_by_kernel(bench: Bench) -> Outcome:
    work = bench.workloads.step
    figures = run_isolated(partial(kernel_times, bench.model(work.model), work), bench.log("kernels"), bench.time_limit)
    if isinstance(figures, Failure):
        return Outcome(figures.status, figures.reason)
    parts, tables = [], []
    for phase in ("sampling", "update"):
        kernels = figures[phase]
        total, launches = (sum(kernel[key] for kernel in kernels) for key in ("seconds", "launches"))
        parts.append(f"{phase}: {number(total)} s in {launches:,} launches")
        table = [[f"Kernel, in the {phase} phase", "Seconds", "Share", "Launches"]]
        for kernel in kernels[:SHOWN_KERNELS]:
            name, seconds = kernel["name"][:100], kernel["seconds"]
            table.append([f"`{name}`", number(seconds), f"{seconds / total:.0%}", f"{kernel['launches']:,}"])
        tables.append(report.markdown(table))
    parts.append(f"the trials, once compiled: {number(figures['trial_seconds'])} s")
    return Outcome("passed", "; ".join(parts), figures, "\n\n".join(tables))


def _timed(bench: Bench, section: Section) -> Outcome:
    """The product's row of a benchmark's table, and the targets that need no peer."""
    row = report.rows(section, bench.machine)[0]
    if "reason" in row:
        return Outcome(row["status"], row["reason"])
    parts = [f"{number(row['seconds'])} s", f"{number(row['ratio_to_floor'])}x its floor"]
    parts += [f"peak {number(row['peak_gib'])} GiB", row.get("note")]
    targets = [target for target in section.targets if target.value is not None]
    table = report.format_targets([Section(section.name, section.title, section.product, targets=targets)], bench)
    return Outcome("passed", "; ".join(filter(None, parts)), row, f"{section.title}\n{table}")
