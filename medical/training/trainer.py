"""Self-play from its settings to its run."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import minirl
from medical.evaluation import summarise
from medical.evaluation.assess import assess
from medical.evaluation.models import check_chat_template
from medical.game import MedicalGame
from medical.notes import NoteFile
from medical.training.completing import complete
from medical.training.data import check_held_out, load_cases, load_examples
from medical.training.judges import OWN_JUDGE, check_judge, find_judge, open_judge
from medical.training.monitor import Monitor
from medical.training.settings import Settings
from minirl import InputError
from minirl.judge import Judge


def train(
    settings: Settings, judge: Judge | None = None, *, on_step: Callable[[dict[str, Any]], object] | None = None
) -> minirl.Run:
    """What the `train` command does. A `judge`, any object with `ask(questions)`, replaces the one in the settings."""
    given = {name: getattr(settings, name) for name in settings.given}
    if judge is not None:
        if not callable(getattr(judge, "ask", None)):
            raise InputError(f"The judge {judge!r:.80} has no `ask`. To load a model, name it as Settings(judge=...).")
        given |= {"judge": OWN_JUDGE + type(judge).__name__, "judge_url": None}
    settings = complete(given)

    # All that can be checked without loading weights or writing a file.
    minirl.join_ranks()
    backend = minirl.Backend.choose(settings.device, settings.portable, expect_gpu=not settings.demo)
    split = load_cases(settings, settings.seed, labelled_only=settings.no_attacker_turn)
    held_out = NoteFile.of(split.held_out)
    examples = load_examples(split, settings, settings) if settings.warm_start_steps or settings.sft_coef else []
    model = minirl.find_model(settings.attacker).quantized(settings.quantize)
    judge_model = find_judge(settings) if judge is None else None
    models = [model, *filter(None, [judge_model])]
    for files in models:
        check_chat_template(files)
    run = minirl.Run(minirl.preflight(settings, split.training, models, settings.lora_rank, backend))
    check_held_out(held_out, run)

    print(", ".join(f"{name}: {value}" for name, value in backend.describe().items()))
    if judge is None:
        judge = open_judge(settings, judge_model, backend)
    if not settings.resume:
        check_judge(judge, split.training, settings, settings, settings.seed)
    # The run that the adapter came from may be gone by now, and this one has its own copy.
    adapter = settings.adapter and run.checkpoints.get(0, settings.adapter)
    policy = minirl.load(model, settings.lora_rank, adapter, backend=backend, seed=settings.seed)

    def evaluate(policy: minirl.Policy) -> dict[str, Any]:
        predictions = assess(policy.sample, held_out.notes, settings, settings.max_new_tokens)
        return summarise(held_out.notes, predictions, held_out.case_ids)

    print(f"Training {settings.attacker} on {len(split.training)} cases, in {run.folder}", flush=True)
    with _saying_how_to_resume(run.folder):
        return minirl.train(
            policy,
            MedicalGame(judge, settings),
            split.training,
            replace(settings, out=run.folder),
            evaluate=evaluate if split.held_out else None,
            supervised=examples,
            observe=Monitor(needs_spread=settings.algorithm != "reinforce++"),
            on_step=on_step,
        )


@contextmanager
def _saying_how_to_resume(folder: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not isinstance(error, InputError) and (folder / "config.json").exists():
            error.add_note(f"To go on: {_command()} --resume --out {shlex.quote(str(folder))}")
        raise


def _command() -> str:
    script, processes = Path(sys.argv[0]).name, int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    python = f"torchrun --nproc-per-node {processes}" if processes > 1 else "python"
    if script == "train.py":
        return f"{python} {shlex.quote(sys.argv[0])}"
    return "minirl-medical train" if script == "minirl-medical" else f"{python} -m medical train"
