"""From a template to a page on disk."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from medical.report.games import word_diff
from medical.report.svg import can_draw, draw
from minirl import replacing


def fill(template: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("medical.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(word_diff=word_diff, draw=draw, can_draw=can_draw())
    return templates.get_template(f"{template}.html.jinja").render(values)


def write_page(path: Path, page: str) -> Path:
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    return path
