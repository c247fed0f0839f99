"""The service's note in a job's AdminComment, which no user can write.

It ties a job, whose id nobody knows at submission, to its decision. It also holds all that the guard
must know, so that this is set in the same instant as the limit and outlives any crash of the service.
"""

import math
import re

from slurm_predict.records.frozen import frozen

_MARK = re.compile(
    r"(?<!\S)spredict:v=1,id=([0-9a-f]{12})(?:,limit_s=(\d{1,9}),full_s=(\d{1,9}|inf),lead_s=(\d{1,5}))?(?!\S)",
    re.ASCII,
)


@frozen
class CommentMark:
    ticket: str
    limit_s: float | None = None  # the last limit that we set; None if the job is not guarded
    full_s: float = math.inf  # the limit that it would have had without us
    lead_s: int = 0  # how long before its limit the job wants its --signal

    def __str__(self) -> str:
        text = f"spredict:v=1,id={self.ticket}"
        if self.limit_s is None:
            return text
        return f"{text},limit_s={self.limit_s:.0f},full_s={self.full_s:.0f},lead_s={self.lead_s}"

    def put_in(self, admin_comment: str) -> str:
        """Return the comment with this mark in place of the earlier one. Other tools' text in it is kept."""
        if earlier := list(_MARK.finditer(admin_comment)):
            return admin_comment[: earlier[-1].start()] + str(self) + admin_comment[earlier[-1].end() :]
        return f"{admin_comment} {self}" if admin_comment else str(self)


def mark_in(admin_comment: str) -> CommentMark | None:
    """Find the mark in a comment. If there are several, the last counts, since the plugin appends its own."""
    if not (found := _MARK.findall(admin_comment)):
        return None
    ticket, limit, full, lead = found[-1]
    return CommentMark(ticket, int(limit), float(full), int(lead)) if limit else CommentMark(ticket)
