"""Does self-play teach more than other uses of the same compute? A toy model on the demo's notes, over five seeds.

Every arm starts from its seed's warm start, and stops once it has spent the same number of token passes: one for each
token that goes through the model, and two if a backward pass follows. The rule judge costs nothing.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import torch

import minirl
from benchmarks.toy_model import save_toy_model
from medical.demo import DEMO_SETTINGS, RuleJudge, make_cases
from medical.evaluation import summarise
from medical.evaluation.assess import assess
from medical.game import MedicalGame
from medical.moves.examples import build_examples
from medical.notes import Case, NoteFile
from medical.training.settings import Settings
from minirl.backend import FastPathWarning

TOY_SETTINGS = {
    "warm_start_steps": 60,
    "warm_start_learning_rate": 5e-4,
    "learning_rate": 5e-4,
    "lr_schedule": "constant",  # an arm ends when its compute is spent, at no known step
    "batch_size": 8,
}
ARMS: dict[str, dict[str, Any]] = {
    "more supervised steps": {"sft_coef": 1.0},
    "RL on the labelled notes": {"no_attacker_turn": True},
    "self-play, GRPO": {},
    "self-play, REINFORCE++": {"algorithm": "reinforce++"},
}
FIGURES = ("balanced_accuracy", "recall", "specificity", "malformed", "labelled_accuracy", "steps", "token_passes")

Scores = dict[str, float]


class Spent(Exception):
    """The arm has used its compute."""


def run_seed(model: Path, seed: int, budget: int, changes: dict[str, Any]) -> dict[str, Scores]:
    cases, held_out = make_cases(seed)
    labelled = [case for case in cases if case.flawed]
    settings = Settings(**DEMO_SETTINGS | TOY_SETTINGS | changes | {"seed": seed})
    examples = build_examples(labelled, settings)

    def scores(policy: minirl.Policy) -> Scores:
        def on(some: Sequence[Case]) -> dict[str, Any]:
            file = NoteFile.of(some)
            answers = assess(policy.sample, file.notes, settings, settings.max_new_tokens)
            return summarise(file.notes, answers, file.case_ids)

        summary = on(held_out) | {"labelled_accuracy": on(labelled)["balanced_accuracy"], "steps": 0, "token_passes": 0}
        return {name: summary[name] for name in FIGURES}

    with tempfile.TemporaryDirectory() as scratch:
        policy = minirl.load(model, settings.lora_rank, backend=minirl.Backend(), seed=seed)
        warm = replace(settings, out=Path(scratch, "warm"), max_steps=0)
        start = minirl.train(policy, lambda tasks, sample: [], cases, warm, supervised=examples).checkpoints[0]
        results = {"warm start alone": scores(policy)}
        for number, (name, switches) in enumerate(ARMS.items()):
            arm = replace(settings, out=Path(scratch, str(number)), warm_start_steps=0, max_steps=10**6, **switches)
            policy = minirl.load(model, adapter=start, backend=minirl.Backend())
            used = train_until_spent(policy, labelled if arm.no_attacker_turn else cases, examples, arm, budget)
            results[name] = scores(policy) | used
    return results


def train_until_spent(
    policy: minirl.Policy, cases: Sequence[Case], examples: list[minirl.Example], settings: Settings, budget: int
) -> Scores:
    used = {"steps": 0.0, "token_passes": 0.0}
    self_play = MedicalGame(RuleJudge(), settings)

    def count(decoder: Any, inputs: tuple[Any, ...]) -> None:
        used["token_passes"] += len(inputs[0]) * (2 if torch.is_grad_enabled() else 1)

    def game(tasks: Sequence[Case], sample: minirl.Sample) -> list[minirl.Episode]:
        if used["token_passes"] >= budget:
            raise Spent
        used["steps"] += 1
        return [] if settings.sft_coef else self_play(tasks, sample)

    with policy.decoder.register_forward_pre_hook(count), contextlib.suppress(Spent):
        minirl.train(policy, game, cases, settings, supervised=examples)
    return used


def format_results(results: dict[int, dict[str, Scores]]) -> str:
    lines = [f"{'Held-out notes, %':<26}{'Balanced accuracy':>18}  Recall  Specificity  Malformed  Steps  Each seed"]
    for arm in next(iter(results.values())):
        each = [100 * seed[arm]["balanced_accuracy"] for seed in results.values()]
        mean = {name: fmean(seed[arm][name] for seed in results.values()) for name in FIGURES}
        headline = f"{fmean(each):.1f}" + (f" (sd {stdev(each):4.1f})" if len(each) > 1 else "")
        lines.append(
            f"{arm:<26}{headline:>18}  {100 * mean['recall']:6.1f}  {100 * mean['specificity']:11.1f}  "
            f"{100 * mean['malformed']:9.1f}  {mean['steps']:5.0f}  {' '.join(f'{value:.0f}' for value in each)}"
        )
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--budget", type=int, default=200_000, help="token passes for each arm, after the warm start")
    parser.add_argument("--pretraining-steps", type=int, default=600)
    parser.add_argument("--settings", type=json.loads, default={}, metavar="JSON", help="changes for every arm")
    parser.add_argument("--folder", type=Path, default=Path("benchmark-results"), help="keeps the toy model")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    args = parser.parse_args(argv)

    model = args.folder / f"toy-model-{args.pretraining_steps}"
    if not (model / "model.safetensors").exists():
        print("Training the toy base model", file=sys.stderr)
        save_toy_model(model, args.pretraining_steps)
    results = {}
    for seed in args.seeds:
        print(f"Seed {seed}", file=sys.stderr)
        with contextlib.redirect_stderr(io.StringIO()):  # five progress bars a seed, with no known end
            results[seed] = run_seed(model, seed, args.budget, args.settings)
    print(format_results(results))
    if args.json:
        args.json.write_text(json.dumps({"budget": args.budget, "seeds": results}, indent=2) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("error", FastPathWarning)
    torch.set_num_threads(1)  # a model this small only loses by threads
    main()
