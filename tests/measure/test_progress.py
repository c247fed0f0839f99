from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.measure.progress import MOST_KEPT, ProgressLog, ProgressScanner, parse_progress
from slurm_predict.measure.usage import Progress


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("SPREDICT_PROGRESS step=3 samples=96 time=12.5\n", Progress(step=3, samples=96, time=12.5)),
        ("0: [INFO] SPREDICT_PROGRESS tokens=1e6 loss=0.3\r\n", Progress(tokens=1_000_000)),
        ("\x1b[32mSPREDICT_PROGRESS step=3\x1b[0m", Progress(step=3)),
        ("SPREDICT_PROGRESS step=-1 samples=1,000 tokens=nan time=1e999", None),
        ("step=3 samples=96", None),
    ],
)
def test_lines(line, expected):
    assert parse_progress(line) == expected


@given(st.lists(st.integers(0, 90), max_size=6), st.binary(max_size=50))
def test_a_stream_may_be_cut_anywhere(cuts, noise):
    data = (
        noise + b"\r50%\rSPREDICT_PROGRESS step=12\nx\nSPREDICT_PROGRESS step=345\r\nSPREDICT_PROGRESS step=6"
    )
    scanner, edges = ProgressScanner(), [0, *sorted(cuts), len(data)]
    found = [line.step for a, b in pairwise(edges) for line in scanner.feed(data[a:b])]
    assert found == [12, 345]


def test_a_second_training_continues_the_count_and_a_late_line_does_not():
    log = ProgressLog()
    for now, step in enumerate((1, 100, 99, 1, 30), 1000):
        log.add(Progress(step=step, total_steps=100, samples=8 * step), now)
    assert [line.step for line in log.history()] == [1, 100, 100, 101, 130]
    assert log.history()[-1] == Progress(step=130, total_steps=200, samples=1040, time=1004)


def test_a_time_that_is_no_unix_time_is_replaced():
    log = ProgressLog()
    log.add(Progress(step=1, time=3.5), 1.8e9)
    assert log.history()[0].time == 1.8e9


def test_the_history_is_bounded_and_covers_the_whole_run():
    log = ProgressLog()
    for step in range(1, 10_001):
        log.add(Progress(step=step), step)
    steps = [line.step for line in log.history()]
    assert (steps[0], steps[-1], len(steps) <= MOST_KEPT) == (1, 10_000, True)
    assert sum(step < 5000 for step in steps) > len(steps) / 3
