"""`spredict probe`"""

from collections.abc import Iterator

import click

from slurm_predict.cli.declaring import FiniteRange, JobCommand, explain_option
from slurm_predict.cli.predict import summary
from slurm_predict.cli.printing import json_option, local_option, print_json, progress, say, tell
from slurm_predict.errors import SpredictError
from slurm_predict.predict.answer import answer
from slurm_predict.predict.question import Site, ask
from slurm_predict.probe.starting import OPEN_NETWORK, Wishes, probe_now, queue
from slurm_predict.runs.probe_record import Probe, ProbedPace
from slurm_predict.submit.foresee import foresee
from slurm_predict.units import format_duration

_DAY_S = 86400


@click.command("probe", cls=JobCommand)
@local_option
@click.option("--seconds", type=FiniteRange(0.1, _DAY_S), default=60, show_default=True, help="Of training.")
@click.option(
    "--patience", type=FiniteRange(1, _DAY_S), default=600, show_default=True,
    help="Seconds to wait for the first step.",
)  # fmt: skip
@click.option("--no-wait", is_flag=True, help="Queue the probe, print its job id and return.")
@click.option(
    "--yes", is_flag=True, help="Probe even where the kernel cannot keep the job from changing files."
)
@json_option
@explain_option
def command(
    local: bool, seconds: float, patience: float, no_wait: bool, yes: bool, as_json: bool, explain: bool,
    hints: tuple[str, ...], job: tuple[str, ...],
) -> None:  # fmt: skip
    """Run a job briefly and harmlessly, to time its steps and count how many it will take."""
    if local and no_wait:
        raise click.UsageError("--no-wait needs Slurm; with --local, put the command in the background")
    question, wishes = ask(job, Site.open(), hints=hints), Wishes(seconds, patience, yes)
    if no_wait:
        _, job_id = queue(question, wishes._replace(awaited=False))
        tell(OPEN_NETWORK)
        if as_json:
            print_json({"job_id": job_id})
        else:
            say(job_id)
        return
    with progress("probing") as bar:

        def show(trained_s: float | None) -> None:
            bar(trained_s or 0, None if trained_s is None else seconds)  # no total until the first step

        status = probe_now(question, wishes, local=local, tell=tell, show=show)
    probe = status.result
    assert probe
    for note in probe.notes:
        tell(note)
    if probe.pace is None:
        for line in status.output:
            tell(f"| {line}")
        raise SpredictError(f"the probe failed: {probe.problem}")
    found = answer(question, foresee(question, local=local))
    if as_json:
        print_json({"probe": probe, "prediction": found})
    else:
        say("\n".join([*_measured(probe, probe.pace), *summary(found, explain=explain)]))


def _measured(probe: Probe, pace: ProbedPace) -> Iterator[str]:
    pause = "no epoch's end seen"
    if pace.pause_s is not None:
        pause = f"{format_duration(pace.pause_s)} between epochs"
    yield f"start-up {format_duration(probe.startup_s or 0)}"
    yield f"step     {format_duration(pace.step_s)} over {pace.steps_seen:,} steps; {pause}"
    yield f"steps    {pace.total_steps * probe.trainings:,} ({pace.kind.replace('_', ' ')})"
    usage = probe.usage
    if usage and usage.gpu_power_w is not None:
        busy = "" if usage.gpu_utilisation is None else f", {usage.gpu_utilisation:.0%} busy"
        memory = f", {probe.gpu_memory_mib / 1024:.1f} GiB at most" if probe.gpu_memory_mib else ""
        yield f"GPUs     {usage.gpu_power_w:.0f} W{busy}{memory}"
