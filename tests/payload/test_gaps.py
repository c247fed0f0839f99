"""Pauses and the device's pace, from times that the tests make up."""

import json
import sys
from types import SimpleNamespace

import pytest

from slurm_predict.payload import step_clock
from slurm_predict.payload.step_clock import Pauses
from slurm_predict.watch.hook_report import read_reports


@pytest.mark.parametrize(
    ("gaps_s", "count", "total_s"),
    [
        ([0.1] * 50, 0, 0),
        (([0.1] * 20 + [3.1]) * 3, 3, 9),
        ([0.1] * 20 + [3.1, 1.1] + [0.1] * 5, 2, 4),
        ([40, 5] + [0.1] * 20, 0, 0),  # compiling
        ([0.001] * 20 + [0.02] + [0.001] * 20, 0, 0),  # another process had the CPU
        ([0.1] * 20 + [0.3] + [0.1] * 20, 0, 0),
        ([0.001] * 99 + [1] * 20 + [11], 1, 10),  # a resumed run races through its finished steps
    ],
)
def test_pauses_are_the_excess_of_long_gaps(gaps_s, count, total_s):
    pauses = Pauses()
    for gap_s in gaps_s:
        pauses.note(gap_s)
    assert (pauses.count, pauses.total_s) == (count, pytest.approx(total_s))


def test_waiting_for_a_burst_of_batches_is_no_pause():
    pauses = Pauses()
    for step in range(64):
        waited_s = 0 if step % 8 else 2
        pauses.note(0.1 + waited_s, waited_s=waited_s)
    assert pauses.count == 0


class Gpu:
    """Stands in for `torch.cuda` and the clock. A step takes the host 10 ms and the GPU 100 ms."""

    def __init__(self, queue_s):
        self.queue_s, self.now, self.busy_until = queue_s, 1000.0, 1000.0
        self.capturing, self.events, self.waits = False, 0, 0

    def time(self):
        return self.now

    def train(self, timed, steps):
        for step in steps:
            self.busy_until = max(self.busy_until, self.now) + 0.1
            self.now = max(self.now + 0.01, self.busy_until - self.queue_s)
            timed.step(step, self.now)

    def is_current_stream_capturing(self):
        return self.capturing

    def current_stream(self, device):
        return device

    def Event(self, enable_timing):
        assert not self.capturing
        self.events += 1
        at = max(self.busy_until, self.now)

        def synchronize():
            self.now, self.waits = max(self.now, at), self.waits + 1

        return SimpleNamespace(
            at=at,
            record=lambda stream: None,
            query=lambda: at <= self.now,
            elapsed_time=lambda later: (later.at - at) * 1000,
            synchronize=synchronize,
        )


CUDA = SimpleNamespace(type="cuda")


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu(queue_s=3)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=gpu))
    monkeypatch.setattr(step_clock, "time", gpu)
    return gpu


@pytest.mark.parametrize("host_steps", [40, 60, 500])
def test_the_pace_is_the_gpus_though_the_host_runs_ahead(gpu, host_steps):
    timed = step_clock.StepClock(CUDA, every_s=0.015, keeps_gaps=False)
    gpu.train(timed, range(1, host_steps + 1))
    assert 1 < timed.steps <= host_steps - 27
    assert (timed.last_step - timed.first_step) / (timed.steps - 1) == pytest.approx(0.1)
    assert (gpu.waits, timed.pauses().count) == (0, 0)


def test_a_probe_gets_each_of_the_gpus_gaps_without_the_hooks_own_time(gpu):
    timed = step_clock.StepClock(CUDA, every_s=0, keeps_gaps=True)
    gpu.train(timed, range(1, 9))
    gpu.now += 5
    timed.resume(8)
    gpu.train(timed, range(9, 21))
    timed.wait()
    assert (timed.steps, timed.gaps_s, gpu.waits) == (20, pytest.approx([0.1] * 19), 1)


def test_a_pause_is_told_by_the_gpus_clock(gpu):
    timed = step_clock.StepClock(CUDA, every_s=0.05, keeps_gaps=False)
    gpu.train(timed, range(1, 101))
    gpu.now = gpu.busy_until + 7
    gpu.train(timed, range(101, 201))
    assert (timed.pauses().count, timed.pauses().total_s) == (1, pytest.approx(7))


def test_nothing_is_asked_of_a_gpu_that_captures_a_graph_or_does_not_train(gpu):
    gpu.train(step_clock.StepClock(SimpleNamespace(type="cpu"), every_s=0, keeps_gaps=False), range(1, 9))
    gpu.capturing = True
    timed = step_clock.StepClock(CUDA, every_s=0, keeps_gaps=False)
    gpu.train(timed, range(1, 9))
    assert (gpu.events, timed.steps) == (0, 1)


def test_after_a_fault_of_the_gpu_the_hosts_clock_serves(gpu):
    gpu.current_stream = None
    timed = step_clock.StepClock(CUDA, every_s=0, keeps_gaps=False)
    gpu.train(timed, range(1, 9))
    assert (timed.steps, timed.last_step) == (8, gpu.now)


def test_a_report_from_before_pauses_were_told_still_opens(tmp_path):
    data = {"host": "node", "pid": 1, "state": "finished", "started": 1.0, "written": 9.0, "steps": 5}
    document = {"format": "hook-report", "version": 1, "data": data}
    (tmp_path / "process-node-1.json").write_text(json.dumps(document))
    [report] = read_reports(tmp_path)
    assert (report.steps, report.paused_s, report.pauses) == (5, None, 0)
