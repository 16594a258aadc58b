"""The run folder: its settings, its logs, and the lock that keeps it to one process."""

import dataclasses
import hashlib
import json
import math
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from minirl.advantages import Floats, is_finite_number
from minirl.config import Config, flag
from minirl.episode import Episode
from minirl.errors import InputError
from minirl.model.files import read_json
from minirl.policy import Policy

FORMAT_VERSION = 1
PACKAGES = ("minirl-medical", "torch", "transformers", "triton")
LOCK = ".lock"


@dataclass(frozen=True)
class Run:
    folder: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "folder", Path(self.folder).expanduser())

    @property
    def settings(self) -> dict[str, Any]:
        """config.json: every setting, the model, the device and the package versions."""
        if not (self.folder / "config.json").is_file():
            raise InputError(f"{self.folder} is not a run's folder: it has no config.json.")
        saved = read_json(self.folder / "config.json")
        if (version := saved.get("format_version")) != FORMAT_VERSION:
            raise InputError(f"{self.folder} has format {version}, but this version reads format {FORMAT_VERSION}.")
        return saved

    @property
    def metrics(self) -> list[dict[str, Any]]:
        return self.read("metrics.jsonl")

    @property
    def evaluations(self) -> list[dict[str, Any]]:
        return self.read("eval.jsonl")

    @property
    def best(self) -> int | None:
        """The earliest of the steps whose evaluation has the highest `keep_best`. None if no evaluation has one."""
        key = self.settings.get("keep_best", Config.keep_best)
        scores = {line["step"]: line[key] for line in self.evaluations if is_finite_number(line.get(key))}
        return max(sorted(scores), key=scores.__getitem__, default=None)

    @property
    def checkpoints(self) -> dict[int, Path]:
        """By step, oldest first. Each is an adapter's folder."""
        found = (path for path in self.folder.glob("checkpoints/step_*") if path.name[5:].isdecimal())
        return dict(sorted((int(path.name[5:]), path) for path in found))

    def read(self, log: str) -> list[dict[str, Any]]:
        """A last line with no line end is still being written, or was cut by a crash, and is left out."""
        path = self.folder / log
        try:
            return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}.") from error

    def append(self, log: str, record: Mapping[str, Any]) -> None:
        with open(self.folder / log, "a", encoding="utf-8") as file:
            file.write(_json(record) + "\n")

    def evaluated(self, step: int) -> bool:
        return any(record["step"] == step for record in self.evaluations)

    def write_episodes(self, step: int, episodes: Sequence[Episode], advantages: Sequence[Floats | None]) -> None:
        lines = []
        for episode, advantage in zip(episodes, advantages, strict=True):
            record = {
                "role": episode.role,
                "group": episode.group,
                "prompt": episode.completion.prompt,
                "text": episode.completion.text,
                "tokens": len(episode.completion.token_ids),
                "finish_reason": episode.completion.finish_reason,
                "reward": episode.reward,
                "bonus": episode.bonus,
                "weight": episode.weight,
                "advantage": None if advantage is None else advantage[0],
                "info": episode.info,
            }
            lines.append(_json(record) + "\n")
        _replace_text(self.folder / "episodes" / f"step_{step:06d}.jsonl", "".join(lines))

    def trim(self, step: int) -> None:
        """Drop what was logged after `step`, which is about to be played again. Step -1 is before the warm start."""
        for log in ("metrics.jsonl", "eval.jsonl", *(["warm_start.jsonl"] if step < 0 else [])):
            if (self.folder / log).exists():
                kept = (record for record in self.read(log) if record["step"] <= step)
                _replace_text(self.folder / log, "".join(_json(record) + "\n" for record in kept))
        for path in self.folder.glob("episodes/step_*.jsonl"):
            if path.stem[5:].isdecimal() and int(path.stem[5:]) > step:
                path.unlink()


def choose_folder(config: Config) -> Path:
    """Where the run goes. Refuses a folder that it could not use, and changes nothing."""
    if config.out is None:
        stamp = time.strftime("runs/%Y%m%d-%H%M%S")
        folder = next(path for n in count() if not (path := Path(stamp + (f"-{n}" if n else ""))).exists())
    else:
        folder = Path(config.out).expanduser()
    try:
        if config.resume and not (folder / "config.json").is_file():
            raise InputError(f"There is no run to resume in {folder}: it has no config.json.")
        if not config.resume and folder.exists() and any(path.name != LOCK for path in folder.iterdir()):
            raise InputError(f"{folder} is not empty. Choose another --out, or pass --resume to go on with its run.")
        tempfile.TemporaryFile(dir=next(path for path in (folder, *folder.parents) if path.exists())).close()
    except OSError as error:
        raise InputError(f"{folder} cannot be the run's folder: {error.strerror}. Choose another --out.") from error
    return folder


def check_resumable(folder: Path, config: Config, tasks: Sequence[Any]) -> dict[str, Any]:
    """The run's record, if it was started with these settings and tasks."""
    saved = Run(folder).settings
    may_change = {spec.name for spec in dataclasses.fields(config) if spec.metadata.get("may_change")}
    for name, value in _settings(config).items():
        if name not in may_change and saved.get(name, value) != value:
            raise InputError(f"{folder} was started with {flag(name)} {saved[name]}, not {value}. Resume it with that.")
    if saved.get("tasks") != _fingerprint(tasks):
        raise InputError(f"{folder} was started on other data. Resume it with the same, or choose another --out.")
    return saved


@contextmanager
def open_run(config: Config, policy: Policy, tasks: Sequence[Any]) -> Iterator[Run]:
    folder = choose_folder(config)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another process is training in {folder}. Stop it, or choose another --out.") from error
    with lock:
        if config.resume and (model := check_resumable(folder, config, tasks)["model"]) != policy.name:
            raise InputError(f"{folder} was started on the model {model}, not {policy.name}.")
        record = _settings(config) | {
            "out": folder,
            "format_version": FORMAT_VERSION,
            "model": policy.name,
            "lora_rank": policy.lora.rank if policy.lora else 0,
            "tasks": _fingerprint(tasks),
            "backend": policy.backend.describe(),
            "plan": asdict(policy.plan),
            "versions": package_versions(),
        }
        _replace_text(folder / "config.json", _json(record, indent=2) + "\n")
        yield Run(folder)


def package_versions(names: Sequence[str] = PACKAGES) -> dict[str, str]:
    """Of those that are installed."""
    return {name: found.version for name in names for found in metadata.distributions(name=name)}


def _settings(config: Config) -> dict[str, Any]:
    return _plain(asdict(config) | {"kl_estimator": config.estimator})


def _fingerprint(tasks: Sequence[Any]) -> dict[str, Any]:
    def content(value: Any) -> Any:  # a repr can hold an address, which differs between processes
        return vars(value) if dataclasses.is_dataclass(value) and hasattr(value, "__dict__") else type(value).__name__

    text = json.dumps(list(tasks), default=content, skipkeys=True)
    return {"count": len(tasks), "sha256": hashlib.sha256(text.encode()).hexdigest()}


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(_plain(value), indent=indent)


def _plain(value: Any) -> Any:
    """What any JSON reader accepts: NaN and infinity become null, and an unknown object its text."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def _replace_text(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    os.replace(partial, path)
