"""Pauses and the device's pace, from times that the tests make up."""

import json

import pytest

from slurm_predict.payload.gaps import Pauses
from slurm_predict.store.hook import read_reports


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


def test_a_report_from_before_pauses_were_told_still_opens(tmp_path):
    data = {"host": "node", "pid": 1, "state": "finished", "started": 1.0, "written": 9.0, "steps": 5}
    document = {"format": "hook-report", "version": 1, "data": data}
    (tmp_path / "process-node-1.json").write_text(json.dumps(document))
    [report] = read_reports(tmp_path)
    assert (report.steps, report.paused_s, report.pauses) == (5, None, 0)
