"""Measure how well a model, a run, a checkpoint or a hosted model finds the errors in labelled notes."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from medical.cli.flags import add_flags, given
from medical.cli.new_files import new_file
from medical.cli.note_files import add_reading_arguments
from medical.evaluation import format_summary, write_submission
from medical.evaluation.assessor import Assessor, ReplyForm, check_labelled, load_assessor
from medical.evaluation.hosted import KEY_VARIABLE, HostedAssessor, ServerSettings, connect_assessor, is_url
from medical.notes.reporting import read_and_report
from minirl import InputError, flag, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL_OR_RUN",
        help="a model, an adapter, a run for its best checkpoint, or an OpenAI-style URL",
    )
    parser.add_argument("--data", required=True, metavar="FILE", help="labelled notes")
    parser.add_argument("--submission", type=Path, metavar="FILE", help="a new file (default: submission.txt)")
    parser.add_argument("--device", default="auto", choices=("auto", "cpu", "cuda"))
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    add_reading_arguments(parser)
    add_flags(parser, "replies (a run's own settings are its defaults)", ReplyForm)
    add_server_flags(parser)


def add_server_flags(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, f"a model at a URL (its key goes in {KEY_VARIABLE})", ServerSettings)


def server_options(args: argparse.Namespace, models: Sequence[str]) -> dict[str, Any]:
    options = given(args, ServerSettings)
    if options and not any(map(is_url, models)):
        raise InputError(f"{flag(next(iter(options)))} is for a model at a URL, such as http://localhost:8000.")
    return options


def run(args: argparse.Namespace) -> None:
    file = read_and_report(args.data, args)
    check_labelled(file, args.data)
    submission = new_file(args.submission, "submission.txt", "--submission")

    server = server_options(args, [args.model])
    assessor = _hosted(args, server) if is_url(args.model) else assessor_of(args, "Evaluating")
    predictions, summary = assessor.evaluate(file)
    print(json.dumps(summary) if args.json else format_summary(summary))
    write_submission(submission, file.notes, predictions)
    print(printable(f"Wrote the submission to {submission}"), file=sys.stderr)


def assessor_of(args: argparse.Namespace, announcement: str) -> Assessor:
    assessor = load_assessor(args.model, args.device, **given(args, ReplyForm))
    print(printable(f"{announcement} {assessor.source}"), file=sys.stderr)
    return assessor


def _hosted(args: argparse.Namespace, server: dict[str, Any]) -> HostedAssessor:
    form = given(args, ReplyForm)
    ReplyForm(**form)  # checks the values
    if local := sorted(form.keys() - {"max_new_tokens", "direct_chat_no_cot"}):
        raise InputError(f"{flag(local[0])} is for a model that is loaded here, not for a URL. Leave it out.")
    assessor = connect_assessor(args.model, **form, **server)
    print(printable(f"Evaluating {assessor.source}"), file=sys.stderr)
    return assessor
