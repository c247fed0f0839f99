"""Following a training by its output."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.probe.conclusion import as_report
from slurm_predict.probe.timing import pace
from slurm_predict.watch.counters import Counters
from slurm_predict.watch.output import Output
from slurm_predict.watch.plan import Outline

FIT = "scaler.fit(x)\nmodel.fit(x, y, epochs=10)"
ONE_BAR = "for step in tqdm(range(500)):\n    pass\nfor batch in tqdm(val_batches):\n    pass"
BAR_IN_EPOCHS = "def epoch():\n    for b in tqdm(batches): pass\nfor e in range(4):\n    epoch()"
TWO_BARS = "outer = trange(4)\nfor e in outer:\n    for b in tqdm(batches): pass"


def keras2(n):
    return f"{n:3}/500 [=>............................] - ETA: 1:02 - loss: 0.69"


def keras3(n):
    line = "\x1b[32m━\x1b[0m\x1b[37m━━━━━━━━━\x1b[0m"
    return f"\x1b[1m{n:3}/500\x1b[0m {line} \x1b[1m3s\x1b[0m 7ms/step - loss: 1.2"


def bar(n, label="", total=500):
    return f"{label} {n * 100 // total}%|█▏        | {n}/{total} [00:01<00:09, 9.50it/s]"


def followed(tmp_path, lines, source="", pattern=None, **training):
    """One line a second."""
    bars = Counters(pattern)
    for now, line in enumerate(lines):
        bars.read(line, now)
    (tmp_path / "train.py").write_text(source)
    series = bars.best()
    return series and pace(as_report(series, Outline(files=(str(tmp_path / "train.py"),), **training)))


STEPS = range(10, 60, 10)


@pytest.mark.parametrize(
    ("lines", "source", "total", "kind"),
    [
        (["Epoch 1/10", *map(keras2, STEPS)], FIT, 5000, "at_most"),
        (["Epoch 1/10", *map(keras3, STEPS)], FIT, 5000, "at_most"),
        (["Epoch 4/10", *map(keras3, STEPS)], FIT, 3500, "at_most"),
        (["Epoch 1/10", *map(keras3, STEPS)], f"{FIT}\n{FIT}", 50, "at_least"),
        (["Epoch 1/10", *map(keras3, STEPS)], "for fold in folds: model.fit(x)", 50, "at_least"),
        ([*map(bar, STEPS)], ONE_BAR, 500, "at_most"),
        ([*map(bar, STEPS)], "", 50, "at_least"),
        ([*map(bar, STEPS)], BAR_IN_EPOCHS, 50, "at_least"),
        ([bar(n, "Epoch 1/4:") for n in STEPS], BAR_IN_EPOCHS, 2000, "at_most"),
        ([bar(0, total=4), *map(bar, STEPS)], TWO_BARS, 2000, "at_most"),
        ([f"{n}it [00:01, 9.5it/s]" for n in STEPS], ONE_BAR, 50, "at_least"),
        ([f"INFO SPREDICT_PROGRESS step={n} total_steps=700" for n in STEPS], "", 700, "exact"),
    ],
)
def test_totals_and_pace(tmp_path, lines, source, total, kind):
    found = followed(tmp_path, lines, source)
    assert (found.total_steps, found.kind, found.step_s) == (total, kind, pytest.approx(0.1))


def test_epochs_that_the_script_states_complete_a_bar(tmp_path):
    assert followed(tmp_path, map(bar, STEPS), BAR_IN_EPOCHS, epochs=4).total_steps == 2000


def test_keras_with_one_line_an_epoch(tmp_path):
    lines = [line for n in (1, 2, 3) for line in (f"Epoch {n}/10", "500/500 - 2s - 4ms/step - loss: 0.1")]
    found = followed(tmp_path, lines, FIT)
    assert (found.steps_seen, found.total_steps, found.step_s) == (1500, 5000, pytest.approx(2 / 500))


def test_a_bar_that_starts_again_counts_on(tmp_path):
    found = followed(tmp_path, [bar(n, "Epoch 1/4") for n in (0, 250, 500, 0, 250)], BAR_IN_EPOCHS)
    assert (found.steps_seen, found.total_steps) == (750, 2000)


@pytest.mark.parametrize(
    ("pattern", "line", "total"),
    [
        (r"it (\d+)/(\d+)", "it {}/900", 900),
        (r"E(?P<epoch>\d+)/(?P<epochs>\d+) (?P<step>\d+)/(?P<total>[\d,]+)", "E1/3 {}/1,000", 3000),
        (r"round (?P<epoch>\d+) of (?P<epochs>\d+)", "round {} of 80", 80),
    ],
)
def test_a_pattern_from_a_hint(tmp_path, pattern, line, total):
    assert followed(tmp_path, map(line.format, STEPS), pattern=pattern).total_steps == total


def test_a_pattern_without_a_total_takes_the_steps_that_the_script_states(tmp_path):
    found = followed(tmp_path, map("step {}".format, STEPS), pattern=r"step (\d+)", steps=800)
    assert (found.total_steps, found.kind) == (800, "at_most")


@pytest.mark.parametrize("label", ["Downloading:", "Generating train split:", "Map:", "Validation:", "eval"])
def test_other_bars_are_not_training(tmp_path, label):
    assert followed(tmp_path, [bar(n, label) for n in STEPS]) is None


def test_a_keras_bar_outside_fit_is_not_training(tmp_path):
    assert followed(tmp_path, map(keras3, STEPS)) is None


@given(st.lists(st.one_of(st.text(), st.builds(bar, st.integers(0, 900), st.text(), st.integers(1, 900)))))
def test_any_output_gives_a_pace_or_nothing(lines):
    bars = Counters(r"(\S*)/(\S*)" if len(lines) % 2 else None)
    for now, line in enumerate(lines):
        bars.read(line, now)
    if series := bars.best():
        assert pace(as_report(series, Outline())).total_steps >= 2


def test_a_line_without_end_takes_bounded_memory():
    read, write = os.pipe()
    output = Output(Counters().read, read)
    for piece in (b"x" * 60_000, b"\xff" * 60_000, b"end\nlast\n"):
        os.write(write, piece)
        output.read_for(0.01)
    os.close(write)
    output.close()
    assert [len(line) <= 1000 for line in output.tail] == [True, True]
    assert output.tail[-1] == "last"
