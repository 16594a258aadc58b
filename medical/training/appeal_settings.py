"""Who hears appeals: another judge, or the same one reasoning first."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from medical.game.appeals import budget
from medical.judge.weakness import DECIDING
from medical.moves.rules import Rules
from minirl import InputError, setting

WAYS = "--appeal-judge, --appeal-judge-url or --appeal-think-tokens"


@dataclass(frozen=True, kw_only=True)
class AppealSettings:
    # A resume may spell it another way: `train` checks that the judge is the same.
    appeal_judge: str | None = setting(
        None, "gives a second opinion on contested attacks; named as --judge is", may_change=True
    )
    appeal_judge_url: str | None = setting(None, "ask this OpenAI-style server for that opinion", may_change=True)
    appeal_think_tokens: int = setting(
        0, "it reasons for up to this many tokens first; with no --appeal-judge, the judge itself does", least=0
    )


def has_appeals(settings: Mapping[str, Any]) -> bool:
    """By a run's config.json, or by the fields of its settings."""
    return any(settings.get(name) for name in ("appeal_judge", "appeal_judge_url", "appeal_think_tokens"))


def check_appeals(appeals: AppealSettings, rules: Rules, batch_size: int) -> None:
    """Refuses settings under which a flag would do nothing."""
    if not has_appeals(vars(appeals)):
        if rules.appeal_share not in (0, Rules.appeal_share):
            raise InputError(f"--appeal-share is {rules.appeal_share}, but nobody hears appeals. Give {WAYS}.")
        return
    if "://" in (appeals.appeal_judge or ""):
        raise InputError("--appeal-judge is a model's name. Give an address as --appeal-judge-url.")

    idle = {
        "--no-attacker-turn plays no attacks": rules.no_attacker_turn,
        "--appeal-share is 0": rules.appeal_share == 0,
        "--drop-questions has both meaning and fit": rules.dropped >= set(DECIDING),
    }
    for cause, holds in idle.items():
        if holds:
            raise InputError(f"{cause}, so there would be no appeal to hear. Change that, or give no {WAYS}.")
    most_attacks = 2 * rules.group_size * batch_size
    if not budget(most_attacks, rules):
        warnings.warn(
            f"--appeal-share {rules.appeal_share} of a step's {most_attacks} attacks is less than one, so none will "
            "be appealed. Raise it, --batch-size or --group-size.",
            stacklevel=2,
        )
