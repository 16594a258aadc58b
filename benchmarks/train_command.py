"""The `train` command itself on random weights: a warm start, self-play with evaluations, and then a resume."""

import json
from pathlib import Path
from typing import Any

import minirl
from benchmarks.synthetic import cases
from benchmarks.workloads import SelfPlay
from medical.cli import main

WARM_START_STEPS, STEPS = 2, 2  # the last of the steps is taken after the resume
CASES, HELD_OUT = 80, 4


def start_training(model: Path, judge: Path, work: SelfPlay, data: Path | None, out: Path) -> None:
    """Random weights write nothing that scores, so the mixed-in supervised loss is what moves them."""
    settings = {
        "attacker": model,
        "judge": judge,
        "data": data or _write_notes(out.parent / "notes.jsonl", work),
        "num_samples": CASES,
        "out": out,
        "warm_start_steps": WARM_START_STEPS,
        "max_steps": STEPS - 1,
        "sft_coef": 1,
        "eval_samples": HELD_OUT,
        "audit_samples": HELD_OUT,
        "allow_weak_judge": "true",
        "min_answer_mass": 0,
    }
    _train(settings | dict(work.settings))


def resume_training(out: Path) -> dict[str, Any]:
    """What the run's folder shows afterwards, if that is all that it should."""
    _train({"out": out, "resume": "true", "max_steps": STEPS})
    run = minirl.Run(out)
    warm_start = run.read("warm_start.jsonl")
    steps = [[line["step"] for line in log] for log in (warm_start, run.metrics, run.evaluations)]
    expected = [list(range(1, WARM_START_STEPS + 1)), list(range(1, STEPS + 1)), [0, STEPS - 1, STEPS]]
    if steps != expected:
        raise RuntimeError(f"The warm start, self-play and evaluation logged steps {steps}, not {expected}.")
    if not all(line["grad_norm"] and not line["skipped_updates"] for line in (*warm_start, *run.metrics)):
        raise RuntimeError("A step's gradient was zero or not finite.")
    counts = dict(zip(("warm_start_steps", "steps", "evaluations"), map(len, steps), strict=True))
    return counts | {name: run.settings[name] for name in ("backend", "plan")}


def _train(settings: dict[str, Any]) -> None:
    if code := main(["train", *(f"{minirl.flag(name)}={value}" for name, value in settings.items())]):
        raise RuntimeError(f"The command's exit status is {code}. Its message is in the log.")


def _write_notes(path: Path, work: SelfPlay) -> Path:
    with path.open("w") as file:
        for case in cases(CASES, work.sentence_words):
            assert case.flawed
            notes = {"clean_note": case.clean.sentences, "error_note": case.flawed.sentences}
            row = {name: " ".join(map(str.capitalize, sentences)) for name, sentences in notes.items()}
            print(json.dumps(row), file=file)
    return path
