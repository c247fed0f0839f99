"""What answers rest on, and the background work that keeps it current.

It is kept in memory, since slurmctld cannot be asked while it awaits an answer.
"""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from slurm_predict.errors import SpredictError
from slurm_predict.history.recent_jobs import SiteHistory
from slurm_predict.limit.sweep_factor import load_sweep_factor
from slurm_predict.predict.combine import predict
from slurm_predict.predict.question import Question, Site
from slurm_predict.records.cluster import Allowance, Cluster
from slurm_predict.records.job import Job
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.slurm.control import Control
from slurm_predict.stepmodel.model_files import step_model_files

log = logging.getLogger(__name__)

_IMPORT_S = 4 * 3600  # a site's first import may be long


@dataclass
class ServiceKnowledge:
    """Background threads replace a field whole; they never change its value in place."""

    site: Site
    history: SiteHistory | None = None
    cluster: Cluster | None = None
    allowances: Mapping[str, Allowance] = field(default_factory=dict)  # by user


def learn_cluster(knowledge: ServiceKnowledge, control: Control) -> None:
    knowledge.cluster = cluster = SlurmClient().cluster()
    knowledge.allowances = control.allowances(cluster) if cluster.enforces_limits else {}


class Upkeep:
    """Reloads the site, and then predicts the job `sample`, so that no user waits for a first load."""

    def __init__(self, knowledge: ServiceKnowledge, env: Mapping[str, str], sample: Job) -> None:
        self._knowledge, self._sample = knowledge, sample
        # The home of whoever started the service, usually root, is closed to Slurm's user.
        self._env = {name: value for name, value in env.items() if name != "HOME" and "XDG_" not in name}
        self._env["SPREDICT_SITE"] = str(knowledge.site.places.site)
        self._loaded: object = None
        self._importing: subprocess.Popen[bytes] | None = None

    def reload(self) -> None:
        """Take up a new model or new settings. With faulty settings the earlier ones stay in force."""
        places = self._knowledge.site.places
        tables = sorted([*places.site.glob("*.toml"), *places.site.glob("*/*.toml")])
        changes = [(path, path.stat().st_mtime_ns) for path in tables]
        on_disk = (changes, step_model_files(places)[-1:], load_sweep_factor(places))
        if on_disk == self._loaded:
            return
        site = Site.open(self._env, personal=False)
        try:
            _ = site.step_model  # raises if the model is damaged, where `predict` would only warn
            question = Question(self._sample, site, "", time.time(), history=self._knowledge.history)
            predict(question, self._knowledge.cluster, policy="advise")
        finally:
            self._knowledge.site = site
        self._loaded = on_disk
        log.info("settings and model loaded; the default mode is %s", site.settings.service.mode)

    def read_history(self) -> None:
        """Load the jobs that were imported since the last call, and the history model if it is new."""
        self._knowledge.history = self._knowledge.history or SiteHistory(self._knowledge.site.places)
        self._knowledge.history.refresh(time.time())

    def import_history(self) -> None:
        """Import accounting in a separate process, so that it takes no time or memory from the answers."""
        argv = [sys.executable, "-P", "-m", "slurm_predict", "import", "sacct"]
        with subprocess.Popen(
            argv, env=self._env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as self._importing:
            try:
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, self._importing.pid, 10)
                _, stderr = self._importing.communicate(timeout=_IMPORT_S)
            finally:
                self._importing.kill()
        if self._importing.returncode:
            last = stderr.decode(errors="replace").strip().split("\n")[-1].removeprefix("spredict: ")
            raise SpredictError(f"`spredict import sacct` failed: {last}")

    def stop(self) -> None:
        if self._importing:
            self._importing.terminate()
