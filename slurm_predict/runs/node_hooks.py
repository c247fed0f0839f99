"""What plugins/prolog.sh and plugins/epilog.sh run as root: `python -m ... prolog|epilog`."""

import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from slurm_predict.measure.apart import SensorReading, Unmeasurable, ask_driver
from slurm_predict.measure.gpus import has_a_share, numbered_cards
from slurm_predict.measure.meter import node_name
from slurm_predict.measure.sampler import COUNTER_LAG_S
from slurm_predict.measure.usage import total
from slurm_predict.records.frozen import frozen
from slurm_predict.runs.job_energy import NodeEnergy, add_node_energy
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.places import locate
from slurm_predict.sweep.power_limit import notes_folder, restore_power_limits
from slurm_predict.watch.allocation import run_id

_COUNTERS = Format("energy-counters")
_PATIENCE_S = 3  # the job, or the next one, is waiting
_LEAST_MEAN_W = 1  # even an idle card draws more


@frozen
class CounterNote:
    """The energy counters of a job's GPUs at its start."""

    time: float
    counters_j: Mapping[str, float | None]  # by UUID


def prolog(env: Mapping[str, str], now: float) -> None:
    """A node whose counters are unknown says so, or the sum of the job's other nodes would pass for all."""
    counters_j = {uuid: reading.counter_j for uuid, reading in _readings(env).items()}
    unknown = dict.fromkeys(env["SLURM_JOB_GPUS"].split(","))
    _COUNTERS.write(_note_file(env), CounterNote(now, counters_j or unknown))


def epilog(env: Mapping[str, str], now: float) -> None:
    """The limits come before the record, since the site's folder may be on a file system that hangs."""
    note = _COUNTERS.read_if_sound(_note_file(env), CounterNote)
    try:
        is_shared = note is not None and _was_shared(note, env, now)
        _note_file(env).unlink(missing_ok=True)
    finally:
        with suppress(Unmeasurable):
            restore_power_limits(env, _PATIENCE_S)
    if note:
        readings = {} if is_shared else _readings(env)
        used_j = [_used_j(j, readings.get(uuid), now - note.time) for uuid, j in note.counters_j.items()]
        record = NodeEnergy(run_id(env) or "", node_name(env), note.time, now, len(used_j), total(used_j))
        add_node_energy(locate(env, personal=False)[0], record)


def _note_file(env: Mapping[str, str]) -> Path:
    return notes_folder(env) / f"counters-{env['SLURM_JOB_ID']}.json"


def _was_shared(note: CounterNote, env: Mapping[str, str], now: float) -> bool:
    """Slurm may not say that a job had shards. The first such job to end leaves word for the others."""
    folder = notes_folder(env)
    others = _COUNTERS.read_all_sound(set(folder.glob("counters-*.json")) - {_note_file(env)}, CounterNote)
    for uuid in note.counters_j:
        if any(uuid in other.counters_j for other in others):
            _COUNTERS.write(folder / f"shared-{uuid}.json", CounterNote(now, {}))
    words = _COUNTERS.read_all_sound(
        (folder / f"shared-{uuid}.json" for uuid in note.counters_j), CounterNote
    )
    return has_a_share(env) or any(word.time >= note.time for word in words)


def _used_j(before_j: float | None, after: SensorReading | None, elapsed_s: float) -> float | None:
    """Unknown if the counter was reset, stood still or jumped."""
    if before_j is None or after is None or after.counter_j is None:
        return None
    used_j = after.counter_j - before_j
    least_j = max(_LEAST_MEAN_W * (elapsed_s - COUNTER_LAG_S), 0)
    return used_j if least_j <= used_j <= after.most_w * (elapsed_s + _PATIENCE_S) else None


def _readings(env: Mapping[str, str]) -> dict[str, SensorReading]:
    """By UUID. Each counter is read twice, and is unknown if the two disagree."""

    def read() -> dict[str, SensorReading]:
        found = {}
        for card in numbered_cards(env, node_name(env)):
            gpu = card.describe()
            first, second = card.read(gpu), card.read(gpu)
            agree = _used_j(first.counter_j, second, 0) is not None
            found[card.uuid] = second if agree else SensorReading()
        return found

    try:
        return ask_driver(read, _PATIENCE_S)
    except Unmeasurable:
        return {}


if __name__ == "__main__":
    {"prolog": prolog, "epilog": epilog}[sys.argv[1]](os.environ, time.time())
