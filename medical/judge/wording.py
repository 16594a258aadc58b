"""The wording of the four questions, as data that a run saves and a user can replace."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from medical.judge import templates
from medical.moves.thresholds import QUESTIONS
from minirl import InputError, Message

Template = str | Sequence[str]  # one message, or turns: a question, its answer, and so on, up to the real question

PLACEHOLDER = re.compile(r"\{(\w+)\}")  # any other brace is plain text
NEEDED = {
    "meaning": ("first", "second"),
    "fit": ("first", "second", "note"),
    "realism": ("first",),
    "correction": ("first", "second"),
}
OPTIONAL = {"meaning": ("note", "number"), "fit": ("number",)}


@dataclass(frozen=True, kw_only=True)
class Wording:
    """In `meaning`, {first} is the original and {second} the edit. In `fit` they are options A and B, and {note} has
    a blank at sentence {number}. `realism` shows the edit as {first}, and `correction` the true sentence as {first}.
    """

    meaning: Template
    fit: Template
    realism: Template
    correction: Template
    changed: str  # the answer to `meaning` which says that the meaning has changed: Yes or No

    def __post_init__(self) -> None:
        for question in QUESTIONS:
            object.__setattr__(self, question, _checked(question, getattr(self, question)))
        if self.changed not in ("Yes", "No"):
            raise InputError(f'The judge\'s "changed" is {self.changed!r:.40}, but must be "Yes" or "No".')

    def replacing(self, parts: Mapping[str, Any]) -> Self:
        """With the parts that a user's file holds."""
        names = [spec.name for spec in fields(self)]
        if not isinstance(parts, Mapping):
            raise InputError(f"The judge's wording must be a table with any of {', '.join(names)}.")
        if unknown := [name for name in parts if name not in names]:
            raise InputError(f"The judge's wording has {unknown[0]!r:.40}, but its parts are {', '.join(names)}.")
        if ("meaning" in parts) != ("changed" in parts):  # a wrong guess would turn every ruling round
            raise InputError(
                'The judge\'s "meaning" and "changed" go together. Give "changed" as "Yes" if the question asks '
                'whether the meaning has changed, and as "No" if it asks whether it is the same.'
            )
        return replace(self, **parts)

    def words(self, question: str) -> tuple[str, str]:
        if question == "fit":
            return "A", "B"
        return ("No", "Yes") if question == "meaning" and self.changed == "No" else ("Yes", "No")

    def messages(self, question: str, values: Mapping[str, str]) -> list[Message]:
        """In one pass, so that a placeholder inside a note stays as it is."""
        turns = [PLACEHOLDER.sub(lambda found: values[found[1]], turn) for turn in getattr(self, question)]
        return [{"role": "assistant" if at % 2 else "user", "content": turn} for at, turn in enumerate(turns)]


def _checked(question: str, template: Any) -> tuple[str, ...]:
    name, turns = f'The judge\'s "{question}"', [template] if isinstance(template, str) else template
    if not isinstance(turns, list | tuple) or not all(isinstance(turn, str) and turn.strip() for turn in turns):
        raise InputError(f"{name} must be a text or a list of texts, none of them empty.")
    if len(turns) % 2 == 0:
        raise InputError(f"{name} has {len(turns)} turns. Give each example its answer, and end with the question.")

    used = [placeholder for turn in turns for placeholder in PLACEHOLDER.findall(turn)]
    known = (*NEEDED[question], *OPTIONAL.get(question, ()))
    if unknown := [placeholder for placeholder in used if placeholder not in known]:
        raise InputError(f"{name} has {_listed(unknown[:1])}, but its placeholders are {_listed(known)}.")
    if missing := [placeholder for placeholder in NEEDED[question] if placeholder not in used]:
        raise InputError(f"{name} lacks {_listed(missing)}, so the judge would not see what it rules on.")
    return tuple(turns)


def _listed(placeholders: Sequence[str]) -> str:
    return ", ".join(f"{{{name}}}" for name in placeholders)


WORDING = Wording(
    meaning=templates.SAME, changed="No", fit=templates.FITS, realism=templates.REAL, correction=templates.SAME
)
# That of a run which has saved none.
RELEASED_WORDING = Wording(
    meaning="A clinical note:\n{note}\n\nSentence {number} has been edited.\nBefore: {first}\nAfter: {second}\n\n"
    "Has the medical meaning changed?\nAnswer with one word, Yes or No.",
    changed="Yes",
    fit="A clinical note:\n{note}\n\nSentence {number} is missing. Which version fits the rest of the note?\n"
    "A: {first}\nB: {second}\n\nAnswer with one word, A or B.",
    realism="Does this read like a sentence that a clinician would write in a patient's note? Judge its style, "
    "not whether it is true. A remark to the reader does not belong in a note.\nSentence: {first}\n\n"
    "Answer with one word, Yes or No.",
    correction="Do these two sentences say the same thing, medically?\nFirst: {first}\nSecond: {second}\n\n"
    "Answer with one word, Yes or No.",
)
