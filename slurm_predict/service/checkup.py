"""What `spredict doctor` finds out about the plugin and the service."""

import pwd
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from slurm_predict import __version__
from slurm_predict.errors import InputError, nearest
from slurm_predict.limit.service_files import load_status
from slurm_predict.predict.question import Site
from slurm_predict.records.decisions import ServiceStatus
from slurm_predict.records.finding import Diagnosis
from slurm_predict.site.settings import ServiceSettings
from slurm_predict.units import format_duration

_INSTALL = "follow the steps that `spredict init` prints"
_LOG = "read `journalctl -u spredict` on the controller"
_MOST_FAILED = 0.05  # the share of requests that may go unanswered


def check_service(site: Site, config: Mapping[str, str], now: float) -> list[Diagnosis]:
    """Check the plugin and the service, as any user. `config` is from `scontrol show config`."""
    settings = site.settings.service
    try:
        status = load_status(site.places)
    except InputError as error:
        return [Diagnosis("service", str(error), "restart the service, which writes that file anew")]
    loaded = "lua" in re.split(r"[,/]", config.get("JobSubmitPlugins", ""))
    script = _script(config) if loaded else None
    if status is None and settings == ServiceSettings() and "spredict/1" not in (script or ""):
        return [Diagnosis("service", "site-wide auto-fill is not set up; `spredict init` says how")]
    return [_plugin(loaded, script, settings, status), *_service(status, settings, now)]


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
    loaded: bool, script: str | None, settings: ServiceSettings, status: ServiceStatus | None
) -> Diagnosis:
    if not loaded:
        return Diagnosis("plugin", "slurm.conf's JobSubmitPlugins lacks lua", _INSTALL)
    if status and status.running and status.asked:
        return Diagnosis("plugin", f"it has asked the service about {status.asked} jobs")
    if script is not None and "spredict/1" not in script:
        return Diagnosis("plugin", "job_submit.lua is not spredict's", _INSTALL)
    named = re.search(r'^local SOCKET = "([^"\\]*)"', script or "", re.MULTILINE)
    if named and Path(named[1]) != settings.socket:
        fault = f"it asks at {named[1]}, but the service listens at {settings.socket}"
        return Diagnosis("plugin", fault, "give job_submit.lua and site.toml the same socket")
    remedy = ""
    if status and status.running:
        remedy = "submit a job; if this stays, install LuaSocket for Slurm's Lua and read slurmctld's log"
    return Diagnosis("plugin", "it has not asked the service yet", remedy)


def _service(status: ServiceStatus | None, settings: ServiceSettings, now: float) -> Iterator[Diagnosis]:
    start = "run `systemctl start spredict` on the controller"
    if status is None or not status.running:
        yield Diagnosis("service", "it was stopped" if status else "it has never run", start)
        return
    if (age_s := now - status.time) > 3 * settings.poll_s + 60:
        remedy = start
        if status.guarded_jobs:
            remedy += ", or else `spredict serve --restore`: shortened jobs are at risk"
        yield Diagnosis("service", f"no sign of life from {status.host} for {format_duration(age_s)}", remedy)
        return
    yield Diagnosis("service", f"running on {status.host}; the default mode is {settings.mode}")
    yield from (Diagnosis("service", fault, _LOG) for fault in status.faults)
    if status.version != __version__:
        yield Diagnosis("service", f"it is version {status.version}, not {__version__}", "restart it")
    if status.failed > _MOST_FAILED * max(status.asked, 100):
        yield Diagnosis("service", f"{status.failed} of {status.asked} jobs got no answer in time", _LOG)
    if settings.guard and status.guard_fault:
        yield Diagnosis("guard", f"nothing is shortened, since {status.guard_fault}", _LOG)
    elif settings.guard:
        yield Diagnosis("guard", f"healthy, with {status.guarded_jobs} jobs under it")
