"""Have a trained model read notes, and print the error that it finds in each.

This is a research tool, not for clinical decisions.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict

from medical.cli.evaluate import assessor_of
from medical.cli.flags import add_flags
from medical.cli.note_files import add_reading_arguments
from medical.evaluation.assessor import ReplyForm
from medical.evaluation.checking import Finding
from medical.notes import normalise
from medical.notes.reporting import read_and_report
from minirl import InputError, printable

NOTICE = "This is a research tool, not for clinical decisions. It misses errors, and proposes wrong corrections."
CONFIDENCE = (
    "Confidence is the share of {} sampled readings that give the same verdict and sentence. "
    "It is not the chance of being right."
)
FAILURES = {
    "no_such_sentence": "the model named sentence {}, which the note does not have",
    "malformed": "the reply is malformed",
    "cut_off": "the reply was cut off; raise --max-new-tokens",
    "too_long": "the note is too long for the model; split it",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN", help="a run (its best checkpoint), a checkpoint or a model")
    parser.add_argument("file", metavar="FILE", help="notes in any format that `data` reads; labels are ignored")
    parser.add_argument(
        "--readings", type=int, default=8, metavar="N", help="sampled for each confidence; 0 for none (default: 8)"
    )
    parser.add_argument("--device", default="auto", choices=("auto", "cpu", "cuda"))
    parser.add_argument("--json", action="store_true", help="print one JSON object a note in place of the table")
    add_reading_arguments(parser)
    add_flags(parser, "replies (a run's own settings are its defaults)", ReplyForm)


def run(args: argparse.Namespace) -> None:
    if args.readings < 0:
        raise InputError(f"--readings is {args.readings}, but must be 0 or more.")
    notes = read_and_report(args.file, args).notes
    findings = assessor_of(args, "Checking with").check(notes, args.readings)
    remarks = [CONFIDENCE.format(args.readings)] if args.readings else []
    if failed := sum(finding.verdict in FAILURES for finding in findings):
        remarks.append(f"{failed} of {len(findings)} notes could not be checked, and may hold errors.")
    if args.json:
        print(*(json.dumps(asdict(finding)) for finding in findings), sep="\n")
        print(*remarks, NOTICE, sep="\n", file=sys.stderr)
    else:
        print(format_findings(findings), "", *remarks, NOTICE, sep="\n")


def format_findings(findings: Sequence[Finding]) -> str:
    rows = [("Note", "Verdict", "Confidence", "Sentence (from 0) and proposed correction")]
    for each in findings:
        name, confidence = _printable(each.id), "-" if each.confidence is None else f"{each.confidence:.0%}"
        if each.verdict in FAILURES:
            rows.append((name, "NOT CHECKED", confidence, FAILURES[each.verdict].format(each.sentence_id)))
        elif each.verdict == "correct":
            rows.append((name, "correct", confidence, ""))
        else:
            rows.append((name, "error", confidence, _printable(f"{each.sentence_id}: {each.sentence}")))
            rows.append(("", "", "", _printable(f"-> {each.correction or '(no correction offered)'}")))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _printable(text: str) -> str:
    return printable(normalise(text))
