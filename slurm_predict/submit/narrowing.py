"""`submit --choose`: the request, narrowed to the best of the node types that it allows."""

from slurm_predict.compare.comparison import within_request
from slurm_predict.compare.offers import WaitingRoom
from slurm_predict.compare.ranking import Row
from slurm_predict.errors import SpredictError
from slurm_predict.predict.cluster_facts import cached_cluster
from slurm_predict.predict.question import Site, question_for
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Submission
from slurm_predict.runs.learning import settle
from slurm_predict.script.command_line import with_options
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.submit.choices import Choices, Voice
from slurm_predict.submit.foresee import SLURM_BUDGET_S, policy_for
from slurm_predict.units import format_duration, format_energy

_KEEP_S = 5  # a choice needs the queue as it is now, so only a loop of submissions shares answers


def narrow(submission: Submission, choices: Choices, voice: Voice) -> Submission:
    """Says what was chosen and why. Raises SpredictError if there is nothing to choose on."""
    question = replace(question_for(submission, Site.open()), record=choices.record)
    job, goal = question.job, choices.choose or "soonest"
    if job.hints.get("policy") == "off":
        raise SpredictError("the job's policy is off")
    if job.more_components or "clusters" in job.request.options:
        raise SpredictError("a heterogeneous job, or one with --clusters, cannot be compared")
    cluster = cached_cluster(question.site, SlurmClient(SLURM_BUDGET_S))
    settle(question.site, question.now, SLURM_BUDGET_S)
    rows = within_request(question, cluster, WaitingRoom(cluster, policy_for(question), _KEEP_S))
    if not rows:
        raise SpredictError("Slurm did not say that it would start the job on any one node type")
    figures = [row.finish_s if goal == "soonest" else row.energy_j for row in rows]
    best = next((row for row in rows if getattr(row, goal)), None)
    known = {round(figure) for figure in figures if figure}
    if best is None or (len(known) < 2 and len(rows) > 1):
        lacking = "runtime" if goal == "soonest" else "energy"
        raise SpredictError(f"no estimate of the {lacking} tells the node types apart")
    others = [f"{row.node_type} {_merit(row, goal)}" for row in rows if row is not best]
    rest = "; ".join(others) or "no other is known to take the job"
    if "quiet" not in job.request.options:
        voice.tell(f"chose {best.node_type} as {goal}: it {_merit(best, goal)}; {rest}")
    return with_options(submission, best.sbatch_options)


def _merit(row: Row, goal: str) -> str:
    if row.misfit:
        return f"is in doubt, since {row.misfit}"
    over = "over " if row.runtime_is_lower_bound else ""
    if goal == "soonest" and row.finish_s:
        wait = format_duration(row.wait_s or 0)
        return f"ends in {over}{format_duration(row.finish_s)} (wait {wait}, source {row.source})"
    if goal == "thriftiest" and row.energy_j:
        return f"takes {over}{format_energy(row.energy_j)} (source {row.source})"
    return "has no estimate"
