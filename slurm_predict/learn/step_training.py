"""Training, publishing and restoring the site's step model."""

import time
from collections.abc import Callable
from pathlib import Path

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.errors import InputError, SpredictError
from slurm_predict.records.frozen import frozen
from slurm_predict.site.places import Places
from slurm_predict.stepmodel import model_files
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.measurement_files import load_layer_curves, load_measurements


@frozen
class StepTraining:
    path: Path | None  # None if no measurement could be read
    rows: int = 0
    workloads: int = 0
    gpus: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # files that could not be read, each with the cause


def train_steps(
    places: Places, catalog: Catalog, show: Callable[[float, float | None], None] = lambda done, total: None
) -> StepTraining:
    """Fits all the site's measurements, and publishes the model once it has passed its self-check."""
    name = model_files.new_model_name(places, time.time_ns())
    damage: list[InputError] = []
    rows, curves = load_measurements(places, damage.append), load_layer_curves(places, damage.append)
    left_out = tuple(map(str, damage))
    if not rows:
        return StepTraining(None, left_out=left_out)
    from slurm_predict.stepmodel.fit.document import fit_step_model

    document = fit_step_model(rows, catalog, curves, show=show)
    gpus = StepModel(document, catalog).gpus()
    workloads = {catalog.workload_key(row.point.workload) for row in rows}
    path = model_files.publish_step_model(places, name, document)
    return StepTraining(path, len(rows), len(workloads), gpus, left_out)


def restore_steps(places: Places, catalog: Catalog) -> StepModel | None:
    """Goes back to the latest earlier model that is sound. If there is none, nothing changes."""
    files = model_files.step_model_files(places)
    for at in reversed(range(len(files) - 1)):
        try:
            model = StepModel(dict(model_files.StoredModel(files[at])), catalog)
        except (SpredictError, OSError):
            continue
        for path in files[at + 1 :]:
            model_files.withdraw_step_model(path)
        return model
    return None
