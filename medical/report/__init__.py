"""A run as one HTML page that needs no other file and no network."""

from medical.report.page import write_report

__all__ = ["write_report"]
