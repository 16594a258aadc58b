"""The command line that all the speed benchmarks share."""

import argparse
import json
import signal
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

from benchmarks import report, workloads
from benchmarks.contest import SETUP_SECONDS, Bench, Section
from benchmarks.isolation import ROOT, Failure, run_isolated
from benchmarks.machine import measure_machine

MODULES = ("step", "sampler", "logprob", "game")

Contest = Callable[[Bench], Iterable[Section]]


def main(names: Sequence[str] = MODULES, argv: Sequence[str] | None = None) -> int:
    """Run the `CONTESTS` of the named modules. The exit status is 1 if the product itself gave no result somewhere."""
    modules = [import_module(f"benchmarks.{name}") for name in names]  # by name, since jobs are pickled by name
    contests: dict[str, Contest] = {name: run for module in modules for name, run in module.CONTESTS.items()}
    peers = list(dict.fromkeys(peer for module in modules for peer in module.PEERS))
    args = _arguments(list(contests), peers, argv)

    machine = run_isolated(partial(measure_machine, args.tiny), args.folder / "logs" / "machine.log", SETUP_SECONDS)
    if isinstance(machine, Failure):
        raise SystemExit(f"Could not measure the machine: {machine.reason}")
    chosen = workloads.TINY if args.tiny else workloads.GPU if machine.on_gpu else workloads.CPU
    sections: list[Section] = []

    def keep(latest: Section) -> None:
        """So that an interrupt does not lose what has been measured."""
        args.json.write_text(json.dumps(report.as_json([*sections, latest], bench), indent=2) + "\n")

    bench = Bench(chosen, machine, args.folder, args.peers, args.time_limit or chosen.time_limit, keep)
    print(report.format_machine(bench), end="\n\n", flush=True)
    for name in dict.fromkeys(args.only):
        for section in contests[name](bench):
            keep(section)
            sections.append(section)
            print(f"\n{report.format_section(section, machine)}\n", flush=True)
    print(f"{report.format_targets(sections, bench)}\n\nWrote {args.json}")
    return int(any(isinstance(result, Failure) for section in sections for result in section.product.values()))


def run_script(names: Sequence[str] = MODULES) -> None:
    exit_with(partial(main, names))


def exit_with(command: Callable[[], int]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running contender is ended too
    try:
        raise SystemExit(command())
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _arguments(contests: list[str], peers: list[str], argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time minirl beside its peers, on random weights of real shapes.")
    add = parser.add_argument
    add("--only", nargs="+", choices=contests, default=contests, help="run only these")
    add("--peers", nargs="*", choices=peers, default=peers, help="run only these peers; with no name, none")
    return parse(parser, argv, "results.json", "of a contender (default: 600, or 1800 on a GPU)")


def parse(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None, file: str, limit_help: str
) -> argparse.Namespace:
    """With the flags that `benchmarks.card` has too. `file` is the default name of the JSON."""
    add = parser.add_argument
    add("--json", type=Path, metavar="FILE", help=f"where the figures go (default: {file} in --folder)")
    add("--time-limit", type=float, metavar="SECONDS", help=limit_help)
    add("--folder", type=Path, default=ROOT / "benchmark-results", help="for the random weights and the logs")
    add("--tiny", action="store_true", help="a toy workload, to check that everything runs")
    args = parser.parse_args(argv)
    if args.time_limit is not None and not args.time_limit > 0:
        parser.error(f"--time-limit is {args.time_limit}, but must be above 0.")
    args.folder = args.folder.resolve()
    args.json = args.json or args.folder / file
    if args.json.is_dir():
        parser.error(f"--json {args.json} is a folder. Name a file.")
    try:
        (args.folder / "logs").mkdir(parents=True, exist_ok=True)
        args.json.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}. Choose another --folder or --json.")
    return args
