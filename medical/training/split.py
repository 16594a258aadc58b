"""Which cases are trained on, and which are held out. The split is by case: a case's notes are nearly the same text."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from medical.notes import Case
from minirl import InputError

MOST_HELD_OUT = 200  # by default, of the training file's cases


@dataclass(frozen=True)
class Split:
    training: list[Case]
    held_out: list[Case]
    overlapping: int  # training cases that were dropped because they are held out too


class SplitSettings(Protocol):
    @property
    def split_seed(self) -> int: ...
    @property
    def num_samples(self) -> int | None: ...
    @property
    def eval_samples(self) -> int | None: ...
    @property
    def no_attacker_turn(self) -> bool: ...


def split_cases(cases: Sequence[Case], held_out: Sequence[Case] | None, settings: SplitSettings) -> Split:
    """With no `held_out`, a tenth of the labelled cases are. A short trial (`num_samples`) gets a short evaluation."""
    rng, wanted = random.Random(f"split {settings.split_seed}"), settings.eval_samples
    trial = max(8, settings.num_samples) if settings.num_samples else len(held_out or cases)
    if held_out is None:
        labelled = [case for case in cases if case.flawed]
        size = min(len(labelled) // 10, MOST_HELD_OUT, trial) if wanted is None else min(wanted, len(labelled))
        held_out = chosen = rng.sample(labelled, size)
        ids = {case.id for case in chosen}
        cases = [case for case in cases if case.id not in ids]
    else:
        chosen = rng.sample(list(held_out), min(trial if wanted is None else wanted, len(held_out)))

    training = apart_from(held_out, cases)
    overlapping = len(cases) - len(training)
    if not training:
        raise InputError("Every case is held out. Give --eval-data other notes than --data, or lower --eval-samples.")
    if settings.no_attacker_turn:
        training = [case for case in training if case.flawed]
        if not training:
            raise InputError("--no-attacker-turn plays labelled errors only, and the notes have none.")
    return Split(rng.sample(training, min(settings.num_samples or len(training), len(training))), chosen, overlapping)


def apart_from(held_out: Sequence[Case], cases: Sequence[Case]) -> list[Case]:
    """The cases that share no note with a held-out one, whatever their ids."""
    held_texts = {text for case in held_out for text in _texts(case)}
    return [case for case in cases if held_texts.isdisjoint(_texts(case))]


def _texts(case: Case) -> list[str]:
    """Without spaces, so that two ways to split sentences do not hide a match."""
    return ["".join("".join(note.sentences).split()) for note in (case.clean, case.flawed, case.twin) if note]
