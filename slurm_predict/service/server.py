"""`spredict serve`: answer the plugin, guard the jobs, keep the records."""

import logging
import os
import pwd
import signal
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from slurm_predict import __version__
from slurm_predict.errors import InputError, SlurmError, SpredictError
from slurm_predict.limit.service_files import HEARTBEAT_S, is_alive, load_status, save_status, was_killed
from slurm_predict.predict.question import Site
from slurm_predict.records.decisions import Decision, ServiceStatus
from slurm_predict.records.frozen import replace
from slurm_predict.runs.job_energy import load_job_energy
from slurm_predict.service import protocol
from slurm_predict.service.adviser import GuardState, advise
from slurm_predict.service.chores import Chores, FaultLog, Overdue, described, interrupted_after, tell_systemd
from slurm_predict.service.guard import Guard
from slurm_predict.service.ledger import Ledger, expire, settle
from slurm_predict.service.memory import ServiceKnowledge, Upkeep, learn_cluster
from slurm_predict.service.metrics import Tally
from slurm_predict.service.reply import PluginReply
from slurm_predict.service.script_reader import ScriptReader
from slurm_predict.site.places import Places
from slurm_predict.site.settings import ServiceSettings, Settings
from slurm_predict.slurm.accounting import jobs_by_id
from slurm_predict.slurm.control import PATIENCE_S, Control

log = logging.getLogger(__name__)

# The shares of the plugin's waiting time that reading a script, and all the work on it, may take. A slower
# job gets an empty answer in time, so that it holds up neither slurmctld nor the jobs after it.
_READERS_SHARE, _OUR_SHARE = 0.7, 0.85
_RETRY_S = 2  # a slurmctld that comes back enforces limits again after 30 s
_NICENESS = -15  # slurmctld waits for each answer with its locks held
_LAST_JOB_S = 1  # time for slurmctld to queue the job that got our last answer


def serve(env: Mapping[str, str]) -> None:
    """Serve until SIGTERM or SIGINT. Raises SpredictError if starting or giving limits back fails."""
    site = Site.open(env, personal=False)
    settings = site.settings.service
    slurm = account_named(settings.slurm_user or Control().controller().user, "slurm_user")
    reader_user = account_named(settings.reader_user, "reader_user")
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, _NICENESS)
    with (
        protocol.listen(settings.socket, slurm) as door,
        closing(ScriptReader(reader_user, site.places.site)) as reader,
    ):
        become(slurm)
        os.chdir("/")
        sys.setswitchinterval(0.001)  # so that a background thread cannot delay an answer for long
        reader_has_rights = reader_user.pw_uid in (0, slurm.pw_uid)
        _Service(site, env, reader, reader_has_rights).run(door)


def restore(env: Mapping[str, str]) -> int:
    """Give every shortened job its full limit, without a running service. Returns how many got it."""
    try:
        site = Site.open(env, personal=False)
    except InputError:  # faulty settings may be just why the service is down
        nowhere = Path("/")
        site = Site(Places(nowhere, nowhere, nowhere, nowhere), Settings(), personal=False)
    with suppress(SpredictError):  # other hosts learn of a crash only from this file
        if (status := load_status(site.places)) and was_killed(status):
            save_status(site.places, replace(status, running=False))
    knowledge, control = ServiceKnowledge(site), Control()
    with suppress(SlurmError):
        learn_cluster(knowledge, control)
    return _restored(Guard(knowledge, control))


def _restored(guard: Guard) -> int:
    remedy = "run `spredict serve --restore` as root or Slurm's user"
    try:
        restored, lacking = guard.restore()
    except SlurmError as error:
        raise SpredictError(f"cannot give shortened jobs their full limits: {error}; {remedy}") from error
    if lacking:
        raise SpredictError(f"jobs still without their full limit: {lacking}; {remedy}")
    return restored


class _Service:
    """One runs on each controller. All of them answer and guard, so none has anything to take over.

    Only one writes the status and joins the records with accounting. The others stand by until
    it falls silent, or until their own slurmctld sends them jobs.
    """

    def __init__(
        self, site: Site, env: Mapping[str, str], reader: ScriptReader, reader_has_rights: bool
    ) -> None:
        self._reader, self._knowledge, self._control = reader, ServiceKnowledge(site), Control()
        self._env, self._socket, self._started = env, str(site.settings.service.socket), time.time()
        self._ledger, self._chores, self._tally, self._failures = Ledger(), Chores(), Tally(), FaultLog()
        self._guard = Guard(self._knowledge, self._control, count_extensions=self._tally.extensions.inc)
        self._upkeep = Upkeep(self._knowledge, env, reader.sample)
        self._asked = self._failed = self._asked_when_saved = 0
        self._stopping = self._is_loaded = self._stands_by = False
        self._warnings: list[str] = []
        if reader_has_rights:
            self._warnings.append("scripts are read with Slurm's rights; set reader_user to another user")

    @property
    def _settings(self) -> ServiceSettings:
        return self._knowledge.site.settings.service

    def run(self, door: socket.socket) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        for warning in self._warnings:
            log.warning("%s", warning)
        threads = [self._chores.repeat(self._watch)]
        try:
            self._save()
            threads.append(self._chores.repeat(self._report))
            for chore in (self._learn_cluster, self._reload, self._keep_history):
                self._chores.repeat(chore)
            log.info("listening at %s", self._socket)
            tell_systemd(self._env, "READY=1")
            door.settimeout(0.25)
            while not self._stopping:
                if not self._reader.alive:
                    raise SpredictError("the script reader has died")
                # systemd ends us, and gives the limits back, if this loop or the guard gets stuck.
                if time.monotonic() - self._control.last_call < self._settings.poll_s + PATIENCE_S + 10:
                    tell_systemd(self._env, "WATCHDOG=1")
                with suppress(TimeoutError), door.accept()[0] as connection:
                    self._answer(connection)
        finally:
            self._stopping = True
            tell_systemd(self._env, "STOPPING=1")
            door.close()
            self._chores.stop()
            self._upkeep.stop()
            time.sleep(_LAST_JOB_S)
            for thread in threads:
                thread.join(HEARTBEAT_S if thread.name == "_report" else None)
            self._finish()

    def _finish(self) -> None:
        try:
            self._watch()
            log.info("stopped; full limits given back: %d", _restored(self._guard))
        finally:
            self._save()

    def _answer(self, connection: socket.socket) -> None:
        began = time.monotonic()
        connection.settimeout(1)
        try:
            if not protocol.from_slurm(connection):
                return
            fields = protocol.receive(connection)
            wait_s = int(fields["wait_ms"]) / 1000
        except (OSError, ValueError, KeyError):
            return
        answer, decision, fault = PluginReply(), None, ""
        try:
            if protocol.abandoned(connection):
                raise SpredictError("the plugin had stopped waiting")
            with interrupted_after(began + _OUR_SHARE * wait_s - time.monotonic()):
                answer, decision = advise(
                    fields,
                    lambda job: self._reader.read(job, began + _READERS_SHARE * wait_s - time.monotonic()),
                    self._knowledge,
                    GuardState(self._guard.fault, self._guard.reservations),
                    time.time(),
                )
        except Exception as error:
            fault = "it took too long" if isinstance(error, Overdue) else described(error)
        if decision:  # it is noted before the answer is sent, since the job may appear in the queue at once
            self._ledger.note(decision)
        if answer.later:
            self._guard.postpone(answer.later)
        try:
            connection.sendall(protocol.message(answer.fields()))
            connection.close()  # the plugin waits for this
        except OSError:
            fault = fault or "the plugin had stopped waiting"
        if fault:
            self._failures.note(f"a job of user {fields.get('user_id')} is left as it is: {fault}")
        self._count(decision, fault, time.monotonic() - began)

    def _count(self, decision: Decision | None, fault: str, took_s: float) -> None:
        self._asked += 1
        result = "untouched"
        if fault:
            self._failed += 1
            result = "failed"
        elif decision:
            result = "adopted" if decision.from_submit else "predicted"
        self._tally.answers.labels(result).inc()
        self._tally.latency.observe(took_s)

    def _watch(self) -> float:
        def look() -> None:
            for decision in self._ledger.bind(self._guard.look(), time.time()):
                self._tally.count_limit(decision)

        has_seen = self._chores.attempt("watch the queue", look)
        return self._settings.poll_s if has_seen else min(self._settings.poll_s, _RETRY_S)

    def _learn_cluster(self) -> float:
        knowledge, control = self._knowledge, self._control
        if not self._chores.attempt("describe the cluster", lambda: learn_cluster(knowledge, control)):
            return self._settings.poll_s
        return max(self._knowledge.site.settings.cache_s, self._settings.poll_s)

    def _reload(self) -> float:
        self._chores.attempt("load the settings and the model", self._upkeep.reload)
        self._is_loaded = True
        self._chores.attempt("read the history", self._upkeep.read_history)
        return self._settings.poll_s

    def _keep_history(self) -> float:
        if self._stands_by:
            return self._settings.poll_s
        places, keep_s = self._knowledge.site.places, self._settings.keep_days * 86400
        self._chores.attempt("join the records with accounting", self._settle)
        self._chores.attempt("remove old records", lambda: expire(places, time.time() - keep_s))
        self._chores.attempt("import accounting", self._upkeep.import_history)
        return self._settings.refresh_s

    def _settle(self) -> None:
        places, now = self._knowledge.site.places, time.time()
        if outcomes := settle(places, lambda ids, since: jobs_by_id(ids, since=since), now):
            first_end = min(job.end or now for outcome in outcomes for job in outcome.jobs)
            gpu_energy_j = load_job_energy(places, first_end)
            for outcome in outcomes:
                self._tally.count_outcome(outcome, gpu_energy_j)

    def _report(self) -> float:
        self._save()
        # During start-up or a fault, save the status more often, so that `spredict doctor` soon sees it end.
        is_settled = self._is_loaded and self._knowledge.cluster and not self._guard.fault
        return min(self._settings.poll_s, HEARTBEAT_S if is_settled else _RETRY_S)

    def _save(self) -> None:
        places, cluster = self._knowledge.site.places, self._knowledge.cluster
        self._chores.attempt("save the records", lambda: self._ledger.save(places))
        status = ServiceStatus(
            time=time.time(),
            host=socket.gethostname(),
            version=__version__,
            running=not self._stopping,
            answering=cluster is not None and self._is_loaded,
            asked=self._asked,
            failed=self._failed,
            guarded_jobs=self._guard.guarded_jobs,
            guard_fault=self._guard.fault,
            faults=(*self._warnings, *self._chores.faults),
            started=self._started,
            socket=self._socket,
            has_soft_limits=cluster is not None and cluster.has_soft_limits,
            counters=self._tally.text(),
        )
        self._chores.attempt("save the status", lambda: self._save_unless_standing_by(places, status))

    def _save_unless_standing_by(self, places: Places, ours: ServiceStatus) -> None:
        leader = None
        if ours.asked == self._asked_when_saved:
            with suppress(InputError):
                leader = load_status(places)
        is_another = leader is not None and (leader.host, leader.socket) != (ours.host, ours.socket)
        stands_by = leader is not None and is_another and leader.socket != "" and is_alive(leader, ours.time)
        if stands_by != self._stands_by:
            log.info("standing by" if stands_by else "taking over the records")
        self._stands_by, self._asked_when_saved = stands_by, ours.asked
        if not stands_by:
            save_status(places, ours)


def account_named(name: str, setting: str) -> pwd.struct_passwd:
    """Look up the user that a setting names, and check that this process is or can become that user."""
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        remedy = f"set {setting} under [service] in site.toml"
        raise SpredictError(f"there is no user {name!r}; {remedy}") from None
    if os.geteuid() not in (0, entry.pw_uid):
        remedy = "start `spredict serve` as root: it gives up root's rights at once"
        raise SpredictError(f"cannot become {name} (the setting {setting}); {remedy}")
    return entry


def become(entry: pwd.struct_passwd) -> None:
    """Switch this process to another user, with no way back to root."""
    if os.geteuid() != entry.pw_uid:
        os.initgroups(entry.pw_name, entry.pw_gid)
        os.setgid(entry.pw_gid)
        os.setuid(entry.pw_uid)
