"""The history model with its users' recent jobs, held in memory."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from slurm_predict.errors import InputError
from slurm_predict.history.archive import Segment, read_segments, segments
from slurm_predict.history.job_features import MOST_JOBS, WINDOW_S, Ask, Case, TrackRecord, known_at
from slurm_predict.history.published import history_model_path, load_history_model
from slurm_predict.history.rule import HistoryAnswer, HistoryModel
from slurm_predict.records.accounted_job import AccountedJob, join_slices
from slurm_predict.records.frozen import replace
from slurm_predict.site.places import Places

# The model's two halves, by whether a job has a request.
HALVES = {True: "with_request", False: "without_request"}


class SiteHistory:
    """`refresh` may run in one thread while others ask: it only ever swaps whole objects."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._models: Mapping[bool, HistoryModel] = {}
        self._model_stamp: object = None
        self._seen: set[str] = set()
        self._slices: dict[str, list[AccountedJob]] = {}
        self._tracks: dict[tuple[str, bool], TrackRecord] = {}
        self._last: tuple[object, tuple[Case, HistoryAnswer] | None] = (None, None)

    def refresh(self, now: float) -> None:
        """Read the files that are new. With a broken model it raises InputError, and keeps the last."""
        from slurm_predict.limit.service_files import original_limits

        fresh = defaultdict[str, list[AccountedJob]](list)
        names = []
        for name, rows in read_segments(lambda: recent_segments(self._places, now), self._seen):
            names.append(name)
            for row in rows:
                of_user = fresh[row.user]
                of_user.append(row)
                if len(of_user) > 4 * MOST_JOBS:
                    of_user[:] = latest(of_user)
        requests = original_limits(self._places, now - WINDOW_S) if fresh else {}
        for user, rows in fresh.items():
            self._slices[user] = latest([*self._slices.get(user, ()), *rows])
            for with_requests in HALVES:
                self.set_jobs(user, as_requested(self._slices[user], requests), with_requests)
        self._seen.update(names)
        self.read_model()

    def read_model(self) -> None:
        path, stamp = history_model_path(self._places), None
        with suppress(OSError):
            status = os.stat(path)
            stamp = (status.st_ino, status.st_mtime_ns)
        if stamp == self._model_stamp:
            return
        document = load_history_model(self._places) or {}
        try:
            halves = {key: document[half] for key, half in HALVES.items() if half in document}
            self._models = {key: HistoryModel(half) for key, half in halves.items()}
        except (ValueError, TypeError) as error:
            raise InputError(f"the history model is refused: {error}; run `spredict train`", path) from error
        self._model_stamp = stamp

    def set_jobs(self, user: str, slices: Iterable[AccountedJob], with_requests: bool) -> None:
        jobs = sorted(join_slices(slices), key=known_at)
        self._tracks[user, with_requests] = TrackRecord(jobs, with_requests=with_requests)

    def answer(
        self, user: str, ask: Ask, now: float, tasks: int, risk: float, guarded: bool
    ) -> tuple[Case, HistoryAnswer] | None:
        """The last answer is kept, since a job is asked about once for each node type."""
        model, track = self._models.get(bool(ask.request_s)), self._tracks.get((user, bool(ask.request_s)))
        if model is None or track is None:
            return None
        question = (model, track, ask, now, tasks, risk, guarded)
        asked, found = self._last
        if asked != question:
            case = track.case(ask, now, tasks)
            found = (case, model.answer(case, risk, guarded=guarded)) if case else None
            self._last = question, found
        return found


def recent_segments(places: Places, now: float) -> list[Segment]:
    """The files of the last `WINDOW_S`, counted back from the newest import if imports have stopped."""
    every = segments(places)
    return [segment for segment in every if segment.last >= min(now, every[-1].last) - WINDOW_S]


def latest(slices: Iterable[AccountedJob]) -> list[AccountedJob]:
    """One user's newest slices, as many as a track uses, without duplicates and those that never ran."""
    distinct = {(row.job_id, row.submit): row for row in slices if row.elapsed_s or row.state == "COMPLETED"}
    return sorted(distinct.values(), key=known_at)[-MOST_JOBS:]


def as_requested(
    jobs: Sequence[AccountedJob], requests: Mapping[str, float | None]
) -> Iterator[AccountedJob]:
    """Accounting shows the limit that the service set. We must learn from the one that the job came with."""
    for job in jobs:
        parent = job.job_id.partition("_")[0]
        yield replace(job, time_limit_s=requests[parent] or math.inf) if parent in requests else job
