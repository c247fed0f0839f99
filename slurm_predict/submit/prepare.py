"""The call of sbatch that a prediction leads to, and what must follow it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from slurm_predict.errors import SlurmError, SlurmSilence, SpredictError
from slurm_predict.limit.ceiling import UNLIMITED_S, ceiling
from slurm_predict.limit.protection import Setback, note_setback
from slurm_predict.limit.targets import sent_to
from slurm_predict.predict.answer import Answer, answer
from slurm_predict.predict.cluster_facts import cached_cluster, known_allowance, seen_default_s, site_habit
from slurm_predict.predict.question import Question, Site, question_for
from slurm_predict.records.estimate import Prediction
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.records.job import Submission
from slurm_predict.script.command_line import with_options
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.submit.amend import MARK, amended, arguments, with_watcher
from slurm_predict.submit.choices import Choices, Voice
from slurm_predict.submit.foresee import foresee, policy_for
from slurm_predict.submit.noting import note_submission
from slurm_predict.units import slurm_duration

if TYPE_CHECKING:
    from slurm_predict.probe.chain import QueuedProbe

_PAUSE = "--begin=now+20"  # unlike a hold, this ends by itself if we are killed
_PROOF_KEPT_S = 30 * 86400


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
    trial: "Prepared | None" = None  # a call to try first, with the full limit; see _way_back_is_in_doubt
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
            _shorten_if_safe(self.question, self.prediction, job_id)

    def keep_startable(self, job_id: str, voice: Voice) -> None:
        """A site's plugin may choose the account or the QOS, and only a real job shows which.

        Slurm accepts a limit above their maximum, and then lets the job wait for ever.
        """
        question, limit = self.question, self.prediction.limit
        if not (limit.apply and limit.limit_s and self.prediction.cover.may_refuse_updates):
            return
        client, request = SlurmClient(budget_s=5), question.job.request
        if "clusters" in request.options:
            return
        cluster = cached_cluster(question.site, client)
        if not (cluster.enforces_limits and (filed := client.filed_under(job_id))):
            return
        account, qos, partitions = filed
        request = replace(request, options={**request.options, "account": account, "qos": qos})
        allowance = known_allowance(question.site, client, cluster, question.user)
        each = [
            ceiling(sent_to(request, name), cluster, allowance, question.now)
            for name in partitions.split(",")
        ]
        widest = max(each, key=lambda allowed: allowed.most_s or UNLIMITED_S)
        if widest.most_s and widest.most_s < limit.limit_s:
            client.set_time_limit(job_id, widest.most_s, min(limit.soft_s or 0, widest.most_s))
            voice.tell(f"to let it start, its limit is now {slurm_duration(widest.most_s)}, {widest.set_by}")

    def note_default(self, job_id: str) -> None:
        """Remember the limit that a job without one got, so that a plugin's default is not cut unawares."""
        question, request = self.question, self.question.job.request
        may_have_ours = self.prediction.limit.apply or self.probe is not None
        has_limit = may_have_ours or request.has_own_limit
        if has_limit or not self.prediction.cover.may_refuse_updates or "clusters" in request.options:
            return

        def ask() -> int:
            jobs = SlurmClient(budget_s=2).queued([job_id])
            return max((job.time_limit_s or UNLIMITED_S for job in jobs), default=0)

        keep_s = question.site.settings.cache_s if seen_default_s(question) else 0
        with suppress(SlurmError):
            site_habit(question, "default", int, ask, keep_s)

    def submitted(self, job_id: str) -> None:
        try:  # the probe looks for the note as soon as it is linked
            note_submission(self.question, self.prediction, job_id, self.recorded)
        finally:
            self.tell_probe(job_id)

    def tell_probe(self, job_id: str | None) -> None:
        """With None, since no job was created, the probe is cancelled."""
        if self.probe is not None:
            from slurm_predict.probe.chain import link_probe

            link_probe(self.probe, job_id)


def prepare(submission: Submission, choices: Choices, voice: Voice) -> Prepared | None:
    """None if the job opts out."""
    question = replace(question_for(submission, Site.open()), record=choices.record)
    if question.job.hints.get("policy") == "off":
        return None
    prediction = foresee(question, local=False)
    ready = _calling(question, prediction, amended(question, prediction), choices, voice)
    if "quiet" not in question.job.request.options and (choices.dry_run or not choices.probe):
        voice.show(ready.answer)
    if not _way_back_is_in_doubt(question, ready.prediction):
        return ready
    call = amended(question, _unset(prediction))
    if "quiet" in question.job.request.options:  # sbatch prints no id, so the job cannot be shortened later
        return _calling(question, _unset(prediction), call, choices, voice)
    if "begin" not in question.job.request.options:
        call = with_options(call, [_PAUSE])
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


def _way_back_is_in_doubt(question: Question, prediction: Prediction) -> bool:
    """Whether a site's plugin might keep a waiting job's owner from raising its limit, as a rescue must.

    Only a real job can be asked about. So the first one that is to be shortened waits with its full limit
    for a moment, and is shortened only after that limit could be raised.
    """
    limit = prediction.limit
    rests_on_it = limit.shortens and limit.protection == "rescue" and not question.job.request.time_limit_s
    return rests_on_it and prediction.cover.may_refuse_updates and not _proof(question, False, _PROOF_KEPT_S)


def _shorten_if_safe(question: Question, prediction: Prediction, job_id: str) -> None:
    """Raises SlurmError if the job keeps its full limit."""
    limit, client = prediction.limit, SlurmClient(budget_s=10)
    full_s = limit.otherwise_s or UNLIMITED_S
    has_room = full_s < (prediction.cover.most_s or UNLIMITED_S)
    try:
        for limit_s in (full_s + 60,) if has_room else (full_s - 60, full_s):
            client.set_time_limit(job_id, limit_s)
        client.set_time_limit(job_id, limit.limit_s or full_s)
        _proof(question, True, keep_s=0)
    except SlurmSilence:
        raise
    except SlurmError as error:
        why = "this site lets no user raise a job's limit"
        note_setback(question.site.places, Setback(job_id, question.now, why))
        raise SlurmError(f"{why}, so no rescue could save a shortened one") from error
    finally:
        if "begin" not in question.job.request.options:
            with suppress(SlurmError):
                client.let_start(job_id)


def _proof(question: Question, is_proven: bool, keep_s: float) -> bool:
    """What was stored within `keep_s` for jobs of this kind. If nothing was, `is_proven` is stored."""
    return site_habit(question, "way-back", bool, lambda: is_proven, keep_s)
