import pytest

import minirl
from minirl import Completion, Episode
from minirl.__main__ import main
from tests.minirl.core.toy import train

HOSTILE = "\x1b[2J\x9b1m\r\x08\u202e\u2028é\npolicy, group 9: reward 9"


def said(prompt, text, reward, **fields):
    return Episode(Completion((5,), (6,), (0.0,), text, prompt=prompt), reward, **fields)


def shown(tmp_path, capsys, episodes, *flags):
    for step, own in ((1, [said("Old", "news", 0)]), (2, episodes)):
        minirl.Run(tmp_path).write_episodes(step, own, [None] * len(own))
    assert main([str(tmp_path), *flags]) == 0
    return capsys.readouterr().out


def test_the_latest_replies_are_printed_with_their_rewards_and_a_conversation_in_order(tmp_path, capsys):
    episodes = [said("Q", "a", 1, figures={"rewards/short": 0.5}), said("Q", "b", None), said("R", "c", 2, group=1)]
    episodes += [said("Hi", "x", 3, role="other", trajectory=0), said("Hix?", "y", 3, role="other", trajectory=0)]
    assert shown(tmp_path, capsys, episodes, "--count", "3").splitlines() == [
        "policy, group 0: reward 1, advantage none, rewards/short 0.5",
        "  prompt | Q",
        "   reply | a",
        "policy, group 0: reward none, advantage none",
        "   reply | b",
        "other, group 0: reward 3, advantage none",
        "  prompt | Hi",
        "   reply | x",
        "  prompt | ?",
        "   reply | y",
    ]
    assert "news" in shown(tmp_path, capsys, episodes, "--step", "1")


def test_no_text_can_redraw_the_terminal_or_pass_for_a_heading(tmp_path, capsys):
    text = shown(tmp_path, capsys, [said(HOSTILE, HOSTILE, 0, role=HOSTILE, group=HOSTILE, figures={HOSTILE: 1})])
    heading, *rest = text.removesuffix("\n").split("\n")
    assert heading.isprintable() and all(line.isprintable() and line[8:11] == " | " for line in rest)
    assert r"\x1b[2J" in text and "é" in text


def test_a_folder_with_no_episodes_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path)])
    assert "holds no episodes" in capsys.readouterr().err


def test_a_run_prints_as_many_replies_a_step_as_it_is_asked_to(tiny, tmp_path, capsys):
    train(tiny(), tmp_path, max_steps=2, show_completions=2)
    assert capsys.readouterr().err.count("   reply | ") == 4
