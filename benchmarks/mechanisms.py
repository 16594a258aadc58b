"""Does a trained attacker teach more than other uses of the same compute? A toy model in a synthetic clinic.

Every arm starts from its seed's warm start, and stops once it has spent the same number of token passes: one for each
token that goes through the model, two if a backward pass follows, and 30 for each question to a judge.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import torch

import minirl
from benchmarks.clinic.arm import Arm, Scores, score, train_until_spent
from benchmarks.clinic.facts import KINDS
from benchmarks.clinic.lessons import save_base_model, warm_start_examples
from benchmarks.clinic.notes import make_cases
from medical.moves.wording import PLAIN
from medical.training.settings import Settings
from minirl.backend import FastPathWarning

TOY_SETTINGS: dict[str, Any] = {
    "error_types": KINDS,
    "prompts": PLAIN,
    "think_tokens": 0,
    "max_new_tokens": 12,
    "batch_size": 4,
    "group_size": 8,
    "warm_start_steps": 60,
    "warm_start_learning_rate": 5e-4,
    "learning_rate": 4e-3,
    "kl_coef": 0.0,
    "replay_share": 0.0,  # each arm names its own mechanisms
    "repeat_coef": 0.0,
    "excuse_disputed": False,
}
REPLAY, REPEAT, EXCUSE = {"replay_share": 1.0}, {"repeat_coef": 3.0}, {"excuse_disputed": True}
TOGETHER = REPLAY | REPEAT | EXCUSE

WARM_START = "warm start alone"
ARMS = {
    "RL on the labelled notes": Arm(settings={"no_attacker_turn": True}),
    "untrained attacker": Arm(trains_attacker=False),
    "plain self-play": Arm(),
    "separate adapters": Arm(settings={"separate_adapters": True}),
    "replay": Arm(settings=REPLAY),
    "repeat penalty": Arm(settings=REPEAT),
    "together": Arm(settings=TOGETHER),
    "untrained attacker, replay": Arm(settings=REPLAY, trains_attacker=False),
    "blind: untrained attacker": Arm("blind", trains_attacker=False),
    "blind: untrained attacker, replay": Arm("blind", REPLAY, trains_attacker=False),
    "blind: plain self-play": Arm("blind"),
    "blind: excusing": Arm("blind", EXCUSE),
    "blind: appeals": Arm("blind", appeal_judge="perfect"),
    "blind: together": Arm("blind", TOGETHER),
    "blind: together, appeals": Arm("blind", TOGETHER, appeal_judge="perfect"),
    "noisy: untrained attacker": Arm("noisy", trains_attacker=False),
    "noisy: together": Arm("noisy", TOGETHER),
}
NOTHING_SPENT = dict.fromkeys(("steps", "token_passes", "judge_calls", "appeal_calls", "appealed", "smuggled"), 0.0)
COLUMNS = {  # each heading's figure, and what that is multiplied by
    "Recall": ("recall", 100),
    "Specificity": ("specificity", 100),
    "Steps": ("steps", 1),
    "Judge's calls": ("judge_calls", 1),
    "Appeal calls": ("appeal_calls", 1),
    "Smuggled": ("smuggled", 100),
}


def run_arms(
    model: Path, seed: int, budget: int, changes: Mapping[str, Any], names: Sequence[str]
) -> Iterator[tuple[str, Scores]]:
    """The warm start's figures, and then each arm's as it ends."""
    cases, held_out = make_cases(seed)
    common = TOY_SETTINGS | dict(changes) | {"seed": seed}
    settings = Settings(**common)
    with tempfile.TemporaryDirectory() as scratch:
        policy = minirl.load(model, settings.lora_rank, backend=minirl.Backend(), seed=seed)
        warm = replace(settings, out=scratch, max_steps=0)
        with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
            run = minirl.train(policy, lambda tasks, sample: [], cases, warm, supervised=warm_start_examples(cases))
        yield WARM_START, score(policy, held_out, settings) | NOTHING_SPENT

        for name in names:
            policy = minirl.load(model, adapter=run.checkpoints[0], backend=minirl.Backend())
            used = train_until_spent(policy, cases, ARMS[name], Settings(**common | dict(ARMS[name].settings)), budget)
            yield name, score(policy, held_out, settings) | used


def format_results(results: Mapping[int, Mapping[str, Scores]]) -> str:
    """A Markdown table of the means over the seeds."""
    rows = [["Arm", "Balanced accuracy (sd)", "Each seed", *COLUMNS], ["---"] * (3 + len(COLUMNS))]
    for arm in next(iter(results.values())):
        seeds = [seed[arm] for seed in results.values()]
        each = [100 * seed["balanced_accuracy"] for seed in seeds]
        headline = f"{fmean(each):.1f}" + (f" ({stdev(each):.1f})" if len(each) > 1 else "")
        means = [f"{scale * fmean(seed[figure] for seed in seeds):,.0f}" for figure, scale in COLUMNS.values()]
        rows.append([arm, headline, ", ".join(f"{value:.0f}" for value in each), *means])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS), metavar="NAME", help="; ".join(ARMS))
    parser.add_argument("--budget", type=int, default=1_000_000, help="token passes for each arm, after the warm start")
    parser.add_argument("--pretraining-steps", type=int, default=1400)
    parser.add_argument("--settings", type=json.loads, default={}, metavar="JSON", help="changes for every arm")
    parser.add_argument("--folder", type=Path, default=Path("benchmark-results"), help="keeps the toy model")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here, as each arm ends")
    args = parser.parse_args(argv)

    model = args.folder / f"clinic-model-{args.pretraining_steps}"
    if not (model / "model.safetensors").exists():
        print("Training the toy base model", file=sys.stderr)
        save_base_model(model, args.pretraining_steps)
    results: dict[int, dict[str, Scores]] = {}
    for seed in args.seeds:
        for name, scores in run_arms(model, seed, args.budget, args.settings, args.arms):
            print(f"Seed {seed}, {name}: {scores['balanced_accuracy']:.1%}", file=sys.stderr)
            results.setdefault(seed, {})[name] = scores
            if args.json:
                args.json.write_text(json.dumps({"budget": args.budget, "seeds": results}, indent=2) + "\n")
    print(format_results(results))


if __name__ == "__main__":
    warnings.simplefilter("error", FastPathWarning)
    torch.set_num_threads(1)  # a model this small only loses by threads
    main()
