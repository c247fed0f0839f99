"""What saves a job if the limit that spredict gives it proves too short."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from slurm_predict.errors import InputError
from slurm_predict.limit.ceiling import Ceiling
from slurm_predict.limit.targets import node_types_for
from slurm_predict.records.cluster import Cluster
from slurm_predict.records.estimate import Cover
from slurm_predict.records.frozen import frozen
from slurm_predict.records.job import Job
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.installation import Installation
from slurm_predict.site.places import Places, runs_folder
from slurm_predict.slurm.this_machine import LOCAL
from slurm_predict.units import whole_minutes
from slurm_predict.watch.launch import obstacle, passes_all_variables

_LONG_WAIT_S = 2 * 86400  # in the queue
_GROWTH = 1.25  # a job that needs ten times its limit is extended about ten times
NO_WATCHER = "its watcher left no record"
_SETBACK = Format("setback", private=True)
_SETBACK_STANDS_S = 30 * 86400


class Circumstances(NamedTuple):
    job: Job
    site: Installation
    now: float
    is_watched: bool  # neither an option nor a setting has turned the watcher off
    is_late: bool  # the job is in the queue already, so the site's service will not see its limit


def _rescue_mode(given: Circumstances) -> str:
    """The job's own hint, else the user's or the site's setting."""
    return given.job.hints.get("rescue", given.site.settings.rescue)


def cover_for(given: Circumstances, cluster: Cluster | None, ceiling: Ceiling) -> Cover:
    if cluster is None or ceiling.unknown:
        return Cover(no_rescue=ceiling.unknown)
    if cluster.name == LOCAL:
        return Cover(no_rescue="a local run is not stopped", is_local=True)
    no_rescue = _why_no_rescue(given, cluster)
    return Cover(
        guard=not given.is_late and not cluster.is_remote and _is_guarded(given, ceiling),
        no_rescue=no_rescue,
        no_way_back="" if no_rescue else _why_no_way_back(given, ceiling),
        covers_own=_rescue_mode(given) == "always",
        most_s=ceiling.most_update_s,
        end_by=ceiling.end_by,
        appends_output=cluster.appends_output,
        may_refuse_updates=cluster.has_submit_plugin,
    )


def takes_a_soft_limit(job: Job, cluster: Cluster | None, ceiling: Ceiling, now: float) -> bool:
    """Slurm would start such a job however soon a maintenance begins, and cancel it sooner for a deadline."""
    request = job.request
    if cluster is None or not cluster.has_soft_limits or request.time_min_s or ceiling.end_by is not None:
        return False
    ended_by = now + _LONG_WAIT_S + (request.time_limit_s or ceiling.most_s or math.inf)
    nodes = {name for node_type in node_types_for(request, cluster) for name in node_type.nodes}
    return "deadline" not in request.options and not any(
        each.is_maintenance and now < each.start < ended_by and (not nodes or nodes.intersection(each.nodes))
        for each in cluster.reservations
    )


def _why_no_rescue(given: Circumstances, cluster: Cluster) -> str:
    job, options = given.job, given.job.request.options
    if not given.is_watched:
        return "the watcher is turned off"
    if cluster.is_remote:
        return "it goes to another cluster"
    if _rescue_mode(given) == "off":
        return "rescue is turned off"
    if "no-requeue" in options:
        return "it has --no-requeue"
    if not cluster.requeues and "requeue" not in options:
        return "this cluster requeues no job without --requeue"
    if job.requeues_itself:
        return "it requeues itself"
    if job.more_components:
        return "it is a heterogeneous job"
    return job.runs_once or obstacle(job)


def _why_no_way_back(given: Circumstances, ceiling: Ceiling) -> str:
    """Why a rescue might not get the job the limit that it would have had."""
    request = given.job.request
    own_s = math.inf if request.time_unlimited else request.time_limit_s
    if ceiling.end_by is not None:
        return "a restart could miss its deadline, or the end of its reservation"
    if (own_s or ceiling.otherwise_s or math.inf) > (ceiling.most_update_s or math.inf):
        return "Slurm would not let a waiting job's owner set the full limit"
    setback = load_setback(given.site.places, given.now)
    return f"job {setback.job_id} could not have been rescued: {setback.why}" if setback else ""


def _is_guarded(given: Circumstances, ceiling: Ceiling) -> bool:
    """Whether the site's service is alive, and would take the job under its guard."""
    job, comment = given.job, given.job.request.options.get("comment", "")
    is_seen = passes_all_variables(job) and not opts_out_of_service(job.submission.env, comment)
    if not given.site.settings.service.guard or not is_seen or job.more_components or job.reads_its_limit:
        return False
    # Unless it tightens for this user, the guard gives no more than a job without --time gets.
    if (job.request.time_limit_s or 0) > (ceiling.otherwise_s or math.inf) or job.request.time_unlimited:
        return False
    from slurm_predict.limit.service_files import is_alive, load_status

    try:
        status = load_status(given.site.places)
    except InputError:
        return False
    if status is None or not is_alive(status, given.now):
        return False
    return status.answering and not status.guard_fault


def opts_out_of_service(env: Mapping[str, str], comment: str) -> bool:
    is_turned_off = env.get("SPREDICT_AUTOFILL", "").lower() in ("off", "no", "0")
    return is_turned_off or "spredict:off" in comment.lower().split()


def lead_s(limit_s: float, before_s: float) -> float:
    """How long before its limit the guard extends a job.

    A short limit is left alone for its first half, or it would never be in force.
    """
    return min(before_s, limit_s / 2)


def extended_s(limit_s: float, full_s: float, elapsed_s: float, before_s: float) -> float:
    """The limit that the guard gives a job now: it changes once no more than `before_s` of it are left."""
    if limit_s >= full_s or limit_s - elapsed_s > before_s:
        return limit_s
    return min(full_s, whole_minutes(max(limit_s * _GROWTH, elapsed_s + 2 * before_s)))


@frozen
class Setback:
    """A note that the watcher could not have rescued a job. While it stands, no limit rests on a rescue.

    Only a real job shows that a node cannot see spredict's files, or that a site refuses every update.
    """

    job_id: str
    time: float
    why: str


def _setback_file(places: Places) -> Path:
    return runs_folder(places) / "setback.json"


def load_setback(places: Places, now: float) -> Setback | None:
    setback = _SETBACK.read_if_sound(_setback_file(places), Setback)
    return setback if setback and now - setback.time < _SETBACK_STANDS_S else None


def note_setback(places: Places, setback: Setback) -> None:
    _SETBACK.write(_setback_file(places), setback)


def note_working_watcher(places: Places, submitted: float) -> None:
    """A later job whose watcher did start ends the doubt about that."""
    setback = load_setback(places, submitted)
    if setback and setback.why == NO_WATCHER and setback.time < submitted:
        _setback_file(places).unlink(missing_ok=True)
