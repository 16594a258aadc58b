"""Where released modules and names are today. Programs that use the old paths keep working through this one table."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# An old "module" is the very same object as the new one. A "module:name" is a name that has left that module of today.
MOVED = {
    "minirl.preflight": "minirl.planning",
    "minirl.runs.signals": "minirl.signals",
    "minirl.advantages:is_finite_number": "minirl.checks:is_finite_number",
    "minirl.advantages:takes_part": "minirl.episode:takes_part",
    "minirl.buffer:Reply": "minirl.buffer:Target",
    "minirl.sampling.queue:Row": "minirl.sampling.queue:Running",
    "minirl.runs.opening:identity": "minirl.runs.identity:identity",
    "medical.attacks": "medical.game.attacks",
    "medical.checking": "medical.evaluation.checking",
    "medical.cli.reading": "medical.cli.note_files",
    "medical.examples": "medical.moves.examples",
    "medical.fouls": "medical.moves.fouls",
    "medical.harmless": "medical.moves.harmless",
    "medical.judge.address": "minirl.judge.address",
    "medical.judge.local": "minirl.judge.local",
    "medical.judge.remote": "minirl.judge.remote",
    "medical.judge.remote.answers": "minirl.judge.remote.answers",
    "medical.judge.remote.client": "minirl.judge.remote.client",
    "medical.judge.remote.judge": "minirl.judge.remote.judge",
    "medical.judge.server": "minirl.judge.server",
    "medical.judge.server.app": "minirl.judge.server.app",
    "medical.judge.server.batcher": "minirl.judge.server.batcher",
    "medical.judges": "medical.training.judges",
    "medical.model_card": "medical.report.model_card",
    "medical.models": "medical.evaluation.models",
    "medical.monitor": "medical.training.monitor",
    "medical.prompts": "medical.moves.prompts",
    "medical.readings": "medical.game.readings",
    "medical.replies": "medical.moves.replies",
    "medical.rewards": "medical.game.rewards",
    "medical.rules": "medical.moves.rules",
    "medical.settings": "medical.training.settings",
    "medical.sft_file": "medical.training.sft_file",
    "medical.split": "medical.training.split",
    "medical.trackers": "minirl.runs.trackers",
    "medical.cli.note_files:ReadingOptions": "medical.notes.reporting:ReadingOptions",
    "medical.cli.note_files:read_and_report": "medical.notes.reporting:read_and_report",
    "medical.game.attacks:objection": "medical.judge.decisions:objection",
    "medical.judge.audit:TO_THE_READER": "medical.judge.known_edits:TO_THE_READER",
    "medical.judge.audit:twin_sentence": "medical.judge.known_edits:twin_sentence",
    "medical.judge.audit:Finding": "medical.judge.audit:Separation",
    "medical.judge.questions:odds": "minirl.judge.questions:odds",
    "medical.moves.fouls:MEANINGFUL": "medical.moves.version_1:MEANINGFUL",
    "medical.notes.text:wording": "medical.notes.version_1:_wording",
    "medical.training.judges:needs_remote_extra": "minirl.judge.opening:needs_remote_extra",
}


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in MOVED:
            return ModuleSpec(name, _Alias())
        if any(old.startswith(f"{name}:") for old in MOVED):
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
                spec.loader = _WithOldNames(name, spec.origin)
            return spec
        return None


class _Alias(Loader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_old_name, module.__name__)
        super().exec_module(module)


def _old_name(module: str, name: str) -> Any:
    if f"{module}:{name}" not in MOVED:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    new_module, _, new_name = MOVED[f"{module}:{name}"].partition(":")
    return getattr(import_module(new_module), new_name)


sys.meta_path.insert(0, _Finder())
import_module("minirl.preflight")  # a first import sets that attribute of the package, which has to end as the function
