"""Slurm, through its commands."""

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from slurm_predict.errors import SlurmError, SlurmSilence
from slurm_predict.records.cluster import Admission, Allowance, Cluster, NodeType, QueuedJob
from slurm_predict.records.frozen import replace
from slurm_predict.slurm import descriptions, pyslurm_backend
from slurm_predict.slurm.calling import PATIENCE_S, query_env, run, sbatch_env
from slurm_predict.slurm.descriptions import finite_s
from slurm_predict.units import slurm_duration

T = TypeVar("T")
_YES = ("1", "yes")
_BARRED = re.compile(r"not permitted|permission denied|Invalid (account|qos)", re.IGNORECASE)
_REFUSED = re.compile(r"sbatch: error|allocation failure")
_START = re.compile(r"to start at (\S{19}).*? using (\d+) processors .*? in partition (\S+)")
_JOB_ID = re.compile(r"^(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?\s*$", re.MULTILINE)


def job_id_in(sbatch_stdout: str) -> str | None:
    """Plain or --parsable, with or without a cluster's name, among a site's own messages."""
    found = _JOB_ID.findall(sbatch_stdout)
    return found[-1] if found else None


def base_id(job_id: str) -> str:
    """Of an array task or a component of a heterogeneous job, the id that sbatch printed."""
    return re.split(r"[_+]", job_id)[0]


def _has_soft_limits(config: Mapping[str, str]) -> bool:
    """An older Slurm shows the parameter and ignores it, so that --time-min kills there."""
    is_set = "time_min_as_soft_limit" in config.get("SchedulerParameters", "").lower()
    return is_set and config.get("SLURM_VERSION", "") >= "23.11"


class SlurmClient:
    """With `budget_s`, all the queries of this client together take no longer than that.

    `remote` names another cluster to ask, as sbatch's --clusters does.
    """

    def __init__(self, budget_s: float | None = None, remote: str = "") -> None:
        self._budget_s, self.remote = budget_s, remote

    @property
    def timeout_s(self) -> float:
        return PATIENCE_S if self._budget_s is None else max(self._budget_s, 0.0)

    def within_budget(self, query: Callable[[float], T]) -> T:
        """`query` gets the seconds that are left."""
        if not self.timeout_s:
            raise SlurmSilence("Slurm is too slow: no time is left to ask it")
        start = time.monotonic()
        try:
            return query(self.timeout_s)
        finally:
            if self._budget_s is not None:
                self._budget_s -= time.monotonic() - start

    def _ask(self, *argv: str) -> str:
        env = query_env() | {"SLURM_CLUSTERS": self.remote} if self.remote else None
        return self.within_budget(lambda timeout_s: run(argv, timeout_s=timeout_s, env=env))

    def _ask_unless_private(self, *argv: str) -> str:
        """What the site's PrivateData hides is taken to be empty."""
        try:
            return self._ask(*argv)
        except SlurmError as error:
            if "permission denied" not in str(error).lower():
                raise
            return ""

    def _node_types(self) -> tuple[NodeType, ...]:
        if not self.remote and (found := self.within_budget(pyslurm_backend.node_types)):
            return found
        nodes = self._ask_unless_private("sinfo", "-haNe", "-o", descriptions.NODE_FORMAT)
        return descriptions.group_nodes(descriptions.parse_nodes(nodes))

    def config(self) -> dict[str, str]:
        return descriptions.parse_config(self._ask("scontrol", "show", "config"))

    def cluster(self) -> Cluster:
        try:
            config = self.config()
            enforced = set(config.get("AccountingStorageEnforce", "").split(","))
            partitions = self._ask("scontrol", "-oa", "show", "partitions")
            reservations = self._ask_unless_private("scontrol", "-o", "show", "reservations")
            return Cluster(
                self._node_types(),
                descriptions.parse_partitions(partitions, config),
                descriptions.parse_reservations(reservations),
                config["ClusterName"],
                enforces_limits=bool(enforced & {"limits", "safe", "all"}),
                enforces_budgets=bool(enforced & {"safe", "all"}),
                needs_all_partitions=config.get("EnforcePartLimits") == "ALL",
                bills_the_largest="MAX_TRES" in config.get("PriorityFlags", "").split(","),
                has_submit_plugin=config.get("JobSubmitPlugins", "(null)") != "(null)",
                is_remote=bool(self.remote),
                requeues=config.get("JobRequeue", "").strip().lower() in _YES,
                appends_output=config.get("JobFileAppend", "").strip().lower() in _YES,
                has_soft_limits=_has_soft_limits(config),
            )
        except (ValueError, KeyError) as error:
            raise SlurmError(f"cannot read Slurm's description of the cluster: {error!r}") from error

    def accounts(self) -> list[str]:
        """Those that the caller may see."""
        return self._ask("sacctmgr", "-nP", "show", "account", "format=Account").splitlines()

    def allowance(self, user: str, cluster: Cluster) -> Allowance:
        if not cluster.enforces_limits:
            return Allowance()
        show = ("sacctmgr", "-nP", "show")
        own = self._ask(*show, "user", f"name={user}", "withassoc", f"format={descriptions.USER_FIELDS}")
        qos = self._ask(*show, "qos", f"format={descriptions.QOS_FIELDS}")
        shared = self._ask_unless_private(
            "scontrol", "-o", "show", "assoc_mgr", f"users={user}", "flags=assoc,qos"
        )
        groups = descriptions.GroupLimits(shared, enforces_budgets=cluster.enforces_budgets)
        return groups.added_to(descriptions.parse_allowance(own, qos, cluster.name), user)

    def submit(
        self,
        script: Path,
        options: Sequence[str] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> str:
        argv = ["sbatch", "--parsable", *options, str(script)]
        # A sweep or a probe is no real run: the site's service must neither shorten it nor learn from it.
        env = {**(os.environ if env is None else env), "SPREDICT_AUTOFILL": "off"}
        said = run(argv, env=sbatch_env(env), cwd=cwd)
        if (job_id := job_id_in(said)) is None:
            raise SlurmError(f"sbatch gave no job id: {said.strip()!r}")
        return job_id

    def admission(self, options: Sequence[str], env: Mapping[str, str]) -> Admission:
        """Ask when a job with these options would start. No job is created."""
        argv = ["sbatch", "--test-only", *options, "--wrap=true"]
        env = sbatch_env({**query_env(env), "SPREDICT_AUTOFILL": "off"})
        try:
            said = self.within_budget(lambda left_s: run(argv, timeout_s=left_s, env=env, from_stderr=True))
        except SlurmError as error:
            if not _REFUSED.search(str(error)):
                raise
            reason = _REFUSED.sub("", str(error)).replace("; :", ";").strip(": ")
            reason = reason.removesuffix("; Unspecified error")  # follows a plugin's own words
            return Admission(refusal=reason, is_barred=bool(_BARRED.search(reason)))
        if not (found := _START.search(said)):
            return Admission()
        start = time.mktime(time.strptime(found[1], "%Y-%m-%dT%H:%M:%S"))
        return Admission(start, partition=found[3], cpus=int(found[2]))

    def closed_partitions(self, user: str, cluster: Cluster, account: str, qos: str) -> tuple[str, ...]:
        """Where a job would wait for ever, though `--test-only` gives it a start. Empty means the default."""
        text = self._ask("scontrol", "-oa", "show", "partitions")
        if not re.search(r" (Allow|Deny)(Accounts|Qos)=(?!ALL\b)", text):
            return tuple(descriptions.closed_partitions(text, set(), set()))
        allowance = self.allowance(user, replace(cluster, enforces_limits=True))
        account = account.lower() or allowance.default_account or "(none)"
        defaults = {each.default_qos or "" for each in allowance.associations if each.account == account}
        accounts = {account}
        if self.config().get("SLURM_VERSION", "") >= "23.02":  # since then, a rule covers sub-accounts
            tree = self._ask(
                "sacctmgr", "-nP", "show", "assoc", f"cluster={cluster.name}", "format=Account,ParentName"
            )
            parents = dict(re.findall(r"^(.+)\|(.+)$", tree, re.MULTILINE))
            while account := parents.pop(account, ""):
                accounts.add(account)
        qos_names = set(qos.lower().split(",")) if qos else defaults or {"normal"}
        return tuple(descriptions.closed_partitions(text, accounts, qos_names))

    def queued(self, job_ids: Iterable[str]) -> list[QueuedJob]:
        if not (wanted := set(job_ids)):
            return []
        try:
            ids = ",".join(sorted(set(map(base_id, wanted))))
            text = self._ask("squeue", "-har", "-j", ids, "-o", "%i|%T|%M|%l|%r")
        except SlurmError as error:
            if "Invalid job id" in str(error):  # said of a single job that the controller has forgotten
                return []
            raise
        rows = (line.split("|", 4) for line in text.splitlines() if line.count("|") >= 4)
        return [
            QueuedJob(job_id, state, reason, finite_s(elapsed) or 0, finite_s(limit))
            for job_id, state, elapsed, limit, reason in rows
            if wanted & {job_id, base_id(job_id)}
        ]

    def filed_under(self, job_id: str) -> list[str]:
        """A waiting job's account, QOS and partitions, which a site's plugin may have chosen. Else empty."""
        return self._ask("squeue", "-ha", "-t", "PD", "-j", job_id, "-o", "%a|%q|%P|").split("|")[:-1][:3]

    def cancel(self, job_ids: Iterable[str]) -> None:
        if ids := list(job_ids):
            self._ask("scancel", "--quiet", *ids)

    def set_time_limit(
        self, job_id: str, seconds: float, time_min_s: float | None = None, partitions: Sequence[str] = ()
    ) -> None:
        changes = [f"TimeLimit={slurm_duration(seconds)}"]
        if time_min_s:
            changes.append(f"TimeMin={slurm_duration(time_min_s)}")
        if partitions:
            changes.append(f"Partition={','.join(partitions)}")
        self._ask("scontrol", "update", f"JobId={job_id}", *changes)

    def let_start(self, job_id: str) -> None:
        self._ask("scontrol", "update", f"JobId={job_id}", "StartTime=now")

    def set_comment(self, job_id: str, comment: str) -> None:
        self._ask("scontrol", "update", f"JobId={job_id}", f"Comment={comment}")
