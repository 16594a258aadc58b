"""A chart as inline SVG. This is the only use of matplotlib, which is optional."""

import io
from importlib.util import find_spec
from typing import Any

from markupsafe import Markup

from medical.report.curves import Chart

INK, RULE = "#566170", "#e3e7ed"
MARKED_POINTS = 30  # a longer curve is a bare line
LEGEND: Any = {"ncols": 5, "frameon": False, "borderpad": 0, "handlelength": 1.2, "columnspacing": 1.2}
STYLE: Any = {
    "svg.fonttype": "none",  # text stays text, in the page's font
    "svg.hashsalt": "report",  # ids are otherwise random
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": RULE,
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": RULE,
    "text.color": INK,
    "xtick.color": INK,
    "ytick.color": INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


def can_draw() -> bool:
    return find_spec("matplotlib") is not None


def draw(chart: Chart, width: float = 3.5, height: float = 2.0) -> Markup:
    """The size is in inches. The markup is trusted, since a chart holds only numbers and our own labels."""
    from matplotlib import style, ticker
    from matplotlib.figure import Figure

    with style.context(["default", STYLE]):
        figure = Figure(figsize=(width, height), layout="constrained")
        axes = figure.subplots()
        for curve in chart.drawn:
            marker = "o" if len(curve.steps) <= MARKED_POINTS else None
            axes.plot(curve.steps, curve.values, color=curve.colour, label=curve.label, marker=marker, markersize=3)
            if curve.band:
                low, high = zip(*curve.band, strict=True)
                axes.fill_between(curve.steps, low, high, color=curve.colour, alpha=0.12, linewidth=0)
        if chart.chance is not None:
            axes.axhline(chart.chance, color=INK, linestyle=":", linewidth=1)
        if chart.shares:
            axes.set_ylim(-0.03, 1.03)
            axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        else:
            axes.update_datalim([(chart.drawn[0].steps[0], 0)])  # or noise would fill the chart and look like a trend
            axes.autoscale_view()
            # Each tick is a whole figure. By default a shared factor is set apart, just where the legend is.
            axes.yaxis.set_major_formatter("{x:z,g}")
        axes.xaxis.set_major_formatter("{x:z,.0f}")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        axes.set_xlabel("step", labelpad=1)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), **LEGEND)
        file = io.StringIO()
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = file.getvalue()
    return Markup(text[text.index("<svg") :])
