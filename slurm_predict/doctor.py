"""Finds what keeps spredict from working on this host, and gives a remedy for each fault."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from slurm_predict.errors import SlurmError, SpredictError
from slurm_predict.history.archive import history_folder
from slurm_predict.measure.gpus import job_gpus, nvml_problem
from slurm_predict.measure.rapl import rapl_problem
from slurm_predict.predict.question import Site
from slurm_predict.records.finding import Diagnosis
from slurm_predict.service.checkup import check_names, check_protection, check_service
from slurm_predict.site.installation import current_user
from slurm_predict.slurm import pyslurm_backend
from slurm_predict.slurm.accounting import ended_slices
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.stepmodel.measurement import NO_GPU
from slurm_predict.stepmodel.measurement_files import last_measured, load_measurements

_PATIENCE_S = 15
_STALE_DAYS = 180  # drivers and frameworks change about this often


def examine(now: float) -> Iterator[Diagnosis]:
    try:
        site = Site.open()
    except SpredictError as error:
        site = None
        meanwhile = "`spredict submit` changes no job, and a running service keeps its earlier settings"
        yield Diagnosis("settings", str(error), f"mend that line; until then {meanwhile}")
    config: dict[str, str] = {}
    remedy = "check `scontrol ping`; without Slurm, use --local"
    yield from _guarded("slurm", remedy, lambda: _slurm(config, site))
    if config:
        remedy = "check `sacct` and `sacctmgr` on this host; until then nothing is learnt from runs"
        yield from _guarded("accounting", remedy, lambda: _accounting(config, now))
    yield from _meters()
    if site is not None:
        yield from _permissions(site)
        remedy = "run `spredict train`, or `spredict train --restore`"
        yield from _guarded("model", remedy, lambda: _model(site, now))
        yield from _guarded("measurements", "check the folder's permissions", lambda: _measurements(site))
        yield from check_service(site, config, now)


def _guarded(subject: str, remedy: str, check: Callable[[], Iterator[Diagnosis]]) -> Iterator[Diagnosis]:
    """Run a check. If it raises, report the error as a finding with the given remedy."""
    try:
        yield from check()
    except (SpredictError, OSError) as error:
        yield Diagnosis(subject, str(error), remedy)


def _slurm(config: dict[str, str], site: Site | None) -> Iterator[Diagnosis]:
    """Check that Slurm answers, and put its settings into `config` for the checks that follow."""
    if not shutil.which("sbatch"):
        raise SlurmError("sbatch is not on PATH")
    client = SlurmClient(_PATIENCE_S)
    cluster = client.cluster()
    config.update(client.config())
    through = "its commands" if pyslurm_backend.problem() else "pyslurm"
    counts = f"{len(cluster.node_types)} node types in {len(cluster.partitions)} partitions"
    version = config.get("SLURM_VERSION")
    yield Diagnosis("slurm", f"{version} on cluster {cluster.name}, through {through}: {counts}")
    client.allowance(current_user(), cluster)
    if site:
        has_accounting = "slurmdbd" in config.get("AccountingStorageType", "")
        accounts = client.accounts() if has_accounting and site.settings.service.accounts else None
        yield from check_names(site.settings.service, [p.name for p in cluster.partitions], accounts)
        yield from check_protection(site.settings, cluster, config)


def _accounting(config: dict[str, str], now: float) -> Iterator[Diagnosis]:
    if "slurmdbd" not in config.get("AccountingStorageType", ""):
        yield Diagnosis("accounting", "it is off", "set up slurmdbd, or nothing is learnt from finished jobs")
        return
    ended_slices(now - 60, now, user=current_user(), timeout_s=_PATIENCE_S)
    yield Diagnosis("accounting", "sacct answers")
    if "job_comment" not in config.get("AccountingStoreFlags", ""):
        remedy = "add job_comment to AccountingStoreFlags in slurm.conf"
        yield Diagnosis(
            "accounting", "it does not keep the estimates in jobs' comments", remedy, serious=False
        )


def _meters() -> Iterator[Diagnosis]:
    if problem := nvml_problem(os.environ):
        remedy = "this matters only on GPU nodes; check one with `srun --gpus=1 spredict doctor`"
        yield Diagnosis("nvml", problem, remedy, serious=False)
    else:
        yield Diagnosis("nvml", ", ".join(gpu.name for gpu in job_gpus(os.environ)))
    if problem := rapl_problem(os.environ):
        remedy = "for CPU energy, let jobs read /sys/class/powercap/*/energy_uj on the nodes"
        yield Diagnosis("rapl", problem, remedy, serious=False)
    else:
        yield Diagnosis("rapl", "CPU energy is readable")


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))


def _permissions(site: Site) -> Iterator[Diagnosis]:
    places, faults = site.places, []
    for folder in filter(os.path.exists, {places.site, places.data, places.site_settings}):
        if not os.access(folder, os.R_OK):
            faults.append((f"you cannot read {folder}", f"ask its owner to run `chmod a+rX {folder}`"))
        if folder.stat().st_mode & stat.S_IWOTH:
            faults.append((f"anyone can write to {folder}, and so steer limits", f"run `chmod o-w {folder}`"))
    if places.data != places.site and not os.path.isdir(places.data):
        faults.append((f"data_dir {places.data} is not here", "create or mount it, on every host"))
    history = history_folder(places)
    with suppress(OSError):  # only root and its owner can look inside
        owner = places.data.stat().st_uid
        if owner != 0 and any(path.stat().st_uid == 0 for path in (history, *history.iterdir())):
            remedy = f"run `chown -R {owner} {history}`, and import only as that user"
            faults.append((f"root has written to {history}, so the service and `train` miss jobs", remedy))
    if not os.access(_nearest_existing(places.state), os.W_OK | os.X_OK):
        remedy = "set XDG_STATE_HOME to a shared folder of yours"
        faults.append((f"you cannot write to {places.state}", remedy))
    yield from (Diagnosis("permissions", *fault) for fault in faults)
    if not faults:
        may = "write" if os.access(_nearest_existing(places.data), os.W_OK) else "read"
        yield Diagnosis("permissions", f"you may {may} the site's data in {places.data}")


def _model(site: Site, now: float) -> Iterator[Diagnosis]:
    if (model := site.step_model) is None:
        remedy = "run `spredict sweep run quick`, `spredict sweep collect` and `spredict train`"
        yield Diagnosis(
            "model", "none is published, so only probes and runs set limits", remedy, serious=False
        )
        return
    measured = last_measured(site.places) or model.trained_at
    # A model is as old as its measurements, however recently it was trained on them.
    days = (now - min(measured, model.trained_at)) / 86400
    remedy = ""
    if (now - measured) / 86400 > _STALE_DAYS:
        remedy = 'sweep again, as "Measuring anew" in docs/admins.md says, and run `spredict train`'
    elif days > _STALE_DAYS:
        remedy = "run `spredict train`"
    devices = ", ".join("CPUs" if gpu == NO_GPU else gpu for gpu in model.gpus())
    text = f"its newest measurements are {days:.0f} days old; it is for {devices}"
    yield Diagnosis("model", text, remedy)


def _measurements(site: Site) -> Iterator[Diagnosis]:
    damage: list[Exception] = []
    if count := len(load_measurements(site.places, damage.append)):
        yield Diagnosis("measurements", f"{count:,} rows")
    for error in damage:
        yield Diagnosis("measurements", str(error), "remove that file, then import or collect its rows again")
