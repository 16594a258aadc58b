"""How the judge's probabilities become decisions."""

from dataclasses import dataclass

from minirl import check_settings, setting


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """How sure the judge has to be."""

    meaning_threshold: float = setting(
        0.6, "that a harmful edit changed the meaning, and a benign one did not", least=0, most=1
    )
    fit_threshold: float = setting(0.6, "that the original fits the note better than a harmful edit", least=0, most=1)
    realism_threshold: float = setting(0.5, "that an edit reads like a real note, to be paid for it", least=0, most=1)
    realism_floor: float = setting(0.2, "an edit that reads less real than this is forfeited", least=0, most=1)
    correction_threshold: float = setting(0.5, "that a correction says what the true sentence does", least=0, most=1)

    def __post_init__(self) -> None:
        check_settings(self)
