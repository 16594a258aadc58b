"""An assessor that ignores the note is pushed toward neither verdict. Every outcome is enumerated; none is sampled.

The pull is the expected sum of weight times advantage over the replies that flag, less that over those that pass.

Under a group baseline it is exactly 0. REINFORCE++ takes its baseline from the batch, of which each reply is a part.
There it is exactly 0 where both sides have as many notes, or lose them at one rate. Otherwise a remainder comes from
the reply's own share of the baseline, and shrinks as the batch grows.
"""

from dataclasses import replace
from functools import cache
from itertools import product
from math import prod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medical.moves.rules import REWARD_TYPES
from minirl.advantages import compute_advantages
from tests.medical.game.script import (
    FIX,
    MISPLACE,
    PASS,
    PLANT,
    REWORD,
    TRUE,
    Model,
    is_flawed,
    make_case,
    of,
    play,
    says,
)

GROUP_BASELINES = ("grpo", "dr_grpo", "rloo")
ATTACKS = {
    "harmful": (PLANT, says("1: She is given 700 mg of the drug.")),
    "benign": (REWORD, says("1: She is offered 5 mg of the drug.")),
}
FOUL = says(f"1: {TRUE}")
rate = st.floats(0, 1)
few = settings(max_examples=15)  # each example sums over every outcome


@cache
def outcomes(harmful, benign, reward_type, group_size=2):
    """Each way to read a labelled case with so many valid attacks: the replies, and the assessor's episodes."""
    script = {side: [*ATTACKS[side][:n], *[FOUL] * 3] for side, n in (("harmful", harmful), ("benign", benign))}
    # Where the note is clean, locating makes no difference. The notes of a lone side weigh 0, so one reading will do.
    sides = [(FIX, MISPLACE, PASS)] * (harmful if harmful and benign else 1) * group_size
    sides += [(MISPLACE, PASS)] * (benign if harmful and benign else 1) * group_size
    results = []
    for replies in product(*sides):
        flawed = [reply for reply, side in zip(replies, sides, strict=True) if FIX in side]
        left = {True: iter(flawed), False: iter(replies[len(flawed) :])}

        def assessor(note, left=left):
            if not (harmful and benign) and not (f"1: {TRUE}" in note or "500 mg" in note):
                return [FIX, PASS]
            return [next(left[is_flawed(note)]) for _ in range(group_size)]

        model = Model(**script, assessor=assessor)
        episodes = play(model, cases=[make_case()], seed=1, group_size=group_size, reward_type=reward_type)
        assert of(episodes, "attacker")
        results.append((flawed, replies[len(flawed) :], of(episodes, "assessor")))
    return results


def pull(episodes, advantages):
    signed = zip(episodes, advantages, strict=True)
    return sum(e.weight * a[0] * (1 if e.info["flagged"] else -1) for e, a in signed if a is not None)


def as_played(episodes):
    return episodes


@cache
def pulls(sides, algorithm, reward_type, change):
    changed = [(flawed, clean, change(episodes)) for flawed, clean, episodes in outcomes(*sides, reward_type)]
    return [(flawed, clean, pull(e, compute_advantages(e, algorithm))) for flawed, clean, e in changed]


def expectation(results, flag_rate, skill):
    on_flawed = {FIX: flag_rate * skill, MISPLACE: flag_rate * (1 - skill), PASS: 1 - flag_rate}
    on_clean = {MISPLACE: flag_rate, PASS: 1 - flag_rate}
    chances = [prod(map(on_flawed.get, flawed)) * prod(map(on_clean.get, clean)) for flawed, clean, _ in results]
    assert sum(chances) == pytest.approx(1)
    return sum(chance * result[2] for chance, result in zip(chances, results, strict=True))


def expected_pull(algorithm, flag_rate, skill, forfeit_rates, reward_type=REWARD_TYPES[0], change=as_played):
    """Of two attacks a side, each is forfeited at its side's rate."""
    harmful, benign = ([lost**2, 2 * lost * (1 - lost), (1 - lost) ** 2] for lost in forfeit_rates)
    return sum(
        harmful[h] * benign[b] * expectation(pulls((h, b), algorithm, reward_type, change), flag_rate, skill)
        for h, b in product(range(3), repeat=2)
    )


@pytest.mark.parametrize("algorithm", GROUP_BASELINES)
@few
@given(rate, rate, st.tuples(rate, rate))
def test_under_a_group_baseline_there_is_no_pull(algorithm, flag_rate, skill, forfeit_rates):
    assert expected_pull(algorithm, flag_rate, skill, forfeit_rates) == pytest.approx(0, abs=1e-9)


@few
@given(rate, rate, st.sampled_from([(1, 1), (2, 1), (0, 2)]))
def test_nor_is_there_under_zero_sum(flag_rate, skill, sides):
    results = pulls(sides, "grpo", "medical_zero_sum", as_played)
    assert expectation(results, flag_rate, skill) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("algorithm", ["reinforce++", "reinforce++_baseline"])
@few
@given(rate, rate, st.sampled_from([(1, 1), (2, 2), (0, 0), (0, 1), (2, 0)]), rate)
def test_under_reinforce_there_is_none_with_equal_sides_or_forfeit_rates(algorithm, flag_rate, skill, sides, lost):
    results = pulls(sides, algorithm, REWARD_TYPES[0], as_played)
    assert expectation(results, flag_rate, skill) == pytest.approx(0, abs=1e-9)
    assert expected_pull(algorithm, flag_rate, skill, (lost, lost)) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("algorithm", ["reinforce++", "reinforce++_baseline"])
def test_under_reinforce_the_remainder_of_unequal_sides_shrinks_as_the_batch_grows(algorithm):
    """The rest of the batch is cases on which each verdict is given once a note, as an even flag rate averages."""
    rest = of(play(Model(assessor=[MISPLACE, PASS]), group_size=2), "assessor")

    def remainder(other_cases):
        results = []
        for flawed, clean, own in outcomes(2, 1, REWARD_TYPES[0]):
            batch = own + [replace(e, group=f"{n}/{e.group}", bonus=None) for n in range(other_cases) for e in rest]
            results.append((flawed, clean, pull(own, compute_advantages(batch, algorithm)[: len(own)])))
        return abs(expectation(results, 0.5, 0.5))

    alone, among_four, among_sixteen = map(remainder, (0, 3, 15))
    assert among_sixteen < among_four / 2 < alone / 4
    assert among_sixteen < 0.01 * 4  # the case weighs 4


def bonus_inside_the_reward(episodes):
    return [replace(e, reward=e.reward + (e.bonus or 0), bonus=None) for e in episodes]


def every_note_weighs_1(episodes):
    return [replace(episode, weight=1.0) for episode in episodes]


@pytest.mark.parametrize("algorithm", ["dr_grpo", "reinforce++"])
def test_a_bonus_inside_the_reward_would_pull_a_poor_locator_toward_correct(algorithm):
    assert expected_pull(algorithm, 0.5, 0.1, (0.5, 0.5), change=bonus_inside_the_reward) < -0.1


def test_under_grpo_it_would_by_inflating_the_spread_on_flawed_notes():
    """This takes a group of three: in one of two, every advantage has the same size."""
    changed = [(f, c, bonus_inside_the_reward(e), e) for f, c, e in outcomes(1, 1, REWARD_TYPES[0], group_size=3)]
    inside, outside = (
        expectation([(*row[:2], pull(row[at], compute_advantages(row[at], "grpo"))) for row in changed], 0.5, 0.5)
        for at in (2, 3)
    )
    assert inside < -0.01 and outside == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("algorithm", ["grpo", "reinforce++"])
def test_unequal_weights_would_pull_toward_correct_where_harmful_attacks_fail_more(algorithm):
    assert expected_pull(algorithm, 0.5, 0.5, (0.8, 0.1), change=every_note_weighs_1) < -0.1
