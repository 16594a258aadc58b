"""`train.py` as real processes: stopped by a signal, and resumed under torchrun."""

import os
import signal
import socket
import subprocess
import sys
import time

from minirl import Run
from tests.medical.cli.world import read_lines
from tests.shared import ROOT

TRAIN = str(ROOT / "train.py")
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


def test_sigterm_saves_and_says_how_to_go_on_and_two_ranks_then_do(world, tmp_path):
    run = Run(tmp_path / "run")
    flags = [*map(str, world.quick), "--batch-size", "4", "--max-steps", "100000", "--out", str(run.folder)]
    with subprocess.Popen(
        [sys.executable, TRAIN, *flags], stderr=subprocess.PIPE, text=True, env=ONE_THREAD
    ) as process:
        while process.poll() is None and not run.metrics:
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        said = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and "Traceback" not in said
    assert f"python {TRAIN} --resume --out {run.folder}" in said
    done = len(run.metrics)
    assert max(run.checkpoints) == done

    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master-addr", "127.0.0.1", "--master-port", str(probe.getsockname()[1])]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    resume = [TRAIN, "--resume", "--out", str(run.folder), "--max-steps", str(done + 1)]
    result = subprocess.run([*torchrun, *resume], capture_output=True, text=True, env=ONE_THREAD, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Last checkpoint") == result.stdout.count("device:") == 1
    assert [line["step"] for line in run.metrics] == list(range(1, done + 2))
    episodes = read_lines(run.folder / "episodes" / f"step_{done + 1:06d}.jsonl")
    cases = {rank: {e["info"]["case"] for e in episodes if e["group"].startswith(f"{rank}/")} for rank in (0, 1)}
    assert len(cases[0]) == len(cases[1]) == 2 and not cases[0] & cases[1]
