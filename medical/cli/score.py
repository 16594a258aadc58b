"""Score a submission file as the official MEDIQA-CORR 2024 scorer does."""

import argparse
import json
import sys
from pathlib import Path
from statistics import fmean

from medical.cli.note_files import add_reading_arguments
from medical.evaluation.scorer import Score, score_notes
from medical.evaluation.submission import LAYOUT, read_submission
from medical.evaluation.table import LABELS
from medical.notes.reporting import read_and_report

_LINES_NAMED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("submission", type=Path, metavar="SUBMISSION", help=f"a text file of {LAYOUT}")
    parser.add_argument("--data", required=True, metavar="FILE", help="the labelled notes that it answers")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> None:
    notes = read_and_report(args.data, args).notes
    submission = read_submission(args.submission.expanduser(), notes)
    scores = score_notes(notes, submission.lines)

    for reason, numbers in submission.ignored.items():
        named = ", ".join(map(str, numbers[:_LINES_NAMED])) + (", ..." if len(numbers) > _LINES_NAMED else "")
        print(f"{args.submission}: ignored lines {reason} ({len(numbers)}): {named}", file=sys.stderr)
    if missing := submission.lines.count(None):
        print(f"{args.submission}: no line for {missing} of {len(notes)} notes, which count as wrong", file=sys.stderr)

    figures = dict(zip(Score._fields, map(fmean, zip(*scores, strict=True)), strict=True))
    table = "\n".join(f"{LABELS[name]:<20}{figure:.4f}" for name, figure in figures.items())
    print(json.dumps(figures) if args.json else table)
