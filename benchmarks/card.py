"""Check and measure a card in one go, on random weights, with no download: `make card`."""

import argparse
import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from benchmarks import report, stages, workloads
from benchmarks.command import exit_with, parse
from benchmarks.contest import Bench
from benchmarks.isolation import Failure, run_isolated
from benchmarks.machine import Machine, measure_machine
from benchmarks.stages import Outcome
from minirl.backend import gpu_is_usable, why_no_gpu

STAGE_SECONDS = 300
UNMEASURED = Machine("An unmeasured machine", False, {}, {}, math.inf, math.inf)  # it gives no floor

Stage = Callable[[Bench], Outcome]


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is 1 if a stage failed. A missed target does not change it."""
    args = _arguments(argv)
    chosen = workloads.TINY if args.tiny else workloads.CARD
    chosen = replace(chosen, game=replace(chosen.game, caps=()))
    bench = Bench(chosen, UNMEASURED, args.folder, peers=(), time_limit=args.time_limit or STAGE_SECONDS)
    return run_stages(
        {
            "Machine": partial(_measure_machine, quick=args.tiny),
            "Random weights": stages.weights,
            "GPU tests": stages.gpu_tests,
            "`train` command": partial(stages.train_command, data=args.data),
            "Reference step": stages.reference_step,
            "Fused log-prob": stages.fused_logprob,
            "Self-play step": stages.self_play_step,
            "Time by kernel": stages.time_by_kernel,
        },
        bench,
        args.json,
    )


def run_stages(to_run: Mapping[str, Stage], bench: Bench, path: Path) -> int:
    outcomes = dict.fromkeys(to_run, Outcome("not run", ""))
    _write(path, outcomes, bench)
    for name, stage in to_run.items():
        print(f"\n== {name}", flush=True)
        start = time.perf_counter()
        try:
            outcome = stage(bench)
        except (Exception, SystemExit) as error:  # the next stage may well work
            outcome = Outcome("failed", f"{type(error).__name__}: {error}")
        outcomes[name] = replace(outcome, seconds=time.perf_counter() - start)
        if "machine" in outcome.figures:
            bench = replace(bench, machine=Machine(**outcome.figures["machine"]))
        _write(path, outcomes, bench)
        print(*filter(None, (outcome.tables, f"{outcome.status}: {outcome.summary}")), sep="\n\n", flush=True)
    print(f"\nWrote {path}. The logs are in {bench.folder / 'logs'}.\n\n{_markdown(outcomes, bench)}")
    return int(any(outcome.status not in ("passed", "skipped") for outcome in outcomes.values()))


def _measure_machine(bench: Bench, quick: bool) -> Outcome:
    machine = run_isolated(partial(measure_machine, quick), bench.log("machine"), bench.time_limit)
    if isinstance(machine, Failure):
        return Outcome(machine.status, machine.reason)
    return Outcome("passed", report.format_machine(replace(bench, machine=machine)), {"machine": asdict(machine)})


def _write(path: Path, outcomes: Mapping[str, Outcome], bench: Bench) -> None:
    written = {"card": bench.machine.card, "workload": bench.workloads.name}
    results = {name: asdict(outcome) for name, outcome in outcomes.items()}
    path.write_text(json.dumps({**written, "stages": results}, indent=2) + "\n")


def _markdown(outcomes: Mapping[str, Outcome], bench: Bench) -> str:
    table = [[bench.machine.card, "Result", "Figures", "Stage's seconds"]]
    table += [[name, outcome.status, outcome.summary, f"{outcome.seconds:.0f}"] for name, outcome in outcomes.items()]
    return report.markdown(table)


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.card", description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FILE", help="notes for the train command (default: synthetic)")
    args = parse(parser, argv, "card.json", f"of each process (default: {STAGE_SECONDS})")
    if args.data and not args.data.exists():
        parser.error(f"--data {args.data} does not exist.")
    if not args.tiny and not gpu_is_usable():
        parser.error(f"There is no usable GPU. {why_no_gpu()} --tiny runs on a CPU.")
    args.data = args.data and args.data.resolve()
    return args


if __name__ == "__main__":
    exit_with(main)
