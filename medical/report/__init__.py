"""Runs as HTML pages that need no other file and no network."""

from medical.report.comparison import write_comparison
from medical.report.matrix import write_cross_play
from medical.report.page import write_report

__all__ = ["write_comparison", "write_cross_play", "write_report"]
