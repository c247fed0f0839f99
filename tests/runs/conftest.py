import time
from dataclasses import replace

import pytest

from slurm_predict.predict.question import Site, question_for
from slurm_predict.predict.sources import from_sightings
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.estimate import Estimate, Limit, Prediction, Target
from slurm_predict.records.interval import Interval
from slurm_predict.runs.learning import settle
from slurm_predict.script.command_line import load_submission
from slurm_predict.site.places import meterings_folder
from slurm_predict.slurm import accounting
from slurm_predict.submit.noting import note_submission
from slurm_predict.watch.follower import Course
from slurm_predict.watch.slices import Slice, save_slice

TRAIN = "import torch\n\nfor batch in []:\n    torch.ones(1).backward()\n"
V100 = Target("v100", 1)


class Desk:
    """A user who submits jobs in-process, on a clock and an accounting that the test controls."""

    def __init__(self, box):
        self.box, self.now, self.accounted, self.queries = box, time.time() + 30, [], 0
        self._ids = iter(range(100, 10**6))
        box.write("train.py", TRAIN)

    @property
    def site(self):
        return Site.open(self.box.env)

    def ask(self, body, *options, args=(), env=None):
        self.box.write("job.sh", f"#!/bin/bash\n#SBATCH --gres=gpu:1\n{body}\n")
        submission = load_submission(
            [*options, "job.sh", *args],
            cwd=self.box.work,
            env=self.box.env | (env or {}),
            hints=(),
            read_stdin=None,
        )
        return replace(question_for(submission, self.site), now=self.now)

    def submit(self, body, *options, targets=(V100,), predicted=None, recorded=False):
        job_id, estimate = str(next(self._ids)), predicted or Estimate()
        prediction = Prediction(
            estimate, Limit(otherwise_s=3600), targets[0], tuple((t, estimate) for t in targets)
        )
        note_submission(self.ask(body, *options), prediction, job_id, recorded)
        return job_id

    def account(self, job_id, elapsed_s, state="COMPLETED", **facts):
        facts = {"user": self.box.user, "submit": self.now, "end": self.now, "elapsed_s": elapsed_s} | facts
        self.accounted.append(AccountedJob(job_id, state, **facts))

    def later(self, seconds=60):
        self.now += seconds
        settle(self.site, self.now, 5)

    def ran(self, body, elapsed_s, state="COMPLETED", *options, targets=(V100,), **facts):
        self.account(self.submit(body, *options, targets=targets), elapsed_s, state, **facts)
        self.later()

    def watched(
        self, body, *options, steps=400, done=None, step_s=1.0, state="COMPLETED", task="", tail_s=5, **seen
    ):
        """A job whose watcher saw ten seconds of start-up, then the steps. Without `state` it goes on."""
        job_id = self.submit(body, *options, recorded=True) + task
        self.record(job_id, steps, done or steps, step_s, **seen)
        if state:
            self.account(
                job_id, 10 + (done or steps) * step_s + (tail_s if state == "COMPLETED" else 0), state
            )
        self.later()

    def record(self, task_id, steps, done, step_s, lengths=(), may_stop_early=False, interval_s=1, **fields):
        start, left_s = self.now, (steps - done) * step_s
        first, last = start + 10 + step_s, start + 10 + done * step_s
        ahead_s = Interval(left_s, left_s / 1.2, left_s * 1.5)
        course = Course(
            "count",
            done,
            first,
            last,
            interval_s,
            1,
            steps,
            may_stop_early,
            False,
            step_s,
            0,
            ahead_s,
            lengths,
        )
        folder = meterings_folder(self.site.places, create=True) / task_id
        save_slice(folder, Slice("a", start, last, done == steps, first, course, **fields))

    def estimate(self, body, *options, target=V100):
        return from_sightings.estimate(self.ask(body, *options), target)

    def jobs_by_id(self, job_ids, **_):
        self.queries += 1
        wanted = set(job_ids)
        return [job for job in self.accounted if job.job_id.split("_")[0] in wanted]


@pytest.fixture
def desk(box, monkeypatch):
    desk = Desk(box)
    monkeypatch.setattr(accounting, "jobs_by_id", desk.jobs_by_id)
    return desk
