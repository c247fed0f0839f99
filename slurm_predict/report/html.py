"""A report as one HTML file that loads nothing else and runs no script."""

from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import jinja2

from slurm_predict import __version__
from slurm_predict.report.charts import GREY, PALETTE, SHADE, svg
from slurm_predict.report.page import BarChart, Page, Plot
from slurm_predict.site.atomic_files import write_whole
from slurm_predict.textfiles import printable


class Key(NamedTuple):
    colour: str
    label: str
    detail: str = ""
    shape: str = "box"


def render(page: Page, show: Callable[[float, float | None], None] = lambda done, total: None) -> str:
    charts = [chart for section in page.sections for chart in section.charts]
    colours = _colours([chart for chart in charts if isinstance(chart, Plot)])
    drawn = []
    for number, chart in enumerate(charts):
        own = _own_colours(chart, colours)
        drawn.append((svg(chart, own, f"chart{number}"), _legend(chart, own)))
        show(len(drawn), len(charts))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("slurm_predict.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html.j2")
    html = template.render(page=page, next_chart=iter(drawn).__next__, version=__version__)
    return printable(html)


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


def _legend(chart: Plot | BarChart, colours: dict[str, str]) -> list[Key]:
    if isinstance(chart, BarChart):
        return [Key(GREY, chart.mark_label, shape="dash")] if chart.mark_label else []
    details = {series.label: series.detail for series in chart.series if series.detail}
    keys = [
        Key(colour, label, details.get(label, ""), "dash" if colour == GREY else "box")
        for label, colour in colours.items()
    ]
    if chart.shaded:
        keys.append(Key(f"{SHADE}55", chart.shaded_label))
    return keys


def save(path: Path, html: str, *, private: bool) -> None:
    if path.exists() and not path.is_file():  # a device or a pipe must not be renamed over
        path.write_bytes(html.encode())
    else:
        write_whole(path.resolve(), html.encode(), private=private)
