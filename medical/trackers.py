"""A run's numbers, copied from its logs to TensorBoard or Weights & Biases.

The logs stay the one record. A tracker is sent whatever they have gained, so a resumed run sends its whole history.
"""

import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from minirl import Episode, InputError, Run, join_ranks

Numbers = dict[str, float]
Observe = Callable[[Sequence[Episode]], Mapping[str, Any]]

LOGS = {"metrics.jsonl": "", "eval.jsonl": "eval/"}  # and what goes before each of their names

# By default wandb also uploads the console, the command line, the code, the git state and facts about the machine.
WANDB_SETTINGS: dict[str, Any] = {
    "console": "off",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "host": "",
    "quiet": True,
    "login_timeout": 60,  # a run must not wait all night at its prompt
}


class Tracker(Protocol):
    def log(self, step: int, figures: Numbers) -> None: ...
    def close(self) -> None: ...


class TensorBoard:
    def __init__(self, run: Run) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.writer = SummaryWriter(run.folder / "tensorboard", purge_step=0)  # hides what was sent before a resume

    def log(self, step: int, figures: Numbers) -> None:
        for name, value in figures.items():
            self.writer.add_scalar(name, value, step)
        self.writer.flush()

    def close(self) -> None:
        self.writer.close()


class Wandb:
    def __init__(self, run: Run) -> None:
        import wandb

        settings = wandb.Settings(**WANDB_SETTINGS)
        project = os.environ.get("WANDB_PROJECT", "minirl-medical")
        self.run = wandb.init(project=project, dir=run.folder, config=numbers(run.settings), settings=settings)

    def log(self, step: int, figures: Numbers) -> None:
        self.run.log(figures, step=step, commit=True)

    def close(self) -> None:
        self.run.finish()


# Each name is also that of its package and of its extra.
TRACKERS: dict[str, Callable[[Run], Tracker]] = {"tensorboard": TensorBoard, "wandb": Wandb}


def find_trackers(report_to: str | None) -> list[str]:
    """The names in --report-to, each of which is known and installed."""
    names = [name for name in dict.fromkeys((report_to or "").replace(",", " ").split()) if name != "none"]
    for name in names:
        if name not in TRACKERS:
            raise InputError(f'--report-to has "{name}". Choose from {", ".join(TRACKERS)} and none.')
        spec = find_spec(name)
        if spec is None or spec.origin is None:  # a folder of old logs called wandb/ imports too, but has no origin
            raise InputError(f'--report-to {name} needs the {name} extra: pip install ".[{name}]" in the checkout.')
    return names


def numbers(record: Mapping[str, Any], prefix: str = "") -> Numbers:
    """Nested figures stay behind too, since their names, such as error types, come from the user's data."""
    return {prefix + name: value for name, value in record.items() if isinstance(value, int | float)}


class Trackers:
    """Open around `minirl.train`. None starts before the first step, when the folder is ours and its logs trimmed."""

    def __init__(self, names: Sequence[str], folder: Path) -> None:
        self.names, self.run = list(names) if join_ranks() == 0 else [], Run(folder)
        self.started: dict[str, Tracker] = {}
        self.bytes_read = dict.fromkeys(LOGS, 0)

    def __enter__(self) -> "Trackers":
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure is None or self.started:  # otherwise the folder may be another run's
            self.catch_up()
        for name, tracker in self.started.items():
            with self._surviving(name):
                tracker.close()

    def before(self, observe: Observe) -> Observe:
        """`observe`, after sending the last step's line, which was not yet finished when that step was observed."""

        def both(episodes: Sequence[Episode]) -> Mapping[str, Any]:
            self.catch_up()
            return observe(episodes)

        return both

    def catch_up(self) -> None:
        steps = self._new_steps() if self.names else {}
        for name in list(self.names):
            with self._surviving(name):
                if name not in self.started:
                    self.started[name] = TRACKERS[name](self.run)
                for step, figures in sorted(steps.items()):
                    self.started[name].log(step, figures)

    def _new_steps(self) -> dict[int, Numbers]:
        steps: dict[int, Numbers] = {}
        for log, prefix in LOGS.items():
            if (self.run.folder / log).exists():
                with open(self.run.folder / log, "rb") as file:
                    file.seek(self.bytes_read[log])
                    lines = [line for line in file if line.endswith(b"\n")]
                self.bytes_read[log] += sum(map(len, lines))
                for record in map(json.loads, lines):
                    steps.setdefault(record.pop("step"), {}).update(numbers(record, prefix))
        return steps

    @contextmanager
    def _surviving(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if name in self.names:
                self.names.remove(name)
                warnings.warn(f"{name} failed, and gets no more figures: {error!r}. The run goes on.", stacklevel=1)
