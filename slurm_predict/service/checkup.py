"""What `spredict doctor` and `spredict metrics` find out about the plugin and the service."""

import os
import pwd
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from slurm_predict import __version__
from slurm_predict.errors import InputError, nearest
from slurm_predict.limit.service_files import is_alive, is_listening, load_status, was_killed
from slurm_predict.predict.question import Site
from slurm_predict.records.cluster import Cluster
from slurm_predict.records.decisions import ServiceStatus
from slurm_predict.records.finding import Diagnosis
from slurm_predict.records.frozen import frozen
from slurm_predict.resources import shipped
from slurm_predict.service.guard import UNSEEN
from slurm_predict.site.settings import ServiceSettings, Settings
from slurm_predict.units import format_duration

_INSTALL = "follow the steps that `spredict init` prints"
_LOG = "read `journalctl -u spredict` on the controller"
_MOST_FAILED = 0.05  # the share of requests that may go unanswered
_STARTING_S = 120
_UNASKED_S = 3600  # a service that has been sent no job for longer than this has probably been cut off
_FULL_BYTES = 256 << 10
_SOFT_LIMITS_SINCE = (23, 11)


@frozen
class Health:
    status: ServiceStatus | None
    is_up: bool
    free_bytes: int | None
    findings: tuple[Diagnosis, ...]


def check_service(site: Site, config: Mapping[str, str], now: float) -> list[Diagnosis]:
    """Check the plugin and the service, as any user. `config` is from `scontrol show config`, or empty."""
    settings, found = site.settings.service, health(site, now)
    loaded = "lua" in re.split(r"[,/]", config.get("JobSubmitPlugins", ""))
    script = _script(config) if loaded else None
    if found.status is None and settings == ServiceSettings() and "spredict/1" not in (script or ""):
        not_set_up = Diagnosis("service", "site-wide auto-fill is not set up; `spredict init` says how")
        return [not_set_up, *(finding for finding in found.findings if finding.subject == "disk")]
    plugin = [_plugin(loaded, script, settings, found, now)] if config else []
    return [*plugin, *found.findings]


def health(site: Site, now: float) -> Health:
    settings, free_bytes, findings = site.settings.service, _free_bytes(site.places.data), []
    is_full = free_bytes is not None and free_bytes < _FULL_BYTES
    if is_full:
        fault = f"{site.places.data} is full, so nothing is recorded"
        findings.append(Diagnosis("disk", fault, "make room; a running service goes on guarding meanwhile"))
    try:
        status = load_status(site.places)
    except InputError as error:
        status = None
        findings.append(Diagnosis("service", str(error), "restart the service, which writes that file anew"))
    is_up = True
    if status and is_alive(status, now):
        findings += _running(status, settings, now)
    elif is_listening(settings.socket) and (is_full or _age_s(settings.socket, now) < _STARTING_S):
        findings.append(Diagnosis("service", "running on this host, which it has not recorded yet"))
    else:
        is_up = False
        findings.append(_down(status, now))
    return Health(status, is_up, free_bytes, tuple(findings))


def _free_bytes(folder: Path) -> int | None:
    with suppress(OSError):
        disk = os.statvfs(folder)
        return 0 if disk.f_files and not disk.f_favail else disk.f_bavail * disk.f_frsize
    return None


def _age_s(path: Path, now: float) -> float:
    with suppress(OSError):
        return now - path.stat().st_mtime
    return now


def tightens_unprotected(settings: Settings, has_soft_limits: bool) -> bool:
    service = settings.service
    modes = (service.mode, *service.partitions.values(), *service.accounts.values(), *service.users.values())
    is_asked = "tighten" in modes or (settings.policy == "tighten" and settings.rescue == "off")
    return is_asked and not service.guard and not has_soft_limits


def could_have_soft_limits(cluster: Cluster, config: Mapping[str, str]) -> bool:
    release = tuple(map(int, re.findall(r"\d+", config.get("SLURM_VERSION", ""))[:2]))
    return release >= _SOFT_LIMITS_SINCE and not cluster.has_soft_limits


def check_protection(settings: Settings, cluster: Cluster, config: Mapping[str, str]) -> Iterator[Diagnosis]:
    if could_have_soft_limits(cluster, config):
        text = "this Slurm can plan with estimates without ever killing a job for one"
        remedy = "give every partition a DefaultTime, then add time_min_as_soft_limit to SchedulerParameters"
        yield Diagnosis("protection", text, remedy, serious=False)
    if tightens_unprotected(settings, cluster.has_soft_limits):
        text = "`tighten` is on without protection, so a job that outlasts its estimate is killed"
        yield Diagnosis("protection", text, "set guard = true under [service] in site.toml", serious=False)
    if cluster.has_soft_limits:
        yield Diagnosis("protection", "Slurm plans with --time-min, so no limit is cut")
        if names := ", ".join(p.name for p in cluster.partitions if not p.default_time_s):
            fault = f"a job with --time-min and no --time can hang slurmctld in: {names}"
            yield Diagnosis("protection", fault, "give these partitions a DefaultTime")


def check_names(
    settings: ServiceSettings, partitions: Collection[str], accounts: Collection[str] | None
) -> Iterator[Diagnosis]:
    """Report the modes set for unknown names. An account or user may only be hidden, so that is a note."""
    for name in settings.partitions:
        if name not in partitions:
            fault = f"[service.partitions] names {name!r}, which is no partition"
            yield Diagnosis("settings", fault, nearest(name, partitions))
    for name in settings.accounts:
        if accounts and name.lower() not in accounts:
            fault = f"[service.accounts] names {name!r}, which sacctmgr does not show"
            yield Diagnosis("settings", fault, nearest(name, accounts), serious=False)
    for name in settings.users:
        try:
            pwd.getpwnam(name)
        except (KeyError, ValueError):
            fault = f"[service.users] names {name!r}, whom this host does not know"
            yield Diagnosis("settings", fault, "check the spelling", serious=False)


def _script(config: Mapping[str, str]) -> str | None:
    """Read the installed job_submit.lua, or return None if this host does not have it."""
    with suppress(OSError, KeyError):
        return Path(config["SLURM_CONF"]).with_name("job_submit.lua").read_text(errors="replace")
    return None


def _plugin(
    loaded: bool, script: str | None, settings: ServiceSettings, found: Health, now: float
) -> Diagnosis:
    if not loaded:
        return Diagnosis("plugin", "slurm.conf's JobSubmitPlugins lacks lua", _INSTALL)
    if script and "spredict/1" in script:
        ours = shipped("plugins", "job_submit.lua").read_text()
        if _without_constants(script) != _without_constants(ours):
            return Diagnosis("plugin", "job_submit.lua is not that of this version of spredict", _INSTALL)
    status = found.status if found.status and is_alive(found.status, now) else None
    if status and status.asked:
        return Diagnosis("plugin", f"it has asked the service about {status.asked} jobs")
    if script is not None and "spredict/1" not in script:
        return Diagnosis("plugin", "job_submit.lua is not spredict's", _INSTALL)
    named = re.search(r'^local SOCKET = "([^"\\]*)"', script or "", re.MULTILINE)
    if named and Path(named[1]) != settings.socket:
        fault = f"it asks at {named[1]}, but the service listens at {settings.socket}"
        return Diagnosis("plugin", fault, "give job_submit.lua and site.toml the same socket")
    if found.status and found.status.asked:  # the service is down or the disk full, which is reported apart
        return Diagnosis("plugin", f"by the service's last record, it asked about {found.status.asked} jobs")
    remedy = "submit a job; if this stays, install LuaSocket for Slurm's Lua and read slurmctld's log"
    is_overdue = status is not None and now - status.started > _UNASKED_S
    return Diagnosis("plugin", "it has not asked the service yet", remedy, serious=is_overdue)


def _without_constants(script: str) -> str:
    return re.sub(r"^local [A-Z_]+ = .*$", "", script, flags=re.MULTILINE)


def _down(status: ServiceStatus | None, now: float) -> Diagnosis:
    remedy = "run `systemctl start spredict` on the controller"
    if status is None or not status.running:
        return Diagnosis("service", "it was stopped" if status else "it has never run", remedy)
    if status.guarded_jobs:
        remedy += ", or else `spredict serve --restore`: shortened jobs are at risk"
    if was_killed(status):
        return Diagnosis("service", "it has ended without stopping in order", remedy)
    silent = format_duration(now - status.time)
    return Diagnosis("service", f"no sign of life from {status.host} for {silent}", remedy)


def _running(status: ServiceStatus, settings: ServiceSettings, now: float) -> Iterator[Diagnosis]:
    yield Diagnosis("service", f"running on {status.host}; the default mode is {settings.mode}")
    yield from (Diagnosis("service", fault, _LOG) for fault in status.faults)
    if status.version != __version__:
        yield Diagnosis("service", f"it is version {status.version}, not {__version__}", "restart it")
    if status.failed > _MOST_FAILED * max(status.asked, 100):
        yield Diagnosis("service", f"{status.failed} of {status.asked} jobs got no answer in time", _LOG)
    if not settings.guard:
        return
    if status.guard_fault == UNSEEN and now - status.started < _STARTING_S:
        yield Diagnosis("guard", "starting")
    elif status.guard_fault:
        yield Diagnosis("guard", f"nothing is shortened, since {status.guard_fault}", _LOG)
    else:
        yield Diagnosis("guard", f"healthy, with {status.guarded_jobs} jobs under it")
