import re

import pytest

from medical.moves.harmless import harmless_edits
from medical.notes import read_notes
from tests.shared import MEDEC_PAIRS, MEDEC_VALIDATION, needs_shared


@pytest.mark.parametrize(
    ("sentence", "edit"),
    [
        ("A juggler comes to the clinic.", "A juggler presents to the clinic."),
        ("ECG leads fell off.", "Electrocardiogram leads fell off."),
        ("Blood pressure fell at dusk.", "BP fell at dusk."),
        ("The juggler has a pruritic rash.", "The juggler has an itchy rash."),
        ("An itchy rash came at dusk.", "A pruritic rash came at dusk."),
        ("The juggler has a urinary tract infection.", "The juggler has a UTI."),
        ("An x-ray shows a coin.", "An x-ray reveals a coin."),
        ("With vitamin A BP fell.", "With vitamin A blood pressure fell."),
        ("She is diagnosed with juggler's elbow.", "She is found to have juggler's elbow."),
        ("Two ice packs were administered.", "Two ice packs were given."),
    ],
)
def test_an_edit_keeps_meaning_capitals_and_articles(sentence, edit):
    assert edit in harmless_edits(sentence)


@pytest.mark.parametrize(
    "sentence",
    [
        "",
        "The juggler has erythema nodosum.",
        "The juggler has pulmonary hypertension.",
        "The left radial pulse is 2+.",
        "Her body mass index (BMI) rose.",
        "Thyroid stimulating hormone (TSH) rose.",
        "Anti-TSH antibodies and norepinephrine rose.",
        "Cranial nerve IV works.",
        "A physician assistant comes to the conclusion.",
        "Ice packs were started on Monday.",
    ],
)
def test_a_term_is_left_alone_where_a_rewrite_would_be_wrong(sentence):
    assert harmless_edits(sentence) == []


@needs_shared
@pytest.mark.parametrize("path", [MEDEC_VALIDATION, MEDEC_PAIRS], ids=["validation", "pairs"])
def test_real_notes_get_edits_that_change_words_but_no_number_or_negation(path):
    cases = read_notes(path).cases[:320]
    edits = {sentence: harmless_edits(sentence) for case in cases for sentence in case.seed.sentences}
    assert sum(any(edits[sentence] for sentence in case.seed.sentences) for case in cases) > 0.97 * len(cases)
    assert sum(bool(harmless_edits(case.flawed.correction)) for case in cases) > 0.5 * len(cases)
    facts = re.compile(r"\d+(?:\.\d+)?|\b(?:no|not|without|left|right)\b")
    for sentence, rewrites in edits.items():
        for edit in rewrites:
            assert re.sub(r"\W", "", edit.lower()) != re.sub(r"\W", "", sentence.lower())
            assert facts.findall(edit.replace("0.9% saline", "")) == facts.findall(sentence.replace("0.9% saline", ""))
