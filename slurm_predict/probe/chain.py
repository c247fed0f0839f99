"""`submit --probe`: the real job waits for its probe, which sets its limit.

The wait is an `afterany` dependency, so whatever becomes of the probe, the job runs.
"""

import time
from typing import NamedTuple

from slurm_predict.errors import SpredictError
from slurm_predict.limit.ceiling import UNLIMITED_S, ceiling
from slurm_predict.predict.answer import annotation, appended
from slurm_predict.predict.cluster_facts import cached_cluster, known_allowance
from slurm_predict.predict.question import Question
from slurm_predict.predict.vetting import Vetting
from slurm_predict.probe.starting import Wishes, queue
from slurm_predict.probe.work_folder import Work
from slurm_predict.records.cluster import Cluster
from slurm_predict.records.estimate import Policy
from slurm_predict.records.frozen import replace
from slurm_predict.runs.run_record import find_run, save_run
from slurm_predict.site.places import meterings_folder
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.units import slurm_duration
from slurm_predict.watch.slices import save_late_limit

_LINK_PATIENCE_S = 60  # the real job is submitted a moment after its probe


class QueuedProbe(NamedTuple):
    job_id: str
    options: tuple[str, ...]  # for the real job, after the user's own
    notes: tuple[str, ...]
    work: Work


def dependencies(own: str) -> tuple[str, str | None]:
    """What the probe waits for, and what the real job waits for besides the probe; None if it cannot."""
    if "?" in own:  # Slurm takes "any of these" or "all of these", but no mixture
        return "", None
    terms = [term for term in own.split(",") if term and term != "0"]
    # The probe may need the earlier jobs' output too. It is no array, and has a name of its own.
    awaited = [term.replace("aftercorr", "afterok") for term in terms if term.lower() != "singleton"]
    return ",".join(awaited), ",".join(terms)


def queue_probe(question: Question, cluster: Cluster, *, policy: Policy, yes: bool = False) -> QueuedProbe:
    first, besides = dependencies(question.job.request.options.get("dependency", ""))
    options = [f"--dependency={first}", "--kill-on-invalid-dep=yes"] if first else []
    work, job_id = queue(question, Wishes(yes=yes, awaited=False, policy=policy), cluster, options)
    if besides is None:
        why = "a dependency with `?` takes no other, so the job does not wait for it"
        return QueuedProbe(job_id, (), (f"probing as job {job_id}; {why}",), work)
    dependency = ",".join(filter(None, (besides, f"afterany:{job_id}")))
    note = f"the job waits for its probe, job {job_id}"
    waiting = [f"--dependency={dependency}"]
    if policy != "advise" and (waiting_s := _waiting_limit_s(question, cluster)):
        work.put("waiting-limit", waiting_s)
        waiting.append(f"--time={slurm_duration(waiting_s)}")
    return QueuedProbe(job_id, tuple(waiting), (note,), work)


def _waiting_limit_s(question: Question, cluster: Cluster) -> int | None:
    """A QOS may lift a partition's maximum for sbatch alone. Then ask for the most, and lower it later."""
    request = question.job.request
    allowance = known_allowance(question.site, SlurmClient(), cluster, question.user)
    allowed = ceiling(request, cluster, allowance, question.now)
    if request.has_own_limit or not allowed.most_update_s:
        return None
    most_s = allowed.most_s or UNLIMITED_S
    return most_s if most_s > allowed.most_update_s else None


def link_probe(queued: QueuedProbe, job_id: str | None) -> None:
    """With None, since sbatch refused the real job, the probe is cancelled."""
    if job_id is None:
        SlurmClient().cancel([queued.job_id])
        queued.work.remove()
    elif queued.work.folder.is_dir():
        queued.work.put("real-job", job_id)


def amend_real_job(work: Work, question: Question, policy: Policy) -> None:
    give_up = time.monotonic() + _LINK_PATIENCE_S
    while not (linked := work.every("real-job", str)):
        if time.monotonic() > give_up:
            raise SpredictError("no real job was submitted after this probe")
        time.sleep(0.5)
    job_id, site, client = linked[0], question.site, SlurmClient()
    cluster = cached_cluster(site, client)
    allowance = known_allowance(site, client, cluster, question.user)
    run = find_run(site.places, job_id)
    # Only a job that was submitted with a watcher can be rescued from a limit that is set now.
    question = replace(question, now=time.time(), record=bool(run and run.recorded), is_late=True)
    vetting = Vetting(question, client, cluster, allowance, policy)
    prediction = vetting.prediction()
    limit, tasks = prediction.limit, client.queued([job_id])
    waiting_s = next(iter(work.every("waiting-limit", int)), limit.otherwise_s)
    limit_s = limit.limit_s if limit.apply else limit.otherwise_s
    # Whoever has changed the limit meanwhile meant it. A running job's limit could only be lowered.
    untouched = all(task.state == "PENDING" and task.time_limit_s == waiting_s for task in tasks)
    if not (tasks and untouched and limit_s):
        limit_s = limit.otherwise_s
    elif limit_s != waiting_s or limit.soft_s:
        if run and run.recorded:
            save_late_limit(meterings_folder(site.places), job_id, limit_s, run.submitted)
        client.set_time_limit(
            job_id, limit_s, limit.soft_s or limit.time_min_s, vetting.partitions_for(limit_s)
        )
    comment = appended(question.job.request.options.get("comment"), annotation(prediction.estimate))
    if tasks and comment and site.settings.annotate:
        client.set_comment(job_id, comment)
    if run:
        predicted = replace(prediction.estimate, missing=(), warnings=(), working=())
        save_run(site.places, replace(run, predicted=predicted, limit_s=limit_s))
