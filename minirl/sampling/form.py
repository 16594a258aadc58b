"""Holding replies to a form. One that strays is cut there, set on its way, and sampled on from that point.

The stray token was the model's own draw, so it is kept as `overruled` and is learnt. What replaces it is forced, and
is not learnt, even where the model's probabilities chose among several ways.
Whether a token strays depends only on those up to it, so dropping the later ones does not bias the gradient.
"""

import random
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from torch import Tensor

from minirl.episode import Completion, Form
from minirl.errors import InputError
from minirl.sampling.ending import Ending
from minirl.sampling.queue import Request

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Holder:
    """The decode loop is left alone, so a reply that keeps to its form costs one look at its text."""

    ending: Ending
    temperature: float
    generate: Callable[[Sequence[Request]], list[Completion]]
    probabilities: Callable[[Sequence[Ids], Sequence[int]], Tensor]  # of tokens, after each sequence

    def hold(
        self, requests: Sequence[Request], completions: Sequence[Completion], forms: Sequence[Form]
    ) -> list[Completion]:
        held = list(completions)
        seeds = [random.Random(request.seed) for request in requests]
        unchecked = dict.fromkeys(range(len(held)), 0)  # each reply, and the first of its tokens that may stray
        while unchecked:
            found = {i: self._first_stray(held[i], forms[i], start) for i, start in unchecked.items()}
            strays = {i: place for i, place in found.items() if place is not None}
            kept = {i: held[i].token_ids[:at] for i, at in strays.items()}
            ways = [self._ways_on(held[i], kept[i], forms[i]) for i in strays]
            chosen = self._choose([held[i].prompt_ids + kept[i] for i in strays], ways, [seeds[i] for i in strays])

            unfinished = {}
            for i, forced in zip(strays, chosen, strict=True):
                held[i] = self._overrule(held[i], strays[i], forced, requests[i].max_new_tokens)
                room = requests[i].max_new_tokens - len(held[i].token_ids)
                if room and held[i].finish_reason == "length":
                    unfinished[i] = Request(held[i].prompt_ids + held[i].token_ids, room, seeds[i].getrandbits(64))
            unchecked = {i: len(held[i].token_ids) for i in unfinished}
            for i, rest in zip(unfinished, self.generate(list(unfinished.values())), strict=True):
                tokens, logprobs = held[i].token_ids + rest.token_ids, held[i].logprobs + rest.logprobs
                held[i] = self._with_tokens(held[i], tokens, logprobs)
        return held

    def _first_stray(self, completion: Completion, form: Form, start: int) -> int | None:
        tokens = completion.token_ids

        def has_strayed(place: int) -> bool:
            text = self.ending.text(list(tokens[: place + 1]), completion.prompt_ids)
            return not form.allows(text, ended=place == len(tokens) - 1 and completion.finish_reason == "stop")

        if not has_strayed(len(tokens) - 1):
            return None
        return bisect_left(range(len(tokens)), True, lo=start, key=has_strayed)

    def _ways_on(self, completion: Completion, kept: Ids, form: Form) -> list[Ids]:
        chat = self.ending.chat
        texts = form.ways_on(chat.decode(kept, completion.prompt_ids))
        if not texts:
            raise InputError(f"The form gives no way on for {completion.text!r:.200}.")
        end_of_turn = min(chat.stop_ids) if chat.end_of_turn is None else chat.end_of_turn
        return [chat.continuation(text) or (end_of_turn,) for text in texts]

    def _choose(self, sequences: list[Ids], ways: list[list[Ids]], seeds: list[random.Random]) -> list[Ids]:
        """One whole way for each sequence. Where its ways part, the model picks among their next tokens."""
        ways = list(ways)
        while forks := {index: at for index, own in enumerate(ways) if (at := _fork(own)) is not None}:
            options = {index: sorted({way[at] for way in ways[index]}) for index, at in forks.items()}
            tokens = sorted(set().union(*options.values()))
            table = self.probabilities([sequences[i] + ways[i][0][:at] for i, at in forks.items()], tokens).tolist()
            for (index, at), row in zip(forks.items(), table, strict=True):
                weights = [row[tokens.index(token)] for token in options[index]]
                pick = self._pick(options[index], weights, seeds[index])
                ways[index] = [way for way in ways[index] if way[at] == pick]
        return [min(own, key=len) for own in ways]

    def _pick(self, tokens: list[int], probabilities: list[float], seed: random.Random) -> int:
        top = max(probabilities)
        if not (self.temperature and top):
            return tokens[probabilities.index(top)]
        return seed.choices(tokens, [(p / top) ** (1 / self.temperature) for p in probabilities])[0]

    def _overrule(self, completion: Completion, place: int, forced: Ids, limit: int) -> Completion:
        tokens = (completion.token_ids[:place] + forced)[:limit]
        logprobs = completion.logprobs[: place + 1] + (0.0,) * (len(tokens) - place - 1)
        draw = () if place in completion.forced else ((place, completion.token_ids[place]),)
        places = (*(at for at in completion.forced if at < place), *range(place, len(tokens)))
        return self._with_tokens(
            replace(completion, forced=places, overruled=completion.overruled + draw), tokens, logprobs
        )

    def _with_tokens(self, completion: Completion, tokens: Ids, logprobs: tuple[float, ...]) -> Completion:
        text = self.ending.text(list(tokens), completion.prompt_ids)
        stopped = tokens[-1] in self.ending.chat.stop_ids or text.endswith(tuple(self.ending.stops))
        reason: Literal["stop", "length"] = "stop" if stopped else "length"
        return replace(completion, token_ids=tokens, logprobs=logprobs, text=text, finish_reason=reason)


def one_each(form: Form | Sequence[Form], prompts: int) -> Sequence[Form]:
    forms = form if isinstance(form, Sequence) else [form] * prompts
    if len(forms) != prompts or not all(hasattr(each, "allows") and hasattr(each, "ways_on") for each in forms):
        raise InputError("`form` must be one object with `allows` and `ways_on`, or a list with one for each prompt.")
    return forms


def _fork(ways: list[Ids]) -> int | None:
    """Where the ways first differ, if they do before the shortest ends."""
    columns = zip(*ways, strict=False)
    return next((at for at, column in enumerate(columns) if len(set(column)) > 1), None)
