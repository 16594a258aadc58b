"""What a run reads: the cases to play, those held out, and the supervised examples."""

from pathlib import Path

import minirl
from medical import demo
from medical.evaluation import Prediction, summarise
from medical.moves.examples import build_examples
from medical.moves.rules import Rules
from medical.notes import Case, NoteFile, download_medec
from medical.notes.reporting import read_and_report
from medical.training.settings import DataSettings
from medical.training.sft_file import read_examples
from medical.training.split import Split, apart_from, hold_out
from minirl import InputError


def load_cases(data: DataSettings, seed: int, labelled_only: bool) -> Split:
    held_out: tuple[Case, ...] | None = None
    if data.demo and not data.data:
        print(demo.NOTICE)
        cases, held_out = demo.make_cases(seed)
    else:
        cases = _read(data.data or download_medec("train"), data)
    if data.eval_data:
        held_out = _read(data.eval_data, data)
        if not all(case.clean.labelled for case in held_out):
            raise InputError(f"{data.eval_data} has notes with no label, so it cannot be --eval-data.")
    elif not data.data and not data.demo and data.eval_samples != 0:
        held_out = _read(download_medec("validation"), data)

    split = hold_out(cases, held_out, data, seed, labelled_only)
    if split.overlapping:
        print(f"Left out {split.overlapping} training cases that are among the held-out ones too.")
    if not split.held_out:
        print("No cases are held out, so this run cannot tell whether the model gets better. See --eval-data.")
    return split


def load_examples(split: Split, data: DataSettings, rules: Rules) -> list[minirl.Example]:
    if not data.sft_data:
        examples = build_examples(split.training, rules)
    elif not (examples := read_examples(data.sft_data) or []):
        examples = build_examples(apart_from(split.held_out, _read(data.sft_data, data)), rules)
    if not examples:
        raise InputError("--warm-start-steps and --sft-coef need labelled errors. Give some in --data or --sft-data.")
    return examples


def check_held_out(held_out: NoteFile, run: minirl.Run) -> None:
    """A resumed run must evaluate on the notes that it began with, or its best checkpoint would mean nothing."""
    if evaluations := run.evaluations:
        blank, digest = [Prediction(None)] * len(held_out.notes), evaluations[0]["outcomes"]["digest"]
        if not blank or summarise(held_out.notes, blank, held_out.case_ids)["outcomes"]["digest"] != digest:
            raise InputError(f"{run.folder} was started with other held-out notes. Give it the same --eval-data.")


def _read(path: str | Path, data: DataSettings) -> tuple[Case, ...]:
    file = read_and_report(path, data)
    if file.is_medec_test:
        raise InputError(
            f"{path} is MEDEC's test set, which must not train a model or choose a checkpoint. Use it afterwards, "
            "with the evaluate command."
        )
    return file.cases
