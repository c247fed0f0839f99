"""Starting a probe, in Slurm or on this machine, and waiting for it."""

import os
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from subprocess import DEVNULL, Popen
from typing import NamedTuple

from slurm_predict.errors import InputError, SlurmError, SpredictError, nearest
from slurm_predict.limit.ceiling import ceiling
from slurm_predict.predict.cluster_facts import cached_cluster, known_allowance
from slurm_predict.predict.question import Question
from slurm_predict.probe.sandbox import CHOICES
from slurm_predict.probe.setting import script_name
from slurm_predict.probe.work_folder import ProbePlan, ProbeStatus, Work, command, runner
from slurm_predict.records.cluster import Cluster
from slurm_predict.records.estimate import Policy
from slurm_predict.records.job import Job
from slurm_predict.resources import shipped_words
from slurm_predict.script.command_line import VARIABLES
from slurm_predict.site.atomic_files import write_whole
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.units import slurm_duration

OPEN_NETWORK = "a probe leaves the network open, so what the job uploads or sends is real"
_SLACK_S = 240  # beyond start-up and three times the seconds asked for: slow steps, and winding up


class Wishes(NamedTuple):
    seconds: float = 60
    patience_s: float = 600
    yes: bool = False
    awaited: bool = True
    policy: Policy | None = None  # for the limit of the real job, if one follows

    @property
    def limit_s(self) -> float:
        return self.patience_s + 3 * self.seconds + _SLACK_S


def _prepare(question: Question, wishes: Wishes, limit_s: float, *, local: bool) -> Work:
    job, typed = question.job, question.job.submission
    if job.more_components:
        raise SpredictError("a heterogeneous job cannot be probed")
    if not local and {"container", "container-image", "clusters"} & job.request.options.keys():
        raise SpredictError("a job that sbatch puts in a container or on another cluster cannot be probed")
    if (choice := typed.env.get("SPREDICT_SANDBOX") or CHOICES[0]) not in CHOICES:
        raise InputError(f"SPREDICT_SANDBOX={choice}: {nearest(choice, CHOICES)}")
    work = Work.create(question.site.places.state)
    write_whole(work.scripts / script_name(typed.script_path), typed.script, private=True)
    (work.scripts / script_name(typed.script_path)).chmod(0o700)
    write_whole(work.runner, runner().encode(), private=True)
    plan = ProbePlan(
        typed.options, typed.script_path, typed.script_args, typed.cwd, dict(typed.env), typed.hints,
        local, wishes.seconds, wishes.patience_s, limit_s, wishes.yes, wishes.awaited, wishes.policy,
    )  # fmt: skip
    work.put("plan", plan)
    return work


def probe_options(job: Job, output: str, limit_s: float) -> list[str]:
    """The job's own resources, and nothing else of it."""
    dropped = shipped_words("slurm.toml", "probe")["dropped_from_sbatch"]
    options = {name: value for name, value in job.request.options.items() if name not in dropped}
    kept = [f"--{name}={value}" if value else f"--{name}" for name, value in options.items()]
    own = ["--job-name=spredict-probe", "--no-requeue", "--mail-type=NONE", "--input=/dev/null"]
    pattern = output.replace("%", "%%")
    return [*kept, *own, f"--output={pattern}", f"--error={pattern}", f"--time={slurm_duration(limit_s)}"]


def queue(
    question: Question, wishes: Wishes, cluster: Cluster | None = None, options: Sequence[str] = ()
) -> tuple[Work, str]:
    """Returns the probe's folder and its job's id."""
    job, site, client = question.job, question.site, SlurmClient()
    cluster = cluster or cached_cluster(site, client)
    allowance = known_allowance(site, client, cluster, question.user)
    most_s = ceiling(job.request, cluster, allowance, question.now).most_s
    limit_s = min(wishes.limit_s, most_s or wishes.limit_s)
    work = _prepare(question, wishes, limit_s, local=False)
    try:
        script = f"#!/bin/sh\nexec {shlex.join(command(work, 'head'))}\n"
        write_whole(work.batch_script, os.fsencode(script), private=True)
        every = [*probe_options(job, str(work.batch_output), limit_s), *options]
        env = {name: value for name, value in job.submission.env.items() if name not in VARIABLES}
        return work, client.submit(work.batch_script, every, env=env, cwd=job.submission.cwd)
    except BaseException:
        work.remove()
        raise


def probe_now(
    question: Question,
    wishes: Wishes,
    *,
    local: bool,
    tell: Callable[[str], None] = lambda line: None,
    show: Callable[[float | None], None] = lambda trained_s: None,
) -> ProbeStatus:
    """Waits for the probe, and ends it if interrupted. Raises SpredictError if it leaves no result."""
    tell(OPEN_NETWORK)
    if local:
        work = _prepare(question, wishes, wishes.limit_s, local=True)
        env = {name: value for name, value in os.environ.items() if name != "SLURMD_NODENAME"}
        with work.batch_output.open("wb") as log:
            head = Popen(command(work, "head"), env=env, stdin=DEVNULL, stdout=log, stderr=log)
        try:
            return _await(work, lambda: head.poll() is None, 0, show)
        finally:
            head.terminate()
            head.wait()
            work.remove()
    client, (work, job_id) = SlurmClient(), queue(question, wishes)
    tell(f"probing as job {job_id}")
    try:
        return _await(work, lambda: _is_queued(client, job_id), 5, show)
    except BaseException:
        with suppress(SlurmError):
            client.cancel([job_id])
        raise
    finally:
        work.remove()


def _is_queued(client: SlurmClient, job_id: str) -> bool:
    try:
        jobs = client.queued([job_id])
    except SlurmError:
        return True  # the controller may be restarting
    for job in jobs:
        if job.reason.startswith(("PartitionTimeLimit", "PartitionNodeLimit")):
            raise SpredictError(f"the probe can never start: {job.reason}")
    return bool(jobs)


def _await(
    work: Work, runs: Callable[[], bool], ask_every_s: float, show: Callable[[float | None], None]
) -> ProbeStatus:
    next_question = 0.0
    while True:
        over = False
        if time.monotonic() >= next_question:
            over, next_question = not runs(), time.monotonic() + ask_every_s
            ask_every_s = min(ask_every_s * 1.2, 60)
        if not work.folder.exists():
            raise SpredictError("the probe was cancelled")
        for status in work.every("status", ProbeStatus):
            if status.result:
                return status
            show(status.trained_s)
        if over:
            said = work.batch_output.read_text(errors="replace").strip() if work.batch_output.exists() else ""
            unseen = f"it was cancelled, or its node cannot see {work.folder.parent}"
            cause = said.splitlines()[-1] if said else unseen
            raise SpredictError(f"the probe left no result: {cause}")
        time.sleep(0.25)
