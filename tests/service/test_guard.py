"""The guard's rules, on a queue in memory. tests/service/test_on_cluster.py runs it on a real one."""

import math
import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.errors import SlurmError
from slurm_predict.predict.question import Site
from slurm_predict.records.cluster import Partition, Reservation
from slurm_predict.records.decisions import WatchedJob
from slurm_predict.service.guard import Guard
from slurm_predict.service.mark import CommentMark, mark_in
from slurm_predict.service.memory import ServiceKnowledge
from slurm_predict.service.reply import Postponed
from slurm_predict.site.settings import Settings
from slurm_predict.slurm.control import Controller, id_list
from tests.service.support import CLUSTER, NOW

TICKET = "0123456789ab"


class Queue:
    """Stands for Control. `broken` names the calls that fail."""

    def __init__(self):
        self.now, self.uid = NOW, os.geteuid()
        self.held, self.lines, self.reserved, self.broken, self.updates = {}, {}, (), set(), []
        self.preempting, self.minima, self.takeover_s, self.squeue_s = False, {}, 0, 0
        self.knowledge = ServiceKnowledge(Site(None, Settings(), personal=False), cluster=CLUSTER)
        self.restart()

    def restart(self):
        self.guard = Guard(self.knowledge, self, lambda: self.now)

    def add(self, job_id="7", limit_s=3600, full_s=14400, lead_s=0, state="RUNNING", **more):
        comment = f"site's {CommentMark(TICKET, limit_s, full_s, lead_s)} text"
        self.held[job_id] = WatchedJob(
            job_id,
            state,
            limit_s,
            **{"admin_comment": comment, "partition": "all", "nodes": ("v100-1",)} | more,
        )

    def change(self, job_id="7", **changes):
        self.held[job_id] = replace(self.held[job_id], **changes)

    def look(self, job_id="7", **changes):
        self.change(job_id, **changes)
        self.guard.look()
        return self.held[job_id].limit_s

    def _call(self, name, value):
        if name in self.broken:
            raise SlurmError(f"{name} did not answer")
        return value

    def controller(self):
        return self._call("controller", Controller(self.now, "slurm", self.uid, self.takeover_s))

    def jobs(self, now):
        self.now += self.squeue_s
        return self._call("jobs", list(self.held.values()))

    def reservations(self):
        return self._call("reservations", self.reserved)

    def submit_lines(self, job_ids):
        return self._call("submit_lines", {i: self.lines[i] for i in job_ids if i in self.lines})

    def update(self, job_ids, admin_comment, limit_s=None, time_min_s=None):
        self.updates.append(self._call("update", list(job_ids)))
        refused = self.preempting and limit_s
        self.minima |= dict.fromkeys(job_ids, time_min_s)
        for job_id in job_ids:
            self.change(job_id, admin_comment=admin_comment)
            if limit_s and not refused:
                self.change(job_id, limit_s=limit_s)
        return self._call("the answer", not refused)


@pytest.fixture
def queue():
    return Queue()


def test_a_job_is_extended_in_steps_up_to_its_full_limit(queue):
    queue.add(full_s=6000)
    assert [queue.look(elapsed_s=s) for s in (2999, 3000, 3030, 3900, 5100, 5990)] == [
        3600,
        4500,
        4500,
        5640,
        6000,
        6000,
    ]
    assert queue.held["7"].admin_comment == f"site's spredict:v=1,id={TICKET} text"
    assert len(queue.updates) == 3


@given(
    limit_min=st.integers(1, 200),
    more_min=st.integers(1, 400),
    lead_s=st.sampled_from([0, 60, 1800]),
    gaps=st.lists(st.tuples(st.integers(1, 299), st.booleans()), min_size=1, max_size=6),
)
def test_no_job_meets_its_limit_or_its_signal_early_through_restarts(limit_min, more_min, lead_s, gaps):
    """Two looks in a row may be nearly `extend_before_s` apart, or half of a short limit."""
    queue, full_s = Queue(), 60 * (limit_min + more_min)
    queue.add(limit_s=60 * limit_min, full_s=full_s, lead_s=lead_s)
    elapsed_s = turn = 0
    while (limit_s := queue.look(elapsed_s=elapsed_s)) < full_s:
        gap_s, restart = gaps[(turn := turn + 1) % len(gaps)]
        elapsed_s += min(300 + gap_s, limit_s // 2 - 1)
        assert elapsed_s + lead_s < limit_s
        if restart:
            queue.restart()
    assert limit_s == full_s


def test_a_short_limit_is_left_alone_for_its_first_half(queue):
    queue.add(limit_s=600)
    assert [queue.look(elapsed_s=s) for s in (30, 299, 300)] == [600, 600, 1500]


@pytest.mark.parametrize("hindrance", [{"takeover_s": 400}, {"squeue_s": 110}])
def test_a_slow_controller_or_a_long_failover_brings_the_extension_forward(queue, hindrance):
    vars(queue).update(hindrance)
    queue.add(limit_s=600)
    assert queue.look(elapsed_s=200) > 600


def test_jobs_are_extended_from_memory_while_the_queue_cannot_be_listed(queue):
    queue.add(elapsed_s=2000)
    queue.add("8", state="PENDING", limit_s=600)
    queue.add("9", state="PENDING", limit_s=600, deadline=NOW + 9000)
    queue.guard.look()
    queue.broken = {"jobs"}
    limits = []
    for queue.now in (NOW + 30, NOW + 300, NOW + 1000):
        with pytest.raises(SlurmError):
            queue.guard.look()
        limits.append([job.limit_s for job in queue.held.values()])
    assert limits == [[3600, 600, 600], [3600, 1500, 600], [4500, 2220, 600]]
    with pytest.raises(SlurmError):
        queue.guard.restore()
    assert [job.limit_s for job in queue.held.values()] == [14400, 14400, 600]


RAISED = Postponed(
    CommentMark(TICKET, 9000, 9000), 9000, 0, frozenset({"all"}), frozenset({3600, 9000}), has_limit=True
)
SHORTENED = Postponed(CommentMark(TICKET, 600, 3600), 600, None, frozenset({"all"}), frozenset({3600}))
SOON = (Reservation("r", NOW + 4000, NOW + 9000),)


@pytest.mark.parametrize(
    ("later", "job", "reserved", "expected"),
    [
        (RAISED, {"state": "PENDING", "limit_s": 9000}, (), (9000, 0)),
        (RAISED, {"state": "PENDING", "limit_s": 9000, "deadline": NOW + 4000}, (), (9000, None)),
        (RAISED, {"state": "PENDING", "limit_s": 4200}, (), (4200, 0)),  # its owner's choice
        (RAISED, {"limit_s": 3600}, (), (9000, 0)),  # backfill gave it only its minimum
        (RAISED, {"limit_s": 3600}, SOON, (3600, None)),
        (SHORTENED, {"state": "PENDING"}, (), (600, None)),
        (SHORTENED, {"elapsed_s": 20}, (), (600, None)),
        (SHORTENED, {"elapsed_s": 580}, (), (3600, None)),
        (SHORTENED, {"state": "PENDING", "deadline": NOW + 300}, (), (3600, None)),
        (SHORTENED, {"state": "PENDING", "partition": "gpu"}, (), (3600, None)),
        (SHORTENED, {"state": "COMPLETED"}, (), (3600, None)),
    ],
)
def test_a_postponed_change_is_made_once_and_only_where_it_is_safe(queue, later, job, reserved, expected):
    queue.guard.postpone(later)
    queue.guard.look()  # before the job is there
    queue.add(admin_comment=str(CommentMark(TICKET)), **job)
    queue.reserved = reserved
    queue.look()
    assert (queue.look(), queue.minima.get("7")) == expected
    assert len(queue.updates) <= 1


@pytest.mark.parametrize("state", ["PENDING", "RUNNING"])
def test_a_limit_that_slurm_no_longer_checks_cannot_be_carried_to_a_short_partition(queue, state):
    queue.add(state="PENDING", lead_s=20000)
    assert queue.look() == 14400
    assert queue.look(partition="short", state=state) == 1800


def test_a_job_that_is_moved_while_it_runs_keeps_its_limit(queue):
    queue.add(state="PENDING")
    queue.look()
    queue.look(state="RUNNING")
    assert queue.look(partition="short", elapsed_s=2000) == 3600


def test_ids_of_one_array_go_in_one_word():
    assert id_list(["7", "8_5", "8_0", "8_1", "8_2", "9+1", "10_3"]) == "7,9+1,8_[0-2,5],10_[3]"


def test_a_refusal_that_lasts_is_logged_once(queue, caplog):
    queue.broken = {"update"}
    for job_id in "789":
        queue.add(job_id, elapsed_s=3000)
        queue.guard.look()
    assert len(caplog.records) == 1


def test_only_marked_jobs_that_run_are_extended(queue):
    queue.add("1", admin_comment="", elapsed_s=3590)
    queue.add("2", admin_comment=str(CommentMark(TICKET)), elapsed_s=3590)
    queue.add("3", state="COMPLETED", elapsed_s=3590)
    queue.add("4", state="PENDING", limit_s=300)
    queue.guard.look()
    assert queue.updates == []


@pytest.mark.parametrize("other_s", [3540, 7200])
def test_it_stops_for_good_once_anyone_else_changes_the_limit(queue, other_s):
    queue.add()
    assert queue.look(limit_s=other_s, elapsed_s=3500) == other_s
    queue.restart()
    assert queue.look(limit_s=3600) == 3600


def test_lowering_the_limit_to_an_earlier_step_is_a_change_too(queue):
    queue.add()
    assert queue.look(elapsed_s=3000) == 4500
    assert queue.look(limit_s=3600) == 3600


def test_array_tasks_are_extended_each_in_its_own_time_and_together(queue):
    for task, elapsed_s in enumerate((3100, 3100, 100)):
        queue.add(f"7_{task}", elapsed_s=elapsed_s)
    queue.guard.look()
    assert [job.limit_s for job in queue.held.values()] == [4500, 4500, 3600]
    assert queue.updates == [["7_0", "7_1"]]


def test_a_requeued_job_stays_guarded(queue):
    queue.add()
    queue.look(elapsed_s=3000)
    assert queue.look(state="PENDING", elapsed_s=0) == 4500
    assert queue.look(state="RUNNING", elapsed_s=4000) > 4500


@pytest.mark.parametrize("full_s", [4000 // 60 * 60, 14400])
def test_a_step_refused_during_a_preemption_is_not_taken_for_another_persons_change(queue, full_s):
    queue.add(full_s=full_s)
    queue.preempting = True
    assert queue.look(elapsed_s=3000) == 3600
    queue.preempting = False
    queue.look(state="PENDING", elapsed_s=0)
    queue.restart()
    assert queue.look(state="RUNNING", elapsed_s=3000) == min(full_s, 4500)


def test_a_step_whose_answer_was_lost_counts_as_ours(queue):
    queue.add()
    queue.broken = {"the answer"}
    assert queue.look(elapsed_s=3000) == 4500
    queue.broken = set()
    assert queue.look(elapsed_s=4000) > 4500


def test_a_mark_that_another_tool_overwrote_is_put_back(queue):
    queue.add()
    queue.look()
    queue.look(admin_comment="JS1:abc")
    assert queue.held["7"].admin_comment == f"JS1:abc {CommentMark(TICKET, 3600, 14400)}"


def test_moving_to_a_short_partition_earns_no_more_than_its_maximum(queue):
    queue.add(limit_s=1200)
    queue.look()
    assert queue.look(partition="short", elapsed_s=1190) == 1800
    assert queue.look(elapsed_s=1790) == 1800


def test_a_maximum_lowered_after_the_start_does_not_stop_it(queue):
    queue.add()
    queue.look()
    queue.knowledge.cluster = replace(CLUSTER, partitions=(Partition("all", None, 3600),))
    assert queue.look(elapsed_s=3000) == 4500


def test_a_signal_from_the_command_line_is_preceded(queue):
    queue.add(elapsed_s=1200)
    queue.add("8", state="PENDING", limit_s=600, admin_comment=str(CommentMark("f" * 12, 600, 14400)))
    queue.lines = {"7": "sbatch --signal=B:USR1@1800 job.sh", "8": "sbatch --sig 10@900 job.sh"}
    assert queue.look() - 1200 > 1800 + 600
    assert queue.held["8"].limit_s > 900 + 600


@pytest.mark.parametrize("state", ["PENDING", "RUNNING"])
def test_a_reservation_made_later_brings_the_full_limit_at_once(queue, state):
    queue.add(state=state, gpus=1)
    queue.reserved = (
        Reservation("far", NOW + 20000, NOW + 30000),
        Reservation("cpu", NOW + 60, NOW + 900, ("cpu1",)),
    )
    assert queue.look() == 3600
    queue.reserved = (Reservation("near", NOW + 9000, NOW + 30000, ("v100-1",)),)
    assert queue.look() == 14400


def test_restoring(queue):
    queue.add("1")
    queue.add("2", state="PENDING")
    queue.add("3", state="SUSPENDED", full_s=math.inf, partition="unknown")
    queue.add("4")
    queue.change("4", limit_s=60)
    queue.add("5", state="PENDING", deadline=NOW + 7200)  # a longer limit would get it cancelled
    queue.add("6", deadline=NOW + 7200)
    assert queue.guard.restore() == (4, 0)
    assert [job.limit_s for job in queue.held.values()] == [14400, 14400, math.inf, 60, 3600, 7200]
    assert queue.guard.fault


def test_restoring_says_what_it_could_not_do(queue):
    queue.add()
    queue.broken = {"update"}
    assert queue.guard.restore() == (0, 1)


def test_it_is_healthy_only_while_it_sees_the_queue(queue):
    assert queue.guard.fault
    queue.guard.look()
    assert queue.guard.fault == ""
    queue.now += 120  # as if a command hung
    assert "not seen the queue for 120 s" in queue.guard.fault
    queue.broken = {"jobs"}
    with pytest.raises(SlurmError):
        queue.guard.look()
    assert queue.guard.fault == "jobs did not answer"


def test_it_is_unhealthy_after_a_refused_update_until_one_works(queue):
    queue.add(elapsed_s=3000)
    queue.broken = {"update"}
    queue.look()
    queue.look(state="TIMEOUT")
    assert "could not update job 7" in queue.guard.fault
    queue.broken = set()
    queue.add("8", elapsed_s=3000)
    assert (queue.look("8"), queue.guard.fault) == (4500, "")


def test_it_extends_without_accounting_or_reservations(queue):
    queue.add(elapsed_s=3000)
    queue.broken = {"submit_lines", "reservations"}
    assert (queue.look(), queue.guard.fault) == (4500, "reservations did not answer")


def test_it_is_unhealthy_without_the_right_to_raise_a_limit(queue, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: queue.uid + 1)
    queue.guard.look()
    assert "does not run as slurm" in queue.guard.fault


@pytest.mark.parametrize(
    "mark", [CommentMark(TICKET), CommentMark(TICKET, 600, 3600, 60), CommentMark(TICKET, 600)]
)
def test_marks_are_read_back_among_other_text(mark):
    assert mark_in(mark.put_in(f"a {CommentMark('f' * 12, 60, 120)}\nb")) == mark
    assert mark_in(f"x{mark}") is None


def test_stopping_names_the_waiting_jobs_that_a_deadline_keeps_short(queue, caplog):
    queue.add("7", state="PENDING", deadline=NOW + 7200)
    queue.add("8", state="PENDING")
    queue.add("9", deadline=NOW + 7200)
    assert queue.guard.restore() == (2, 0)
    [warning] = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert warning.startswith("job 7: limit still short")
