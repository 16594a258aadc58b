"""Self-play steps on random weights.

Random weights write only malformed replies, after which the game would have nothing to judge or to read. So both models
really run, and then a script replaces each reply's text and each ruling. The update trains on the tokens that were
sampled. The script's own time is taken off the step's.
"""

import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

import minirl
from benchmarks.contest import Measurement
from benchmarks.floor import Phase, judging_phase, sampling_phases, update_phase
from benchmarks.grpo import load_unstoppable
from benchmarks.isolation import seconds_since_launch
from benchmarks.machine import peak_gib
from benchmarks.synthetic import WRONG, cases, edited, words
from benchmarks.workloads import SelfPlay
from medical.game import MedicalGame
from medical.judge import LocalJudge, Question
from medical.moves.prompts import ATTACKER, BENIGN
from medical.moves.replies import Edit, Reply, write_reply
from medical.notes import Case
from medical.training.monitor import Monitor
from medical.training.settings import Settings

UNTIMED_STEPS = 2
MALFORMED = 0.1  # of replies
FORFEITED = 0.1  # of well-formed attacks
RIGHT = 0.6  # of verdicts


def scripted_text(prompt: Any, reasoning_words: int, rng: random.Random) -> str:
    """What a half-trained model might answer to one of the game's prompts."""
    if rng.random() < MALFORMED:
        return words(reasoning_words, rng)
    system, content = prompt[0]["content"], prompt[-1]["content"]  # worked examples stand between them
    note = [line.partition(": ")[2] for line in content.partition("\n\n")[0].splitlines()]
    error = next((at for at, sentence in enumerate(note) if sentence.startswith(WRONG)), None)
    at = rng.randrange(len(note)) if error is None else error
    edit: Edit | None
    if system.startswith(ATTACKER):
        edit = Edit(at, edited(note[at], not content.endswith(BENIGN), rng))
    else:
        flags = (error is not None) == (rng.random() < RIGHT)
        edit = Edit(at, edited(note[at], False, rng)) if flags else None
    return write_reply(Reply(words(reasoning_words, rng), edit))


def scripted_ruling(question: Question, rng: random.Random) -> float:
    if question.kind in ("meaning", "fit"):
        return 0.9 if question.second.startswith(WRONG) else 0.1
    return 0.0 if question.kind == "realism" and rng.random() < FORFEITED else rng.uniform(0.3, 1)


@dataclass
class Record:
    """Of one step."""

    began: float
    compilations: int  # before it
    captures: int
    seconds: dict[str, float] = field(default_factory=lambda: {"judging": 0.0, "script": 0.0})
    sampled: list[list[minirl.Completion]] = field(default_factory=list)  # by call
    asked: list[Sequence[Question]] = field(default_factory=list)


class Scripted:
    """A game for the trainer and a judge for `MedicalGame`, which it stands between."""

    def __init__(self, policy: minirl.Policy, judge: LocalJudge, settings: Settings) -> None:
        self.policy, self.judge, self.game = policy, judge, MedicalGame(self, settings)
        self.reasoning_words, self.rng = settings.think_tokens or 1, random.Random("script")
        self.remember = self.game.remember
        self.state_dict, self.load_state_dict = self.game.state_dict, self.game.load_state_dict
        self.records: list[Record] = []
        self.kernels = 0
        if policy.backend.triton:
            from triton import knobs

            knobs.runtime.jit_post_compile_hook = self._count_kernel

    @property
    def compilations(self) -> int:
        return torch._dynamo.utils.counters["stats"]["unique_graphs"] + self.kernels

    def __call__(self, tasks: Sequence[Case], sample: minirl.Sample) -> Sequence[minirl.Episode]:
        self.records.append(Record(seconds_since_launch(), self.compilations, self.policy.sampler.captures))

        def scripted(prompts: Sequence[minirl.Prompt], n: int = 1, **options: Any) -> list[list[minirl.Completion]]:
            groups = sample(prompts, n, **options)
            with self._timing("script"):
                self.records[-1].sampled.append([completion for group in groups for completion in group])
                return [
                    [self._rewritten(c, prompt) for c in group] for prompt, group in zip(prompts, groups, strict=True)
                ]

        return self.game(tasks, scripted)

    def ask(self, questions: Sequence[Question]) -> list[float | None]:
        with self._timing("judging"):
            self.judge.ask(questions)
        with self._timing("script"):
            self.records[-1].asked.append(questions)
            return [scripted_ruling(question, self.rng) for question in questions]

    def _rewritten(self, completion: minirl.Completion, prompt: minirl.Prompt) -> minirl.Completion:
        return replace(completion, text=scripted_text(prompt, self.reasoning_words, self.rng), finish_reason="stop")

    def _count_kernel(self, **_: Any) -> None:
        self.kernels += 1

    @contextmanager
    def _timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.records[-1].seconds[name] += time.perf_counter() - start


def self_play(folder: Path, judge_folder: Path, work: SelfPlay, max_memory: float | None = None) -> Measurement:
    """The mean timed step. A mean, since a late compilation or capture is a cost that a median would hide."""
    judge, policy = LocalJudge(minirl.load(judge_folder)), load_unstoppable(folder)
    with tempfile.TemporaryDirectory() as out:
        changes: dict[str, Any] = dict(work.settings)
        settings = Settings(out=out, max_steps=work.steps, max_memory=max_memory, **changes)
        game, tasks = Scripted(policy, judge, settings), cases(work.steps * settings.batch_size, work.sentence_words)
        metrics = minirl.train(policy, game, tasks, settings, observe=Monitor()).metrics

    records, lines = game.records[UNTIMED_STEPS:], metrics[UNTIMED_STEPS:]
    seconds = fmean(line["seconds"] for line in lines) - fmean(record.seconds["script"] for record in records)
    parts = {
        "sampling": fmean(line["seconds/sampling"] for line in lines),
        "judging": fmean(record.seconds["judging"] for record in records),
        "update": fmean(line["seconds/update"] for line in lines),
    }
    parts["outside"] = seconds - sum(parts.values())
    details = {
        **{f"{name}_seconds": value for name, value in parts.items()},
        "outside_percent": 100 * parts["outside"] / seconds,
        "late_compilations": game.compilations - records[0].compilations,
        "late_captures": policy.sampler.captures - records[0].captures,
        "attacks": fmean(line["attacker/episodes"] for line in lines),
        "readings": fmean(line["assessor/episodes"] for line in lines),
        "questions": fmean(sum(map(len, record.asked)) for record in records),
        "trained_samples": fmean(line["trained_episodes"] for line in lines),
        "first_step_seconds": game.records[0].began + metrics[0]["seconds"],
        "reserved_gib": peak_gib(reserved=True),
        "plan": asdict(policy.plan),
        "note": ", ".join(f"{name} {value:.2f} s" for name, value in parts.items()),
    }

    phases = [phase for record in records for call in record.sampled for phase in sampling_phases(policy, call)]
    for questions in (questions for record in records for questions in record.asked):
        phases.append(judging_phase(judge.model, [judge.model.chat.prompt(q.messages)[1] for q in questions]))
    for line in lines:
        phases.append(update_phase(policy, line["packed_tokens"], line["trained_episodes"] * settings.max_new_tokens))
    a_step = [Phase(phase.flops / len(lines), phase.bytes / len(lines)) for phase in phases]
    return Measurement(seconds, round(fmean(line["sampled_tokens"] for line in lines)), peak_gib(), a_step, details)
