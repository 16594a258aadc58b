"""A model in this process as the judge. A ruling takes one forward pass, and there is nothing to parse."""

from collections.abc import Sequence

from minirl.judge.questions import TwoWay, odds
from minirl.policy import Policy


class LocalJudge:
    def __init__(self, model: Policy, min_answer_mass: float = 0.5) -> None:
        self.model, self.min_answer_mass = model, min_answer_mass

    def ask(self, questions: Sequence[TwoWay]) -> list[float | None]:
        """Nothing is cut short: a question that does not fit the model's context is a tie."""
        prompts = {question: self.model.chat.prompt(question.messages)[1] for question in questions}
        prompts = {question: ids for question, ids in prompts.items() if len(ids) <= self.model.shape.context}
        spellings = {word: self._tokens(word) for word in {word for question in prompts for word in question.words}}
        tokens = sorted(set().union(*spellings.values()))
        table = self.model.next_token_probabilities(list(prompts.values()), tokens).tolist() if prompts else []
        rulings = {}
        for question, row in zip(prompts, table, strict=True):
            first, second = (sum(row[tokens.index(t)] for t in spellings[word]) for word in question.words)
            rulings[question] = odds(first, second, self.min_answer_mass)
        return [rulings.get(question) for question in questions]

    def _tokens(self, word: str) -> list[int]:
        """The tokens that spell the word on their own, or else the first of those that spell it together."""
        cases = {word, word.upper(), word.lower()} if len(word) > 1 else {word}  # "a" is an article
        spelt = [self.model.chat.literal(space + case) for case in cases for space in ("", " ")]
        return sorted({ids[0] for ids in spelt if len(ids) == 1} or {self.model.chat.literal(word)[0]})
