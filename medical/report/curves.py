"""Which figures the report plots. Every title and label is written here: none comes from the run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from medical.evaluation.metrics import Record
from medical.training.appeal_settings import has_appeals

MOST_POINTS = 150
ATTACKER, ASSESSOR, GREEN, PURPLE, GREY = "#d55e00", "#0072b2", "#009e73", "#8a5fbf", "#98a2b0"


@dataclass(frozen=True)
class Curve:
    label: str
    colour: str
    steps: Sequence[float]
    values: Sequence[float]
    band: Sequence[Sequence[float]] = ()  # the low and the high end at each step


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    curves: Sequence[Curve]
    shares: bool = False  # from 0 to 1, shown as percentages
    if_empty: str = "No step has this figure yet."
    chance: float | None = None

    @property
    def drawn(self) -> list[Curve]:
        return [curve for curve in self.curves if curve.steps]


def held_out_chart(evaluations: Sequence[Record]) -> Chart:
    scored = [each for each in evaluations if each["balanced_accuracy"] is not None]
    steps, values = [each["step"] for each in scored], [each["balanced_accuracy"] for each in scored]
    curves = [
        curve_of(evaluations, "sentence accuracy", GREY, "sentence_accuracy"),
        Curve("balanced accuracy", ASSESSOR, steps, values, [e["intervals"]["balanced_accuracy"] for e in scored]),
    ]
    caption = "The band is a 95% interval. The dotted line is chance for balanced accuracy."
    return Chart("Held-out accuracy", caption, curves, True, "There is no evaluation to plot.", chance=0.5)


def training_charts(metrics: Sequence[Record], settings: Mapping[str, Any]) -> list[Chart]:
    def by_role(figure: str) -> list[Curve]:
        roles = {"attacker": ATTACKER, "assessor": ASSESSOR}
        return [curve_of(metrics, role, colour, f"{role}/{figure}") for role, colour in roles.items()]

    no_kl = "KL is not measured in this run, since --kl-coef is 0." if settings["kl_coef"] == 0 else Chart.if_empty
    no_attacks = "The attacker does not play in this run." if settings["no_attacker_turn"] else Chart.if_empty
    failures = [
        curve_of(metrics, "attacker", ATTACKER, "attacker/forfeited"),
        curve_of(metrics, "assessor", ASSESSOR, "assessor/malformed"),
    ]
    speeds = [
        curve_of(metrics, "sampling", GREEN, "sampled_tokens", per="seconds/sampling"),
        curve_of(metrics, "update", PURPLE, "packed_tokens", per="seconds/update"),
    ]
    appeals = [
        curve_of(metrics, "contested", ATTACKER, "appeals/contested"),
        curve_of(metrics, "overturned", PURPLE, "appeals/overturned"),
    ]
    on_appeals = Chart("Appeals", "Contested, of the attacks read; overturned, of those appealed.", appeals, True)
    return [
        Chart("Reward", "The mean of each role's episodes.", by_role("reward")),
        Chart("Win rate", "Valid attacks that fooled most readings; right verdicts.", by_role("win_rate"), True),
        Chart(
            "Attack diversity",
            "Distinct word swaps, as a share of the harmful edits.",
            [curve_of(metrics, "attacker", ATTACKER, "attacker/diversity")],
            True,
            no_attacks,
        ),
        Chart("Failed moves", "Forfeited or malformed attacks; malformed readings.", failures, True),
        *([on_appeals] if has_appeals(settings) else []),
        Chart("KL", "From the reference, in nats a token.", [curve_of(metrics, "KL", PURPLE, "kl")], if_empty=no_kl),
        Chart("Tokens a second", "Reply tokens sampled; packed tokens trained on.", speeds),
    ]


def curve_of(lines: Sequence[Record], label: str, colour: str, key: str, per: str | None = None) -> Curve:
    """On a long run, each point is the mean of neighbouring steps."""
    points = [
        (line["step"], line[key] / (line[per] if per else 1))
        for line in lines
        if line.get(key) is not None and (per is None or line.get(per))
    ]
    size = -(-len(points) // MOST_POINTS) or 1
    bins = [points[start : start + size] for start in range(0, len(points), size)]
    return Curve(label, colour, [fmean(p[0] for p in b) for b in bins], [fmean(p[1] for p in b) for b in bins])
