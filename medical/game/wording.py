"""How a game words its questions to the judge."""

from functools import lru_cache

from medical.judge.wording import RELEASED_WORDING, WORDING, Wording
from medical.moves.rules import Rules
from medical.moves.wording import Prompts


def wording_of(rules: Rules) -> Wording:
    return _checked(rules.rules_version, rules.prompts)


@lru_cache(maxsize=8)
def _checked(rules_version: int, prompts: Prompts) -> Wording:
    return (RELEASED_WORDING if rules_version == 1 else WORDING).replacing(prompts.judge)
