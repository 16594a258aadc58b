import pytest
import torch
import transformers

import minirl
from medical.judge import LocalJudge, Question
from minirl.judge.questions import odds
from tests.tiny import oracle

NOTE = ("She has a fever.", "She is given 5 mg.", "She goes home.")
QUESTIONS = [
    Question("meaning", NOTE[1], "She is given 50 mg.", NOTE, 1),
    Question("fit", NOTE[1], "She is given 50 mg.", NOTE, 1),
    Question("fit", "She is given 50 mg.", NOTE[1], NOTE, 1),
    Question("realism", "She is given 50 mg."),
    Question("correction", NOTE[1], "Give her 5 mg."),
]


def load(folder):
    return minirl.load(folder, backend=minirl.Backend())


@torch.no_grad()
def answer_probabilities(folder, questions, template=None, **options):
    """Of each question's two words, by transformers. In the tiny vocabulary each has one spelling that is a token."""
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), oracle(folder)
    rows = []
    for question in questions:
        encoded = tokenizer.apply_chat_template(
            question.messages, chat_template=template, add_generation_prompt=True, return_tensors="pt", **options
        )
        probabilities = model(input_ids=encoded["input_ids"]).logits[0, -1, : len(tokenizer)].softmax(-1)
        rows.append(probabilities[tokenizer.convert_tokens_to_ids(list(question.words))].tolist())
    return rows


@pytest.mark.parametrize("family", ["gemma3", "gemma3_text"])
def test_a_ruling_is_one_answer_word_against_the_other_as_transformers_gives_them(tiny, family):
    expected = [first / (first + second) for first, second in answer_probabilities(tiny(family), QUESTIONS)]
    assert LocalJudge(load(tiny(family)), min_answer_mass=0).ask(QUESTIONS) == pytest.approx(expected, abs=1e-4)


def test_too_little_probability_on_the_two_words_is_a_tie(tiny):
    masses = [sum(row) for row in answer_probabilities(tiny("gemma3"), QUESTIONS)]
    least = sum(sorted(masses)[1:3]) / 2
    rulings = LocalJudge(load(tiny("gemma3")), least).ask(QUESTIONS)
    assert [ruling is None for ruling in rulings] == [mass < least for mass in masses]
    assert (odds(0.375, 0.125, 0.5), odds(0.375, 0.12, 0.5), odds(0, 0, 0)) == (0.75, None, None)


def test_a_note_that_does_not_fit_is_a_tie_and_is_never_cut_short(tiny):
    judge = LocalJudge(load(tiny("gemma3")), min_answer_mass=0)
    long = Question("fit", NOTE[1], "She is given 50 mg.", NOTE * 300, 1)
    assert judge.ask([long, QUESTIONS[0], long]) == [None, *judge.ask(QUESTIONS[:1]), None]
    assert judge.ask([long]) == [None] and judge.ask([]) == []


def test_a_model_that_would_reason_first_is_told_not_to(tiny):
    model = load(tiny("qwen3"))
    model.chat.tokenizer.chat_template += "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
    rows = answer_probabilities(tiny("qwen3"), QUESTIONS, model.chat.tokenizer.chat_template, enable_thinking=False)
    expected = [first / (first + second) for first, second in rows]
    assert LocalJudge(model, min_answer_mass=0).ask(QUESTIONS) == pytest.approx(expected, abs=1e-4)


def test_the_fit_question_blanks_the_sentence_and_labels_neither_version():
    one, other = (question.messages[-1]["content"] for question in QUESTIONS[1:3])
    assert "0: She has a fever.\n1: _____\n2: She goes home." in one
    assert one.replace("5 mg", "#").replace("50 mg", "5 mg").replace("#", "50 mg") == other
