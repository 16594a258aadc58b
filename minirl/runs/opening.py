"""Starting or resuming a run: which folder, whether it is the same run, and the lock that keeps it to one process."""

import dataclasses
import errno
import hashlib
import json
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from minirl.config import Config, flag
from minirl.distributed import from_first, gather, ranks
from minirl.errors import InputError
from minirl.model.files import ModelFiles
from minirl.policy import Policy
from minirl.runs.disk import PARTIAL, plain, remove, replace_text, to_json
from minirl.runs.folder import FORMAT_VERSION, Run

PACKAGES = ("minirl-medical", "torch", "transformers", "triton")
LOCK = ".lock"
BEFORE_CONFIG = (LOCK, ".config.json*.partial")  # all that a run leaves if it is killed as it starts
DATA = {"tasks": "other data", "supervised": "other supervised examples", "eval_tasks": "other held-out tasks"}


def choose_folder(config: Config) -> Path:
    if config.out is not None:
        return Path(config.out).expanduser()
    stamp = time.strftime("runs/%Y%m%d-%H%M%S")
    return next(path for n in count() if not (path := Path(stamp + (f"-{n}" if n else ""))).exists())


def identity(config: Config, model: ModelFiles, lora_rank: int, tasks: Sequence[Any]) -> dict[str, Any]:
    """What makes a run this run, so that resuming may not change it."""
    fixed = (spec.name for spec in dataclasses.fields(config) if not spec.metadata.get("may_change"))
    resolved = {"kl_estimator": config.estimator, "model": model.name, "lora_rank": lora_rank}
    resolved |= {"quantize": model.shape.quantize, "tasks": _fingerprint(tasks)}
    settings = dataclasses.asdict(config)
    return plain({name: settings[name] for name in fixed} | resolved)


def check_folder(folder: Path, config: Config, wanted: Mapping[str, Any]) -> None:
    """Refuse a folder that the run with the identity `wanted` could not use. Changes nothing."""
    try:
        if config.resume and not folder.exists():
            raise InputError(f"There is no run to resume in {folder}. Check --out, or leave out --resume to start one.")
        if folder.exists() and any(not any(map(path.match, BEFORE_CONFIG)) for path in folder.iterdir()):
            if not config.resume:
                raise InputError(
                    f"{folder} is not empty. Choose another --out, or pass --resume to go on with its run."
                )
            if differences := _differences(Run(folder).settings, wanted):
                raise InputError(
                    f"{folder} was started with {'; and with '.join(differences)}. "
                    "Resume it as it was started, or choose another --out."
                )
        tempfile.TemporaryFile(dir=next(path for path in (folder, *folder.parents) if path.exists())).close()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(f"{folder} cannot be the run's folder: {error.strerror}. Choose another --out.") from error


def check_unlocked(folder: Path) -> None:
    with suppress(OSError):  # `check_folder` has the words for those
        if (folder / LOCK).exists():
            with _lock(folder):
                pass


@contextmanager
def open_run(
    config: Config, policy: Policy, tasks: Sequence[Any], lessons: Sequence[Any], eval_tasks: Sequence[Any] = ()
) -> Iterator[Run]:
    """Rank 0 holds the folder until the block ends."""
    trained = policy.trainable()
    wanted = identity(config, policy.files, trained.rank, tasks)
    wanted |= {"lora_alpha": trained.alpha, "supervised": _fingerprint(lessons)}
    if policy.lora:
        wanted["lora_targets"] = ",".join(name.rpartition(".")[2] for name in policy.lora.targets)
    if len(eval_tasks):  # or the best checkpoint would be chosen among figures that do not compare
        wanted["eval_tasks"] = _fingerprint(eval_tasks)
    everyone = gather(wanted)
    for index, other in enumerate(everyone):
        if differences := _differences(other, everyone[0]):
            raise InputError(f"Rank {index} has {differences[0]}, unlike rank 0. Start every rank alike.")

    with ExitStack() as stack:

        def claim() -> Path:
            folder = choose_folder(config)
            check_unlocked(folder)
            check_folder(folder, config, wanted)
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_lock(folder))
            check_folder(folder, config, wanted)  # another run may have come and gone before the lock was ours
            for leftover in (*folder.glob(PARTIAL), *folder.glob(f"*/{PARTIAL}")):
                remove(leftover)
            circumstances = {
                "out": folder,
                "format_version": FORMAT_VERSION,
                "ranks": ranks(),
                "backend": policy.backend.describe(),
                "plan": dataclasses.asdict(policy.plan),
                "versions": package_versions(),
            }
            replace_text(folder / "config.json", to_json(dataclasses.asdict(config) | wanted | circumstances, indent=2))
            return folder

        yield Run(from_first(claim))


def package_versions(names: Sequence[str] = PACKAGES) -> dict[str, str]:
    """Of those that are installed."""
    return {name: found.version for name in names for found in metadata.distributions(name=name)}


def _lock(folder: Path) -> AbstractContextManager[Any]:
    try:
        return FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another process is training in {folder}. Stop it, or choose another --out.") from error


def _differences(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """A setting that is newer than the saved run is no difference."""
    differences = []
    for name, value in wanted.items():
        old = saved.get(name, value)
        if old == value or (name == "model" and Path(old).resolve() == Path(value).resolve()):
            continue
        if name in DATA:
            differences.append(f"{DATA[name]} ({old['count']} items against {value['count']})")
        else:
            differences.append(f"{'the model' if name == 'model' else flag(name)} {old}, not {value}")
    return differences


def _fingerprint(items: Sequence[Any]) -> dict[str, Any]:
    text = json.dumps(list(items), default=_content, skipkeys=True)
    return {"count": len(items), "sha256": hashlib.sha256(text.encode()).hexdigest()}


def _content(value: Any) -> Any:
    """The same in every process, which addresses, the order of a set and cached properties are not."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {spec.name: getattr(value, spec.name) for spec in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(json.dumps(item, default=_content) for item in value)
    if hasattr(value, "tolist"):
        return value.tolist()
    simple = {
        name: item for name, item in getattr(value, "__dict__", {}).items() if isinstance(item, str | int | float)
    }
    return [re.sub(r" at 0x\w+", "", repr(value)), simple]
