"""The same questions through `LocalJudge`, on minirl's forward pass and on a batched one of transformers."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

import minirl
from benchmarks.contest import Measurement
from benchmarks.floor import distinct_tokens, judging_phase
from benchmarks.machine import median_seconds, peak_gib
from benchmarks.peers import left_padded, load_model
from benchmarks.synthetic import edited, sentences
from benchmarks.workloads import Questions
from medical.judge import RELEASED_WORDING, LocalJudge, Question
from medical.judge.questions import Change
from medical.moves.rules import Rules

PEER_ROWS = 32  # about 14,000 tokens, which keeps a GPU busy


def questions_of(work: Questions) -> list[Question]:
    """Those that show the note, in the wording whose `meaning` does too, of two groups of edits: 16 a note."""
    rng, questions = random.Random("questions"), list[Question]()
    while len(questions) < work.questions:
        note = sentences(12, work.sentence_words, rng)
        for harmful in [True, False] * Rules.group_size:
            at = rng.randrange(len(note))
            asked = Change(note, at, edited(note[at], harmful, rng)).questions(harmful, RELEASED_WORDING)
            questions += [question for group in asked.values() for question in group if question.sentences]
    return questions[: work.questions]


class TransformersModel:
    """As much of a `Policy` as `LocalJudge` uses."""

    def __init__(self, folder: Path) -> None:
        files = minirl.find_model(folder)
        self.chat, self.shape, self.model = files.chat, files.shape, load_model(folder)

    @torch.no_grad()
    def next_token_probabilities(self, prompts: Sequence[tuple[int, ...]], tokens: Sequence[int]) -> Tensor:
        """Sorted by length, to pad little, and with only the last position through the head."""
        order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
        parts = []
        for first in range(0, len(order), PEER_ROWS):
            batch = left_padded([prompts[index] for index in order[first : first + PEER_ROWS]], self.model.device)
            logits = self.model(**batch, logits_to_keep=1, use_cache=False).logits[:, -1]
            parts.append(logits.float().softmax(-1)[:, list(tokens)])
        return torch.cat(parts).cpu()[torch.tensor(order).argsort()]


def minirl_judging(folder: Path, work: Questions) -> Measurement:
    model = minirl.load(folder)
    seconds, prompts, rulings = _ask(model, work)
    tokens, computed = sum(map(len, prompts)), distinct_tokens(prompts, model.plan.pack_tokens)
    note = f"{tokens / len(prompts):.0f} tokens a question, of which {computed / tokens:.0%} are computed"
    details = {"computed_tokens": computed, "rulings": rulings, "note": note}
    return Measurement(seconds, tokens, peak_gib(), [judging_phase(model, prompts)], details)


def transformers_judging(folder: Path, work: Questions) -> Measurement:
    seconds, prompts, rulings = _ask(cast(minirl.Policy, TransformersModel(folder)), work)
    return Measurement(seconds, sum(map(len, prompts)), peak_gib(), details={"rulings": rulings})


def _ask(model: minirl.Policy, work: Questions) -> tuple[float, list[tuple[int, ...]], list[float | None]]:
    judge, questions = LocalJudge(model, min_answer_mass=0), questions_of(work)  # random weights would always tie
    rulings: list[float | None] = []

    def ask() -> None:
        rulings[:] = judge.ask(questions)

    seconds = median_seconds(ask, work.repeats)
    return seconds, [model.chat.prompt(question.messages)[1] for question in questions], rulings
