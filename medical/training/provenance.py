"""Which judge a run has, by what it is and not by what it is called, so that a resume cannot swap it in silence."""

from collections.abc import Mapping
from typing import Any

import minirl
from medical.evaluation.models import ALIASES
from medical.training.judges import JudgeSettings
from minirl import InputError
from minirl.judge import USUAL_NAMING, Judge, Naming

JUDGE, APPEAL_JUDGE = "judge.json", "appeal_judge.json"  # in a run's folder, each named after its setting


def judge_record(settings: JudgeSettings, files: minirl.ModelFiles | None, judge: Judge | None) -> dict[str, Any]:
    """A local judge is known by its weights, and a server's or an object by the name that it gives."""
    if files is not None:
        return {"name": files.name, "weights": files.weights_id(), "revision": files.commit}
    name = getattr(judge, "name", None)
    return {"name": name if name and isinstance(name, str) else settings.judge, "weights": None, "revision": None}


def judge_revision(run: minirl.Run | None, asked_for: str, file: str = JUDGE) -> str | None:
    saved = (run.record(file) if run else None) or {}
    return saved.get("revision") if saved.get("name") == ALIASES.get(asked_for.lower(), asked_for) else None


def same_judge(
    run: minirl.Run, record: Mapping[str, Any], asked_for: str | None, file: str = JUDGE, naming: Naming = USUAL_NAMING
) -> dict[str, Any]:
    """The run's record, brought up to date. A run that has none is held to the name that it was given."""
    saved = run.record(file)
    if saved is None:
        name = run.settings[file.removesuffix(".json")]
        same = asked_for == name
    elif saved["weights"] and record["weights"]:
        same, name = saved["weights"] == record["weights"], saved["name"]
    else:
        same, name = saved["name"] == record["name"], saved["name"]
    if not same:
        now = "its weights have changed" if name == record["name"] else f"this one is {record['name']}"
        raise InputError(
            f"{run.folder} was started with the {naming.title} {name}, and {now}. Give it that {naming.model_flag} "
            f"or {naming.url_flag}, or start a new run from this one with --adapter."
        )
    return {**(saved or {}), **record}
