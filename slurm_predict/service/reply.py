"""What the plugin is to change in a job at once, and what must wait until the job is in the queue.

Slurm shows plugins no --deadline, and cancels a waiting job once its --time-min, or else its limit, no
longer fits before that. So the plugin never raises that figure. The guard, which sees the deadline,
makes the rest of the change at its next look.
"""

import math
from collections.abc import Sequence

from slurm_predict.records.cluster import Partition
from slurm_predict.records.estimate import Limit
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.records.job import Request
from slurm_predict.service.mark import CommentMark
from slurm_predict.service.protocol import Fields

_MOST_MESSAGE_BYTES = 2000
_LEAST_S = 60  # the --time-min that Slurm gives a job with a deadline, no limit and no default


@frozen
class Postponed:
    mark: CommentMark  # goes with the limit
    limit_s: int | None
    time_min_s: int | None  # 0 takes away the one that the plugin set
    partitions: frozenset[str]
    untouched_s: frozenset[float]  # the limits that the job can have unless someone has changed it
    has_limit: bool = False  # the plugin has set `limit_s`, though backfill may have cut it to --time-min


@frozen
class PluginReply:
    """What the plugin is to do. `PluginReply()` leaves the job untouched."""

    mark: str | None = None  # to append to AdminComment
    limit_s: int | None = None
    time_min_s: int | None = None
    comment: str | None = None  # the whole new Comment
    message: str = ""  # lines for sbatch's stderr
    later: Postponed | None = None  # the plugin only asks the site's script about its limit

    def fields(self) -> Fields:
        cut_message = self.message.encode(errors="replace")[:_MOST_MESSAGE_BYTES]
        later_s = self.later and self.later.limit_s
        given = {
            "mark": self.mark,
            "time_limit": str(self.limit_s // 60) if self.limit_s else None,
            "time_min": str(self.time_min_s // 60) if self.time_min_s else None,
            "later_time_limit": str(later_s // 60) if later_s else None,
            "comment": self.comment,
            "message": cut_message.decode(errors="ignore"),  # the cut may have split a character
        }
        return {name: value for name, value in given.items() if value}


def timing(limit: Limit, mark: CommentMark, request: Request, partitions: Sequence[Partition]) -> PluginReply:
    limit_s = limit.limit_s if limit.apply else None
    time_min_s = limit.soft_s or (limit.time_min_s if limit.apply else None)
    own_s = math.inf if request.time_unlimited else request.time_limit_s
    defaults_s = {partition.default_time_s for partition in partitions}
    if not (own_s or limit_s) and None in defaults_s:
        return PluginReply(str(mark))  # with soft limits, a --time-min without any limit hangs slurmctld
    by_default_s = min((default_s or _LEAST_S for default_s in defaults_s), default=_LEAST_S)
    must_fit_s = request.time_min_s or (_LEAST_S if request.time_unlimited else own_s) or by_default_s
    if (time_min_s or request.time_min_s or limit_s or 0) <= must_fit_s:
        return PluginReply(str(mark), limit_s, time_min_s)

    without_us = (p.default_time_s or p.max_time_s or math.inf for p in partitions)
    untouched_s = frozenset([own_s] if own_s else [limit.otherwise_s or math.inf, *without_us])
    plain, names = str(CommentMark(mark.ticket)), frozenset(partition.name for partition in partitions)
    if limit_s and mark.limit_s is None:
        mark = CommentMark(mark.ticket, limit_s, limit_s)
    later = Postponed(mark, limit_s, time_min_s, names, untouched_s)
    if limit_s and limit_s > must_fit_s and untouched_s == {must_fit_s}:
        # Raised, with the old limit as its --time-min, the job can start wherever it could have.
        later = replace(
            later, time_min_s=time_min_s or 0, untouched_s=untouched_s | {limit_s}, has_limit=True
        )
        return PluginReply(plain, limit_s, int(must_fit_s), later=later)
    return PluginReply(plain, later=later)
