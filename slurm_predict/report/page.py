"""What a report says, apart from how it is drawn. This is also what `--json` prints."""

from collections.abc import Iterable, Sequence
from typing import Literal

from slurm_predict.records.frozen import frozen

Scale = Literal["linear", "log", "date"]  # a date is a Unix time
Style = Literal["line", "points", "area", "dashed"]
Tone = Literal["plain", "good", "bad"]


@frozen
class PlotSeries:
    """Series with one label share a colour. A value of None leaves a gap."""

    label: str
    x: tuple[float, ...]
    y: tuple[float | None, ...]
    style: Style = "line"
    low: tuple[float, ...] = ()  # `low` and `high` bound a shaded band
    high: tuple[float, ...] = ()
    detail: str = ""  # for the legend

    @classmethod
    def of(
        cls, label: str, points: Iterable[tuple[float, float | None]], style: Style = "line"
    ) -> "PlotSeries":
        pairs = list(points)
        return cls(label, tuple(x for x, _ in pairs), tuple(y for _, y in pairs), style)

    @classmethod
    def of_columns(cls, label: str, x: Iterable[float], y: Iterable[float], style: Style) -> "PlotSeries":
        return cls(label, tuple(x), tuple(y), style)


@frozen
class Plot:
    title: str
    x_label: str
    y_label: str
    series: tuple[PlotSeries, ...]
    x_scale: Scale = "linear"
    y_scale: Scale = "linear"
    x_end: float | None = None  # if given, the x axis runs from 0 to here
    y_top: float | None = None
    shaded: tuple[tuple[float, float], ...] = ()  # stretches of x
    shaded_label: str = ""


@frozen
class Bar:
    label: str
    value: float
    text: str
    low: float | None = None
    high: float | None = None


@frozen
class BarChart:
    title: str
    x_label: str
    bars: tuple[Bar, ...]
    mark: float | None = None  # a dashed line to compare the bars with
    mark_label: str = ""


@frozen
class PageTable:
    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[str | None, ...], ...]

    @classmethod
    def of(cls, title: str, header: Sequence[str], rows: Iterable[Sequence[str | None]]) -> "PageTable":
        """A table without the columns in which nothing is known."""
        rows = list(rows)
        kept = [at for at in range(len(header)) if any(row[at] for row in rows)]
        cells = tuple(tuple(row[at] for at in kept) for row in rows)
        return cls(title, tuple(header[at] for at in kept), cells)


@frozen
class Figure:
    """A headline number."""

    label: str
    value: str
    detail: str = ""
    tone: Tone = "plain"


@frozen
class Section:
    title: str
    notes: tuple[str, ...] = ()
    charts: tuple[Plot | BarChart, ...] = ()
    tables: tuple[PageTable, ...] = ()


@frozen
class Page:
    title: str
    subtitle: str
    figures: tuple[Figure, ...]
    sections: tuple[Section, ...]
