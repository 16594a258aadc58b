"""The tags of a reply, and what the sampler holds it to, so that a slip of form does not cost the whole move.

Reasoning is free. The answer is one line, which starts with a sentence's number or is the assessor's CORRECT.
"""

from dataclasses import dataclass
from functools import cached_property

import regex

TAGS = THINK, END_THINK, ANSWER, END_ANSWER = "<think>", "</think>", "<answer>", "</answer>"
CORRECT = "CORRECT"

_THOUGHT = rf"(?s:(?!{END_THINK}|{ANSWER}|{END_ANSWER}).)*+(?:{END_THINK}\s*+)?{ANSWER}"
_LINE = r"\s*+(?:(?!</)[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029])*+"


@dataclass(frozen=True)
class Scaffold:
    """A `minirl.Form`. It allows every well-formed reply whose answer is one line about a sentence of the note."""

    sentences: int  # in the note
    may_pass: bool  # whether CORRECT is an answer
    reasoning: bool  # otherwise the reply is the answer alone

    def allows(self, text: str, ended: bool) -> bool:
        return self._reply.fullmatch(text, partial=not ended) is not None

    def ways_on(self, text: str) -> list[str]:
        if self.reasoning and ANSWER not in text:
            return [_rest_of(ANSWER if END_THINK in text else END_THINK + ANSWER, text)]
        answer = (text.partition(ANSWER)[2] if self.reasoning else text).lstrip()
        if self._start.match(answer):
            return [_rest_of(END_ANSWER, answer) if self.reasoning else ""]
        numbers = [f"{number}:" for number in range(self.sentences)]
        return self._finishing(answer, [CORRECT, *numbers]) or self._finishing(
            answer, [" ", *(f"Sentence {number}" for number in numbers)]
        )

    def _finishing(self, answer: str, starts: list[str]) -> list[str]:
        """The tails of `starts` that make a whole start of what has been written."""
        tails = dict.fromkeys(start[at:] for start in starts for at in range(len(start)))
        return [tail for tail in tails if self._start.fullmatch(answer + tail)]

    @property
    def _number(self) -> str:
        return rf"(?i:sentence\s++)?(?:{'|'.join(map(str, range(self.sentences)))})(?:\s*+:|[.)]\s)"

    @cached_property
    def _start(self) -> regex.Pattern[str]:
        return regex.compile(self._number + (f"|(?i:{CORRECT})" if self.may_pass else ""))

    @cached_property
    def _reply(self) -> regex.Pattern[str]:
        answer = self._number + _LINE + (rf"|(?i:{CORRECT})\.?" if self.may_pass else "")
        padded = rf"\s*+(?:{answer})\s*+"
        return regex.compile(_THOUGHT + padded + END_ANSWER if self.reasoning else padded)


def _rest_of(tag: str, text: str) -> str:
    """Less the part of it that the text already ends with."""
    return next(tag[at:] for at in reversed(range(len(tag))) if text.endswith(tag[:at]))
