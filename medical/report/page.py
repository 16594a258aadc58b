"""From a run's folder, which may still be growing, to report.html."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from medical.evaluation import compare
from medical.evaluation.metrics import METRICS, Record
from medical.evaluation.table import LABELS, comparison_rows, conclusion
from medical.report.curves import held_out_chart, training_charts
from medical.report.games import sample_games, word_diff
from medical.report.svg import can_draw, draw
from minirl import InputError, Run, replacing


def write_report(run: Run) -> Path:
    path, page = run.folder / "report.html", render(run)
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    return path


def render(run: Run) -> str:
    settings = run.settings
    if "attacker" not in settings:
        raise InputError(f"{run.folder} is not a run of the medical game. Its figures are in metrics.jsonl.")
    metrics, evaluations = run.metrics, run.evaluations
    comparison = compare(evaluations[0], evaluations[-1]) if len(evaluations) > 1 else None
    templates = Environment(
        loader=PackageLoader("medical.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(word_diff=word_diff, draw=draw)
    return templates.get_template("report.html.jinja").render(
        name=run.folder.resolve().name,
        settings=settings,
        synthetic=settings.get("demo") and not settings.get("data"),
        steps=metrics[-1]["step"] if metrics else 0,
        minutes=sum(line["seconds"] for line in metrics) / 60,
        evaluations=evaluations,
        best=run.best,
        comparison=comparison,
        rows=comparison_rows(comparison) if comparison else {},
        conclusion=comparison and conclusion(comparison),
        labels={name: LABELS[name] for name in METRICS},
        can_draw=can_draw(),
        held_out=held_out_chart(evaluations),
        charts=training_charts(metrics, settings),
        alarms=_alarms(metrics),
        games=sample_games(run),
    )


def _alarms(metrics: Sequence[Record]) -> list[dict[str, Any]]:
    """Each kind once, in its newest words. Two soundings of one alarm differ only in their figures."""
    kinds: dict[str, dict[str, Any]] = {}
    for line in metrics:
        for text in line.get("alarms", ()):
            alarm = kinds.setdefault(re.sub(r"[0-9]+", "", text), {"steps": []})
            alarm["text"] = text
            alarm["steps"].append(line["step"])
    return list(kinds.values())
