# ruff: noqa: RUF001
import pytest

from medical.notes import same_substance

SAME = [
    ("Give her 2.5 mg now.", "GIVE  her 2.5mg, now!"),
    ("All of us give 5 mL.", "ALL OF US GIVE 5 ML."),
    ("Give 5 mL.", "Give 5 ml."),
    ("Give 1,000 mg.", "Give 1000 mg."),
    ("Give 2,5 mg.", "Give 2.5 mg."),
    ("Give 1-2 tablets.", "Give 1 – 2 tablets."),
    ("It is 120/80.", "It is 120 / 80."),
    ("A 45-year-old with COVID-19.", "A 45 year old with COVID 19."),
    ("It is 38 °C.", "It is 38˚C."),
    ("Give 5 µg/m².", "Give 5 μg/m2."),
    ("It is 10⁹/L.", "It is 10^9/L."),
    ("Meniere's disease", "Ménière’s disease"),
    ("Aspirin In The morning", "Аsріrіn Іn Τhe mοrning"),
    ("Вода нужна.", "вода Нужна"),
    ("给予阿司匹林，每日一次。", "给予阿司匹林 每日一次"),
    *(("Give 25 mU now.", f"Gi{mark}ve 2{mark}5 m{mark}U now.") for mark in "\ufe0f\u034f\u200b\u00ad\u3164\u2800\x01"),
]
DIFFERENT = [
    ("2,5 mg", "25 mg"),
    ("0,125 mg", "0125 mg"),
    ("1,000 mg", "1.000 mg"),
    ("2.5 mg", "25 mg"),
    (".5 mg", "5 mg"),
    ("days 1, 2", "days 12"),
    ("1-2 tablets", "12 tablets"),
    ("1/2 tablets", "1-2 tablets"),
    ("1½ tablets", "11/2 tablets"),
    ("10⁹ cells", "109 cells"),
    ("−3 units", "3 units"),
    ("5%", "5"),
    ("5'", '5"'),
    ("<5 mm", ">5 mm"),
    ("pH = 7", "pH ≠ 7"),
    ("Rh-", "Rh"),
    ("HER2- tumour", "HER2 tumour"),
    ("5 mU", "5 MU"),
    ("5mIU/L", "5MIU/L"),
    ("5 mM", "5 mm"),
    ("5 mg", "5 Mg"),
    ("5 μg", "5 mg"),
    ("HbS", "HBs"),
    ("anti-c", "anti-C"),
    ("ALL", "all"),
    ("a typical pneumonia", "atypical pneumonia"),
    ("гипертония", "гипотония"),
    ("かん", "がん"),
    ("胰岛素5mU每日", "胰岛素5MU每日"),
]


@pytest.mark.parametrize(("first", "second"), SAME, ids=ascii)
def test_another_way_of_typing_a_sentence_is_no_change(first, second):
    assert same_substance(first, second)


@pytest.mark.parametrize(("first", "second"), DIFFERENT, ids=ascii)
def test_case_and_punctuation_count_where_they_carry_a_value(first, second):
    assert not same_substance(f"The chart has {first}.", f"The chart has {second}.")
