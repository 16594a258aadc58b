"""One question's floor and threshold, from rulings whose right answer is known."""

from collections.abc import Collection, Sequence

from medical.moves.thresholds import Thresholds
from minirl.judge import fit_band, lower_edge

FEWEST = 10  # rulings of each class to fit on
REAL_FORFEITED = 0.05  # the share of real sentences that realism's floor may forfeit


def fit_edges(
    question: str, yes: Sequence[float], no: Sequence[float], thresholds: Thresholds, free: Collection[str]
) -> dict[str, float]:
    """Values for those of the question's two settings that are `free`. They never cross one that is not."""
    if (band := fit_band(yes, no)) is None:
        return {}
    floor_name, threshold_name = f"{question}_floor", f"{question}_threshold"
    given_floor, given_threshold = thresholds.edges(question)
    floor, threshold = band.floor, band.threshold

    if question == "fit":  # 0.5 is no doubt, but a ruling: the note does not give the error away
        floor = round((0.5 + threshold) / 2, 7)
    elif question == "realism":  # only the payment should suffer from a poor judge of style
        floor = min(floor, lower_edge(yes, REAL_FORFEITED))

    if threshold_name not in free:  # the user's own threshold has no band of doubt
        return {floor_name: min(floor, given_threshold)} if question == "realism" and floor_name in free else {}
    if floor_name not in free:
        return {threshold_name: max(threshold, given_floor or 0)}
    return {floor_name: floor, threshold_name: threshold}
