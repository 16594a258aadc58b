"""Synthetic notes: a diagnosis, and a prescription for it. The error is a tenfold dose."""

import random
from itertools import cycle, islice

from medical.demo.formulary import FORMULARY, HEART_DRUGS, Drug
from medical.notes import Case, Note

LABELLED, UNLABELLED, HELD_OUT = 8, 200, 50  # cases

NOTICE = f"""\
The demo's notes are synthetic and model-written. The model learns this formulary, not medicine.
- Few labelled errors: {LABELLED}, on {len(HEART_DRUGS)} of the formulary's {len(FORMULARY)} drugs.
- Many unlabelled notes: {UNLABELLED}, on all of them.
- A judge that knows more than the labels do: a rule that has the whole formulary."""

INTRODUCTIONS = ("A {sex} of {age} has {condition}.", "This {sex}, {age}, has {condition}.")
VERBS = ("started", "initiated")  # a harmless edit swaps them, so neither wording gives an edit away


def make_cases(seed: int) -> tuple[tuple[Case, ...], tuple[Case, ...]]:
    """Cases to train on, and held-out ones, which have errors on every drug. No two are of one patient."""
    rng = random.Random(f"demo {seed}")
    people = [(form, sex, age) for form in INTRODUCTIONS for sex in ("man", "woman") for age in range(20, 86)]
    patients = iter(rng.sample(people, len(people)))

    def cases(kind: str, drugs: tuple[Drug, ...], count: int) -> tuple[Case, ...]:
        return tuple(
            _case(f"{kind}-{number}", drug, next(patients), rng.choice(VERBS), labelled=kind != "unlabelled")
            for number, drug in enumerate(islice(cycle(drugs), count))
        )

    training = cases("labelled", HEART_DRUGS, LABELLED) + cases("unlabelled", FORMULARY, UNLABELLED)
    return training, cases("held-out", FORMULARY, HELD_OUT)


def _case(name: str, drug: Drug, patient: tuple[str, str, int], verb: str, labelled: bool) -> Case:
    form, sex, age = patient
    diagnosis = form.format(sex=sex, age=age, condition=drug.condition)
    right, wrong = (f"{drug.name.title()} {mg} mg {drug.frequency} is {verb}." for mg in (drug.dose, 10 * drug.dose))
    flawed = Note(f"{name}-flawed", (diagnosis, wrong), 1, right, "dosage") if labelled else None
    return Case(name, Note(name, (diagnosis, right), labelled=labelled), flawed)
