"""One task's charts: measured points on the fitted curves, and the time-energy frontier."""

import math
from collections.abc import Sequence

from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.report import sweep_slices
from slurm_predict.report.page import PageTable, Plot, PlotSeries, Scale, Section
from slurm_predict.report.sweep_slices import SAMPLES, SETTINGS, hardware, steps, time_s
from slurm_predict.resources import shipped_table
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.fit.samples import grouped
from slurm_predict.stepmodel.measurement import Measurement, Point, StepEstimate
from slurm_predict.units import significant

_AXES: dict[str, str] = shipped_table("axes.toml")["charted"]
_CURVE_POINTS, _MOST_ROWS = 28, 8
_TIME, _ENERGY = f"seconds per {SAMPLES:,} samples", f"joules per {SAMPLES:,} samples"


class Curves:
    def __init__(self, rows: Sequence[Measurement], model: StepModel | None) -> None:
        self._rows, self._model, self._varying = rows, model, sweep_slices.varying(rows)
        # GPU and CPU energy cannot be compared, so the CPUs' is shown only if no row has the GPUs'.
        self._of_gpus = any(row.power_w for row in rows)
        self._scope = "GPU" if self._of_gpus else "CPU"

    def section(self, title: str) -> Section:
        charts = [plot for name in _AXES for plot in self._against(name)]
        metered = [row for row in self._rows if self._energy_j(row)]
        if len(metered) < 2:
            notes = () if metered else ("Energy was not measured.",)
            return Section(title, notes, tuple(charts), (self._fastest(),))
        # A point is on the frontier if it takes less energy than every faster one.
        frontier, least_j = [], math.inf
        for row in sorted(metered, key=self._cost):
            _, energy_j = self._cost(row)
            if energy_j < least_j:
                frontier.append(row)
                least_j = energy_j
        by_hardware = sorted(grouped(metered, lambda row: hardware(row.point)).items())
        series = [PlotSeries.of(label, map(self._cost, rows), "points") for label, rows in by_hardware]
        series.append(PlotSeries.of("frontier", map(self._cost, frontier), "dashed"))
        plot_title = f"Time and {self._scope} energy of every point"
        charts.append(Plot(plot_title, _TIME, _ENERGY, tuple(series), "log", "log"))
        evenly_spaced = {round(n * (len(frontier) - 1) / (_MOST_ROWS - 1)) for n in range(_MOST_ROWS)}
        shown = [frontier[at] for at in sorted(evenly_spaced)]
        table = self._table(f"The frontier, fastest first, per {SAMPLES:,} samples", shown)
        return Section(title, (), tuple(charts), (table,))

    def _fastest(self) -> PageTable:
        by_hardware = grouped(self._rows, lambda row: hardware(row.point))
        each = max(_MOST_ROWS // len(by_hardware), 1)
        best = [row for rows in by_hardware.values() for row in sorted(rows, key=time_s)[:each]]
        best.sort(key=time_s)
        return self._table(f"Each node type's fastest points, per {SAMPLES:,} samples", best)

    def _table(self, title: str, rows: Sequence[Measurement]) -> PageTable:
        def cells(row: Measurement) -> tuple[str | None, ...]:
            numbers = (time_s(row), self._energy_j(row))
            about = (hardware(row.point), sweep_slices.described(row.point, self._varying) or None)
            return (*about, *(significant(number) if number else None for number in numbers))

        header = ("Node type", "Settings", "Seconds", "Joules")
        return PageTable.of(title, header, map(cells, rows))

    def _energy_j(self, row: Measurement) -> float | None:
        watts = row.power_w if self._of_gpus else row.cpu_power_w
        return watts and watts * time_s(row)

    def _cost(self, row: Measurement) -> tuple[float, float]:
        return time_s(row), self._energy_j(row) or 0

    def _against(self, name: str) -> list[Plot]:
        """Plot time and energy against one setting."""
        times: list[PlotSeries] = []
        energies: list[PlotSeries] = []
        for label, rows in self._longest_slices(name).items():
            detail = sweep_slices.described(rows[0].point, self._varying, but=name)
            x = tuple(getattr(row.point, name) for row in rows)
            fitted = self._fitted(rows, name)
            times += _curve(label, name, [(point, step.step_time_s) for point, step in fitted])
            times.append(PlotSeries(label, x, tuple(map(time_s, rows)), "points", detail=detail))
            if any(joules := tuple(map(self._energy_j, rows))):
                fitted_j = [(point, self._step_energy_j(step)) for point, step in fitted]
                energies += _curve(label, name, fitted_j)
                energies.append(PlotSeries(label, x, joules, "points", detail=detail))
        setting = SETTINGS[name][0]
        if not setting.startswith(("GPU", "CPU")):
            setting = setting.lower()
        x_scale: Scale = "linear" if name == "power_limit_w" else "log"
        plots = []
        for what, y_label, series in (("Time", _TIME, times), (f"{self._scope} energy", _ENERGY, energies)):
            if series:
                title = f"{what} against {setting}"
                plots.append(Plot(title, _AXES[name], y_label, tuple(series), x_scale, _y_scale(series)))
        return plots

    def _longest_slices(self, name: str) -> dict[str, list[Measurement]]:
        """Each node type's longest slice. Ties go to settings that more types share, then to the fastest."""
        slices = sweep_slices.along(self._rows, name)

        def fixed(rows: list[Measurement]) -> tuple[object, ...]:
            return tuple(sweep_slices.settings(rows[0].point, but=name).items())

        sharing = grouped(slices, fixed)

        def rank(rows: list[Measurement]) -> tuple[int, int, float]:
            values = {getattr(row.point, name) for row in rows}
            return len(values), len(sharing[fixed(rows)]), -min(map(time_s, rows))

        by_hardware = grouped(slices, lambda rows: hardware(rows[0].point))
        return {label: max(found, key=rank) for label, found in sorted(by_hardware.items())}

    def _fitted(self, rows: Sequence[Measurement], name: str) -> list[tuple[Point, StepEstimate]]:
        points = {getattr(row.point, name): row.point for row in rows}
        low, high = min(points), max(points)
        if name != "gpus":  # a count in between may need another number of nodes
            between = (round(low * (high / low) ** (n / _CURVE_POINTS)) for n in range(1, _CURVE_POINTS))
            points = {value: replace(rows[0].point, **{name: value}) for value in between} | points
        model = self._model
        ordered = (point for _, point in sorted(points.items()))
        return [(point, step) for point in ordered if model and (step := model.estimate(point))]

    def _step_energy_j(self, step: StepEstimate) -> Interval | None:
        watts = step.power_w if self._of_gpus else step.cpu_power_w
        return step.step_time_s * watts if watts else None


def _curve(label: str, name: str, per_step: Sequence[tuple[Point, Interval | None]]) -> list[PlotSeries]:
    known = [(getattr(point, name), value * steps(point)) for point, value in per_step if value]
    if len(known) < 2:
        return []
    x, y, low, high = zip(*((x, y.value, y.low, y.high) for x, y in known), strict=True)
    return [PlotSeries(label, x, y, "line", low, high)]


def _y_scale(series: Sequence[PlotSeries]) -> Scale:
    values = [y for one in series for y in one.y if y]
    return "log" if max(values) > 8 * min(values) else "linear"
