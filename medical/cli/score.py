"""Score a submission file as the official MEDIQA-CORR 2024 scorer does, with the other figures of `evaluate`."""

import argparse
import json
import sys
from pathlib import Path

from medical.cli.note_files import add_reading_arguments
from medical.evaluation.metrics import summarise_submission
from medical.evaluation.scorer import Score
from medical.evaluation.submission import LAYOUT, read_submission
from medical.evaluation.table import LABELS, format_summary
from medical.notes.reporting import read_and_report
from minirl import printable

_LINES_NAMED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("submission", type=Path, metavar="SUBMISSION", help=f"a text file of {LAYOUT}")
    parser.add_argument("--data", required=True, metavar="FILE", help="the labelled notes that it answers")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> None:
    file = read_and_report(args.data, args)
    notes = file.notes
    submission = read_submission(args.submission.expanduser(), notes)
    summary = summarise_submission(notes, submission.lines, file.case_ids)
    del summary["outcomes"]

    for reason, numbers in submission.ignored.items():
        named = ", ".join(map(str, numbers[:_LINES_NAMED])) + (", ..." if len(numbers) > _LINES_NAMED else "")
        print(printable(f"{args.submission}: ignored lines {reason} ({len(numbers)}): {named}"), file=sys.stderr)
    if missing := submission.lines.count(None):
        print(
            printable(f"{args.submission}: no line for {missing} of {len(notes)} notes, which count as wrong"),
            file=sys.stderr,
        )

    official = "\n".join(f"{LABELS[name]:<20}{summary[name]:.4f}" for name in Score._fields)
    print(json.dumps(summary) if args.json else f"{official}\n\n{format_summary(summary)}")
