"""Every speed benchmark, and the whole table of targets."""

from benchmarks.command import run_script

run_script()
