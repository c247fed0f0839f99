"""A report as one HTML file that loads nothing else and runs no script.

Its charts are inline SVG. No other module imports matplotlib.
"""

import io
import math
import re
import warnings
from collections.abc import Callable, Mapping
from datetime import datetime
from itertools import cycle, pairwise
from pathlib import Path

import jinja2
from matplotlib import dates, style, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from slurm_predict import __version__
from slurm_predict.report.page import BarChart, Page, Plot, PlotSeries, Scale
from slurm_predict.site.atomic_files import write_whole
from slurm_predict.textfiles import printable

# These colours stay distinct under the common kinds of colour blindness, on light and dark pages.
PALETTE = ("#2a7fd4", "#e8803a", "#1fa187", "#c95fa8", "#8a72d6", "#b89a1e", "#5fb8e6", "#a5654e")
GREY, SHADE = "#8a93a0", "#d9534f"
_WIDTH_IN, _HEIGHT_IN = 5.6, 2.9
_MOST_LABEL_CHARS = 26
_METADATA = ("Creator", "Date", "Format", "Type")
_STYLE = Path(__file__).with_name("charts.mplstyle")


def render(page: Page, show: Callable[[float, float | None], None] = lambda done, total: None) -> str:
    charts = [chart for section in page.sections for chart in section.charts]
    colours = _colours([chart for chart in charts if isinstance(chart, Plot)])
    drawn = []
    for number, chart in enumerate(charts):
        own = _own_colours(chart, colours)
        drawn.append((_svg(chart, own, f"chart{number}"), own))
        show(len(drawn), len(charts))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("slurm_predict.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html.j2")
    constants = {"version": __version__, "grey": GREY, "shade": SHADE}
    return printable(template.render(constants, page=page, next_chart=iter(drawn).__next__))


def _colours(plots: list[Plot]) -> dict[str, str]:
    """A label keeps its colour over the whole page."""
    labels = dict.fromkeys(s.label for plot in plots for s in plot.series if s.style != "dashed")
    return dict(zip(labels, cycle(PALETTE)))


def _own_colours(chart: Plot | BarChart, colours: dict[str, str]) -> dict[str, str]:
    own = {s.label: colours.get(s.label, GREY) for s in chart.series} if isinstance(chart, Plot) else {}
    coloured = [label for label in own if own[label] != GREY]
    if len({own[label] for label in coloured}) < len(coloured):  # the page has more labels than colours
        own |= dict(zip(coloured, cycle(PALETTE)))
    return own


def save(path: Path, html: str, *, private: bool) -> None:
    if path.exists() and not path.is_file():  # a device or a pipe must not be renamed over
        path.write_bytes(html.encode())
    else:
        write_whole(path.resolve(), html.encode(), private=private)


def _svg(chart: Plot | BarChart, colours: Mapping[str, str], name: str) -> str:
    """Draw the chart. `name` keeps the ids in its SVG apart from those of the page's other charts."""
    with style.context([_STYLE, {"svg.hashsalt": name}], after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the font
        height_in = _HEIGHT_IN if isinstance(chart, Plot) else 0.75 + 0.33 * len(chart.bars)
        figure = Figure((_WIDTH_IN, height_in), layout="constrained")
        if isinstance(chart, Plot):
            _plot(figure.add_subplot(), chart, colours)
        else:
            _bars(figure.add_subplot(), chart)
        text = io.StringIO()
        figure.savefig(text, format="svg", transparent=True, metadata=dict.fromkeys(_METADATA))
    drawing = text.getvalue().partition("<svg")[2].partition(">")[2]
    # Groups' ids would repeat from chart to chart, and an inline style would apply to the whole page.
    drawing = re.sub(r'<g id="[^"]*"', "<g", drawing)
    drawing = re.sub(r"<style.*?</style>", "", drawing)
    return f'<svg viewBox="0 0 {_WIDTH_IN * 72:g} {height_in * 72:g}">{drawing}'


def _plot(axes: Axes, plot: Plot, colours: Mapping[str, str]) -> None:
    many = sum(len(series.x) for series in plot.series if series.style == "points") > 60
    for series in plot.series:
        _series(axes, series, plot.x_scale, colours[series.label], many)
    for start, end in plot.shaded:
        axes.axvspan(start, end, color=SHADE, alpha=0.16, linewidth=0)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    axes.grid(axis="y")
    if plot.x_end:
        axes.set_xlim(0, plot.x_end)
    if plot.x_scale == "log":
        axes.set_xscale("log")
    if plot.y_scale == "log":
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, plot.y_top or axes.get_ylim()[1] * 1.06)
    _ticks(axes.xaxis, plot.x_scale)
    _ticks(axes.yaxis, plot.y_scale)
    measured = sorted({x for series in plot.series if series.style == "points" for x in series.x})
    # Put the ticks on the measured values, if they are far enough apart for their labels.
    gaps = [after / before for before, after in pairwise(measured) if before > 0]
    if plot.x_scale == "log" and gaps and min(gaps) > (measured[-1] / measured[0]) ** (1 / 12):
        axes.set_xticks(measured)


def _series(axes: Axes, series: PlotSeries, x_scale: Scale, colour: str, many: bool) -> None:
    x = [_day(value) for value in series.x] if x_scale == "date" else series.x
    y = [math.nan if value is None else value for value in series.y]
    if series.low:
        axes.fill_between(x, series.low, series.high, color=colour, alpha=0.13, linewidth=0)
    if series.style == "area":
        axes.fill_between(x, y, color=colour, alpha=0.13, linewidth=0)
    if series.style == "points" or len(x) == 1:
        size, alpha = (3.8, 0.65) if many else (5.5, 1)
        axes.plot(x, y, "o", color=colour, ms=size, alpha=alpha, mew=0, zorder=3)
    else:
        axes.plot(x, y, color=colour, linestyle="--" if series.style == "dashed" else "-")


def _day(unix_time: float) -> float:
    return float(dates.date2num(datetime.fromtimestamp(unix_time)))  # type: ignore[no-untyped-call]


def _ticks(axis: Axis, scale: Scale) -> None:
    if scale == "date":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        return
    low, high = axis.get_view_interval()
    if scale == "log" and high / low > 6:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high / low < 500 else (1,)))
    else:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}")


def _bars(axes: Axes, chart: BarChart) -> None:
    ends = [max(bar.value, bar.high or 0) for bar in chart.bars]
    widest = max(*ends, chart.mark or 0) or 1
    for row, (bar, end) in enumerate(zip(chart.bars, ends, strict=True)):
        axes.barh(row, bar.value, height=0.58, color=PALETTE[0], alpha=0.85)
        if bar.low is not None and bar.high is not None:
            axes.plot([bar.low, bar.high], [row, row], "|-", color=PALETTE[1], markersize=8)
        axes.text(end + widest * 0.02, row, printable(bar.text), va="center")
    if chart.mark is not None:
        axes.axvline(chart.mark, color=GREY, linestyle="--", linewidth=1.2)
    labels = [printable(bar.label).replace("\n", " ") for bar in chart.bars]
    cut = [f"{text[: _MOST_LABEL_CHARS - 1]}…" if len(text) > _MOST_LABEL_CHARS else text for text in labels]
    axes.set_yticks(range(len(cut)), cut)
    axes.set(xlabel=chart.x_label, xlim=(0, widest * 1.3), ylim=(len(cut) - 0.4, -0.6))
    _ticks(axes.xaxis, "linear")
