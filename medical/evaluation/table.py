"""Summaries and comparisons as tables for a terminal."""

from collections.abc import Sequence

from medical.evaluation.metrics import METRICS, Record, compare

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
    rows = [[_size(summary), "Model", "95% interval", 'Always "error"', 'Always "correct"']]
    for name in METRICS:
        beside = (_percent(baseline[name]) for baseline in baselines)
        rows.append([LABELS[name], _percent(summary[name]), _interval(summary["intervals"][name]), *beside])
    if summary.get("aided"):
        rows.append([AIDED, _percent(summary["aided"]), "-", "-", "-"])
    types = [["Error type", "Notes", "Recall", "95% interval", "Sentence accuracy", "ROUGE-1"]]
    for name, each in summary["by_error_type"].items():
        recall = _percent(each["recall"]), _interval(each["intervals"]["recall"])
        others = _percent(each["sentence_accuracy"]), _percent(each["rouge1_composite"])
        types.append([name, str(each["notes"]), *recall, *others])
    return "\n\n".join(_aligned(table) for table in (rows, types) if len(table) > 1)


def format_comparison(before: Record, after: Record) -> str:
    comparison = compare(before, after)
    rows = [[_size(comparison), "Before", "After", "Change", "95% interval"]]
    for label, each in comparison_rows(comparison).items():
        change = "-" if each["difference"] is None else f"{100 * each['difference']:+z.1f}"
        levels = _percent(each["before"]), _percent(each["after"])
        rows.append([label, *levels, change, _interval(each["interval"], sign="+")])
    return f"{_aligned(rows)}\n\n{conclusion(comparison)}"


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
    size = f"{100 * change['difference']:+z.1f} points (95% interval {_interval(change['interval'], sign='+')})"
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
        shift = f"{_percent(malformed['before'])} to {_percent(malformed['after'])}"
        return f"Malformed replies went from {shift}: that part of the table's change is form, not medicine."
    if abs((aided["after"] or 0) - (aided["before"] or 0)) >= FORM_SHIFT:
        shift = f"{_percent(aided['before'])} to {_percent(aided['after'])}"
        return f"Replies whose form was mended went from {shift}, so part of any change may be form, not medicine."
    return ""


def _size(record: Record) -> str:
    return f"{record['notes']} notes, {record['cases']} cases"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _interval(ends: Sequence[float] | None, sign: str = "") -> str:
    return "-" if ends is None else " to ".join(f"{100 * end:{sign}z.1f}" for end in ends)


def _aligned(rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("   ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows)
