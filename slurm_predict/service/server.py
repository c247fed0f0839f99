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
from slurm_predict.limit.service_files import save_status
from slurm_predict.predict.question import Site
from slurm_predict.records.decisions import ServiceStatus
from slurm_predict.service import listener, protocol
from slurm_predict.service.adviser import GuardState, advise
from slurm_predict.service.chores import Chores, described
from slurm_predict.service.guard import Guard
from slurm_predict.service.ledger import Ledger, settle
from slurm_predict.service.memory import ServiceKnowledge
from slurm_predict.service.script_reader import ScriptReader
from slurm_predict.service.upkeep import Upkeep, learn_cluster
from slurm_predict.site.places import Places
from slurm_predict.site.settings import ServiceSettings, Settings
from slurm_predict.slurm.accounting import jobs_by_id
from slurm_predict.slurm.control import Control

log = logging.getLogger(__name__)

# The share of the plugin's waiting time that reading a script may take. A slower script gets an empty
# answer in time, because a late answer would make the plugin pause for every job.
_READERS_SHARE = 0.7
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
        listener.listen(settings.socket, slurm) as door,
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
    def __init__(
        self, site: Site, env: Mapping[str, str], reader: ScriptReader, reader_has_rights: bool
    ) -> None:
        self._reader, self._knowledge, self._control = reader, ServiceKnowledge(site), Control()
        self._guard = Guard(self._knowledge, self._control)
        self._upkeep = Upkeep(self._knowledge, env, reader.sample)
        self._ledger, self._chores = Ledger(), Chores()
        self._asked = self._failed = 0
        self._stopping = False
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
        watcher = self._chores.repeat(self._watch)
        try:
            for chore in (self._learn_cluster, self._keep_records, self._keep_history):
                self._chores.repeat(chore)
            log.info("listening at %s", door.getsockname())
            door.settimeout(0.25)
            while not self._stopping:
                if not self._reader.alive:
                    raise SpredictError("the script reader has died")
                with suppress(TimeoutError), door.accept()[0] as connection:
                    self._answer(connection)
        finally:
            door.close()
            self._chores.stop()
            self._upkeep.stop()
            time.sleep(_LAST_JOB_S)
            watcher.join()
            self._finish()

    def _finish(self) -> None:
        try:
            self._watch()
            log.info("stopped; full limits given back: %d", _restored(self._guard))
        finally:
            self._save(running=False)

    def _answer(self, connection: socket.socket) -> None:
        began = time.monotonic()
        connection.settimeout(1)
        try:
            if not listener.from_slurm(connection):
                return
            fields = protocol.receive(connection)
            deadline = began + _READERS_SHARE * int(fields["wait_ms"]) / 1000
        except (OSError, ValueError, KeyError):
            return
        self._asked += 1
        answer, decision = protocol.PluginReply(), None
        try:
            if listener.abandoned(connection):
                raise SpredictError("the plugin had stopped waiting")
            answer, decision = advise(
                fields,
                lambda fields: self._reader.read(fields, deadline - time.monotonic()),
                self._knowledge,
                GuardState(self._guard.fault, self._guard.reservations),
                time.time(),
            )
        except Exception as error:
            self._failed += 1
            log.warning("a job of user %s is left as it is: %s", fields.get("user_id"), described(error))
        if decision:  # it is noted before the answer is sent, since the job may appear in the queue at once
            self._ledger.note(decision)
        try:
            protocol.send(connection, answer.fields())
            connection.close()  # the plugin waits for this
        except OSError:
            if decision is not None:
                self._failed += 1

    def _watch(self) -> float:
        self._chores.attempt("watch the queue", lambda: self._ledger.bind(self._guard.look(), time.time()))
        return self._settings.poll_s

    def _learn_cluster(self) -> float:
        knowledge, control = self._knowledge, self._control
        if not self._chores.attempt("describe the cluster", lambda: learn_cluster(knowledge, control)):
            return self._settings.poll_s
        return max(self._knowledge.site.settings.cache_s, self._settings.poll_s)

    def _keep_records(self) -> float:
        self._chores.attempt("load the settings and the model", self._upkeep.reload)
        self._save(running=True)
        self._chores.attempt("read the history", self._upkeep.read_history)
        # During start-up or a fault, save the status more often, so that `spredict doctor` soon sees it end.
        unsettled = self._knowledge.cluster is None or self._guard.fault
        return min(self._settings.poll_s, 5) if unsettled else self._settings.poll_s

    def _keep_history(self) -> float:
        places = self._knowledge.site.places
        self._chores.attempt(
            "join the records with accounting",
            lambda: settle(places, lambda ids, since: jobs_by_id(ids, since=since), time.time()),
        )
        self._chores.attempt("import accounting", self._upkeep.import_history)
        return self._settings.refresh_s

    def _save(self, *, running: bool) -> None:
        places = self._knowledge.site.places
        self._chores.attempt("save the records", lambda: self._ledger.save(places))
        status = ServiceStatus(
            time=time.time(),
            host=socket.gethostname(),
            version=__version__,
            running=running and not self._stopping,
            answering=self._knowledge.cluster is not None,
            asked=self._asked,
            failed=self._failed,
            guarded_jobs=self._guard.guarded_jobs,
            guard_fault=self._guard.fault,
            faults=(*self._warnings, *self._chores.faults),
        )
        self._chores.attempt("save the status", lambda: save_status(places, status))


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
