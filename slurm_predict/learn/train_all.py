"""All that `train` publishes. One part's lack of data, or failure, does not stop the others."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from slurm_predict.errors import SpredictError
from slurm_predict.history.published import restore_history_model
from slurm_predict.history.publishing import train_history
from slurm_predict.learn.factor import train_sweep_factor
from slurm_predict.learn.step_training import restore_steps, train_steps
from slurm_predict.predict.question import Site
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.stepmodel.model_files import step_model_files


@frozen
class TrainingReport:
    done: Mapping[str, str]  # a line for each part that had something to work on
    warnings: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()


def train_site(site: Site, now: float, show: Callable[[float, float | None], None]) -> TrainingReport:
    warnings: list[str] = []

    def steps() -> str | None:
        found = train_steps(site.places, site.catalog, show)
        warnings.extend(f"left out {damage}" for damage in found.left_out)
        if not found.path:
            if files := step_model_files(site.places):
                remedy = f"the step model stays in force until you remove {files[0].parent}"
                warnings.append(f"no measurement is left, but {remedy}")
            return None
        devices = ", ".join("CPUs" if gpu == "none" else gpu for gpu in found.gpus)
        workloads = f"{found.workloads} workloads" if found.workloads > 1 else "1 workload"
        return f"step model published, from {found.rows} measurements of {workloads} on {devices}"

    def history() -> str | None:
        found = train_history(site.places)
        if found is None:
            return None
        warnings.extend(f"left out {damage}" for damage in found.left_out)
        return found.summary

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
    def steps() -> str | None:
        model = restore_steps(site.places, site.catalog)
        if model is None:
            return None
        return time.strftime("restored the step model of %F %T", time.localtime(model.trained_at))

    def history() -> str | None:
        return "restored the previous history model" if restore_history_model(site.places) else None

    result = _each({"steps": steps, "history": history})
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
