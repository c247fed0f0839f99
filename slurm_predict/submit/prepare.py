"""The call of sbatch that a prediction leads to, and what must follow it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from slurm_predict.errors import SpredictError
from slurm_predict.predict.answer import Answer, answer
from slurm_predict.predict.cluster_facts import cached_cluster
from slurm_predict.predict.question import Question, Site, question_for
from slurm_predict.records.estimate import Prediction
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.records.job import Submission
from slurm_predict.script.command_line import with_options
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.submit import way_back
from slurm_predict.submit.amend import MARK, amended, arguments
from slurm_predict.submit.choices import Choices, Voice
from slurm_predict.submit.foresee import foresee, policy_for
from slurm_predict.submit.noting import note_submission
from slurm_predict.submit.watching import with_watcher

if TYPE_CHECKING:
    from slurm_predict.probe.chain import QueuedProbe


@frozen
class Prepared:
    question: Question
    prediction: Prediction
    answer: Answer
    args: Sequence[str]
    stdin: bytes | None  # a script to give sbatch in place of the user's
    env: Mapping[str, str]
    recorded: bool = False
    probe: "QueuedProbe | None" = None
    trial: "Prepared | None" = None  # a call to try first, with the full limit; see way_back.py
    is_trial: bool = False

    def after_probe(self, choices: Choices, voice: Voice) -> "Prepared":
        """The job as the user wrote it, waiting for a probe that sets its limit."""
        from slurm_predict.probe.chain import link_probe, queue_probe
        from slurm_predict.probe.starting import OPEN_NETWORK

        question, options = self.question, self.question.job.request.options
        if silent := options.keys() & {"quiet", "test-only"}:
            raise SpredictError(f"with --{min(silent)} sbatch prints no job id for a probe to follow")
        cluster = cached_cluster(question.site, SlurmClient())
        probe = queue_probe(question, cluster, policy=policy_for(question), yes=choices.yes)
        try:
            for note in (*probe.notes, OPEN_NETWORK):
                voice.tell(note)
            typed = question.job.submission
            waiting = with_options(replace(typed, env={**typed.env, MARK: "v=1"}), probe.options)
            return replace(_calling(question, _unset(self.prediction), waiting, choices, voice), probe=probe)
        except BaseException:
            link_probe(probe, None)
            raise

    def shorten(self, job_id: str) -> None:
        if self.is_trial:
            way_back.shorten_if_safe(self.question, self.prediction, job_id)

    def submitted(self, job_id: str) -> None:
        try:  # the probe looks for the note as soon as it is linked
            note_submission(self.question, self.prediction, job_id, self.recorded)
        finally:
            if self.probe is not None:
                from slurm_predict.probe.chain import link_probe

                link_probe(self.probe, job_id)

    def not_submitted(self) -> None:
        if self.probe is not None:
            from slurm_predict.probe.chain import link_probe

            link_probe(self.probe, None)


def prepare(submission: Submission, choices: Choices, voice: Voice) -> Prepared | None:
    """None if the job opts out."""
    question = replace(question_for(submission, Site.open()), record=choices.record)
    if question.job.hints.get("policy") == "off":
        return None
    prediction = foresee(question, local=False)
    ready = _calling(question, prediction, amended(question, prediction), choices, voice)
    if "quiet" not in question.job.request.options and (choices.dry_run or not choices.probe):
        voice.show(ready.answer)
    if not way_back.is_in_doubt(question, ready.prediction):
        return ready
    call = amended(question, _unset(prediction))
    if "quiet" in question.job.request.options:  # sbatch prints no id, so the job cannot be shortened later
        return _calling(question, _unset(prediction), call, choices, voice)
    if "begin" not in question.job.request.options:
        call = with_options(call, [way_back.PAUSE])
    return replace(ready, trial=replace(_calling(question, prediction, call, choices, voice), is_trial=True))


def _unset(prediction: Prediction) -> Prediction:
    return replace(prediction, limit=replace(prediction.limit, apply=False))


def _calling(
    question: Question, prediction: Prediction, call: Submission, choices: Choices, voice: Voice
) -> Prepared:
    """If the watcher cannot be added, a limit that rests on it must not be set either."""
    shown = answer(question, prediction)
    plain = Prepared(question, prediction, shown, arguments(call), None, call.env)
    if choices.dry_run or not (shown.is_watched or question.records):
        return plain
    try:
        watched = with_watcher(question, prediction, call, all_nodes=bool(question.records))
    except SpredictError as error:
        voice.tell(f"{error}; the job will not be watched")
        question = replace(question, record=False)
        prediction = foresee(question, local=False)
        call = amended(question, prediction) if shown.limit_applies else call
        return Prepared(question, prediction, answer(question, prediction), arguments(call), None, call.env)
    return replace(plain, args=watched.args, stdin=watched.stdin, env=watched.submission.env, recorded=True)
