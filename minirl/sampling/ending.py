"""Where a completion ends, and where its budget does. Rows run a burst ahead of these checks, and are cut back."""

from collections.abc import Sequence
from typing import Literal

from minirl.episode import Budget
from minirl.errors import InputError
from minirl.model.chat import Chat
from minirl.sampling.queue import Running

CHARACTER_BYTES = 4  # at most, in UTF-8


class Ending:
    def __init__(self, chat: Chat, stops: Sequence[str] = (), budget: Budget | None = None) -> None:
        if budget and (budget.tokens < 1 or not budget.end):
            raise InputError(f"{budget} needs 1 token or more, and a text to end with.")
        self.chat, self.stops, self.budget = chat, stops, budget
        self.closing = chat.continuation(budget.end + budget.then) if budget else ()
        self.look_back = max((len(stop.encode()) for stop in stops), default=0)  # a token is a byte at least

    def advance(self, row: Running, tokens: list[int], logprobs: list[float]) -> Literal["stop", "length"] | None:
        """Give the row as many of its new tokens as count. Returns why it ended, if it did."""
        checked, limit = len(row.tokens), row.request.max_new_tokens
        row.tokens += tokens[: limit - checked]
        row.logprobs += logprobs
        self._hold_to_budget(row)
        end = self._find_end(row.tokens, checked)
        del row.tokens[end or limit :], row.logprobs[len(row.tokens) :]
        for index in range(row.forced.start, min(row.forced.stop, len(row.tokens))):
            row.logprobs[index] = 0.0
        return "stop" if end else "length" if len(row.tokens) == limit else None

    def text(self, tokens: list[int], prompt_ids: Sequence[int] = ()) -> str:
        """Without the stop token, and without whatever the last token holds after a stop string."""
        text = self.chat.decode(tokens[:-1] if tokens[-1] in self.chat.stop_ids else tokens, prompt_ids)
        return text[: min((text.index(stop) + len(stop) for stop in self.stops if stop in text), default=len(text))]

    def _hold_to_budget(self, row: Running) -> None:
        """A model that has just begun the closing text may finish it, or half of it would stand before the whole."""
        budget = self.budget
        if not budget or row.forced or row.within_budget or len(row.tokens) < budget.tokens:
            return
        length, ends = budget.tokens, (budget.end, *budget.unless)
        while True:
            text = self.chat.decode(row.tokens[:length])
            if any(end in text for end in ends):
                row.within_budget = True
                return
            begun = any(text.endswith(end[:size]) for end in ends for size in range(1, len(end)))
            if not begun or length >= budget.tokens + max(map(len, ends)):
                break
            if (length := length + 1) > len(row.tokens):
                return
        del row.tokens[length:]
        row.forced = range(length, length + len(self.closing))

    def _find_end(self, tokens: list[int], checked: int) -> int | None:
        """How many tokens to keep, if those after the first `checked` hold a stop token or complete a stop string."""
        end = next((index + 1 for index in range(checked, len(tokens)) if tokens[index] in self.chat.stop_ids), None)

        def stopped(length: int) -> bool:
            start = max(0, checked - self.look_back)
            for first in range(start, max(start - CHARACTER_BYTES, -1), -1):
                text = self.chat.decode(tokens[first:length])
                if not text.startswith("\ufffd"):  # half a character, which in SentencePiece spoils the bytes after it
                    break
            return any(stop in text for stop in self.stops)

        if self.stops and stopped(end or len(tokens)):
            return next(length for length in range(checked + 1, len(tokens) + 1) if stopped(length))
        return end
