"""The GPU energy of every job, as the epilog records it: `job_energy/DAY/NAME.json` in the site's data."""

import time
from collections import defaultdict

from slurm_predict.records.frozen import frozen
from slurm_predict.site.atomic_files import Format, unique_name
from slurm_predict.site.places import Places

_FORMAT = Format("job-energy")


@frozen
class NodeEnergy:
    """The GPU energy that one run of a job used on one node."""

    job_id: str  # an array task may have only its own number (JobIDRaw), if Slurm gave no other
    node: str
    start: float  # Unix time
    end: float
    gpus: int
    energy_j: float | None  # None if a counter was missing or reset


def add_node_energy(places: Places, record: NodeEnergy) -> None:
    _FORMAT.write(places.data / "job_energy" / _day(record.end) / f"{unique_name()}.json", record)


def load_job_energy(places: Places, since: float | None = None) -> dict[str, float]:
    """Return each job's joules, summed over its nodes and runs. A job with an unmeasured part is left out."""
    parts: dict[str, dict[tuple[str, float], float | None]] = defaultdict(dict)
    for day in (places.data / "job_energy").glob("*"):
        if day.name < _day(since or 0):
            continue
        for record in _FORMAT.read_all_sound(day.glob("[0-9]*.json"), NodeEnergy):
            parts[record.job_id][record.node, record.start] = record.energy_j
    return {job: sum(filter(None, own.values())) for job, own in parts.items() if None not in own.values()}


def _day(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(unix_time))
