"""The clinic's cases: a few labelled ones with two kinds of error, many unlabelled, and held-out ones with all five."""

import random
from collections.abc import Iterable, Iterator
from itertools import count

from benchmarks.clinic.facts import KINDS, SOUND, WORDINGS, WRONG, write
from medical.notes import Case, Note

LABELLED_KINDS = ("dose", "drug")
LABELLED, HELD_OUT = 8, 100  # cases of each kind
UNLABELLED = 1000


def make_cases(seed: int) -> tuple[list[Case], list[Case]]:
    """Cases to train on, and held-out ones. No two have the same note."""
    rng = random.Random(f"clinic {seed}")
    patients = _patients(rng)

    def cases(kinds: Iterable[str | None], each: int) -> list[Case]:
        return [_case(*next(patients), kind, rng) for kind in kinds for _ in range(each)]

    return cases(LABELLED_KINDS, LABELLED) + cases([None], UNLABELLED), cases(KINDS, HELD_OUT)


def _patients(rng: random.Random) -> Iterator[tuple[str, tuple[str, ...]]]:
    seen = set()
    for number in count():
        chart = {topic: rng.choice(list(SOUND[topic])) for topic in KINDS}
        if (sentences := write(chart, rng)) not in seen:
            seen.add(sentences)
            yield f"patient-{number}", sentences


def _case(name: str, sentences: tuple[str, ...], kind: str | None, rng: random.Random) -> Case:
    """Its error is drawn evenly from all of that kind. With no `kind` it is unlabelled."""
    if kind is None:
        return Case(name, Note(name, sentences, labelled=False))
    clean, at = Note(name, sentences), KINDS.index(kind)
    flawed = clean.replacing(at, rng.choice(WORDINGS[kind, rng.choice(WRONG[kind])]))
    return Case(name, clean, Note(f"{name}-flawed", flawed, at, sentences[at], kind))
