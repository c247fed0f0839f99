"""Slurm's description of a new job, as the plugin sends it, turned back into a submission."""

import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from slurm_predict.records.cluster import Cluster, Partition
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Job, Request, Submission
from slurm_predict.resources import shipped_table
from slurm_predict.service.protocol import Fields

_INFINITE = 0xFFFFFFFF
_SLURM = shipped_table("slurm.toml")
_TERMS = ("account", "qos", "reservation", "begin", "clusters")
_GPU_ENTRY = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?:[:=]([^,]*))?(?=,|$)")  # `gres/` since Slurm 23.11


def user_of(fields: Fields) -> str:
    return fields.get("user_name") or fields.get("user_id", "")


def account_of(fields: Fields) -> str:
    return (fields.get("account") or fields.get("default_account", "")).lower()


def environment_of(fields: Fields) -> dict[str, str]:
    return _under(fields, "env.")


def partitions_of(fields: Fields) -> list[Partition]:
    """Return the job's partitions, or the default one, with the times that the plugin has just read."""
    default_times, max_times = _under(fields, "default_time."), _under(fields, "max_time.")
    is_default = "partition" not in fields
    return [
        Partition(name, _finite_s(default_times.get(name)), _finite_s(most), is_default)
        for name, most in max_times.items()
    ]


def as_it_is_now(cluster: Cluster, fields: Fields) -> Cluster:
    """Narrow the cluster to the job's partitions, with their current times in place of the cached ones."""
    cached, current = {partition.name: partition for partition in cluster.partitions}, []
    for p in partitions_of(fields):
        known = cached.get(p.name, p)
        current.append(
            replace(known, default_time_s=p.default_time_s, max_time_s=p.max_time_s, is_default=p.is_default)
        )
    return replace(cluster, partitions=tuple(current))


def site_most_s(fields: Fields) -> float:
    """The longest limit that the site's own script accepts. The plugin tells it after a first refusal."""
    return 60 * float(fields.get("site_most_time", "inf"))


def submission_of(fields: Fields) -> Submission:
    """Rebuild the submission. Slurm's final options are given as if typed, so they override #SBATCH."""
    path, *arguments = list(_under(fields, "argv.").values()) or [""]
    script, cwd = os.fsencode(fields["script"]), Path(fields.get("work_dir", "/"))
    options, env = tuple(_options(fields)), environment_of(fields)
    return Submission(options, path or None, tuple(arguments), script, cwd, env)


def _options(fields: Fields) -> Iterator[str]:
    for name, option in _SLURM["job_fields"].items():
        if fields.get(name):
            yield f"--{option}={fields[name]}"
    yield f"--gres={fields.get('tres_per_node') or 'none'}"
    for name, option in _SLURM["job_gpu_fields"].items():
        if entries := _GPU_ENTRY.findall(fields.get(name, "")):
            yield f"--{option}={','.join(entry.replace('=', ':') or '1' for entry in entries)}"
    if least := fields.get("min_nodes"):
        most = fields.get("max_nodes", "0")
        yield f"--nodes={least}" if most in ("0", least) else f"--nodes={least}-{most}"


def with_terms(job: Job, fields: Fields) -> Job:
    """Take all that decides a job's limit from Slurm, since the script reader is not trusted with it."""
    options = {name: value for name, value in job.request.options.items() if name not in _TERMS}
    account = account_of(fields)
    terms = {"account": account, "qos": fields.get("qos"), "reservation": fields.get("reservation")}
    if begin := int(fields.get("begin_time", 0)):
        terms["begin"] = datetime.fromtimestamp(min(begin, 1 << 33), UTC).isoformat()
    request = replace(
        job.request,
        options=options | {name: value for name, value in terms.items() if value},
        partition=fields.get("partition"),
        time_limit_s=_finite_s(fields.get("time_limit")),
        time_unlimited=fields.get("time_limit") in ("0", str(_INFINITE)),
        time_min_s=_finite_s(fields.get("time_min")),
    )
    # The plugin sees one component of a heterogeneous job at a time, and knows only that there are others.
    others: tuple[Request, ...] = ()
    if "het_job_offset" in fields:
        others = job.more_components or (Request(),)
    return replace(job, request=request, more_components=others)


def _finite_s(minutes: str | None) -> int | None:
    return 60 * int(minutes) if minutes and 0 < int(minutes) < _INFINITE else None


def _under(fields: Fields, prefix: str) -> dict[str, str]:
    return {name.removeprefix(prefix): value for name, value in fields.items() if name.startswith(prefix)}
