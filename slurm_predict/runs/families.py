"""Finding all that was seen of a program: ended runs, probes, and jobs that are still going."""

import shutil
from contextlib import suppress

from slurm_predict.errors import SpredictError
from slurm_predict.records.frozen import replace
from slurm_predict.runs.outcomes import live_sightings
from slurm_predict.runs.probe_record import load_probes
from slurm_predict.runs.run_record import entries, family_by_name, load_runs
from slurm_predict.runs.sightings import Sighting, load_sightings, of_probe, of_run, save_sighting
from slurm_predict.site.installation import Installation
from slurm_predict.site.places import names_in, runs_folder

MOST_PENDING = 20  # of the user's unended submissions, the latest are looked at


def family_sightings(site: Installation, family: str, name: str) -> tuple[list[Sighting], list[str]]:
    """Oldest first, and warnings about the family's probes. `name` is the job's."""
    probes, warnings = load_probes(site.places, family)
    if probes and probes[0].problem:
        warnings.append(f"the last probe failed: {probes[0].problem}")
    found = [sighting for probe in reversed(probes) if (sighting := of_probe(probe))]
    if site.settings.learn:
        found += load_sightings(site.places, family)
        for run in load_runs(entries(site.places, "pending")[-MOST_PENDING:]):
            if run.recorded and run.seen.signature.family == family:
                found += live_sightings(run, site)
        found = found or _by_name(site, name)
    return sorted(found, key=lambda sighting: sighting.time), warnings


def _by_name(site: Installation, name: str) -> list[Sighting]:
    """Version 1 of a run has no settings, so all that ties it to a job is the job's name."""
    copies = runs_folder(site.places) / "programs"  # it kept each program's latest instructive runs here
    if copies.is_dir():
        copied = [entry for key in names_in(copies) for entry in entries(site.places, f"programs/{key}")]
        with suppress(SpredictError, OSError):  # they stay, for the next time
            for run in load_runs(sorted(copied)):
                if run.outcome and (sighting := of_run(run, run.job_id, run.seen, run.outcome, ())):
                    save_sighting(site.places, sighting)
            shutil.rmtree(copies)  # each is also in `ended`
    doubt = "it is known only by its name"
    return [replace(each, doubt=doubt) for each in load_sightings(site.places, family_by_name(name))]
