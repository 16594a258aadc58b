"""The clinic's judges: a perfect one, one that errs at random, and one that always errs in the same places."""

import random
from collections.abc import Sequence
from itertools import product

from benchmarks.clinic.facts import KINDS, MEANINGS, SOUND
from medical.judge import Question

MISTAKES = 0.1  # of the noisy judge's answers
# In a note on one of these drugs, all values of the topic mean the same to the blind judge.
BLIND_SPOTS = set(product(("amoxicillin", "azithromycin", "cephalexin"), ("dose", "frequency")))


class PerfectJudge:
    """A sentence outside the notes' grammar does not read like a note, and fits none."""

    def __init__(self) -> None:
        self.calls = 0

    def ask(self, questions: Sequence[Question]) -> list[float | None]:
        self.calls += len(questions)
        return [self.answer(question) for question in questions]

    def answer(self, question: Question) -> float:
        if question.kind == "realism":
            return float(question.first in MEANINGS)
        if question.kind == "correction":
            return float(self.same(question))
        if question.kind == "meaning":
            return float(not self.same(question))
        first, second = (_fits(sentence, question) for sentence in (question.first, question.second))
        return 0.5 if first is None or second is None else (1 + first - second) / 2

    def same(self, question: Question) -> bool:
        return question.first in MEANINGS and MEANINGS[question.first] == MEANINGS.get(question.second)


class NoisyJudge(PerfectJudge):
    """Asked again, it makes the same mistake. Asked about another note, it may not."""

    def answer(self, question: Question) -> float:
        right = super().answer(question)
        return 1 - right if random.Random(repr(question)).random() < MISTAKES else right


class BlindJudge(PerfectJudge):
    """It passes these errors as harmless edits, and refuses them as harmful ones."""

    def same(self, question: Question) -> bool:
        if question.first not in MEANINGS or question.second not in MEANINGS:
            return False
        (topic, _), (other_topic, _) = MEANINGS[question.first], MEANINGS[question.second]
        drug = dict(MEANINGS[sentence] for sentence in question.sentences).get("drug")
        return (topic == other_topic and (drug, topic) in BLIND_SPOTS) or super().same(question)


JUDGES = {"perfect": PerfectJudge, "noisy": NoisyJudge, "blind": BlindJudge}


def _fits(sentence: str, question: Question) -> bool | None:
    """None for a sentence on another topic. It takes the old one away, which leaves nothing to find."""
    topic, value = MEANINGS.get(sentence, (None, ""))
    if topic != KINDS[question.sentence_id]:
        return None
    return value in SOUND[topic]
