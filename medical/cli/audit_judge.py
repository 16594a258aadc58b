"""Check a judge on edits whose right ruling is known, before trusting it."""

import argparse
import json
from dataclasses import dataclass

from medical.cli.flags import add_flags, given
from medical.cli.note_files import add_reading_arguments
from medical.evaluation.models import check_chat_template
from medical.judge.audit import ENOUGH, audit, format_audit
from medical.moves.thresholds import Thresholds
from medical.notes import download_medec
from medical.notes.reporting import read_and_report
from medical.training.judges import JudgeSettings, find_judge, open_judge
from minirl import Backend, InputError, setting


@dataclass(frozen=True, kw_only=True)
class AuditSettings(Thresholds, JudgeSettings):
    data: str | None = setting(None, "notes with labelled errors (default: download MEDEC-MS's validation set)")
    audit_samples: int = setting(200, "cases to ask about", least=1)
    seed: int = setting(0, "draws the cases and the edits", least=0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "settings", AuditSettings)
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> None:
    settings = AuditSettings(**given(args, AuditSettings))
    cases = read_and_report(settings.data or download_medec("validation"), args).cases
    if not any(case.flawed for case in cases):
        raise InputError(f"{settings.data} has no labelled errors, and the audit needs some.")
    if files := find_judge(settings):
        check_chat_template(files)
    judge = open_judge(settings, files, Backend.choose(settings.device))
    findings = audit(judge, cases, settings, settings.audit_samples, settings.seed)
    report = {
        finding.question: {
            "auc": finding.auc,
            "edit_distance_auc": finding.baseline_auc,
            "at_chance": finding.at_chance,
            "too_small": finding.smaller_class < ENOUGH,
            "classes": [
                {"name": group.name, "pass_rate": group.pass_rate, "edits": len(group.rulings), "ties": group.ties}
                for group in (finding.high, finding.low)
            ],
        }
        for finding in findings
    }
    print(json.dumps(report) if args.json else format_audit(findings))
