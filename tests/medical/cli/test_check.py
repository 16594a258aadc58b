import json
import sys

import pytest

import minirl
from medical.cli import main
from medical.cli.check import format_findings
from medical.evaluation.checking import Finding, check_notes
from medical.moves.rules import Rules
from medical.notes import Note
from minirl import Completion

NOTE = Note("a", ("A man has angina.", "Aspirin 810 mg is started."), labelled=False)
FIX = "1: Aspirin 81 mg is started."
DIRECT = Rules(direct_chat_no_cot=True)


def scripted(greedy, sampled=(), finish_reason="stop"):
    def sample(prompts, n, temperature, **options):
        texts = sampled if temperature else greedy
        return [[Completion((1,), (2,), (0.0,), text, finish_reason) for text in texts] for _ in prompts]

    return sample


def test_confidence_is_the_share_of_readings_with_the_same_verdict_and_sentence():
    sampled = [FIX, "1: Aspirin is stopped.", "0: A man has gout.", "CORRECT", "CORRECT", "CORRECT", "what?", "7: No."]
    (flagged,) = check_notes(scripted([FIX], sampled), [NOTE], DIRECT, 9, readings=8)
    assert flagged == Finding("a", "error", 1, NOTE.sentences[1], "Aspirin 81 mg is started.", 2 / 8, FIX)
    (passed,) = check_notes(scripted(["CORRECT"], sampled), [NOTE], DIRECT, 9, readings=8)
    assert (passed.verdict, passed.confidence) == ("correct", 3 / 8)


def test_with_no_readings_there_is_a_verdict_but_no_confidence():
    reply = "Fine.</think><answer>CORRECT</answer>"
    assert check_notes(scripted([reply]), [NOTE], Rules(), 9, readings=0) == [Finding("a", "correct", reply=reply)]


@pytest.mark.parametrize(
    ("greedy", "finish_reason", "verdict", "shown"),
    [
        (["It looks correct to me"], "stop", "malformed", "malformed"),
        (["CORRECT"], "length", "cut_off", "cut off"),
        (["2: Aspirin 81 mg."], "stop", "no_such_sentence", "sentence 2, which the note does not have"),
        ([], "stop", "too_long", "too long"),
    ],
)
def test_a_note_that_was_not_checked_is_never_called_correct(greedy, finish_reason, verdict, shown):
    (finding,) = check_notes(scripted(greedy, ["CORRECT"], finish_reason), [NOTE], DIRECT, 9, readings=1)
    assert (finding.verdict, finding.confidence) == (verdict, None)
    row = format_findings([finding]).splitlines()[1]
    assert "NOT CHECKED" in row and shown in row and "correct" not in row.lower()


def test_the_table_shows_the_sentence_over_its_correction():
    findings = [Finding("a", "error", 1, "Take 810 mg.", "Take 81 mg.", 0.75), Finding("b", "correct", confidence=1)]
    assert format_findings(findings).splitlines()[1:] == [
        "a      error     75%          1: Take 810 mg.",
        "                              -> Take 81 mg.",
        "b      correct   100%",
    ]


def test_control_characters_do_not_reach_the_terminal():
    hostile = "\x1b[2J\x9b1A\x07\x08\u202e\r\n5 µg"
    table = format_findings([Finding(hostile, "error", 0, hostile, hostile, 1.0)])
    assert len(table.splitlines()) == 3 and table.replace("\n", "").isprintable()
    assert table.count(r"\x1b[2J\x9b1A\x07\x08\u202e 5 µg") == 3


@pytest.fixture
def notes(tmp_path):
    folder = tmp_path / "notes"
    folder.mkdir()
    (folder / "short.txt").write_text("A man has angina. Aspirin 810 mg is started.")
    (folder / "wordy.txt").write_text("Zyxq jolts vex. " * 400)
    return str(folder)


def test_plain_notes_are_checked_with_a_runs_adapter_in_its_own_form(tiny, tmp_path, notes, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    run = tmp_path / "run"
    flags = "--demo --warm-start-steps 0 --audit-samples 0 --eval-samples 0 --max-steps 0"
    flags += " --max-new-tokens 5 --direct-chat-no-cot --rules-version 1"
    assert main(["train", "--attacker", str(tiny()), "--out", str(run), *flags.split()]) == 0
    capsys.readouterr()
    calls, sample = [], minirl.Policy.sample

    def spy(policy, *args, **options):
        calls.append((policy.lora is not None, options))
        return sample(policy, *args, **options)

    monkeypatch.setattr(minirl.Policy, "sample", spy)
    assert main(["check", str(run), notes, "--json"]) == 0
    printed = capsys.readouterr()
    short, wordy = map(json.loads, printed.out.splitlines())
    assert short["verdict"] in ("cut_off", "malformed") and wordy["verdict"] == "too_long"
    assert calls == [(True, {"n": 1, "max_new_tokens": 5, "temperature": 0})]
    assert "not for clinical decisions" in printed.err and "step_000000" in printed.err

    assert main(["check", str(run), notes]) == 0
    table = capsys.readouterr().out
    assert "2 of 2 notes could not be checked" in table and "not for clinical decisions" in table


@pytest.mark.parametrize("flags", [["--readings", "-1"], ["--max-new-tokens", "0"], ["--max-new-tokens", "99999"]])
def test_a_bad_number_is_named(tiny, notes, capsys, flags):
    assert main(["check", str(tiny()), notes, *flags]) == 2
    assert flags[0] in capsys.readouterr().err
