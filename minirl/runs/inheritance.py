"""What a policy takes from the run that it resumes, before anything is encoded and before it has an optimizer."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from minirl.config import Config
from minirl.distributed import from_first
from minirl.errors import InputError
from minirl.model.lora import Lora
from minirl.policy import Policy
from minirl.runs.folder import Run
from minirl.runs.opening import choose_folder


def take_up_run(config: Config, policy: Policy) -> None:
    """A folder that cannot be read is passed over here. Opening the run has the words for that."""
    folder = choose_folder(config) if config.resume else None
    if policy.chat.reads_clock:
        policy.chat.clock = from_first(lambda: _clock(folder) or policy.chat.clock or datetime.now())
    if folder and policy.lora and policy.lora.inherited:  # the run may train more than the adapter that it started from
        targets = [*policy.lora.targets, *from_first(lambda: _targets(folder, policy))]
        for adapter in (policy.lora, *policy.roles.adapters.values()):
            adapter.widen(targets)


def _clock(folder: Path | None) -> datetime | None:
    with suppress(InputError):
        if folder and (started := Run(folder).settings.get("clock")):
            return datetime.fromisoformat(started)
    return None


def _targets(folder: Path, policy: Policy) -> list[str]:
    for checkpoint in sorted(folder.glob("checkpoints/*_[0-9]*")):
        with suppress(InputError):
            return Lora.load(checkpoint, policy.shape, "cpu").targets
    return []
