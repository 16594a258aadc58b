"""Self-play from its settings to its run."""

import os
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import minirl
from medical.evaluation import summarise
from medical.evaluation.assess import assess
from medical.evaluation.models import check_chat_template, find_base, find_trained
from medical.evaluation.overlap import CASES, cases_record, trained_on, warn_if_trained
from medical.game import MedicalGame
from medical.game.wording import wording_of
from medical.judge.audit import EDGES
from medical.notes import Case, NoteFile
from medical.training.appeal_judge import Appeals, find_appeal_judge, open_appeals
from medical.training.completing import complete
from medical.training.data import check_held_out, describe_split, load_examples, read_cases
from medical.training.judges import OWN_JUDGE, check_judge, find_judge, open_judge
from medical.training.lengths import with_room
from medical.training.monitor import Monitor
from medical.training.provenance import APPEAL_JUDGE, JUDGE, judge_record, judge_revision, same_judge
from medical.training.settings import Settings
from medical.training.split import split_cases
from minirl import InputError, printable
from minirl.judge import Judge


def train(
    settings: Settings,
    judge: Judge | None = None,
    *,
    appeal_judge: Judge | None = None,
    on_step: Callable[[dict[str, Any]], object] | None = None,
) -> minirl.Run:
    """What the `train` command does.

    A `judge` or an `appeal_judge`, any object with `ask(questions)`, replaces the one in the settings.
    """
    settings = complete(_given(settings, judge=judge, appeal_judge=appeal_judge))
    chosen = settings.chosen
    minirl.join_ranks()
    backend = minirl.Backend.choose(settings.device, settings.portable, expect_gpu=not settings.demo)
    resumed = _resumed(settings)

    # The notes.
    split = split_cases(*read_cases(settings), settings)
    describe_split(split)
    held_out = NoteFile.of(split.held_out)
    supervised = settings.warm_start_steps or settings.sft_coef
    examples, also_taught = load_examples(split, settings, settings) if supervised else ([], [])

    # All that can be checked without loading weights or writing a file.
    model = _find_policy(settings, resumed)
    judge_model = find_judge(settings, judge_revision(resumed, settings.judge)) if judge is None else None
    second = find_appeal_judge(settings, appeal_judge, judge_model, resumed, backend)
    appeal_model = second.files if second and not second.shares_weights else None
    models = [model, *filter(None, [judge_model, appeal_model])]
    for files in models:
        check_chat_template(files)
    if model.chat.answer_prefill and not settings.reasoning:
        warnings.warn(f"{model.name}'s template always opens reasoning. Leave out --direct-chat-no-cot.", stacklevel=2)
    settings = with_room(settings, split, models, backend, may_widen=resumed is None)
    run = minirl.Run(minirl.preflight(settings, split.training, models, settings.lora_rank, backend))
    check_held_out(held_out, run)
    cases = run.record(CASES) or cases_record(split.training + also_taught, split.held_out, _inherited(settings))
    if not settings.demo:  # whose notes are all alike on purpose
        warn_if_trained(held_out.notes, cases["trained"], "this run or its --adapter")

    # The judges, and then the policy.
    if judge is None:
        judge = open_judge(settings, judge_model, backend)
    judged_by = judge_record(settings, judge_model, judge)
    if resumed:
        judged_by = same_judge(resumed, judged_by, settings.judge)
    else:
        fitted, how = _audit(judge, split.training, settings, chosen)
        settings, judged_by = replace(settings, **fitted), judged_by | how
    appeals = open_appeals(second, judge, split.training, settings, resumed, backend) if second else Appeals()
    if settings.judge_url:  # so that the run names the model that rules, whatever was asked for
        settings = replace(settings, judge=judged_by["name"])
    if settings.appeal_judge_url and appeals.record:
        settings = replace(settings, appeal_judge=appeals.record["name"])
    # The run that the adapter came from may be gone by now, and this one has its own copy.
    adapter = settings.adapter and run.checkpoints.get(0, settings.adapter)
    policy = minirl.load(model, settings.lora_rank, adapter, backend=backend, seed=settings.seed)

    print(", ".join(f"{name}: {value}" for name, value in policy.backend.describe().items()))
    print(printable(f"Training {settings.attacker} on {len(split.training)} cases, in {run.folder}"), flush=True)
    with _saying_how_to_resume(run.folder):
        return minirl.train(
            policy,
            MedicalGame(judge, settings, appeals.judge, appeals.thresholds),
            split.training,
            replace(settings, out=run.folder),
            evaluate=partial(_evaluate, held_out, settings) if split.held_out else None,
            supervised=examples,
            observe=Monitor(needs_spread=settings.algorithm != "reinforce++"),
            on_step=on_step,
            records={CASES: cases, JUDGE: judged_by} | ({APPEAL_JUDGE: appeals.record} if appeals.record else {}),
        )


def _given(settings: Settings, **objects: Judge | None) -> dict[str, Any]:
    given = {name: getattr(settings, name) for name in settings.given}
    for name, judge in objects.items():
        if judge is None:
            continue
        if not callable(getattr(judge, "ask", None)):
            raise InputError(f"The judge {judge!r:.80} has no `ask`. To load a model, name it as Settings({name}=...).")
        given |= {name: OWN_JUDGE + type(judge).__name__, f"{name}_url": None}
    return given


def _resumed(settings: Settings) -> minirl.Run | None:
    return minirl.Run(Path(settings.out)) if settings.resume and settings.out else None


def _find_policy(settings: Settings, resumed: minirl.Run | None) -> minirl.ModelFiles:
    """On the revision that the resumed run, or the adapter's run, was trained on."""
    if resumed:
        files = find_base(resumed.settings, settings.attacker, "--attacker")
    elif settings.adapter and (trained := find_trained(settings.adapter)):
        files = find_base(trained.settings, settings.attacker, "--attacker")
    else:
        files = minirl.find_model(settings.attacker)
    return files.quantized(settings.quantize)


def _inherited(settings: Settings) -> list[Any]:
    trained = find_trained(settings.adapter) if settings.adapter and Path(settings.adapter).exists() else None
    return trained_on(trained.run if trained else None)


def _audit(
    judge: Judge, cases: list[Case], settings: Settings, chosen: frozenset[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The thresholds that were fitted, and what the run records of it. Rank 0 asks, so that all get the same."""
    audited = bool(settings.audit_samples) and any(case.flawed for case in cases)
    if audited:
        print(f"Auditing the judge on up to {settings.audit_samples} cases", flush=True)
    audit = partial(check_judge, judge, cases, settings, settings, settings.seed, chosen, wording_of(settings))
    with minirl.together():
        fitted = minirl.from_first(audit)
    return fitted, {"audited": audited, "left_to_audit": sorted(EDGES - chosen) if audited else []}


def _evaluate(held_out: NoteFile, settings: Settings, policy: minirl.Policy) -> dict[str, Any]:
    limit = settings.max_prompt_tokens if settings.scaffolded else None
    sample = partial(policy.sample, max_prompt_tokens=limit)
    predictions = assess(sample, held_out.notes, settings, settings.max_new_tokens)
    return summarise(held_out.notes, predictions, held_out.case_ids)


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
