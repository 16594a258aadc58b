"""Synthetic notes: a diagnosis, and a prescription for it. The error is a tenfold dose."""

import random
from itertools import cycle, islice, product

from medical.demo.formulary import FORMULARY, Drug
from medical.notes import Case, Note

LABELLED, UNLABELLED, HELD_OUT = 8, 200, 50  # cases
LABELLED_DRUGS = FORMULARY[:4]

NOTICE = f"""\
The demo's notes are synthetic and model-written. The model learns this formulary, not medicine.
- Few labelled errors: {LABELLED}, on {len(LABELLED_DRUGS)} of the formulary's {len(FORMULARY)} drugs.
- Many unlabelled notes: {UNLABELLED}, on all of them.
- A judge that knows more than the labels do: a rule that has the whole formulary."""

INTRODUCTIONS = ("A {sex} of {age} has {condition}.", "This {sex}, {age}, has {condition}.")
VERBS = ("started", "initiated")  # a harmless edit swaps them, so neither wording gives an edit away
PATIENTS = tuple(product(INTRODUCTIONS, ("man", "woman"), range(20, 86)))


def make_cases(seed: int) -> tuple[tuple[Case, ...], tuple[Case, ...]]:
    """Cases to train on, and held-out ones, which have errors on every drug. No two are of one patient."""
    rng = random.Random(f"demo {seed}")
    patients = iter(rng.sample(PATIENTS, len(PATIENTS)))

    def cases(kind: str, drugs: tuple[Drug, ...], count: int, labelled: bool) -> tuple[Case, ...]:
        return tuple(
            make_case(f"{kind}-{number}", drug, next(patients), rng.choice(VERBS), 10 * drug.dose if labelled else None)
            for number, drug in enumerate(islice(cycle(drugs), count))
        )

    training = cases("labelled", LABELLED_DRUGS, LABELLED, True) + cases("unlabelled", FORMULARY, UNLABELLED, False)
    return training, cases("held-out", FORMULARY, HELD_OUT, True)


def make_case(name: str, drug: Drug, patient: tuple[str, str, int], verb: str, wrong_dose: int | None) -> Case:
    """With no `wrong_dose` it is unlabelled."""
    form, sex, age = patient
    diagnosis = form.format(sex=sex, age=age, condition=drug.condition)
    right, wrong = (f"{drug.name.title()} {mg} mg {drug.frequency} is {verb}." for mg in (drug.dose, wrong_dose))
    if wrong_dose is None:
        return Case(name, Note(name, (diagnosis, right), labelled=False))
    return Case(name, Note(name, (diagnosis, right)), Note(f"{name}-flawed", (diagnosis, wrong), 1, right, "dosage"))
