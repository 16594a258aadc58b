"""Requests that arrive together go through the model together. Decoding is greedy, as befits a judge."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from minirl.episode import Message
from minirl.policy import Policy

GATHER_SECONDS = 0.02  # a batch waits for as long as requests keep coming this close together


@dataclass(frozen=True)
class Job:
    messages: Sequence[Message]
    prompt_ids: tuple[int, ...]
    max_tokens: int
    top_logprobs: int | None  # None: no log-probs wanted


class Batcher:
    """Lives on the server's event loop. The model runs in one thread beside it, so the loop keeps answering."""

    def __init__(self, model: Policy) -> None:
        self.model, self.thread = model, ThreadPoolExecutor(1)
        self.waiting: list[tuple[Job, asyncio.Future[dict[str, Any]]]] = []
        self.worker: asyncio.Task[None] | None = None

    async def submit(self, job: Job) -> dict[str, Any]:
        result: asyncio.Future[dict[str, Any]] = asyncio.get_running_loop().create_future()
        self.waiting.append((job, result))
        if self.worker is None or self.worker.done():
            self.worker = asyncio.create_task(self._work())
        return await result

    async def _work(self) -> None:
        while self.waiting:
            seen = 0
            while seen < len(self.waiting):
                seen = len(self.waiting)
                await asyncio.sleep(GATHER_SECONDS)
            batch, self.waiting = [(job, result) for job, result in self.waiting if not result.done()], []
            try:
                choices = await asyncio.wrap_future(self.thread.submit(answer, self.model, [job for job, _ in batch]))
                for (_, result), choice in zip(batch, choices, strict=True):
                    if not result.done():  # or its client has gone
                        result.set_result(choice)
            except Exception as error:  # out of memory, say. The next batch may be fine
                for _, result in batch:
                    if not result.done():
                        result.set_exception(error)


def answer(model: Policy, jobs: Sequence[Job]) -> list[dict[str, Any]]:
    """A `choice` for each job, and its token count. One-token replies take a single forward pass and no sampling."""
    replies: dict[int, tuple[int, ...]] = {}
    for limit in {job.max_tokens for job in jobs} - {1}:
        alike = [index for index, job in enumerate(jobs) if job.max_tokens == limit]
        groups = model.sample([jobs[index].messages for index in alike], max_new_tokens=limit, temperature=0)
        replies |= {index: group[0].token_ids for index, group in zip(alike, groups, strict=True)}

    scored = [index for index, job in enumerate(jobs) if index not in replies or job.top_logprobs is not None]
    inputs = [jobs[index].prompt_ids + replies.get(index, ())[:-1] for index in scored]
    lengths = [len(replies[index]) if index in replies else 1 for index in scored]
    count = max([1, *(job.top_logprobs or 0 for job in jobs)])
    likeliest = dict(zip(scored, model.likeliest_tokens(inputs, lengths, count), strict=True))
    return [
        _choice(model, job, replies.get(index) or (next(iter(likeliest[index][0])),), likeliest.get(index, []))
        for index, job in enumerate(jobs)
    ]


def _choice(model: Policy, job: Job, tokens: tuple[int, ...], likeliest: list[dict[int, float]]) -> dict[str, Any]:
    def entry(token: int, logprob: float) -> dict[str, Any]:
        text = model.chat.decode([token])
        return {"token": text, "logprob": max(logprob, -9999.0), "bytes": list(text.encode())}

    stopped, logprobs = tokens[-1] in model.chat.stop_ids, None
    if job.top_logprobs is not None:
        content = [
            # A greedy token is the likeliest, though rounding can swap it with a runner-up that is not listed.
            entry(token, top.get(token, max(top.values())))
            | {"top_logprobs": [entry(*option) for option in list(top.items())[: job.top_logprobs]]}
            for token, top in zip(tokens, likeliest, strict=True)
        ]
        logprobs = {"content": content, "refusal": None}
    return {
        "index": 0,
        "message": {"role": "assistant", "content": model.chat.decode(tokens[:-1] if stopped else tokens)},
        "logprobs": logprobs,
        "finish_reason": "stop" if stopped else "length",
        "completion_tokens": len(tokens),
    }
