"""Summaries and comparisons as tables for a terminal."""

from collections.abc import Sequence

from medical.evaluation.metrics import METRICS, Record, compare
from minirl import printable

LABELS = {
    "flag_accuracy": "Flag accuracy",
    "sentence_accuracy": "Sentence accuracy",
    "rouge1_composite": "ROUGE-1 composite",
    "recall": "Recall",
    "specificity": "Specificity",
    "false_alarm_rate": "False-alarm rate",
    "balanced_accuracy": "Balanced accuracy",
    "malformed": "Malformed replies",
}

AIDED = "Form mended"
ANSWERED = "Balanced, if answered both times"
FORM_SHIFT = 0.05  # in the share of mended replies, from which it may explain a change


def format_summary(summary: Record) -> str:
    baselines = summary["baselines"]["always_error"], summary["baselines"]["always_correct"]
    rows = [[size_of(summary), "Model", "95% interval", 'Always "error"', 'Always "correct"']]
    for name in METRICS:
        beside = (percent(baseline[name]) for baseline in baselines)
        rows.append([LABELS[name], percent(summary[name]), interval(summary["intervals"][name]), *beside])
    if summary.get("refused"):
        rows.append(["Of those, refused by the server", percent(summary["refused"] / summary["notes"]), "-", "-", "-"])
    if summary.get("aided"):
        rows.append([AIDED, percent(summary["aided"]), "-", "-", "-"])
    types = [["Error type", "Notes", "Recall", "95% interval", "Sentence accuracy", "ROUGE-1"]]
    for name, each in summary["by_error_type"].items():
        recall = percent(each["recall"]), interval(each["intervals"]["recall"])
        others = percent(each["sentence_accuracy"]), percent(each["rouge1_composite"])
        types.append([name, str(each["notes"]), *recall, *others])
    return "\n\n".join(aligned(table) for table in (rows, types) if len(table) > 1)


def format_comparison(before: Record, after: Record) -> str:
    comparison = compare(before, after)
    rows = [[size_of(comparison), "Before", "After", "Change", "95% interval"]]
    for label, each in comparison_rows(comparison).items():
        levels = percent(each["before"]), percent(each["after"])
        rows.append([label, *levels, points(each["difference"]), interval(each["interval"], sign="+")])
    return f"{aligned(rows)}\n\n{conclusion(comparison)}"


def comparison_rows(comparison: Record) -> dict[str, Record]:
    """By label. The rows that tell form from medicine are there only if a reply's form ever failed."""
    rows = {LABELS[name]: comparison[name] for name in METRICS}
    before, after = comparison["aided"]["before"], comparison["aided"]["after"]
    if None not in (before, after) and before + after:
        rows[AIDED] = {"before": before, "after": after, "difference": after - before, "interval": None}
    if comparison["answered"]["notes"] < comparison["notes"]:
        rows[ANSWERED] = comparison["answered"]
    return rows


def conclusion(comparison: Record) -> str:
    """A plain sentence on balanced accuracy, and another if form has a part in it."""
    return " ".join(filter(None, [_on_medicine(comparison), _on_form(comparison)]))


def _on_medicine(comparison: Record) -> str:
    verdict, change = comparison["verdict"], comparison["answered"]
    if comparison["balanced_accuracy"]["interval"] is None:
        return "Balanced accuracy cannot be compared, since that needs both flawed and clean notes."
    if verdict is None:
        return "Too few notes were answered both times to tell whether the model got better at medicine."
    size = f"{100 * change['difference']:+z.1f} points (95% interval {interval(change['interval'], sign='+')})"
    if change["notes"] < comparison["notes"]:
        size += f" on the {change['notes']} notes that it answered both times"
    if verdict != "no better":
        return f"The model got {verdict}: balanced accuracy changed by {size}."
    low, high = change["interval"]
    reason = "" if low <= 0 <= high else f", but in only {comparison['changed_cases']} of the cases"
    return f"The model got no better beyond chance: balanced accuracy changed by {size}{reason}."


def _on_form(comparison: Record) -> str:
    malformed, aided = comparison["malformed"], comparison["aided"]
    if malformed["difference"]:
        shift = f"{percent(malformed['before'])} to {percent(malformed['after'])}"
        return f"Malformed replies went from {shift}: that part of the table's change is form, not medicine."
    if abs((aided["after"] or 0) - (aided["before"] or 0)) >= FORM_SHIFT:
        shift = f"{percent(aided['before'])} to {percent(aided['after'])}"
        return f"Replies whose form was mended went from {shift}, so part of any change may be form, not medicine."
    return ""


def size_of(record: Record) -> str:
    return f"{record['notes']} notes, {record['cases']} cases"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def points(change: float | None) -> str:
    return "-" if change is None else f"{100 * change:+z.1f}"


def interval(ends: Sequence[float] | None, sign: str = "") -> str:
    return "-" if ends is None else " to ".join(f"{100 * end:{sign}z.1f}" for end in ends)


def aligned(rows: list[list[str]], labels: int = 1) -> str:
    """The first `labels` columns are set to the left, and the rest to the right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust] * labels + [str.rjust] * (len(widths) - labels)
    lines = ("   ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
