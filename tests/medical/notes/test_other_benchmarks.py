"""Made-up notes in the layouts of MedRECT and MedErrBench."""

# ruff: noqa: RUF001
import json

import pytest

from medical.notes import Note
from minirl import InputError
from tests.medical.notes.files import HEADER, as_csv, medec_row

CUT = ("His thumb is cut.", "2 days later it is cleaned.")


def medrect(name, last, **labels):
    numbered = "\n".join(f"{number}. {sentence}" for number, sentence in enumerate([*CUT, last], 1))
    clean = dict.fromkeys(["error_type", "error_sentence_id", "error_sentence", "corrected_sentence"])
    return {"sample_id": name, "sentences": numbered, "error_flag": 0, "metadata": {"row": 0}} | clean | labels


FLAWED = medrect(
    "a-0",
    "It is boiled.",
    error_flag=1,
    error_type="treatment",
    error_sentence_id=3,
    error_sentence="It is boiled.",
    corrected_sentence="It is sutured.",
)


def mederrbench(*rows):
    return as_csv([row | {"Reasoning Type": "Multi-hop"} for row in rows], [*HEADER, "Reasoning Type"])


def test_medrect_counts_its_sentences_from_one(read):
    file = read(json.dumps([FLAWED, medrect("a-1", "It is sutured.")]), "medrect.json")
    flawed = Note("a-0", (*CUT, "It is boiled."), 2, "It is sutured.", "treatment")
    assert (file.notes, file.case_ids) == ((flawed, Note("a-1", (*CUT, "It is sutured."))), ("a-0", "a-0"))


@pytest.mark.parametrize("number", [0, 4])
def test_a_sentence_number_out_of_range_is_told_in_the_files_own_numbers(read, number):
    with pytest.raises(InputError, match=rf"item 1: .*is {number}, .*\(1 to 3\)"):
        read(json.dumps([FLAWED | {"error_sentence_id": number}]), "medrect.json")


def test_medrects_copy_of_medecs_test_set_is_known(read):
    assert read(json.dumps([FLAWED | {"sample_id": "ms-test-0"}]), "medrect.json").is_medec_test


def test_mederrbench_has_one_line_of_sentences_without_apostrophes_and_mac_roman_damage(read):
    row = medec_row("a", ["He is ill.", "He has 2 weeks' fever of 39¬∞C.", "It's gout."], 2, "It is flu.")
    row["Sentences"] = row["Sentences"].replace("\n", " ").replace("'", "")
    (case,) = read(mederrbench(row)).cases
    assert case.flawed.sentences == ("He is ill.", "He has 2 weeks fever of 39°C.", "Its gout.")


def test_mederrbenchs_arabic_error_sentence_may_lack_its_comma(read):
    row = medec_row("a", ["لديه حمى،", "وسعال."], 0, "لديه ألم", error_sentence="لديه حمى")
    assert read(mederrbench(row)).skipped == {}


def test_mederrbenchs_chinese_twin_comes_before_its_flawed_row(read):
    rows = []
    for name, story in {
        "a": ["男，18岁。", "右手食指红肿疼痛一周。"],
        "b": ["女，40岁。", "咳嗽咳痰伴低热三个月。"],
    }.items():
        rows += [
            medec_row(f"{name}0", [*story, "给予抗生素。"]),
            medec_row(f"{name}1", [*story, "给予热敷。"], 2, "用抗生素。"),
        ]
    file = read(mederrbench(*rows))
    assert [(case.id, case.twin.id) for case in file.cases] == [("a1", "a0"), ("b1", "b0")]
    assert [note.id for note in file.notes] == ["a0", "a1", "b0", "b1"]
