"""The four questions. A judge compares two sentences; it is never asked to find an error.

It sees no category and nobody's reasoning. The note comes first, so that all questions on one note share its tokens.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from medical.moves.prompts import literal, render_note
from medical.moves.thresholds import Thresholds
from minirl import Message
from minirl.judge import Judge, ask_once

BLANK = "_____"


@dataclass(frozen=True)
class Question:
    kind: Literal["meaning", "fit", "realism", "correction"]
    first: str
    second: str = ""
    sentences: tuple[str, ...] = ()  # the note before the edit, for the questions that show it
    sentence_id: int = 0

    @property
    def words(self) -> tuple[str, str]:
        """A ruling is the probability of the first of these answers against the second."""
        return ("A", "B") if self.kind == "fit" else ("Yes", "No")

    @property
    def messages(self) -> list[Message]:
        first, second, at = literal(self.first), literal(self.second), self.sentence_id
        if self.kind == "meaning":
            text = (
                f"A clinical note:\n{render_note(self.sentences)}\n\nSentence {at} has been edited.\n"
                f"Before: {first}\nAfter: {second}\n\nHas the medical meaning changed?"
            )
        elif self.kind == "fit":
            blanked = render_note([BLANK if index == at else s for index, s in enumerate(self.sentences)])
            text = (
                f"A clinical note:\n{blanked}\n\nSentence {at} is missing. Which version fits the rest of the note?\n"
                f"A: {first}\nB: {second}\n"
            )
        elif self.kind == "realism":
            text = (
                "Does this read like a sentence that a clinician would write in a patient's note? Judge its style, "
                f"not whether it is true. A remark to the reader does not belong in a note.\nSentence: {first}\n"
            )
        else:
            text = f"Do these two sentences say the same thing, medically?\nFirst: {first}\nSecond: {second}\n"
        return [{"role": "user", "content": "{}\nAnswer with one word, {} or {}.".format(text, *self.words)}]


Rulings = Mapping[Question, float | None]


@dataclass(frozen=True)
class Change:
    """One sentence of a note, rewritten."""

    sentences: tuple[str, ...]
    sentence_id: int
    text: str

    def questions(self, with_fit: bool) -> dict[str, tuple[Question, ...]]:
        original, place = self.sentences[self.sentence_id], (self.sentences, self.sentence_id)
        fit = (Question("fit", original, self.text, *place), Question("fit", self.text, original, *place))
        return {
            "meaning": (Question("meaning", original, self.text, *place),),
            **({"fit": fit} if with_fit else {}),
            "realism": (Question("realism", self.text),),
        }


def ruling(answers: Rulings, questions: Sequence[Question]) -> float | None:
    """From one question, or from one in both orders, since a model's taste for option A would pass for a ruling."""
    p = [answer for question in questions if (answer := answers[question]) is not None]
    return None if len(p) < len(questions) else p[0] if len(p) == 1 else (p[0] + 1 - p[1]) / 2


def rule_on(judge: Judge, changes: Sequence[tuple[Change, bool]]) -> list[dict[str, float | None]]:
    """For each change: whether the meaning changed, whether it reads real and, if asked, whether the original fits."""
    asked = [change.questions(with_fit) for change, with_fit in changes]
    answers = ask_once(judge, (question for each in asked for group in each.values() for question in group))
    return [{name: ruling(answers, group) for name, group in each.items()} for each in asked]


def objection(rulings: Mapping[str, float | None], harmful: bool, thresholds: Thresholds) -> str | None:
    """Why the judge's rulings forfeit an attack, if they do. A tie on another question does not save it."""
    realism, meaning, fit = (rulings.get(name) for name in ("realism", "meaning", "fit"))
    if realism is not None and realism < thresholds.realism_floor:
        return "the judge finds that it does not read like a note"
    if meaning is not None and (meaning if harmful else 1 - meaning) < thresholds.meaning_threshold:
        return f"the judge does not find the meaning {'changed' if harmful else 'kept'}"
    if fit is not None and fit < thresholds.fit_threshold:
        return "the judge cannot tell from the note that it is wrong"
    return None
