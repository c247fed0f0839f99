"""The report on a sweep, or on all of a site's measurements."""

from collections.abc import Sequence
from datetime import datetime

from slurm_predict.errors import InputError, SpredictError, nearest
from slurm_predict.predict.question import Site
from slurm_predict.report.page import Figure, Page, PageTable, Section
from slurm_predict.report.sweep_curves import Curves
from slurm_predict.report.sweep_slices import effects, hardware, task
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.fit.samples import grouped
from slurm_predict.stepmodel.measurement import Measurement
from slurm_predict.stepmodel.measurement_files import load_measurements
from slurm_predict.sweep.folder import sweep_folders
from slurm_predict.sweep.point_states import results
from slurm_predict.sweep.points import Result
from slurm_predict.sweep.rows import measurement

MOST_TASKS = 12
_MOST_UNMEASURED = 40


def sweep_page(site: Site, name: str | None, workloads: Sequence[str] = ()) -> Page:
    damage: list[InputError] = []
    ended = _results(site, name, damage) if name else []
    measured = [row for result in ended if result.ending == "measured" and (row := measurement(result))]
    rows = measured if name else load_measurements(site.places, damage.append)
    if not rows and not ended:
        if name:
            raise SpredictError(f"sweep {name} has no results yet; see `spredict sweep status`")
        remedy = "`spredict sweep collect` and `spredict import` add them"
        raise SpredictError(f"the site has no measurements; {remedy}")
    rows = _only(rows, workloads, site)
    model, about_model = _model(site)
    by_task = grouped(rows, lambda row: task(row.point))
    tasks = sorted(by_task.items(), key=lambda item: (-len(item[1]), item[0]))
    sections = [Curves(found, model).section(", ".join(title)) for title, found in tasks[:MOST_TASKS]]
    sections.append(effects(rows))
    notes = [str(error) for error in damage]
    if len(tasks) > MOST_TASKS:
        left_out = len(tasks) - MOST_TASKS
        notes.append(f"{left_out} workloads with fewer points have no charts; name one with --workload.")
    tables = _unmeasured(ended)
    if notes or tables:
        sections.append(Section("Left out", tuple(notes), tables=tables))
    metered = [row for row in rows if row.power_w or row.cpu_power_w]
    about_energy = f"{len(metered):,} with energy" if metered else "energy not measured"
    figures = (
        Figure("Measured points", f"{len(rows):,}", about_energy),
        _names("Workloads", [row.point.workload for row in rows]),
        _names("Node types", [hardware(row.point) for row in rows]),
        about_model,
    )
    subtitle = "Dots are measurements."
    if model:
        subtitle += " Lines are the site's model, in its 90% interval."
    return Page(f"Sweep {name}" if name else "The site's measurements", subtitle, figures, tuple(sections))


def _results(site: Site, name: str, damage: list[InputError]) -> list[Result]:
    folders = {folder.name: folder for folder in sweep_folders(site.places)}
    if name not in folders:
        hint = nearest(name, folders) if folders else "none has run"
        raise SpredictError(f"no sweep is named {name!r}; {hint}")
    return list(results(folders[name], damage.append))


def _only(rows: list[Measurement], workloads: Sequence[str], site: Site) -> list[Measurement]:
    """The rows of the named workloads, in any of their spellings, or all the rows if none is named."""
    by_name = grouped(rows, lambda row: row.point.workload)
    by_key = grouped(by_name, site.catalog.workload_key)
    keys = {site.catalog.workload_key(name): name for name in workloads}
    for key, name in keys.items():
        if key not in by_key:
            raise SpredictError(f"{name!r} was not measured; {nearest(name, by_name)}")
    return [row for key in keys or by_key for name in by_key[key] for row in by_name[name]]


def _model(site: Site) -> tuple[StepModel | None, Figure]:
    try:
        model = site.step_model
    except SpredictError as error:
        return None, Figure("Model", "unusable", str(error), "bad")
    if model is None:
        return None, Figure("Model", "none yet", "`spredict train` adds the fitted curves")
    day = f"{datetime.fromtimestamp(model.trained_at):%Y-%m-%d}"
    return model, Figure("Model", day, "the day of its training")


def _names(label: str, names: Sequence[str]) -> Figure:
    distinct = sorted(set(names))
    shown = [*distinct[:5], "…"] if len(distinct) > 5 else distinct
    return Figure(label, f"{len(distinct):,}", ", ".join(shown))


def _unmeasured(ended: Sequence[Result]) -> tuple[PageTable, ...]:
    """A table of the points that no attempt measured, each with how its last attempt ended."""
    done = {result.trial.key for result in ended if result.ending == "measured"}
    last = list({result.trial.key: result for result in ended if result.trial.key not in done}.values())
    rows = []
    for result in last[:_MOST_UNMEASURED]:
        trial, ending = result.trial, result.ending.replace("_", " ")
        settings = (trial.workload, trial.node_type, str(trial.batch_per_gpu), trial.precision)
        rows.append((*settings, ending, result.reason))
    header = ("Workload", "Node type", "Batch", "Precision", "Ending", "Reason")
    title = f"Points without a measurement: {len(last)}"
    if len(last) > len(rows):
        title += f", of which {len(rows)} are shown"
    return (PageTable(title, header, tuple(rows)),) if rows else ()
