"""Train a model by self-play: it plants errors in clinical notes, and learns to catch them."""

import argparse
import os
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import minirl
from medical import demo
from medical.cli.reading import read_and_report
from medical.cli.report import report_finished
from medical.cli.train_settings import add_arguments, resolve
from medical.evaluation import Prediction, format_comparison, summarise
from medical.evaluation.assess import assess
from medical.examples import build_examples
from medical.game import MedicalGame
from medical.judge import Judge
from medical.judge.audit import audit, format_audit
from medical.judges import find_judge, open_judge
from medical.models import check_chat_template
from medical.monitor import Monitor
from medical.notes import Case, NoteFile, download_medec
from medical.settings import Settings
from medical.sft_file import read_examples
from medical.split import Split, apart_from, split_cases
from medical.trackers import Trackers, find_trackers
from minirl import InputError

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> None:
    settings = resolve(args)
    if minirl.join_ranks() == 0:
        result = train(settings)
        conclude(result)
        report_finished(result)
    else:  # under torchrun, the first rank speaks for all. An error is still printed, once it has left this block
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
            train(settings)


def train(settings: Settings) -> minirl.Run:
    tracker_names = find_trackers(settings.report_to)
    backend = minirl.Backend.choose(settings.device, settings.portable)
    split = load_cases(settings)
    examples = load_examples(split, settings)
    model, judge_model = minirl.find_model(settings.attacker).quantized(settings.quantize), find_judge(settings)
    models = [model, *filter(None, [judge_model])]
    for files in models:
        check_chat_template(files)
    settings = replace(settings, out=minirl.preflight(settings, split.training, models, settings.lora_rank, backend))
    held_out = NoteFile.of(split.held_out)
    check_held_out(held_out, settings)

    # Nothing above has loaded weights or written a file.
    print(", ".join(f"{name}: {value}" for name, value in backend.describe().items()))
    judge = open_judge(settings, judge_model, backend)
    check_judge(judge, split.training, settings)
    # The run that the adapter came from may be gone by now, and this one has its own copy.
    adapter = settings.adapter and minirl.Run(Path(str(settings.out))).checkpoints.get(0, settings.adapter)
    policy = minirl.load(model, settings.lora_rank, adapter, backend=backend, seed=settings.seed)

    def evaluate(policy: minirl.Policy) -> dict[str, Any]:
        predictions = assess(policy.sample, held_out.notes, settings, settings.max_new_tokens)
        return summarise(held_out.notes, predictions, held_out.case_ids)

    print(f"Training {settings.attacker} on {len(split.training)} cases, in {settings.out}", flush=True)
    try:
        with Trackers(tracker_names, Path(str(settings.out))) as trackers:
            return minirl.train(
                policy,
                MedicalGame(judge, settings),
                split.training,
                settings,
                evaluate=evaluate if split.held_out else None,
                supervised=examples,
                observe=trackers.before(Monitor(needs_spread=settings.algorithm != "reinforce++")),
            )
    except BaseException as error:
        if not isinstance(error, InputError) and Path(str(settings.out), "config.json").exists():
            error.add_note(f"To go on: {_command()} --resume --out {shlex.quote(str(settings.out))}")
        raise


def load_cases(settings: Settings) -> Split:
    held_out: tuple[Case, ...] | None = None
    if settings.demo and not settings.data:
        print(demo.NOTICE)
        cases, held_out = demo.make_cases(settings.seed)
    else:
        cases = _read(settings.data or download_medec("train"), settings)
    if settings.eval_data:
        held_out = _read(settings.eval_data, settings)
        if not all(case.clean.labelled for case in held_out):
            raise InputError(f"{settings.eval_data} has notes with no label, so it cannot be --eval-data.")
    elif not settings.data and not settings.demo and settings.eval_samples != 0:
        held_out = _read(download_medec("validation"), settings)
    split = split_cases(cases, held_out, settings)
    if split.overlapping:
        print(f"Left out {split.overlapping} training cases that are among the held-out ones too.")
    if not split.held_out:
        print("No cases are held out, so this run cannot tell whether the model gets better. See --eval-data.")
    return split


def load_examples(split: Split, settings: Settings) -> list[minirl.Example]:
    if not (settings.warm_start_steps or settings.sft_coef):
        return []
    if not settings.sft_data:
        examples = build_examples(split.training, settings)
    elif not (examples := read_examples(settings.sft_data) or []):
        examples = build_examples(apart_from(split.held_out, _read(settings.sft_data, settings)), settings)
    if not examples:
        raise InputError("--warm-start-steps and --sft-coef need labelled errors. Give some in --data or --sft-data.")
    return examples


def check_held_out(held_out: NoteFile, settings: Settings) -> None:
    """A resumed run must evaluate on the notes that it began with, or its best checkpoint would mean nothing."""
    if settings.resume and (evaluations := minirl.Run(Path(str(settings.out))).evaluations):
        blank, digest = [Prediction(None)] * len(held_out.notes), evaluations[0]["outcomes"]["digest"]
        if not blank or summarise(held_out.notes, blank, held_out.case_ids)["outcomes"]["digest"] != digest:
            raise InputError(f"{settings.out} was started with other held-out notes. Give it the same --eval-data.")


def check_judge(judge: Judge, cases: list[Case], settings: Settings) -> None:
    if settings.resume or not settings.audit_samples:
        return
    if not any(case.flawed for case in cases):
        print("The notes have no labelled errors to check the judge on, so it is trusted unchecked.")
        return
    findings = audit(judge, cases, settings, settings.audit_samples, settings.seed)
    print(format_audit(findings), flush=True)
    deciding = ("correction",) if settings.no_attacker_turn else ("meaning", "fit")  # the others only shape rewards
    if not settings.allow_weak_judge and any(f.at_chance for f in findings if f.question in deciding):
        raise InputError(
            "The judge is no better than chance, so the game would teach noise. Choose another --judge, or pass "
            "--allow-weak-judge to train anyway."
        )


def conclude(result: minirl.Run) -> None:
    evaluations, saved = result.evaluations, result.checkpoints
    if len(evaluations) > 1:
        print(f"\nHeld-out notes, before self-play and after step {evaluations[-1]['step']}:")
        print(format_comparison(evaluations[0], evaluations[-1]))
    if (best := result.best) is not None:
        print(f"Best checkpoint on those notes: {saved[best]}")
    print(f"Last checkpoint: {saved[max(saved)]}")


def _read(path: str | Path, settings: Settings) -> tuple[Case, ...]:
    file = read_and_report(path, settings)
    if file.is_medec_test:
        raise InputError(
            f"{path} is MEDEC's test set, which must not train a model or choose a checkpoint. Use it afterwards, "
            "with the evaluate command."
        )
    return file.cases


def _command() -> str:
    script, processes = Path(sys.argv[0]).name, int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    python = f"torchrun --nproc-per-node {processes}" if processes > 1 else "python"
    if script == "train.py":
        return f"{python} {shlex.quote(sys.argv[0])}"
    return "minirl-medical train" if script == "minirl-medical" else f"{python} -m medical train"
