from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medical.notes import Case, Note
from medical.training.settings import Settings
from medical.training.split import split_cases
from minirl import InputError
from tests.medical.game.script import make_case

CASES = [make_case(number, labelled=number < 40) for number in range(50)]


def split(cases=CASES, held_out=None, **settings):
    return split_cases(cases, held_out, Settings(**settings))


def ids(cases):
    return {case.id for case in cases}


@given(st.integers(0, 1000))
def test_a_tenth_of_the_labelled_cases_is_held_out_and_the_rest_trained_on(seed):
    result = split(split_seed=seed)
    assert len(result.held_out) == 4 and all(case.flawed for case in result.held_out)
    assert sorted(result.training + result.held_out, key=CASES.index) == CASES


def test_the_split_seed_alone_decides_the_split():
    assert split(seed=1) == split(seed=2) and ids(split(split_seed=1).held_out) != ids(split(split_seed=2).held_out)


def test_a_held_out_note_under_another_id_or_sentence_split_is_not_trained_on():
    resplit = Case("other", Note("other", (" ".join(CASES[1].flawed.sentences),)))
    as_twin = replace(make_case(99), twin=CASES[2].clean)
    result = split(held_out=[replace(CASES[0], id="renamed"), resplit, as_twin], eval_samples=1)
    assert (ids(CASES) - ids(result.training), result.overlapping) == ({"case0", "case1", "case2"}, 3)


def test_a_case_that_is_twice_in_the_file_is_not_on_both_sides():
    result = split([*CASES, *(replace(case, id=f"{case.id}-again") for case in CASES)])
    assert {case.clean for case in result.training}.isdisjoint(case.clean for case in result.held_out)


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"num_samples": 5}, (5, 4)),
        ({"num_samples": 500}, (46, 4)),
        ({"eval_samples": 0}, (50, 0)),
        ({"eval_samples": 20}, (30, 20)),
        ({"no_attacker_turn": True}, (36, 4)),
    ],
)
def test_the_settings_choose_how_many_cases_each_side_gets(settings, sizes):
    result = split(**settings)
    assert (len(result.training), len(result.held_out)) == sizes


def test_nothing_left_to_train_on_is_refused():
    with pytest.raises(InputError, match="Every case is held out"):
        split(held_out=CASES)
    with pytest.raises(InputError, match="--no-attacker-turn"):
        split(CASES[40:], no_attacker_turn=True)
