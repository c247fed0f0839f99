"""Submitting a sweep's points, and waiting for them."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path

from slurm_predict.errors import SlurmError
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.slurm.this_machine import Scheduler
from slurm_predict.stepmodel.fit.samples import grouped
from slurm_predict.sweep.folder import SweepFolder, next_array_name
from slurm_predict.sweep.grid import Sweep
from slurm_predict.sweep.point_states import (
    ACTIVE,
    UNFINISHED,
    PointStanding,
    is_in_hand,
    process_identity,
    standings,
)
from slurm_predict.sweep.points import Array, SweepLayout, SweepTrial
from slurm_predict.sweep.scripts import job_options, write_scripts

MOST_TASKS = 1000  # Slurm's default MaxArraySize is 1001
FIRST_POLL_S, LAST_POLL_S = 1.0, 30.0
MOST_QUEUE_FAULTS = 10
_KEPT = ("SLURM_CONF", "SLURM_JWT", "SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_RESERVATION", "SBATCH_WCKEY")
_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE")


def job_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Drop the admin's own Slurm variables, which would override the resources that a point asks for."""
    dropped = {name for name in env if name.startswith(("SLURM_", "SBATCH_", "SRUN_")) or name in _RENDEZVOUS}
    return {name: value for name, value in env.items() if name.startswith(_KEPT) or name not in dropped}


@frozen
class Runner:
    sweep: Sweep
    folder: SweepFolder
    scheduler: Scheduler
    site_dir: Path
    show: Callable[[float, float | None], None] = lambda done, total: None
    sleep: Callable[[float], None] = time.sleep
    env: Mapping[str, str] = field(default_factory=lambda: os.environ)
    _known: set[str] = field(default_factory=set)  # the arrays that `to_do` took into account, and our own

    def standings(self) -> list[PointStanding]:
        return standings(self.folder, self.sweep.trials, self.scheduler)

    def begin(self) -> None:
        self.folder.save_layout(SweepLayout(self.sweep.trials))

    def to_do(self, *, retry: bool = False) -> list[SweepTrial]:
        self._known.update(self.folder.array_names())
        wanted = (*UNFINISHED, "failed", "skipped") if retry else UNFINISHED
        return [standing.trial for standing in self.standings() if standing.state in wanted]

    def submit(self, trials: Sequence[SweepTrial]) -> None:
        """Submit the trials as job arrays. A local sweep runs them here instead, one after another."""
        previous: dict[str, str] = {}
        for done, group in enumerate(self._groups(trials)):
            if self.sweep.local:
                self.show(done, len(trials))
            array = self._claim(group)
            job_id = array and self._submit(array, after=previous.get(group[0].node_type))
            if job_id and not self.sweep.local:
                previous[group[0].node_type] = job_id

    def _groups(self, trials: Sequence[SweepTrial]) -> Iterator[tuple[SweepTrial, ...]]:
        """Split the trials into arrays. The trials of one array need the same sbatch options."""
        alike = grouped(trials, lambda trial: trial if self.sweep.local else job_options(self.sweep, trial))
        # Points that need a whole node wait longest in the queue, so they go last.
        for group in sorted(alike.values(), key=lambda group: group[0].exclusive):
            yield from (tuple(group[at : at + MOST_TASKS]) for at in range(0, len(group), MOST_TASKS))

    def _claim(self, trials: Sequence[SweepTrial]) -> Array | None:
        """Store an array of those trials that no other `sweep run` has taken since `to_do`, if any are left.

        Runs take turns, so that on one machine their points do not disturb each other.
        """
        sweep, folder = self.sweep, self.folder
        while True:
            names = folder.array_names()
            if not any(map(is_in_hand, folder.arrays(only=names[-1:]))):
                others = [each for each in folder.arrays(only=set(names) - self._known) if not each.process]
                taken = {trial.key for other in others for trial in other.trials}
                if not (left := tuple(trial for trial in trials if trial.key not in taken)):
                    return None
                name, process = next_array_name(names), process_identity(os.getpid())
                array = Array(name, left, sweep.plan.timing, sweep.local, sweep.gpus_held(left[0]))
                if folder.add_array(replace(array, process=process, claimed=time.time())):
                    self._known.add(array.name)
                    return array
            self.sleep(FIRST_POLL_S)

    def _submit(self, array: Array, after: str | None) -> str | None:
        sweep, folder = self.sweep, self.folder
        write_scripts(sweep, folder, array, self.site_dir)
        options = [
            f"--array=0-{len(array.trials) - 1}%{sweep.plan.throttle}",
            f"--chdir={folder.path}",
            f"--output={folder.log(array.name, '%a').relative_to(folder.path)}",
        ]
        if after:
            # Slurm throttles each array by itself, so the arrays of one node type must take turns.
            options.append(f"--dependency=afterany:{after}")
        try:
            job_id = self.scheduler.submit(folder.script(array.name), options, env=job_environment(self.env))
        except SlurmError as error:
            folder.save_array(replace(array, refusal=str(error)))
            return None
        folder.save_array(replace(array, job_id=job_id))
        return job_id

    def wait(self) -> list[PointStanding]:
        """Wait until no point is queued or running, even through a restart of Slurm's controller."""
        pause_s, faults, most_active = FIRST_POLL_S, 0, 0
        while True:
            try:
                found, faults = self.standings(), 0
            except SlurmError:
                faults += 1
                if faults == MOST_QUEUE_FAULTS:
                    raise
            else:
                active = len([standing for standing in found if standing.state in ACTIVE])
                if not active:
                    return found
                most_active = max(most_active, active)
                self.show(most_active - active, most_active)
            self.sleep(pause_s)
            pause_s = min(pause_s * 1.1, LAST_POLL_S)
