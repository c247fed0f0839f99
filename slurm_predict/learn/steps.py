"""Training, publishing and restoring the site's step model."""

import time
from collections.abc import Callable
from pathlib import Path

from slurm_predict.config.catalog import Catalog
from slurm_predict.errors import InputError, SpredictError
from slurm_predict.model.steps import StepModel
from slurm_predict.records.frozen import frozen
from slurm_predict.store import models
from slurm_predict.store.measurements import load_layer_curves, load_measurements
from slurm_predict.store.places import Places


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
    name = models.new_model_name(places, time.time_ns())
    damage: list[InputError] = []
    rows, curves = load_measurements(places, damage.append), load_layer_curves(places, damage.append)
    left_out = tuple(map(str, damage))
    if not rows:
        return StepTraining(None, left_out=left_out)
    from slurm_predict.model.fit import fit_step_model

    document = fit_step_model(rows, catalog, curves, show=show)
    gpus = StepModel(document, catalog).gpus()
    workloads = {catalog.workload_key(row.point.workload) for row in rows}
    return StepTraining(
        models.publish_step_model(places, name, document), len(rows), len(workloads), gpus, left_out
    )


def restore_steps(places: Places, catalog: Catalog) -> StepModel | None:
    """Goes back to the latest earlier model that is sound. If there is none, nothing changes."""
    files = models.step_model_files(places)
    for at in reversed(range(len(files) - 1)):
        try:
            model = StepModel(dict(models.StoredModel(files[at])), catalog)
        except (SpredictError, OSError):
            continue
        for path in files[at + 1 :]:
            models.withdraw_step_model(path)
        return model
    return None
