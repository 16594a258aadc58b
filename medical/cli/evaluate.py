"""Measure how well a model, a run or one of its checkpoints finds the errors in labelled notes."""

import argparse
import json
import sys
from pathlib import Path

from medical.cli.reading import add_reading_arguments, read_and_report
from medical.evaluation import format_summary, summarise, write_submission
from medical.evaluation.assess import assess
from medical.models import find_assessor
from minirl import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL_OR_RUN", help="a run stands for its best checkpoint")
    parser.add_argument("--data", required=True, metavar="FILE", help="labelled notes")
    parser.add_argument("--submission", type=Path, metavar="FILE", help="a new file (default: submission.txt)")
    parser.add_argument(
        "--max-new-tokens", type=int, metavar="N", help="the longest reply (default: the run's, or 256)"
    )
    parser.add_argument("--device", default="auto", choices=("auto", "cpu", "cuda"))
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> None:
    file, assessor = read_and_report(args.data, args), find_assessor(args.model)
    if not all(note.labelled for note in file.notes):
        raise InputError(f"{args.data} has notes with no label, so there is nothing to score against.")
    submission = args.submission or _free_name()
    if submission.exists() or not submission.parent.is_dir():
        raise InputError(f"{submission} exists already, or its folder does not. Choose another --submission.")

    print(f"Evaluating {assessor.adapter or assessor.model}", file=sys.stderr)
    limit = assessor.max_new_tokens if args.max_new_tokens is None else args.max_new_tokens
    predictions = assess(assessor.load(args.device).sample, file.notes, assessor.rules, limit)
    summary = summarise(file.notes, predictions, file.case_ids)
    del summary["outcomes"]
    print(json.dumps(summary) if args.json else format_summary(summary))
    write_submission(submission, file.notes, predictions)
    print(f"Wrote the submission to {submission}", file=sys.stderr)


def _free_name() -> Path:
    path, number = Path("submission.txt"), 1
    while path.exists():
        path = Path(f"submission-{(number := number + 1)}.txt")
    return path
