"""Holding replies to a form. One that strays is cut there, set on its way, and sampled on from that point.

The stray token was the model's own draw, so it is kept as `overruled` and is learnt. Whether a token strays depends
only on those up to it, so the later ones can be dropped. What replaces it is forced, and is not learnt, even where the
model's probabilities chose among several ways.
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


@dataclass
class _Held:
    """A reply while it is held to its form."""

    completion: Completion
    form: Form
    limit: int  # of its tokens
    seed: random.Random
    sound: int = 0  # how many of its tokens are known to keep to the form

    @property
    def kept(self) -> Ids:
        return self.completion.token_ids[: self.sound]

    @property
    def room(self) -> int:
        """The tokens that it may still draw."""
        return self.limit - len(self.completion.token_ids) if self.completion.finish_reason == "length" else 0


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
        replies = [
            _Held(completion, form, request.max_new_tokens, random.Random(request.seed))
            for request, completion, form in zip(requests, completions, forms, strict=True)
        ]
        unchecked = replies
        while strays := [reply for reply in unchecked if self._find_stray(reply)]:
            for reply, way in zip(strays, self._choose(strays), strict=True):
                self._overrule(reply, way)
            unchecked = [reply for reply in strays if reply.room]
            self._sample_on(unchecked)
        return [reply.completion for reply in replies]

    def _find_stray(self, reply: _Held) -> bool:
        """Whether it has strayed. If so, `sound` becomes the place of the first token that did."""
        completion, tokens = reply.completion, reply.completion.token_ids

        def has_strayed(place: int) -> bool:
            text = self.ending.text(list(tokens[: place + 1]), completion.prompt_ids)
            ended = place == len(tokens) - 1 and completion.finish_reason == "stop"
            return not reply.form.allows(text, ended)

        if not has_strayed(len(tokens) - 1):
            return False
        reply.sound = bisect_left(range(len(tokens)), True, lo=reply.sound, key=has_strayed)
        return True

    def _choose(self, strays: list[_Held]) -> list[Ids]:
        """One whole way on for each reply. Where its ways part, the model picks among their next tokens."""
        ways = [self._ways_on(reply) for reply in strays]
        while forks := {index: at for index, own in enumerate(ways) if (at := _fork(own)) is not None}:
            options = {index: sorted({way[at] for way in ways[index]}) for index, at in forks.items()}
            tokens = sorted(set().union(*options.values()))
            read = [strays[i].completion.prompt_ids + strays[i].kept + ways[i][0][:at] for i, at in forks.items()]
            for (index, at), row in zip(forks.items(), self.probabilities(read, tokens).tolist(), strict=True):
                weights = [row[tokens.index(token)] for token in options[index]]
                pick = self._pick(options[index], weights, strays[index].seed)
                ways[index] = [way for way in ways[index] if way[at] == pick]
        return [min(own, key=len) for own in ways]

    def _ways_on(self, reply: _Held) -> list[Ids]:
        chat = self.ending.chat
        texts = reply.form.ways_on(chat.decode(reply.kept, reply.completion.prompt_ids))
        if not texts:
            raise InputError(f"The form gives no way on for {reply.completion.text!r:.200}.")
        end_of_turn = min(chat.stop_ids) if chat.end_of_turn is None else chat.end_of_turn
        return [chat.continuation(text) or (end_of_turn,) for text in texts]

    def _pick(self, tokens: list[int], probabilities: list[float], seed: random.Random) -> int:
        top = max(probabilities)
        if not (self.temperature and top):
            return tokens[probabilities.index(top)]
        return seed.choices(tokens, [(p / top) ** (1 / self.temperature) for p in probabilities])[0]

    def _overrule(self, reply: _Held, way: Ids) -> None:
        """The way takes the stray token's place, and that place keeps the stray's log-prob."""
        before, place = reply.completion, reply.sound
        tokens = (reply.kept + way)[: reply.limit]
        logprobs = before.logprobs[: place + 1] + (0.0,) * (len(tokens) - place - 1)
        forced = (*(at for at in before.forced if at < place), *range(place, len(tokens)))
        draw = () if place in before.forced else ((place, before.token_ids[place]),)
        marked = replace(before, forced=forced, overruled=before.overruled + draw)
        reply.completion, reply.sound = self._with_tokens(marked, tokens, logprobs), len(tokens)

    def _sample_on(self, replies: list[_Held]) -> None:
        requests = [Request(r.completion.prompt_ids + r.kept, r.room, r.seed.getrandbits(64)) for r in replies]
        for reply, rest in zip(replies, self.generate(requests), strict=True):
            logprobs = reply.completion.logprobs + rest.logprobs
            reply.completion = self._with_tokens(reply.completion, reply.kept + rest.token_ids, logprobs)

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
