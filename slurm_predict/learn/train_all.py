"""All that `train` publishes. One part's lack of data, or failure, does not stop the others.

Each part returns a line for the admin, or None if it had nothing to work on.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.errors import InputError, SpredictError
from slurm_predict.history.published import restore_history_model
from slurm_predict.learn.factor import train_sweep_factor
from slurm_predict.predict.question import Site
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.site.atomic_files import OnDamage
from slurm_predict.site.places import Places
from slurm_predict.slurm.sacct_dump import Show
from slurm_predict.stepmodel import model_files
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.measurement import NO_GPU
from slurm_predict.stepmodel.measurement_files import load_layer_curves, load_measurements


@frozen
class TrainingReport:
    done: Mapping[str, str]  # a line for each part that had something to work on
    warnings: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()


def train_site(site: Site, now: float, show: Show) -> TrainingReport:
    from slurm_predict.history.fitting import train_history

    warnings: list[str] = []

    def left_out(error: InputError) -> None:
        warnings.append(f"left out {error}")

    def steps() -> str | None:
        line = train_steps(site.places, site.catalog, show, left_out)
        if not line and (files := model_files.step_model_files(site.places)):
            remedy = f"the step model stays in force until you remove {files[0].parent}"
            warnings.append(f"no measurement is left, but {remedy}")
        return line

    history = partial(train_history, site.places, left_out)
    factor = partial(train_sweep_factor, site.places, site.settings, now)
    result = _each({"steps": steps, "history": history, "factor": factor})
    if not result.done and not result.failures:
        remedy = "`spredict sweep collect`, `import measurements` or `import sacct` brings data"
        if warnings:  # there were data, and they are damaged or gone
            result = replace(result, failures=(f"nothing to train on: {remedy}",))
        else:
            warnings.append(f"nothing to train on yet: {remedy}")
    return replace(result, warnings=tuple(warnings))


def restore_site(site: Site) -> TrainingReport:
    steps = partial(restore_steps, site.places, site.catalog)
    result = _each({"steps": steps, "history": partial(restore_history_model, site.places)})
    if not result.done and not result.failures:
        return replace(result, failures=("there is no earlier model to restore",))
    return result


def _each(parts: Mapping[str, Callable[[], str | None]]) -> TrainingReport:
    done, failures = {}, []
    for name, part in parts.items():
        try:
            if line := part():
                done[name] = line
        except SpredictError as error:
            failures.append(str(error))
    return TrainingReport(done, failures=tuple(failures))


def train_steps(
    places: Places, catalog: Catalog, show: Show = lambda done, total: None, on_damage: OnDamage = None
) -> str | None:
    """Fits all the site's measurements, and publishes the model once it has passed its self-check."""
    name = model_files.new_model_name(places, time.time_ns())
    rows, curves = load_measurements(places, on_damage), load_layer_curves(places, on_damage)
    if not rows:
        return None
    from slurm_predict.stepmodel.fit.document import fit_step_model

    document = fit_step_model(rows, catalog, curves, show=show)
    devices = ", ".join("CPUs" if gpu == NO_GPU else gpu for gpu in StepModel(document, catalog).gpus())
    model_files.publish_step_model(places, name, document)
    count = len({catalog.workload_key(row.point.workload) for row in rows})
    workloads = f"{count} workloads" if count > 1 else "1 workload"
    return f"step model published, from {len(rows)} measurements of {workloads} on {devices}"


def restore_steps(places: Places, catalog: Catalog) -> str | None:
    """Goes back to the latest earlier model that is sound. If there is none, nothing changes."""
    files = model_files.step_model_files(places)
    for at in reversed(range(len(files) - 1)):
        try:
            model = StepModel(dict(model_files.StoredModel(files[at])), catalog)
        except (SpredictError, OSError):
            continue
        for path in files[at + 1 :]:
            model_files.withdraw_step_model(path)
        return time.strftime("restored the step model of %F %T", time.localtime(model.trained_at))
    return None
