"""Measure how well a model, a run or one of its checkpoints finds the errors in labelled notes."""

import argparse
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import minirl
from medical.cli.flags import add_flags, given
from medical.cli.reading import add_reading_arguments, read_and_report
from medical.evaluation import format_summary, summarise, write_submission
from medical.evaluation.assess import assess
from medical.models import check_chat_template, find_trained, model_name
from medical.rules import Rules, thinking_budget
from minirl import InputError, check_settings, setting


@dataclass(frozen=True, kw_only=True)
class ReplyForm:
    max_new_tokens: int = setting(256, "the longest reply", least=1)
    think_tokens: int | None = setting(None, "reasoning is closed after this many; 0 for no limit", least=0)
    direct_chat_no_cot: bool = setting(False, "no reasoning or tags: the reply is the answer")

    def __post_init__(self) -> None:
        check_settings(self)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL_OR_RUN", help="a model, an adapter, or a run for its best checkpoint")
    parser.add_argument("--data", required=True, metavar="FILE", help="labelled notes")
    parser.add_argument("--submission", type=Path, metavar="FILE", help="a new file (default: submission.txt)")
    parser.add_argument("--device", default="auto", choices=("auto", "cpu", "cuda"))
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    add_reading_arguments(parser)
    add_flags(parser, "replies (a run's own settings are its defaults)", ReplyForm)


def run(args: argparse.Namespace) -> None:
    file = read_and_report(args.data, args)
    if not all(note.labelled for note in file.notes):
        raise InputError(f"{args.data} has notes with no label, so there is nothing to score against.")
    submission = (args.submission or _free_name()).expanduser()
    if submission.exists():
        raise InputError(f"{submission} exists already. Choose another --submission.")
    if not (submission.parent.is_dir() and os.access(submission.parent, os.W_OK)):
        raise InputError(f"{submission} cannot be written: its folder is missing or read-only. Give --submission.")

    policy, rules, max_new_tokens = load_assessor(args, "Evaluating")
    predictions = assess(policy.sample, file.notes, rules, max_new_tokens)
    summary = summarise(file.notes, predictions, file.case_ids)
    del summary["outcomes"]
    print(json.dumps(summary) if args.json else format_summary(summary))
    write_submission(submission, file.notes, predictions)
    print(f"Wrote the submission to {submission}", file=sys.stderr)


def load_assessor(args: argparse.Namespace, announcement: str) -> tuple[minirl.Policy, Rules, int]:
    """`args.model`, with the form of its replies and their length limit."""
    trained, typed = find_trained(args.model), given(args, ReplyForm)
    saved = given(argparse.Namespace(**trained.settings), ReplyForm) if trained else {}
    if "max_new_tokens" in typed:
        saved.pop("think_tokens", None)  # it was chosen for the run's limit
    form = ReplyForm(**saved | typed)
    budget = thinking_budget(form.think_tokens, form.max_new_tokens)
    files = trained.files() if trained else minirl.find_model(model_name(args.model))
    backend = minirl.Backend.choose(args.device)
    check_chat_template(files)
    if form.max_new_tokens >= files.shape.context:
        raise InputError(f"--max-new-tokens leaves no room for a note in the model's context of {files.shape.context}.")
    print(f"{announcement} {trained.folder if trained else files.name}", file=sys.stderr)
    policy = minirl.load(files, adapter=trained.adapter if trained else None, backend=backend)
    return policy, Rules(think_tokens=budget, direct_chat_no_cot=form.direct_chat_no_cot), form.max_new_tokens


def _free_name() -> Path:
    path, number = Path("submission.txt"), 1
    while path.exists():
        path = Path(f"submission-{(number := number + 1)}.txt")
    return path
