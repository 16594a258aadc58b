"""Contenders, what they measure, and the targets that the figures are held to."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from benchmarks.floor import Phase
from benchmarks.isolation import Failure, run_isolated
from benchmarks.machine import Machine
from benchmarks.synthetic import save_model
from benchmarks.workloads import Workloads

SETUP_SECONDS = 1800


@dataclass(frozen=True)
class Measurement:
    seconds: float
    tokens: int
    peak_gib: float
    phases: Sequence[Phase] = ()  # of the floor. Peers leave it out, and are held to the product's
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds


Result = Measurement | Failure


@dataclass(frozen=True)
class Target:
    name: str
    value: float | None  # None: not measured
    unit: str
    relation: Literal[">=", ">", "<="] | None = None  # None: reported, with no target
    limit: float = 0
    on: Literal["CPU", "GPU", "H100", "any"] = "GPU"  # where the limit holds


@dataclass(frozen=True)
class Section:
    """One table. Peers are compared with the first of the product's rows."""

    name: str
    title: str
    product: Mapping[str, Result]
    peers: Mapping[str, Result] = field(default_factory=dict)
    targets: Sequence[Target] = ()
    headline: Mapping[str, Any] = field(default_factory=dict)  # goes to the top level of the JSON
    shows: str | None = None  # the one detail to print, in a contest that is not about speed


@dataclass(frozen=True)
class Bench:
    workloads: Workloads
    machine: Machine
    folder: Path
    peers: Sequence[str]
    time_limit: float
    keep: Callable[[Section], None] = lambda section: None  # stores a table, even an unfinished one

    def log(self, label: str) -> Path:
        return self.folder / "logs" / f"{label.replace(' ', '_')}.log"

    def model(self, name: str) -> Path:
        """Random weights, written once and kept."""
        folder = self.folder / "models" / name
        if not (folder / "config.json").exists():
            print(f"Writing random weights to {folder}", file=sys.stderr)
            saved = run_isolated(partial(save_model, name, folder), self.log("models"), SETUP_SECONDS)
            if isinstance(saved, Failure):
                raise SystemExit(f"Could not write {folder}: {saved.reason}. Free some space, or change --folder.")
        return folder

    def run(self, label: str, job: Callable[[], Measurement], environment: Mapping[str, str] | None = None) -> Result:
        print(f"Running {label}", file=sys.stderr)
        return run_isolated(job, self.log(label), self.time_limit, environment)

    def run_peer(
        self, label: str, peer: str, job: Callable[[], Measurement], needs: Sequence[str] = (), gpu_only: bool = False
    ) -> Result:
        if peer not in self.peers:
            return Failure("skipped", "not in --peers")
        if missing := [package for package in needs if find_spec(package) is None]:
            return Failure("skipped", f"not installed: {', '.join(missing)}")
        if gpu_only and not self.machine.on_gpu:
            return Failure("skipped", "needs a GPU")
        return self.run(f"{label} {peer}", job)


def figure(result: Result | None, name: str) -> Any:
    """A measurement's attribute or detail, or None if there is no measurement."""
    if not isinstance(result, Measurement):
        return None
    return result.details[name] if name in result.details else getattr(result, name)


def ratio(above: Result | None, below: Result | None, name: str = "tokens_per_second") -> float | None:
    top, bottom = figure(above, name), figure(below, name)
    return top / bottom if top is not None and bottom else None


def fastest(results: Mapping[str, Result]) -> str | None:
    measured = {name: result.tokens_per_second for name, result in results.items() if isinstance(result, Measurement)}
    return max(measured, key=measured.__getitem__, default=None)
