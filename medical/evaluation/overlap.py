"""Warning when notes that are to measure a model are ones that it has seen. Public sets overlap."""

import warnings
from collections.abc import Sequence

from medical.notes import Case, Note
from medical.notes.prints import Print, count_known, print_of
from minirl import Run

CASES = "cases.json"  # in a run's folder


def cases_record(trained: Sequence[Case], held_out: Sequence[Case], earlier: Sequence[Print]) -> dict[str, list[Print]]:
    """`earlier` is what the adapter that the run starts from had been trained on."""
    return {"trained": [*earlier, *map(print_of, trained)], "held_out": list(map(print_of, held_out))}


def trained_on(run: Run | None) -> list[Print]:
    record = run.record(CASES) if run else None
    return record["trained"] if record else []


def warn_if_seen(notes: Sequence[Note], run: Run) -> None:
    record = run.record(CASES)
    if record is None:
        warnings.warn(f"{run.folder} has no record of its cases, so these notes may be among them.", stacklevel=2)
        return
    warn_if_trained(notes, record["trained"], str(run.folder))
    if len(run.evaluations) > 1 and (chosen_on := count_known(notes, record["held_out"])[0]):
        warnings.warn(
            f"{run.folder} chose its best checkpoint on {chosen_on} of these {len(notes)} notes, which flatters it.",
            stacklevel=2,
        )


def warn_if_trained(notes: Sequence[Note], prints: Sequence[Print], who: str) -> None:
    copies, near_copies = count_known(notes, prints)
    if copies or near_copies:
        warnings.warn(
            f"Of the {len(notes)} notes to evaluate on, {who} has trained on {copies}, and on near-copies of "
            f"{near_copies} more. The figures will flatter it: use other notes.",
            stacklevel=2,
        )
