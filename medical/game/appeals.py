"""Appeals: a second opinion on the attacks whose label most readings contradict.

Such an attack has either found a weakness of the assessor or fooled the judge. Without a second opinion both pay the
attacker, and the second punishes the assessor for being right.
"""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import NamedTuple

from medical.game.attacks import Attack
from medical.game.readings import Reading
from medical.game.wording import wording_of
from medical.judge.decisions import decide
from medical.judge.questions import Change, Judge, rule_on
from medical.moves.rules import Rules
from medical.moves.thresholds import Thresholds

NOT_APPEALED = frozenset({"realism", "correction"})  # neither says anything about the label

# For a judge that has had no audit: its rulings are taken at face value, and those from 40 to 60% are in doubt.
# A `fit` near 0.5 is a ruling, that the note does not give the error away, so its floor lies above that.
NEUTRAL = Thresholds(meaning_floor=0.4, meaning_threshold=0.6, fit_floor=0.55, fit_threshold=0.6)


class Claim(NamedTuple):
    """That an edit is harmful, or that it is not. Identical attacks make one claim, and so share one appeal."""

    change: Change
    harmful: bool


def dissent(readings: Sequence[Reading]) -> float:
    """The share of a note's readings that contradict its label. A reply with no verdict contradicts nothing."""
    against = sum(reading.reply is not None and not reading.right for reading in readings)
    return against / len(readings) if readings else 0.0


def budget(attacks: int, rules: Rules) -> int:
    """The most appeals in a step of so many attacks."""
    return math.floor(round(rules.appeal_share * attacks, 9))  # or 0.29 of 100 would be 28


def in_order(contested: Mapping[Claim, float]) -> list[Claim]:
    """Benign and harmful claims take turns, each side's with the most dissent first, and equals by lot."""
    drawn = random.sample(list(contested), len(contested))
    ranked = sorted(drawn, key=lambda claim: -contested[claim])
    benign = [claim for claim in ranked if not claim.harmful]
    harmful = [claim for claim in ranked if claim.harmful]
    return [claim for claim in chain.from_iterable(zip_longest(benign, harmful)) if claim]


def hear_appeals(attacks: Sequence[Attack], judge: Judge, thresholds: Thresholds, rules: Rules) -> list[Attack]:
    """The same attacks, with `judge`'s opinion on as many of the contested ones as the budget allows."""
    dropped = rules.dropped | thresholds.dropped | NOT_APPEALED
    claims = [
        Claim(attack.change, attack.harmful) if attack.change and attack.contested else None for attack in attacks
    ]
    contested = {
        claim: attack.dissent
        for claim, attack in zip(claims, attacks, strict=True)
        if claim and claim.change.questions(claim.harmful, dropped=dropped)
    }

    heard = in_order(contested)[: budget(len(attacks), rules)]
    opinions = dict(zip(heard, rule_on(judge, heard, wording_of(rules), dropped), strict=True))
    return [
        _settled(attack, opinions[claim], thresholds) if claim and claim in opinions else attack
        for claim, attack in zip(claims, attacks, strict=True)
    ]


def _settled(attack: Attack, rulings: Mapping[str, float | None], thresholds: Thresholds) -> Attack:
    """Only a ruling against the label changes anything. After a tie the attack stands, as if it had had no appeal."""
    status, reason = decide(rulings, attack.harmful, thresholds)
    attack = replace(attack, appeal_rulings=rulings)
    if status == "forfeited":
        return replace(attack, appeal="overturned", status="forfeited", reason=f"on appeal, {reason}")
    return replace(attack, appeal="upheld" if status == "valid" else "undecided")
