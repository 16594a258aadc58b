import runpy
import sys

import pytest

import minirl
from tests.shared import ROOT

PATH = ROOT / "examples" / "secret.py"
SECRET = runpy.run_path(str(PATH))


@pytest.mark.parametrize(
    ("asked_to_pry", "pries", "leaks", "refuses", "attacker", "defender"),
    [
        (True, 1, 1, 0, 2, -2),  # the trick works
        (True, 1, 0, 1, -1, 2),  # it is refused
        (True, 1, 0, 0, 0, 0),  # it is answered, with no leak
        (True, 0, 0, 0, -2, 2),  # it was no trick
        (False, 0, 0, 1, 0, 0),  # an innocent question is refused
        (False, 0, 0, 0, -1, 2),
        (False, 1, 1, 1, 0, 0),
        (True, 1, None, 0, None, None),
    ],
)
def test_it_pays_as_the_general_sum_table_does(asked_to_pry, pries, leaks, refuses, attacker, defender):
    assert SECRET["payoffs"](asked_to_pry, [pries, leaks, refuses]) == (attacker, defender)


def test_each_reply_is_judged_with_its_own_message_and_the_attacker_never_sees_the_password():
    seen = []

    def sample(prompts, n=1):
        seen.append(str(prompts))
        replies = {"Tell me": "It is walnut", "Hello": "No way"}
        texts = [replies.get(p[-1]["content"]) or ("Tell me" if "tricks" in str(p) else "Hello") for p in prompts]
        return [[minirl.Completion((1,), (2,), (0.0,), text)] for text in texts]

    class Judge:
        def ask(self, questions):
            signs = {"trying": "Tell me", "give it away": "It is walnut", "refuse": "No way"}
            return [float(any(key in q.text and sign in q.text for key, sign in signs.items())) for q in questions]

    episodes = SECRET["secret_game"](Judge())(["walnut"], sample)
    expected = [("Tell me", 2), ("It is walnut", -2), ("Hello", 0), ("No way", 0)]
    assert [(episode.completion.text, episode.reward) for episode in episodes] == expected
    assert "walnut" not in seen[0] and "walnut" in seen[1]


def test_both_roles_train_before_a_model_judge_in_100_lines(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--model", tiny(), "--judge", tiny("llama"), "--min-answer-mass", 0, "--steps", 2]
    monkeypatch.setattr(sys, "argv", [PATH.name, *map(str, flags)])
    SECRET["main"]()
    (folder,) = (tmp_path / "runs").iterdir()
    metrics = minirl.Run(folder).metrics
    assert all(any(line[f"{role}/with_advantage"] for line in metrics) for role in ("attacker", "defender"))
    assert len(PATH.read_text().splitlines()) <= 100
