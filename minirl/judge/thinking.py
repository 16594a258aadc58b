"""A judge that reasons first. Its reasoning becomes a turn of the chat, and one more turn asks for the answer word.

So the ruling is still a probability at a known place, however the reasoning ended and whatever tags the model has.
"""

from collections.abc import Sequence
from dataclasses import replace

from minirl.episode import Message
from minirl.errors import InputError
from minirl.judge.naming import USUAL_NAMING, Naming
from minirl.judge.questions import Query, TwoWay
from minirl.model.chat import Chat
from minirl.policy import Policy
from minirl.sampling.distribution import Distribution
from minirl.sampling.queue import Request

REQUEST = "\n\nThis time, reason briefly before you answer."
# Starts the reply of a model that is not known to reason in tags. After a whole sentence it would answer at once.
PLAIN_START = "Let me think it through. The first thing to note is that"
KV_TOKENS = 48 * 1024  # the pool's size at most, since the judge shares its card with a model in training


def opening_token(chat: Chat) -> int | None:
    """The first token of the model's reasoning, if it has tags for that."""
    return chat.continuation(chat.reasoning.start)[0] if chat.reasoning else None


class Thinker:
    def __init__(self, model: Policy, tokens: int, naming: Naming = USUAL_NAMING) -> None:
        if not 0 < tokens <= model.context // 2:
            raise InputError(
                f"{naming.think_flag} is {tokens}, but must be from 0 to {model.context // 2}, "
                f"which is half of the context of {model.name}."
            )
        self.model, self.tokens = model, tokens
        self.written = 0  # tokens of reasoning so far

    def reserve_memory(self) -> None:
        """Takes the judge's pool at once, so that a training plan made after this leaves room for it."""
        model = self.model
        model.plan = replace(model.plan, kv_tokens=min(model.plan.kv_tokens, max(KV_TOKENS, 2 * self.tokens)))
        if model.backend.on_gpu:
            model.sampler.training = True
            model.sample([Query("Is ice cold?").messages], max_new_tokens=1, temperature=0)

    def reason(self, questions: Sequence[TwoWay]) -> dict[TwoWay, Sequence[Message]]:
        """For each question that fits, the chat up to the request for its answer. Greedy, and in one batch."""
        model, reasoning = self.model, self.model.chat.reasoning
        if reasoning and reasoning.used != "unknown":
            prefill, start, stops = reasoning.start, "", [reasoning.end.strip()]
        else:
            prefill, start, stops = PLAIN_START, PLAIN_START, []

        asked = {question: _with_request(question.messages) for question in questions}
        prompts = {question: model.chat.prompt(messages, prefill)[1] for question, messages in asked.items()}
        room = min(model.context, model.plan.kv_tokens - 2 * model.sampler.burst) - self.tokens
        distinct = [ids for ids in dict.fromkeys(prompts.values()) if len(ids) <= room]
        requests = [Request(ids, self.tokens, seed=0) for ids in distinct]
        replies = dict(zip(distinct, model.generate(requests, Distribution(temperature=0), stops), strict=True))
        self.written += sum(len(reply.token_ids) for reply in replies.values())

        chats: dict[TwoWay, Sequence[Message]] = {}
        for question, ids in prompts.items():
            if ids in replies:
                thought = start + replies[ids].text.removesuffix("".join(stops))
                chats[question] = [*asked[question], *_asking_again(thought.strip(), question.words)]
        return chats


def _with_request(messages: Sequence[Message]) -> list[Message]:
    *earlier, last = messages
    return [*earlier, {**last, "content": last["content"] + REQUEST}]


def _asking_again(thought: str, words: tuple[str, str]) -> list[Message]:
    """The thought has no tags, since a template would drop an earlier turn's reasoning."""
    first, second = sorted(words, key=lambda word: word == "No")  # "Yes or No", whichever of them is the ruling's
    return [
        {"role": "assistant", "content": thought},
        {"role": "user", "content": f"So what is your answer? Give one word, {first} or {second}."},
    ]
