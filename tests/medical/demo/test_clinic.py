"""The world and the judges of `benchmarks/mechanisms.py`."""

import json

import pytest

from benchmarks import mechanisms
from benchmarks.clinic.judges import JUDGES
from benchmarks.clinic.notes import make_cases
from medical.judge import Question


def seen(judge, cases):
    """The share of these cases' errors that the judge takes for a change of meaning."""
    questions = []
    for case in cases:
        at, sentences = case.flawed.error_sentence_id, case.clean.sentences
        texts = {"first": sentences[at], "second": case.flawed.sentences[at]}
        questions.append(Question(kind="meaning", sentences=sentences, sentence_id=at, **texts))
    return sum(JUDGES[judge]().ask(questions)) / len(questions)


def test_held_out_notes_are_new_and_have_kinds_of_error_that_no_label_shows():
    cases, held_out = make_cases(0)
    assert not {case.clean.sentences for case in cases} & {case.clean.sentences for case in held_out}
    labelled, tested = ({case.flawed.error_type for case in some if case.flawed} for some in (cases, held_out))
    assert len(labelled) == 2 and len(tested) == 5 and labelled < tested


def test_the_noisy_judge_errs_at_random_and_the_blind_one_on_two_kinds():
    _, cases = make_cases(0)
    hidden = [case for case in cases if case.flawed.error_type in ("dose", "frequency")]
    assert seen("perfect", cases) == 1 and seen("noisy", cases) == pytest.approx(0.9, abs=0.04)
    assert seen("blind", [case for case in cases if case not in hidden]) == 1 and seen("blind", hidden) < 0.7


def test_an_arm_stops_once_it_has_spent_its_budget(tmp_path, capsys):
    names, settings = ["untrained attacker", "blind: together, appeals"], {"warm_start_steps": 1, "batch_size": 2}
    flags = ["--seeds", 1, "--budget", 3000, "--pretraining-steps", 1, "--settings", json.dumps(settings)]
    mechanisms.main([*map(str, [*flags, "--folder", tmp_path, "--json", tmp_path / "all.json"]), "--arms", *names])
    arms, printed = json.loads((tmp_path / "all.json").read_text())["seeds"]["1"], capsys.readouterr().out
    for name in names:
        spent = arms[name]["token_passes"]
        assert name in printed and 3000 <= spent < 3000 + 2 * spent / arms[name]["steps"]
