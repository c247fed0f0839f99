"""Carrying out the rescue of one start of a job: when to ask Slurm, what to tell the job, and the requeue."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from slurm_predict.errors import SlurmError
from slurm_predict.records.frozen import replace
from slurm_predict.slurm.own_job import OwnJob
from slurm_predict.units import slurm_duration
from slurm_predict.watch.follower import Course
from slurm_predict.watch.plan import Terms
from slurm_predict.watch.rescue import Restart, Situation, verdict
from slurm_predict.watch.slices import Slice

_FIRST_QUESTION_S = 10  # a shorter job asks Slurm nothing
MOST_QUESTIONS = 30  # about the job's limit; an ordinary job asks once
_MOST_ATTEMPTS, _RETRY_S = 3, 5


class Keeper:
    """`record` holds what was done. `save` says whether it stored that; `tell` writes to the job's output."""

    def __init__(
        self,
        job: OwnJob,
        terms: Terms,
        record: Slice,
        earlier: Sequence[Slice],
        save: Callable[[Slice], bool],
        tell: Callable[[str], None],
    ) -> None:
        self._job, self._earlier, self._save, self._tell = job, earlier, save, tell
        self.record = record
        for each in earlier:
            given_s = each.rescue.to_s if each.rescue else each.extended_to_s
            terms = replace(terms, limit_s=given_s or terms.limit_s)
        self.terms = terms
        # Until Slurm answers, the job is taken to have what it was given, and to have started with us.
        self._limit_s, self._began, self._guarded = terms.limit_s, record.start, False
        self._questions = self._attempts = 0
        self._next_attempt = 0.0

    def mend_lost_update(self, now: float) -> None:
        """If the last rescue was killed between its requeue and its new limit, repeat it before any work."""
        rescues = [each.rescue for each in self._earlier]
        last = rescues[-1] if rescues else None
        if last is None or last.to_s == last.from_s or not self._ask(now) or self._limit_s != last.from_s:
            return
        before = rescues[-2] if len(rescues) > 1 else None
        if before and before.from_s == last.from_s:
            self._give_up(f"Slurm did not take the limit of {slurm_duration(last.to_s)}")
            return
        why = f"this job came back with its old limit of {slurm_duration(last.from_s)}"
        self._restart(Restart(replace(last, after_s=0), last.to_s, why), now)

    def look(self, course: Course | None, now: float) -> None:
        """Act if the job's course or the time calls for it."""
        if self.record.rescue or now < self._next_attempt:
            return
        if not self._questions and now - self.record.start >= _FIRST_QUESTION_S:
            self._ask(now)
        if not self._is_news(verdict(self._situation(course, now))):
            return
        self._ask(now)  # somebody may have changed the limit, or the job may have been suspended
        found = verdict(self._situation(course, now))
        if isinstance(found, Restart):
            self._restart(found if self._save(self.record) else self._in_one_go(found, now), now)
        elif found and self._is_news(found):
            self.record = replace(self.record, warning=found)
            self._tell(f"warning: {found}")
            self._save(self.record)

    def _in_one_go(self, restart: Restart, now: float) -> Restart:
        """Without a record, the next start takes its limit for the user's own, and has no last resort."""
        job = self._situation(None, now)
        if not job.is_shortened:
            return restart
        to_s = max(restart.rescue.to_s, min(self.terms.full_s, job.most_s))
        return restart._replace(rescue=replace(restart.rescue, to_s=to_s))

    def _is_news(self, found: Restart | str | None) -> bool:
        return isinstance(found, Restart) or (found is not None and self.record.warning is None)

    def _situation(self, course: Course | None, now: float) -> Situation:
        elapsed_s = now - self._began
        return Situation(self.terms, self._limit_s, elapsed_s, now, course, self._earlier, self._guarded)

    def _ask(self, now: float) -> bool:
        if self._questions >= MOST_QUESTIONS:
            return False
        self._questions += 1
        try:
            standing = self._job.standing()
        except SlurmError:
            return False
        self._limit_s, self._guarded = standing.limit_s, standing.guarded
        self._began = now - standing.elapsed_s
        if self.terms.may_restart and not standing.may_requeue:
            self._give_up("the job may not be requeued")
        return True

    def _restart(self, restart: Restart, now: float) -> None:
        try:
            limit_s, is_granted = self._negotiate(restart)
            if is_granted:
                self._limit_s, self.terms = limit_s, replace(self.terms, limit_s=limit_s)
                self.record = replace(self.record, extended_to_s=limit_s)
                limit = slurm_duration(limit_s)
                self._tell(f"{restart.why}; Slurm has let it run on, with a limit of {limit}")
                self._save(self.record)
                return
            # The watcher may not outlive the requeue, so all else comes first.
            self.record = replace(self.record, rescue=replace(restart.rescue, to_s=limit_s))
            self._save(self.record)
            self._tell(restart.line(limit_s))
            self._job.requeue_with(limit_s)
        except SlurmError as error:
            self.record = replace(self.record, rescue=None)
            self._attempts, self._next_attempt = self._attempts + 1, now + _RETRY_S
            if self._attempts >= _MOST_ATTEMPTS:
                self._give_up(f"Slurm refused the restart: {error}")
                self._tell(f"warning: {restart.why}, and {self.record.obstacle}")
                self.record = replace(self.record, warning=f"{restart.why}, and {self.record.obstacle}")
            self._save(self.record)

    def _negotiate(self, restart: Restart) -> tuple[float, bool]:
        """The limit that the site accepts, and whether the running job has it already.

        A requeue cannot be undone, so it must not come before an update that will be refused.
        """
        wanted_s, least_s = restart.rescue.to_s, restart.least_s
        if wanted_s <= self._limit_s:
            return wanted_s, False
        between_s = math.sqrt(wanted_s * least_s) // 60 * 60 if math.isfinite(wanted_s) else least_s
        for limit_s in dict.fromkeys((wanted_s, max(between_s, least_s), least_s)):
            try:
                answer = self._job.ask_for(limit_s) if limit_s > self._limit_s else "only while waiting"
                break
            except SlurmError:
                if limit_s == least_s:
                    raise
        if answer == "only while waiting" and self._job.ask_for(self._limit_s) != "granted":
            raise SlurmError("this site lets no user change a job's limit")
        return limit_s, answer == "granted"

    def _give_up(self, why: str) -> None:
        self.terms = replace(self.terms, may_restart=False)
        self.record = replace(self.record, obstacle=why)


def tell_job(descriptors: Sequence[int], line: str) -> None:
    """Write a line of our own to the first of the job's output streams that is a file."""
    files = [each for each in descriptors if os.path.isfile(f"/proc/self/fd/{each}")]
    for descriptor in files[:1]:
        with suppress(OSError), open(f"/proc/self/fd/{descriptor}", "ab+") as output:
            output.seek(max(output.tell() - 1, 0))
            line_break = "" if output.read(1) in (b"", b"\n") else "\n"
            output.write(f"{line_break}spredict: {line}\n".encode(errors="replace"))
