"""Figures for a set of notes, with bootstrap intervals.

Cases are resampled, never notes: the notes of one case are nearly the same text, so their outcomes go together.
"""

import hashlib
import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medical.evaluation.scorer import Line, Prediction, Score, line_of, score_notes
from medical.notes import Note
from minirl import InputError

# Each is a share from 0 to 1.
METRICS = (
    "flag_accuracy",
    "sentence_accuracy",
    "rouge1_composite",
    "recall",
    "specificity",
    "false_alarm_rate",
    "balanced_accuracy",
    "malformed",
)
RESAMPLES = 2000

# With fewer changed cases the bootstrap is too sure: even if all move one way, a sign test stays above 5%.
_FEWEST_CHANGED_CASES = 6
_BATCH = 100
_MALFORMED = 3  # its column in `_counts`

Array = NDArray[np.float64]
Record = dict[str, Any]


def summarise(
    notes: Sequence[Note], predictions: Sequence[Prediction], case_ids: Sequence[str], seed: int = 0
) -> Record:
    """Every metric, ready for JSON. A figure that the notes cannot give is None.

    The baseline that always finds an error names the last sentence, and offers it unchanged.
    """
    aided = sum(prediction.aided for prediction in predictions) / len(notes) if notes else None
    return _summary(notes, list(map(line_of, predictions)), case_ids, seed) | {"aided": aided}


def summarise_submission(notes: Sequence[Note], lines: Sequence[Line | None], case_ids: Sequence[str]) -> Record:
    """The same for a submission's lines, with the official figures unrounded. A missing line counts as malformed."""
    official = map(fmean, zip(*score_notes(notes, lines), strict=True))
    return _summary(notes, lines, case_ids, seed=0) | dict(zip(Score._fields, official, strict=True))


def _summary(notes: Sequence[Note], lines: Sequence[Line | None], case_ids: Sequence[str], seed: int) -> Record:
    outcomes = _outcomes(notes, lines, case_ids)
    counts = _counts(outcomes)
    cases = _by_case(counts, outcomes["case"])
    always = {
        "always_error": [Prediction(True, len(note.sentences) - 1, note.sentences[-1]) for note in notes],
        "always_correct": [Prediction(False)] * len(notes),
    }
    return {
        **_figures(counts),
        "aided": None,
        "notes": len(notes),
        "cases": len(cases),
        "intervals": _intervals(_resampled(cases, seed)),
        "by_error_type": _by_error_type(notes, counts, outcomes["case"], seed),
        "baselines": {
            name: _figures(_counts(_outcomes(notes, list(map(line_of, predicted)), case_ids)))
            for name, predicted in always.items()
        },
        "outcomes": outcomes,
    }


def compare(before: Record, after: Record, seed: int = 0) -> Record:
    """Under each metric: `before`, `after`, `difference` and its `interval`.

    `answered` has the same for balanced accuracy on the notes that got a verdict both times, since a model that has
    only learnt to answer would otherwise seem to have learnt medicine. `verdict` is about that figure: "better",
    "worse", "no better", or None if the notes cannot give it.
    """
    if before["outcomes"]["digest"] != after["outcomes"]["digest"]:
        raise InputError("The two evaluations are of different notes, so they cannot be compared. Use the same data.")
    old, new = _counts(before["outcomes"]), _counts(after["outcomes"])
    cases = before["outcomes"]["case"]
    both = (old[:, _MALFORMED] + new[:, _MALFORMED] == 0)[:, None]
    changed = int((_by_case(old * both, cases)[:, :2] != _by_case(new * both, cases)[:, :2]).any(axis=1).sum())
    answered = _changes(old * both, new * both, cases, seed)["balanced_accuracy"]
    return {
        **_changes(old, new, cases, seed),
        "answered": answered | {"notes": int(both.sum())},
        "aided": {"before": before.get("aided"), "after": after.get("aided")},
        "notes": after["notes"],
        "cases": after["cases"],
        "changed_cases": changed,
        "verdict": _verdict(answered["interval"], changed),
    }


def bootstrap(summary: Record) -> Array:
    """METRICS in each resample. Summaries of the same notes draw the same cases. -> [RESAMPLES, metrics]"""
    outcomes = summary["outcomes"]
    return _resampled(_by_case(_counts(outcomes), outcomes["case"]), seed=0)


def _changes(old: Array, new: Array, cases: Sequence[int], seed: int) -> Record:
    # One seed draws the same cases for both, which is what pairs them.
    intervals = _intervals(_resampled(_by_case(new, cases), seed) - _resampled(_by_case(old, cases), seed))
    before, after = _figures(old), _figures(new)
    return {
        name: {
            "before": before[name],
            "after": after[name],
            "difference": None if before[name] is None else after[name] - before[name],
            "interval": intervals[name],
        }
        for name in METRICS
    }


def _verdict(interval: list[float] | None, changed_cases: int) -> str | None:
    if interval is None:
        return None
    low, high = interval
    if changed_cases < _FEWEST_CHANGED_CASES or low <= 0 <= high:
        return "no better"
    return "better" if low > 0 else "worse"


def _outcomes(notes: Sequence[Note], lines: Sequence[Line | None], case_ids: Sequence[str]) -> Record:
    """One character or number a note, and no note's text."""
    scores = score_notes(notes, lines)
    identity = [(case, note.sentences, note.error_sentence_id) for case, note in zip(case_ids, notes, strict=True)]
    numbers = {case: number for number, case in enumerate(dict.fromkeys(case_ids))}
    return {
        "digest": hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16],
        "case": [numbers[case] for case in case_ids],
        "label": "".join(str(int(note.has_error)) for note in notes),
        "flag": "".join(line.flag if line and line.flag in ("0", "1") else "?" for line in lines),
        "located": "".join(str(int(score.sentence_accuracy)) for score in scores),
        "rouge1": [round(score.rouge1_composite, 12) for score in scores],
    }


def _counts(outcomes: Record) -> Array:
    """What each note adds to the totals that `_rates` takes. -> [notes, 8]"""
    label, flag, located = (np.array(list(outcomes[key]), dtype=str) for key in ("label", "flag", "located"))
    flawed, clean = label == "1", label == "0"
    caught, passed, alarm = flawed & (flag == "1"), clean & (flag == "0"), clean & (flag == "1")
    columns = [caught, passed, alarm, flag == "?", located == "1", outcomes["rouge1"], flawed, clean]
    return np.array(columns, dtype=float).T


def _rates(totals: Array) -> Array:
    """METRICS, with NaN for a share of nothing. [..., 8] -> [..., metrics]"""
    caught, passed, alarms, malformed, located, rouge1, flawed, clean = totals.T
    notes = flawed + clean
    with np.errstate(invalid="ignore"):
        recall, specificity = caught / flawed, passed / clean
        official = [(caught + passed) / notes, located / notes, rouge1 / notes]
        others = [recall, specificity, alarms / clean, (recall + specificity) / 2, malformed / notes]
    return np.array(official + others).T


def _figures(counts: Array) -> Record:
    rates = _rates(counts.sum(axis=0))
    return {name: None if np.isnan(rate) else float(rate) for name, rate in zip(METRICS, rates, strict=True)}


def _by_case(counts: Array, cases: Sequence[int]) -> Array:
    """[notes, 8] -> [cases, 8]"""
    distinct, index = np.unique(np.array(cases, dtype=int), return_inverse=True)
    totals = np.zeros((len(distinct), counts.shape[1]))
    np.add.at(totals, index, counts)
    return totals


def _resampled(cases: Array, seed: int) -> Array:
    """[cases, 8] -> [RESAMPLES, metrics]"""
    generator, size = np.random.default_rng(seed), len(cases)
    batches = (generator.integers(size, size=(_BATCH, size)) for _ in range(RESAMPLES // _BATCH))
    return _rates(np.concatenate([cases[drawn].sum(axis=1) for drawn in batches]))


def _intervals(samples: Array) -> Record:
    """The middle 95% of each metric, over the resamples that can give it."""
    usable = (column[~np.isnan(column)] for column in samples.T)
    return {
        name: np.quantile(column, [0.025, 0.975]).tolist() if len(column) else None
        for name, column in zip(METRICS, usable, strict=True)
    }


def _by_error_type(notes: Sequence[Note], counts: Array, cases: Sequence[int], seed: int) -> Record:
    members: dict[str, list[int]] = {}
    for index, note in enumerate(notes):
        if note.has_error:
            members.setdefault(note.error_type or "unspecified", []).append(index)
    names, table = ("recall", "sentence_accuracy", "rouge1_composite"), {}
    for error_type, rows in sorted(members.items()):
        figures = _figures(counts[rows])
        intervals = _intervals(_resampled(_by_case(counts[rows], [cases[row] for row in rows]), seed))
        table[error_type] = {
            **{name: figures[name] for name in names},
            "notes": len(rows),
            "intervals": {name: intervals[name] for name in names},
        }
    return table
