"""What a call of sbatch gains: a limit, an annotation, and a watcher with the terms of a rescue.

The user's own words are never changed or dropped.
"""

import math
from typing import NamedTuple

from slurm_predict.errors import SpredictError
from slurm_predict.limit.policy import SIGNAL_EARLY_S
from slurm_predict.predict.answer import annotation, appended
from slurm_predict.predict.question import Question
from slurm_predict.records.estimate import Prediction
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Submission
from slurm_predict.runs.signing import signatures
from slurm_predict.script.command_line import with_options
from slurm_predict.script.knowledge import LENGTH, load_knowledge
from slurm_predict.site.places import meterings_folder
from slurm_predict.submit.foresee import policy_for
from slurm_predict.units import slurm_duration
from slurm_predict.watch.launch import obstacle, watched
from slurm_predict.watch.plan import Outline, Plan, Terms, outline_of

MARK = "SPREDICT_SUBMIT"  # tells the site's service that the job was predicted, and what it would have had


def amended(question: Question, prediction: Prediction) -> Submission:
    job, limit = question.job, prediction.limit
    options, mark = [], "v=1"
    if limit.apply and limit.limit_s:
        options.append(f"--time={slurm_duration(limit.limit_s)}")
        options += [f"--time-min={slurm_duration(limit.time_min_s)}"] if limit.time_min_s else []
    if limit.soft_s:
        options.append(f"--time-min={slurm_duration(limit.soft_s)}")
    elif limit.apply:
        mark += f",limit_s={limit.limit_s},otherwise_s={limit.otherwise_s or ''}"
    comment = appended(job.request.options.get("comment"), annotation(prediction.estimate))
    if comment and question.site.settings.annotate and not job.more_components:
        options.append(f"--comment={comment}")
    return with_options(replace(job.submission, env={**job.submission.env, MARK: mark}), options)


def arguments(submission: Submission) -> list[str]:
    script = [] if submission.script_path is None else [submission.script_path]
    return [*submission.options, *script, *submission.script_args]


class SbatchCall(NamedTuple):
    args: list[str]
    submission: Submission  # with the script and the environment that the job gets
    stdin: bytes | None = None  # a script to give sbatch in place of the user's


def with_watcher(
    question: Question, prediction: Prediction | None, call: Submission, *, all_nodes: bool
) -> SbatchCall:
    """`call` is the submission as amended. Raises SpredictError if the job cannot be watched."""
    job = replace(question.job, submission=call)
    if why := obstacle(job):
        raise SpredictError(why)
    try:
        meterings = meterings_folder(question.site.places, create=True)
    except OSError as error:
        raise SpredictError(f"cannot create {error.filename}: {error.strerror}") from error
    terms = _terms(question, prediction) if prediction else Terms()
    plan = Plan(meterings, question.now, _outline(question), terms, all_nodes)

    found = watched(job, plan, keeps_output=prediction is not None and _must_append(question, prediction))
    call = with_options(replace(call, env=found.env, script=found.script), found.options)
    if not found.replaces_file:
        return SbatchCall(arguments(call), call)
    options = call.options[:-1] if call.options[-1:] == ("--",) else call.options
    script_args = ("/dev/stdin", *call.script_args) if call.script_args else ()
    return SbatchCall([*options, *script_args], call, found.script)


def _outline(question: Question) -> Outline:
    """A length such as `--total-timesteps` counts no optimizer steps, but it is what the program prints."""
    outline = outline_of(question.job)
    kind_of = load_knowledge(question.job.site_dir).kind_of
    (signature, _), *others = signatures(question.job).values()
    lengths = [
        text for name, text in signature.settings.items() if kind_of(name) == LENGTH and text.isdecimal()
    ]
    if outline.steps or others or len(lengths) != 1:
        return outline
    return replace(outline, steps=int(lengths[0]))


def _must_append(question: Question, prediction: Prediction) -> bool:
    """Whether the job may be restarted, and Slurm would then empty its output."""
    request, cover = question.job.request, prediction.cover
    own_limit_stands = request.has_own_limit and not cover.covers_own and policy_for(question) != "tighten"
    if cover.no_rescue or own_limit_stands:
        return False
    if open_mode := request.options.get("open-mode"):
        return not open_mode.lower().startswith("a")
    return not cover.appends_output


def _terms(question: Question, prediction: Prediction) -> Terms:
    request, limit, cover = question.job.request, prediction.limit, prediction.cover
    full_s = limit.otherwise_s or math.inf
    return Terms(
        limit_s=limit.limit_s if limit.apply and limit.limit_s else full_s,
        full_s=full_s,
        is_own=request.has_own_limit,
        may_restart=not cover.no_rescue,
        covers_own=cover.covers_own,
        resumes=question.job.resumes_itself,
        most_s=cover.most_s or math.inf,
        end_by=cover.end_by or math.inf,
        may_be_trimmed=bool(request.time_min_s) or "deadline" in request.options,
        signal_lead_s=request.signal_lead_s + SIGNAL_EARLY_S if request.signal_lead_s else 0,
        risk=question.site.settings.risk,
        warns=not question.job.requeues_itself,
    )
