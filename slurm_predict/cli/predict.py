"""`spredict predict`, and a prediction in a few plain lines, as `submit` and `probe` show it too."""

import click

from slurm_predict.cli.declaring import JobCommand, explain_option
from slurm_predict.cli.printing import json_option, local_option, print_json, say
from slurm_predict.predict.answer import Answer, answer
from slurm_predict.predict.question import Site, ask
from slurm_predict.stepmodel.measurement import NO_GPU
from slurm_predict.submit.foresee import foresee
from slurm_predict.units import format_duration, format_energy, significant, slurm_duration

_WILL_BE_TIMED = "not known yet: the job will be timed as it runs, and `spredict status` shows its end"
_SOURCES = {
    "sweep": "this site's measurements",
    "history": "similar jobs in accounting",
    "datasheet": "the GPU's peak rates, so only a rough figure",
}


@click.command("predict", cls=JobCommand)
@local_option
@json_option
@explain_option
def command(local: bool, as_json: bool, explain: bool, hints: tuple[str, ...], job: tuple[str, ...]) -> None:
    """Estimate a job's runtime and energy, and submit nothing."""
    question = ask(job, Site.open(), hints=hints)
    found = answer(question, foresee(question, local=local))
    if as_json:
        print_json(found)
    else:
        say("\n".join(summary(found, explain=explain)))


def summary(answer: Answer, *, explain: bool = False, submitting: bool = False) -> list[str]:
    """A job that is being submitted with a watcher will supply what is missing, so that is not listed."""
    will_be_timed = submitting and answer.is_watched and answer.runtime_s is None
    if will_be_timed and not explain:
        rows = [("runtime", _WILL_BE_TIMED)]
    else:
        rows = [("runtime", _runtime(answer)), ("limit", _limit(answer))]
    if answer.if_too_short:
        rows.append(("overrun", answer.if_too_short))
    if answer.runtime_s is not None and answer.source:
        rows += [("energy", _energy(answer)), ("source", _source(answer, answer.source))]
    rows += [("warning", text) for text in answer.warnings]
    if explain or not will_be_timed:
        rows += [("missing", text) for text in answer.missing]
        if answer.runtime_s is None and not any("spredict probe" in text for text in answer.missing):
            rows.append(("tip", "`spredict probe` measures the job itself, and needs no hints"))
    if explain:
        rows += [("" if index else "working", text) for index, text in enumerate(answer.working)]
    return [f"{label:8} {text}" for label, text in rows]


def _source(answer: Answer, source: str) -> str:
    text = f"{source}: {answer.basis or _SOURCES.get(source)}"
    if answer.node_type:
        return f"{text}, for {answer.node_type}"
    return f"{text}, for {answer.gpu}" if answer.gpu and answer.gpu != NO_GPU else text


def _runtime(answer: Answer) -> str:
    if answer.runtime_s is None or answer.runtime_high_s is None:
        return "unknown"
    value, high = format_duration(answer.runtime_s), format_duration(answer.runtime_high_s)
    if answer.runtime_is_lower_bound:
        return _open_ended(value, answer)
    if answer.total_steps_kind == "at_most" or not answer.runtime_low_s:
        return f"{value} if it runs to its last step (90%: under {high})"
    likely = "likely " if answer.trust == "likely" else ""
    return f"{likely}{value} (90%: {format_duration(answer.runtime_low_s)} to {high})"


def _open_ended(value: str, answer: Answer) -> str:
    """A training that may stop early or resume has no floor either."""
    return f"at least {value}" if answer.runtime_low_s else f"{value}, or much more or less"


def _limit(answer: Answer) -> str:
    if answer.limit_s is None:
        return f"not set: {answer.limit_reason}"
    limit, reason = slurm_duration(answer.limit_s), answer.limit_reason
    if not answer.limit_applies:
        return f"{limit} advised, not set: {reason}"
    return f"{limit}, {reason}" if reason else limit


def _energy(answer: Answer) -> str:
    if answer.energy_j is None or answer.energy_low_j is None or answer.energy_high_j is None:
        return "not measured"
    value, low, high = map(format_energy, (answer.energy_j, answer.energy_low_j, answer.energy_high_j))
    amount = f"{value} (90%: {low} to {high})"
    if answer.runtime_is_lower_bound:
        amount = _open_ended(value, answer)
    parts = [amount, f"scope {answer.energy_scope}"]
    if answer.cost is not None:
        parts.append(f"costs {answer.cost:,.2f} {answer.currency or ''}".rstrip())
    if answer.co2_g is not None:
        parts.append(f"{significant(answer.co2_g / 1000)} kg CO2")
    return ", ".join(parts)
