"""Which judge to use."""

from dataclasses import dataclass

import minirl
from medical.demo import RuleJudge
from medical.judge import Judge, LocalJudge
from medical.models import model_name
from minirl import setting

FORMULARY_JUDGE = "formulary"  # the demo's rule judge


@dataclass(frozen=True, kw_only=True)
class JudgeSettings:
    judge: str = setting("medgemma-4b", "the judge model: an alias, a hub name or a folder")
    min_answer_mass: float = setting(0.5, "with less on the two answer words, a ruling is a tie", least=0, most=1)
    device: str = setting("auto", "where models run", choices=("auto", "cpu", "cuda"), may_change=True)


def find_judge(settings: JudgeSettings) -> minirl.ModelFiles | None:
    """The judge's files, checked but not loaded. None if it needs none here."""
    return None if settings.judge == FORMULARY_JUDGE else minirl.find_model(model_name(settings.judge))


def open_judge(settings: JudgeSettings, files: minirl.ModelFiles | None, backend: minirl.Backend) -> Judge:
    if files is None:
        return RuleJudge()
    return LocalJudge(minirl.load(files, backend=backend), settings.min_answer_mass)
