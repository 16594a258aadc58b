"""Checkpoints: a PEFT adapter with the optimizer's state beside it, all in safetensors, so nothing is unpickled.

The reference is the checkpoint of step 0. Data order and random numbers follow from the seed and the step.
"""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from minirl.distributed import from_first, rank
from minirl.errors import InputError
from minirl.model.lora import Lora
from minirl.runs.disk import flush
from minirl.runs.folder import Run
from minirl.runs.signals import uninterrupted
from minirl.step import Learner

OPTIMIZER = "optimizer.safetensors"
LOGS = {"warm_start": ("warm_start.jsonl",), "step": ("metrics.jsonl", "eval.jsonl")}


@dataclass(frozen=True)
class Saved:
    step: int
    adapter: dict[str, Tensor]
    reference: dict[str, Tensor]
    optimizer: dict[int, dict[str, Tensor]]


class Keeper:
    """The checkpoints of one stage of a run. As a context, it saves when an error or an interrupt ends the block."""

    def __init__(self, run: Run, learner: Learner, stage: Literal["warm_start", "step"], steps: int) -> None:
        self.run, self.learner, self.stage, self.steps = run, learner, stage, steps
        self.done = 0  # the last step whose update and logs are both whole
        self._updates = learner.updates

    def __enter__(self) -> "Keeper":
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if kind and self._updates == self.learner.updates:
            self.save()

    @contextmanager
    def advancing(self) -> Iterator[None]:
        """Around a step's update and its logs."""
        with uninterrupted():
            yield
            self.done, self._updates = self.done + 1, self.learner.updates
            if self.done % self.learner.config.save_every == 0 or self.done == self.steps:
                self.save()

    def save(self) -> None:
        """A checkpoint is whole or absent: it is written under another name, flushed, and then renamed."""
        folder = self.run.folder / "checkpoints" / f"{self.stage}_{self.done:06d}"
        if rank() or folder.exists():
            return
        partial = folder.with_name(".partial")
        with uninterrupted():
            shutil.rmtree(partial, ignore_errors=True)
            try:
                self._write(partial)
            except OSError:
                shutil.rmtree(partial, ignore_errors=True)
                raise
            partial.rename(folder)
            flush(folder.parent)  # before an older one goes
            self.prune()

    def prune(self) -> None:
        """A checkpoint loses its name before its files, so that none is ever found half deleted."""
        steps, warm = self.run.checkpoints, list(self.run.numbered("checkpoints", "warm_start").values())
        kept = {0, self.run.best, *list(steps)[-self.learner.config.keep_last :]}
        doomed = self.run.folder / "checkpoints" / ".pruned"
        shutil.rmtree(doomed, ignore_errors=True)
        for folder in [steps[step] for step in steps if step not in kept] + (warm if steps else warm[:-1]):
            folder.rename(doomed)
            shutil.rmtree(doomed)

    def restore(self) -> bool:
        """Go back to the newest checkpoint, logs included. False if there is none."""
        saved, optimizer = from_first(self._rewind), self.learner.optimizer
        if saved:
            self.done = saved.step
            self.learner.adopt(saved.reference)
            self.learner.policy.reset_reference()
            self.learner.adopt(saved.adapter)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": saved.optimizer})
        return saved is not None

    def _write(self, folder: Path) -> None:
        state = {
            f"{name}/{kind}": value.cpu()
            for name, parameter in self.learner.lora.tensors.items()
            for kind, value in self.learner.optimizer.state.get(parameter, {}).items()
        }
        try:
            self.learner.lora.save(folder, self.learner.policy.name)
            save_file(state, folder / OPTIMIZER)
        except SafetensorError as error:  # it has the system's error only in its text
            number = int(found[1]) if (found := re.search(r"os error (\d+)", str(error))) else errno.EIO
            raise OSError(number, os.strerror(number) if found else str(error), str(folder.parent)) from error
        for path in folder.glob("*.safetensors"):  # they are made private, whatever the user's umask
            shutil.copymode(self.run.folder / "config.json", path)
        for path in (*folder.iterdir(), *self.run.folder.glob("*.jsonl")):
            flush(path)

    def _rewind(self) -> Saved | None:
        """Nothing is dropped until the checkpoint has been read."""
        run, folders = self.run, self.run.numbered("checkpoints", self.stage)
        if self.stage == "step" and 0 not in folders and (folders or run.metrics or run.evaluations):
            raise InputError(f"{run.folder} has lost checkpoints/step_000000, its reference, so it cannot be resumed.")
        saved = None
        if folders:
            step = max(folders)
            try:
                adapter, optimizer = self._read_adapter(folders[step]), self._read_optimizer(folders[step] / OPTIMIZER)
            except InputError as error:
                raise InputError(f"{error} Remove {folders[step]} to resume from the one before it.") from error
            reference = self._read_adapter(folders[0]) if self.stage == "step" else adapter
            saved = Saved(step, adapter, reference, optimizer)
        for log in LOGS[self.stage]:
            run.trim(log, max(folders, default=-1))
        for number, path in run.numbered("episodes", "step", ".jsonl").items():
            if number > max(run.checkpoints, default=0):
                path.unlink()
        self.prune()
        return saved

    def _read_adapter(self, folder: Path) -> dict[str, Tensor]:
        ours, stored = self.learner.lora, Lora.load(folder, self.learner.policy.shape, "cpu")
        if (stored.rank, stored.alpha) != (ours.rank, ours.alpha):
            raise InputError(
                f"{folder} has rank {stored.rank} and alpha {stored.alpha}, not {ours.rank} and {ours.alpha}."
            )
        return stored.tensors

    def _read_optimizer(self, path: Path) -> dict[int, dict[str, Tensor]]:
        state: dict[int, dict[str, Tensor]] = {}
        try:
            for key, value in load_file(path).items():
                name, kind = key.split("/")
                state.setdefault(list(self.learner.lora.tensors).index(name), {})[kind] = value.clone()  # off the file
        except (SafetensorError, OSError, ValueError) as error:
            raise InputError(f"{path} is missing or damaged ({error}).") from error
        return state
