"""A model in this process as the judge. A ruling takes one forward pass, and there is nothing to parse."""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from minirl.episode import Message
from minirl.judge.naming import USUAL_NAMING, Naming
from minirl.judge.questions import TwoWay, odds
from minirl.judge.thinking import Thinker, opening_token
from minirl.policy import Policy

LIKELY = 0.1  # below this, the tag that opens reasoning is no sign that the model wants to


class NextToken(NamedTuple):
    """How likely it is to be each answer word, or the tag that opens reasoning."""

    first: float
    second: float
    opening: float

    @property
    def reasons(self) -> bool:
        return self.opening > max(self.first + self.second, LIKELY)


class LocalJudge:
    def __init__(
        self, model: Policy, min_answer_mass: float = 0.5, think_tokens: int = 0, naming: Naming = USUAL_NAMING
    ) -> None:
        """With `think_tokens` the model first reasons, for that many at most. Without, it is kept from reasoning."""
        self.model, self.min_answer_mass, self.naming = model, min_answer_mass, naming
        self.thinker = Thinker(model, think_tokens, naming) if think_tokens else None

    @property
    def name(self) -> str:
        return self.model.name

    def ask(self, questions: Sequence[TwoWay]) -> list[float | None]:
        """Nothing is cut short: a question that does not fit the model's context is a tie."""
        chat = self.model.chat
        chats = self.thinker.reason(questions) if self.thinker else {each: each.messages for each in questions}
        read = self._next_tokens(chats, chat.answer_prefill)

        # Some models have no switch, and open their reasoning by themselves. They are shown an empty one.
        if chat.reasoning and not chat.answer_prefill:
            eager = {question: chats[question] for question, token in read.items() if token.reasons}
            read |= self._next_tokens(eager, chat.reasoning.skip)
        if not self.thinker and any(token.reasons for token in read.values()):
            warnings.warn(f"The {self.naming.title} {self.name} {self.naming.reasons_anyway}", stacklevel=2)

        rulings = {question: odds(token.first, token.second, self.min_answer_mass) for question, token in read.items()}
        return [rulings.get(question) for question in questions]

    def _next_tokens(self, chats: Mapping[TwoWay, Sequence[Message]], prefill: str) -> dict[TwoWay, NextToken]:
        prompts = {question: self.model.chat.prompt(messages, prefill)[1] for question, messages in chats.items()}
        prompts = {question: ids for question, ids in prompts.items() if len(ids) <= self.model.shape.context}
        if not prompts:
            return {}
        spellings = {word: self._tokens(word) for word in {word for question in prompts for word in question.words}}
        opening = opening_token(self.model.chat)
        tokens = sorted(set().union(*spellings.values(), [] if opening is None else [opening]))
        table = self.model.next_token_probabilities(list(prompts.values()), tokens).tolist()

        read = {}
        for question, row in zip(prompts, table, strict=True):
            p = dict(zip(tokens, row, strict=True))
            first, second = (sum(p[token] for token in spellings[word]) for word in question.words)
            read[question] = NextToken(first, second, 0.0 if opening is None else p[opening])
        return read

    def _tokens(self, word: str) -> list[int]:
        """The tokens that spell the word on their own, or else the first of those that spell it together."""
        cases = {word, word.upper(), word.lower()} if len(word) > 1 else {word}  # "a" is an article
        spelt = [self.model.chat.literal(space + case) for case in cases for space in ("", " ")]
        return sorted({ids[0] for ids in spelt if len(ids) == 1} or {self.model.chat.literal(word)[0]})
