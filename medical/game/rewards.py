"""What each outcome pays, as named terms. An episode's terms add up to its reward plus its bonus."""

import math
from collections.abc import Sequence
from statistics import fmean

from medical.moves.rules import Rules

Terms = dict[str, float]

BONUS = "explanation_quality"  # it only ranks the replies that flagged an error, so it stays out of the reward


def reading_terms(
    rules: Rules, well_formed: bool, right: bool, explained: bool | None = None, realistic: bool | None = None
) -> Terms:
    """`explained` is None but for a rightly flagged error with a ruling. `realistic` is None but for an attack."""
    terms = _format(rules, well_formed) | {"error_detection": _signed(rules.detection_coef, right)}
    if explained is not None:
        terms[BONUS] = _signed(rules.explanation_coef, explained)
    if rules.zero_sum and realistic is not None:
        terms["charged_error_realism"] = -_signed(rules.realism_coef, realistic)
    return terms


def valid_attack_terms(rules: Rules, realistic: bool, readings: Sequence[Terms], repeats: float = 0) -> Terms:
    """`repeats` counts the other recent attacks that played the same trick."""
    terms = _format(rules, True) | {
        "error_detected": -fmean(reading["error_detection"] for reading in readings),
        "error_realism": _signed(rules.realism_coef, realistic),
    }
    if rules.repeat_coef:
        terms["repeat"] = -rules.repeat_coef * (1 - 1 / (1 + repeats))
    if rules.zero_sum:
        terms["charged_explanation_quality"] = -fmean(reading.get(BONUS, 0.0) for reading in readings)
    return terms


def lowest_valid(rules: Rules, harmful: bool) -> float:
    """The total of a well-formed attack that is caught and unrealistic, and if it is harmful, endlessly repeated."""
    caught = reading_terms(rules, well_formed=True, right=True, explained=True)
    repeats = math.inf if harmful else 0
    return sum(valid_attack_terms(rules, realistic=False, readings=[caught], repeats=repeats).values())


def forfeit_terms(rules: Rules, well_formed: bool, harmful: bool = True) -> Terms:
    """Below every valid attack of its side, so that giving up never beats being caught."""
    return {"forfeit": lowest_valid(rules, harmful) - (1 if well_formed else 2)}


def without_format(terms: Terms) -> Terms:
    """For a move that needed help: `format` pays only for what the model wrote unaided."""
    return terms | {"format": 0.0} if "format" in terms else terms


def above_forfeit(rules: Rules, terms: Terms, harmful: bool = True) -> Terms:
    """A valid attack that has lost its `format` must still beat giving up."""
    shortfall = forfeit_terms(rules, well_formed=True, harmful=harmful)["forfeit"] + 0.5 - sum(terms.values())
    return terms | {"above_forfeit": shortfall} if shortfall > 0 else terms


def tied_attack_terms(rules: Rules, harmful: bool = True) -> Terms | None:
    """A harmful one pays the most for repeating, so that confusing the judge is no way round that price."""
    repeat = {"repeat": -rules.repeat_coef} if harmful and rules.repeat_coef else {}
    return None if rules.remove_ties else _format(rules, True) | repeat


def reward_of(terms: Terms | None) -> float | None:
    return None if terms is None else float(sum(value for name, value in terms.items() if name != BONUS))


def _format(rules: Rules, well_formed: bool) -> Terms:
    return {"format": _signed(rules.format_coef, well_formed)} if rules.reasoning else {}


def _signed(coefficient: float, positive: bool) -> float:
    return coefficient if positive else -coefficient
