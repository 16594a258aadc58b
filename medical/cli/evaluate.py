"""Measure how well a model, a run or one of its checkpoints finds the errors in labelled notes."""

import argparse
import json
import sys
from pathlib import Path

from medical.cli.flags import add_flags, given
from medical.cli.new_files import new_file
from medical.cli.note_files import add_reading_arguments
from medical.evaluation import format_summary, write_submission
from medical.evaluation.assessor import Assessor, ReplyForm, check_labelled, load_assessor
from medical.notes.reporting import read_and_report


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
    check_labelled(file, args.data)
    submission = new_file(args.submission, "submission.txt", "--submission")

    predictions, summary = assessor_of(args, "Evaluating").evaluate(file)
    print(json.dumps(summary) if args.json else format_summary(summary))
    write_submission(submission, file.notes, predictions)
    print(f"Wrote the submission to {submission}", file=sys.stderr)


def assessor_of(args: argparse.Namespace, announcement: str) -> Assessor:
    assessor = load_assessor(args.model, args.device, **given(args, ReplyForm))
    print(f"{announcement} {assessor.source}", file=sys.stderr)
    return assessor
