"""What Slurm says of the cluster, the user and a job, asked at most once in `cache_s`."""

import os
import time
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from slurm_predict.errors import SlurmError
from slurm_predict.predict.question import Question, Site
from slurm_predict.records.cluster import Admission, Allowance, Cluster
from slurm_predict.script.command_line import SBATCH
from slurm_predict.site.cache import cached
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.slurm.this_machine import LocalScheduler

T = TypeVar("T")
_STALE_S = 86400  # for so long, old facts stand in while Slurm is too slow to give new ones
_ADMISSION_FILES = 256
_DEFAULT_KEPT_S = 365 * 86400
# These hide the answer of `sbatch --test-only`, or differ from job to job and do not bear on it.
_UNTESTED = {"wrap", "quiet", "hold", "wait", "dependency", "output", "error", "input"}


def local_scheduler() -> LocalScheduler:
    from slurm_predict.measure.gpus import job_gpus

    return LocalScheduler([gpu.name for gpu in job_gpus(os.environ)])


def cached_cluster(site: Site, client: SlurmClient) -> Cluster:
    name, keep_s = _file_name("cluster", client.remote), site.settings.cache_s
    return cached(site.places, name, Cluster, client.cluster, time.time(), keep_s, stale_s=_STALE_S)


def known_cluster(site: Site, local: bool = False) -> Cluster | None:
    """None without Slurm."""
    try:
        return local_scheduler().cluster() if local else cached_cluster(site, SlurmClient(budget_s=10))
    except SlurmError:
        return None


def known_allowance(site: Site, client: SlurmClient, cluster: Cluster, user: str) -> Allowance | None:
    """None if the cluster enforces limits and accounting does not tell them."""
    if not cluster.enforces_limits:
        return Allowance()
    name, fetch = _file_name("allowance", user, client.remote), partial(client.allowance, user, cluster)
    try:
        return cached(
            site.places, name, Allowance, fetch, time.time(), site.settings.cache_s, stale_s=_STALE_S
        )
    except SlurmError:
        return None


def closed_partitions(
    question: Question, client: SlurmClient, cluster: Cluster, keep_s: float
) -> tuple[str, ...]:
    options = question.job.request.options
    who = (options.get("account", ""), options.get("qos", ""))
    fetch = partial(client.closed_partitions, question.user, cluster, *who)
    about = (question.user, client.remote, *who)
    return cached(question.site.places, "closed", tuple[str, ...], fetch, time.time(), keep_s, about)


def admission(
    question: Question, client: SlurmClient, changes: Mapping[str, str], keep_s: float
) -> Admission:
    """What Slurm would do with the job with these changes to its options. Its silence is a SlurmError."""
    words = [
        f"--{name}={value}" if value or SBATCH.split(f"--{name}")[1] else f"--{name}"
        for name, value in sorted({**question.job.request.options, **changes}.items())
        if name not in _UNTESTED and not name.startswith("-")
    ]
    about = [word for word in words if not word.startswith("--job-name")]
    name = f"start-{zlib.crc32(ascii(about).encode()) % _ADMISSION_FILES}"
    test = partial(client.admission, words, question.job.submission.env)
    return cached(question.site.places, name, Admission, test, time.time(), keep_s, about)


def site_habit(question: Question, name: str, kind: type[T], ask: Callable[[], T], keep_s: float) -> T:
    """What the site's plugin did to a real job of this account, partition and QOS, which nothing else shows.

    If that was not stored within `keep_s`, the result of `ask` is.
    """
    terms = [question.job.request.options.get(option, "") for option in ("account", "partition", "qos")]
    return cached(question.site.places, _file_name(name, *terms), kind, ask, question.now, keep_s, terms)


def seen_default_s(question: Question) -> int:
    """The limit that the last such job got when it asked for none, or 0 if there was no such job."""
    return site_habit(question, "default", int, lambda: 0, _DEFAULT_KEPT_S)


def _file_name(kind: str, *subjects: str) -> str:
    return f"{kind}-{zlib.crc32(' '.join(subjects).encode()):08x}"
