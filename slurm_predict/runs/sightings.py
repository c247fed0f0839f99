"""What was seen of a program in one run, one array task or one probe, taken apart into its terms.

    runtime = start-up + training + tail

A family's latest sightings lie in `runs/families/FAMILY/` in the state folder. They are all that a
prediction reads of ended runs, and each run's own record stays in `runs/ended/`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Literal

from slurm_predict.records.estimate import EnergyScope, StepsKind
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.records.interval import Interval
from slurm_predict.runs.probe_record import Probe
from slurm_predict.runs.run_record import Observation, Outcome, Run
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.places import Places, names_in, private_folder, runs_folder
from slurm_predict.watch.slices import Slice

MOST_PER_FAMILY = 40
_FORMAT = Format("sighting", private=True)
_POWER_SPREAD = 1.1
_BEYOND_ITS_MEMORY = 1.5  # what a job that ran out of memory is taken to need, against what it had
_LAST_STRETCH = 1.5  # times the interval between two signs of progress
_EXTRAPOLATED = Interval(1, 0.85, 1.3)  # the steps of a training that stopped before its last


@frozen
class Sighting:
    """`None` is not known. Without `training_s`, only the whole of `elapsed_s` is."""

    label: str  # such as "job 12_3"
    time: float  # Unix time of its submission
    seen: Observation
    elapsed_s: float
    source: Literal["runs", "probe"] = "runs"
    is_floor: bool = False  # it was cut short, and nothing showed how much was left
    doubt: str = ""  # why it may have done only a part of its work
    startup_s: float | None = None
    training_s: Interval | None = None  # up to the last step, also if it did not get there
    tail_s: float | None = None
    left_s: float = 0  # of the training, when it ended
    steps: int | None = None  # of the whole training
    steps_kind: StepsKind | None = None
    lengths: tuple[int, ...] = ()  # the numbers of epochs, batches and steps that were watched
    code: Mapping[str, str] = field(default_factory=dict)  # digests of the modules that it loaded, by path
    power_w: Interval | None = None
    startup_power_w: float | None = None
    energy_scope: EnergyScope | None = None
    energy_method: str | None = None
    gpu_memory_mib: Interval | None = None
    host_memory_mib: float | None = None
    fingerprint: Fingerprint | None = None
    warnings: tuple[str, ...] = ()
    working: tuple[str, ...] = ()

    @property
    def is_followed(self) -> bool:
        """Whether its progress and its end could be seen as it ran, so that a rescue would come early."""
        return self.training_s is not None and not self.is_floor


def of_run(
    run: Run, task_id: str, seen: Observation, outcome: Outcome, slices: Sequence[Slice]
) -> Sighting | None:
    """None for a run that teaches nothing. `slices` are those whose work was kept."""
    last = slices[-1] if slices else None
    course = last.course if last else None
    is_complete = course is not None and course.done == course.total
    has_crashed = last is not None and last.crashed and run.hides_failure and not is_complete
    is_finished = outcome.state == "COMPLETED" and not outcome.lower_bound and not has_crashed
    found = Sighting(f"job {task_id}", run.submitted, seen, outcome.elapsed_s or 0, is_floor=not is_finished)
    found = _with_usage(found, outcome)
    if last:
        found = replace(found, code=last.code, fingerprint=outcome.fingerprint)
    elif run.hides_failure:
        found = replace(found, doubt="its script would hide a crash, and nothing watched it")

    if outcome.stepping_s is None or (course and course.total is None and not is_finished):
        ran_out = outcome.state == "OUT_OF_MEMORY" and found.host_memory_mib
        return found if (outcome.teaches and not has_crashed) or ran_out else None
    # Warming up and compiling happen once, so they count as start-up and do not grow with the length.
    stepping_s = outcome.stepping_s
    if course and course.step_s and len(slices) == 1 and course.done == (outcome.steps or course.done):
        stepping_s = min(stepping_s, course.step_s * course.done)
    trained_s = Interval(stepping_s, stepping_s, stepping_s)
    startup_s = (outcome.startup_s or 0) + outcome.stepping_s - stepping_s
    found = replace(found, startup_s=startup_s, training_s=trained_s, steps=outcome.steps, steps_kind="exact")
    if is_finished:
        found = replace(found, tail_s=max(found.elapsed_s - startup_s - stepping_s, 0))
    if course is None or course.total is None:
        # It was seen to train, but nothing showed where that would end.
        return replace(found, steps_kind="exact" if is_finished else "at_least") if outcome.teaches else None

    left = max(course.total - course.done, 0)
    steps = outcome.steps and outcome.steps + (left if course.unit == "step" else 0)
    found = replace(found, lengths=course.lengths, steps=steps if course.unit == "step" or not left else None)
    # A program that prints now and then, or at the start of each epoch, does its last steps unseen.
    ran_through = left <= 1 or 0 < left * (course.step_s or 0) <= _LAST_STRETCH * course.interval_s
    if is_finished and ran_through and outcome.steps is None and course.step_s and found.tail_s:
        unseen_s = min(max(course.step_s * course.total - stepping_s, 0), found.tail_s)
        found = replace(found, training_s=trained_s + unseen_s, tail_s=found.tail_s - unseen_s)
    if is_finished and (course.more_may_follow or ran_through):
        return replace(found, steps_kind="at_most" if course.may_stop_early else "exact")
    if is_finished and course.step_s:  # where it stopped says nothing of where the next run will
        ahead_s = _EXTRAPOLATED * (course.step_s * left)
        return replace(found, training_s=trained_s + ahead_s, steps_kind="at_most")
    if course.left_s is None or has_crashed:
        return replace(found, steps_kind="at_least") if outcome.teaches and not has_crashed else None
    return replace(
        found,
        training_s=trained_s + course.left_s,
        left_s=course.left_s.value,
        steps_kind=course.kind,
        is_floor=course.more_may_follow,
    )


def _with_usage(found: Sighting, outcome: Outcome) -> Sighting:
    if outcome.energy_j and outcome.elapsed_s:
        found = replace(
            found,
            power_w=Interval.around(outcome.energy_j / outcome.elapsed_s, _POWER_SPREAD),
            energy_scope=outcome.energy_scope,
            energy_method=f"measured in earlier runs ({outcome.energy_method})",
        )
    memory_mib = Interval.around(outcome.gpu_memory_mib, 1.05) if outcome.gpu_memory_mib else None
    host_mib = outcome.host_memory_mib
    if host_mib and outcome.state == "OUT_OF_MEMORY":
        host_mib *= _BEYOND_ITS_MEMORY
    return replace(found, gpu_memory_mib=memory_mib, host_memory_mib=host_mib)


def of_probe(probe: Probe) -> Sighting | None:
    if (pace := probe.pace) is None:
        return None
    startup_s, training_s = (probe.startup_s or 0) * probe.trainings, pace.training_s * probe.trainings
    bound = {"at_most": "the steps are a ceiling", "at_least": "more work may follow"}.get(pace.kind)
    working = [f"{pace.total_steps:,} steps ({pace.kind.replace('_', ' ')}): {pace.reason}", *pace.working]
    if probe.trainings > 1:
        working.append(f"x {probe.trainings} trainings in turn")
    found = Sighting(
        "the probe",
        probe.time,
        probe.seen,
        startup_s + training_s.value,
        "probe",
        is_floor=pace.kind == "at_least",
        startup_s=startup_s,
        training_s=training_s,
        steps=pace.total_steps * probe.trainings,
        steps_kind=pace.kind,
        lengths=probe.lengths,
        code=probe.code,
        # Validation, or a longer batch, may need more memory than the probe saw.
        gpu_memory_mib=Interval(1, 1, 1.25) * probe.gpu_memory_mib if probe.gpu_memory_mib else None,
        fingerprint=replace(probe.fingerprint or Fingerprint(), data_wait_share=pace.data_wait_share),
        warnings=(f"{bound}: {pace.reason}",) if bound else (),
        working=tuple(working),
    )
    usage, before = probe.usage, probe.startup_usage
    if not (usage and usage.energy_j and usage.elapsed_s):
        return found
    if before and before.energy_j and before.elapsed_s:
        found = replace(found, startup_power_w=before.energy_j / before.elapsed_s)
    return replace(
        found,
        power_w=Interval.around(usage.energy_j / usage.elapsed_s, 1.15),
        energy_scope=usage.energy_scope,
        energy_method=f"runtime x power in the probe ({usage.energy_method})",
    )


def save_sighting(places: Places, sighting: Sighting) -> None:
    folder = private_folder(places, "families", sighting.seen.signature.family)
    _FORMAT.write(folder / f"{round(sighting.time * 1000):013}-{sighting.label.split()[-1]}.json", sighting)
    for old in _files(folder)[:-MOST_PER_FAMILY]:
        old.unlink(missing_ok=True)


def load_sightings(places: Places, family: str) -> list[Sighting]:
    """Oldest first. A damaged file is left out."""
    files = _files(runs_folder(places) / "families" / family)
    return _FORMAT.read_all_sound(files[-MOST_PER_FAMILY:], Sighting)


def _files(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(names_in(folder)) if name[0].isdigit()]
