"""What plugins/prolog.sh and plugins/epilog.sh run as root: `python -m ... prolog|epilog`."""

import os
import sys
import time
from collections.abc import Mapping

from slurm_predict.measure import nvml
from slurm_predict.measure.meter import node_name
from slurm_predict.measure.usage import total
from slurm_predict.runs.job_energy import NodeEnergy, add_node_energy
from slurm_predict.site.places import locate
from slurm_predict.sweep.node_notes import CounterNote, note_counters, notes_folder, take_counters
from slurm_predict.sweep.power_limit import restore_power_limits
from slurm_predict.watch.allocation import run_id


def prolog(env: Mapping[str, str], now: float) -> None:
    note_counters(notes_folder(env), env["SLURM_JOB_ID"], CounterNote(now, _counters_j(env)))


def epilog(env: Mapping[str, str], now: float) -> None:
    """The limits come first, since the site's folder may be on a file system that hangs."""
    try:
        restore_power_limits(env)
    finally:
        if note := take_counters(notes_folder(env), env["SLURM_JOB_ID"]):
            counters_j = _counters_j(env)
            used_j = [_used_j(before, counters_j.get(uuid)) for uuid, before in note.counters_j.items()]
            record = NodeEnergy(run_id(env) or "", node_name(env), note.time, now, len(used_j), total(used_j))
            add_node_energy(locate(env, personal=False)[0], record)


def _used_j(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None or after < before else after - before


def _counters_j(env: Mapping[str, str]) -> dict[str, float | None]:
    """By UUID. Outside the job's cgroup Slurm's numbers are NVML's, unless they count MIG slices too."""
    numbers = env["SLURM_JOB_GPUS"].split(",")
    with nvml.cards() as found:
        cards = {str(n): card for n, card in enumerate(found) if isinstance(card, nvml.Card)}
        if any(card.is_sliced() for card in cards.values()) or not cards.keys() >= set(numbers):
            return dict.fromkeys(numbers)
        return {cards[number].uuid: cards[number].read().counter_j for number in numbers}


if __name__ == "__main__":
    {"prolog": prolog, "epilog": epilog}[sys.argv[1]](os.environ, time.time())
