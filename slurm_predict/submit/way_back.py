"""Finding out whether a site's plugin lets a waiting job's owner raise its limit, as a rescue must.

Only a real job can be asked about. So the first one that is to be shortened waits with its full limit for
a moment, and is shortened only after that limit could be raised.
"""

import zlib
from contextlib import suppress

from slurm_predict.errors import SlurmError, SlurmSilence
from slurm_predict.limit.ceiling import UNLIMITED_S
from slurm_predict.limit.protection import Setback, note_setback
from slurm_predict.predict.question import Question
from slurm_predict.records.estimate import Prediction
from slurm_predict.site.cache import cached
from slurm_predict.slurm.client import SlurmClient

PAUSE = "--begin=now+20"  # unlike a hold, this ends by itself if we are killed
_PROOF_KEPT_S = 30 * 86400


def is_in_doubt(question: Question, prediction: Prediction) -> bool:
    limit = prediction.limit
    rests_on_it = limit.shortens and limit.protection == "rescue" and not question.job.request.time_limit_s
    return rests_on_it and prediction.cover.may_refuse_updates and not _proof(question, False, _PROOF_KEPT_S)


def shorten_if_safe(question: Question, prediction: Prediction, job_id: str) -> None:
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
    kind = [question.job.request.options.get(name, "") for name in ("account", "partition", "qos")]
    name = f"way-back-{zlib.crc32(ascii(kind).encode()):08x}"
    return cached(question.site.places, name, bool, lambda: is_proven, question.now, keep_s, kind)
