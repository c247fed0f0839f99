"""What a job's output and the hook's reports say of its end."""

import json
from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner

from slurm_predict.cli import status
from slurm_predict.errors import InputError
from slurm_predict.runs import standing
from slurm_predict.watch.follower import Follower
from slurm_predict.watch.hook_report import Forecast, HookReport
from slurm_predict.watch.plan import Outline


def followed(lines, **outline):
    """One line a second."""
    follower = Follower(Outline(**outline))
    for now, line in enumerate(lines):
        follower.counters.read(line, now)
    return follower.course()


def bar(n, total, label=""):
    return f"{label} {n * 100 // total}%|#  | {n}/{total} [{n // 60:02}:{n % 60:02}<00:09, 1.00it/s]"


@pytest.mark.parametrize(
    ("line", "outline"),
    [
        ("Epoch {}/90", {}),
        ("epoch {} of 90, val_loss 0.3", {}),
        ("Epoch [{}/90] loss: 0.1", {}),
        ("step {}/90 loss 2.0", {}),
        ("step:{}/90 train_time:1234ms", {}),
        ("INFO 12:00:01 Iteration: {} / 90", {}),
        ("0: global_step={}/90", {}),
        ("12/30 10:00:01 - mmengine - INFO - Iter(train) [{:4}/90]  eta: 0:10:00", {}),
        ("{:>8}/90      2.1G      1.2      1.5        640", {}),
        ("epoch:  {}, train_loss: 0.1", {"epochs": 90}),
        ("iter {}: loss 3.1, time 12ms", {"steps": 90}),
        ("generation {} out of 90", {"pattern": r"generation (\d+) out of (\d+)"}),
    ],
)
def test_plain_lines(line, outline):
    course = followed(map(line.format, range(1, 31)), **outline)
    assert (course.done, course.total, course.kind) == (30, 90, "exact")
    assert course.left_s.value == pytest.approx(60)


@pytest.mark.parametrize(
    "line",
    [
        "val step {}/90",
        "loss {}/90",
        "saved to run/step_{}/90.pt",
        "12/{}/2026",
        "batch_size {}/90",
        "epoch 0.{}",
        "Epoch 1: 91{:02} / 10000",
        "Val epoch [1][{}/90]",
    ],
)
def test_other_numbers_show_no_end(line):
    course = followed(map(line.format, range(1, 31)))
    assert course is None or course.left_s is None


def test_a_count_within_epochs_is_believed_once_it_has_started_again():
    lines = [f"Epoch [{epoch}/5], Step [{step}/20]" for epoch in (1, 2) for step in range(1, 21)]
    early, later = followed(lines[:10]), followed(lines[:30])
    assert (early.total, later.total) == (100, 100)
    assert early.left_s.low < 10 < 40 < later.left_s.low


def test_a_count_through_all_epochs_is_not_multiplied_by_them():
    course = followed(f"epoch {step // 20 + 1}/5 step {step}/100" for step in range(1, 31))
    assert (course.done, course.total) == (30, 100)


@pytest.mark.parametrize(
    "line",
    [
        "Epoch: [{}][{:4}/20]",
        "Train Epoch: {} [{}/20 (5%)]",
        "Train: {} [{:4}/20 (5%)]",
        "mmengine - INFO - Epoch(train)   [{}][{:4}/20]  lr: 1e-2",
        "| epoch {:3} | {:5}/   20 batches | lr 20.00 | ms/batch 31.20",
        "train_inner | epoch {:03}: {:6} / 20 loss=9.1",
    ],
)
def test_the_script_supplies_the_epochs_of_a_line_that_lacks_them(line):
    lines = [line.format(epoch, step) for epoch in (1, 2) for step in range(1, 21)][:30]
    assert (followed(lines, epochs=5).total, followed(lines, epochs=5).kind) == (100, "exact")
    assert (followed(lines).total, followed(lines).kind) == (40, "at_least")


def test_a_finished_preparation_gives_way_to_the_training():
    lines = [*(bar(n, 5000) for n in range(0, 5001, 500)), *(f"Epoch {n}/90" for n in range(1, 6))]
    assert (followed(lines).unit, followed(lines).total) == ("epoch", 90)


@pytest.mark.parametrize("line", ["INFO Train: [{}/5][{}/20] eta 0:01:00", "   {}/5   2.1G   640: {}"])
def test_epochs_without_their_name(line):
    shown = (lambda step: bar(step, 20)) if line.endswith("{}") else str
    course = followed([line.format(epoch, shown(step)) for epoch in (1, 2) for step in range(1, 21)][:30])
    assert (course.done, course.total) == (30, 100)


@pytest.mark.parametrize(
    "remark", ["Best epoch: 1", "best_acc 0.91 at epoch 1", "Time per epoch: 12s", "steps per epoch: 500"]
)
def test_a_mention_of_an_epoch_is_no_progress(remark):
    course = followed(line for epoch in range(1, 31) for line in (f"Epoch {epoch}/90", remark))
    assert (course.done, course.total, course.left_s.value) == (30, 90, pytest.approx(120))


def test_epochs_that_are_cut_short_count_for_what_they_ran():
    lines = [f"Epoch {epoch}/20 step {step}/5000" for epoch in (1, 2) for step in range(1, 51)]
    course = followed(lines[:60])
    assert (course.done, course.total, course.left_s.value) == (60, 1000, pytest.approx(940))
    longer = followed([*lines, "Epoch 2/20 step 51/5000"])
    assert (longer.done, longer.total) == (101, 100_000)


@pytest.mark.parametrize("label", ["{:2}: ", "[rank{}]:"])
def test_a_rank_that_lags_does_not_start_the_count_again(label):
    reports = [(rank, step - 3 * rank) for step in range(50) for rank in (0, 1) if step >= 3 * rank]
    course = followed(
        f"{label.format(rank)}Epoch {n // 20 + 1}/5 step {n % 20 + 1}/20" for rank, n in reports
    )
    assert (course.done, course.total) == (50, 100)


def test_a_long_evaluation_bar_does_not_replace_the_trainings(tmp_path):
    evaluation = [f"{200 * n}/800 [00:0{n}<00:01, 200it/s]" for n in range(5)]
    lines = [*(bar(n, 100) for n in range(1, 31)), *evaluation, bar(31, 100)]
    assert (followed(lines).done, followed(lines).total) == (31, 100)
    assert from_log(tmp_path, "\r".join(lines))["total_steps"] == 100


def test_a_bar_that_ran_in_the_first_epoch_only_is_not_multiplied_by_the_epochs():
    lines = ["Epoch 1/90", *(bar(n, 50) for n in range(1, 51)), *(f"Epoch {n}/90" for n in (2, 3, 4))]
    assert (followed(lines).unit, followed(lines).total) == ("epoch", 90)


def test_a_resumed_run_that_races_has_no_pace_yet():
    follower = Follower(Outline(may_resume=True))
    for step in range(100, 4001, 100):
        follower.counters.read(f"step {step}/10000", step / 2000)
    assert follower.course().left_s is None
    for step in range(4001, 4040):
        follower.counters.read(f"step {step}/10000", 2 + (step - 4000) / 5)
    assert follower.course().left_s.value == pytest.approx(5961 / 5, rel=0.01)


def hooked(follower, steps, total, kind="exact", pid=1, start=0, state="training"):
    """One step a second, after ten seconds of start-up."""
    for step in range(1, steps + 1):
        report = HookReport(
            "node", pid, state if step == steps else "training", start, start + 10 + step, steps=step,
            first_step=start + 11, last_step=start + 10 + step, forecast=Forecast(1, total, kind),
        )  # fmt: skip
        follower.note_reports([report])
    return follower


def test_the_runs_of_a_shell_loop_that_are_still_to_come_count():
    follower = hooked(Follower(Outline(repeats=3)), 50, 50, state="finished")
    course = hooked(follower, 20, 50, pid=2, start=60).course()
    assert course.left_s.value == pytest.approx(30 + 60)


@pytest.mark.parametrize(("steps", "total", "kind"), [(30, 100, "at_most"), (98, 98, "exact")])
def test_a_program_that_ends_well_short_of_its_total_keeps_it_as_a_ceiling(steps, total, kind):
    course = hooked(Follower(Outline()), steps, 100, state="finished").course()
    assert (course.total, course.kind) == (total, kind)


def test_the_output_completes_a_hook_that_found_no_total():
    follower = hooked(Follower(Outline()), 30, 30, "at_least")
    assert follower.course().left_s is None
    for epoch in (1, 2, 3):
        follower.counters.read(f"Epoch {epoch}/10", 10 + 10 * epoch)
    assert follower.course().left_s.value == pytest.approx(70)


def test_the_outputs_total_completes_a_hook_that_counted_a_part_of_the_same_steps():
    follower = hooked(Follower(Outline()), 30, 95, "at_least")
    for step in range(1, 31):
        follower.counters.read(f"step {step}/100", 16 + 0.8 * step)
    assert (follower.course().total, follower.course().kind) == (100, "exact")


def test_a_hook_that_the_programs_own_count_contradicts_cannot_cause_a_restart():
    follower = hooked(Follower(Outline()), 30, 1000)
    for epoch in (1, 2, 3):
        follower.counters.read(f"Epoch {epoch}/10", 10 + 10 * epoch)
    assert follower.course().left_s.low < 70


def from_log(tmp_path, text):
    (tmp_path / "job.log").write_bytes(text if isinstance(text, bytes) else text.encode())
    done = CliRunner().invoke(
        status.command, ["--json", "--log", str(tmp_path / "job.log")], catch_exceptions=False
    )
    return json.loads(done.output)


MIDNIGHT = datetime(2026, 12, 30)
STATED = [f"SPREDICT_PROGRESS step={n} total_steps=101 time={1.7e9 + n}" for n in range(1, 31)]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(STATED),
        "\ufeffa title\r\n\r\n" + "\r\n".join(STATED) + "\r\n",
        b"caf\xe9 \x00\n" + "\n".join(STATED).encode(),
        "".join("\r" + bar(n, 101, "Training:") for n in range(1, 31)),
        "\n".join(f"{MIDNIGHT + timedelta(seconds=n - 10)},120 INFO step {n}/101" for n in range(1, 31)),
        "\n".join(f"Epoch {n}/101\n1/1 - 1s - 1s/step - loss: 0.1" for n in range(1, 31)),
        "\n".join([*STATED, "spredict: too short; restarting it with a limit of 01:00:00", *STATED]),
    ],
)
def test_a_log_alone_gives_the_time_from_its_first_progress_to_its_end(tmp_path, text):
    found = from_log(tmp_path, text)
    assert found["runtime_s"] == pytest.approx(100)
    assert found["runtime_low_s"] < 100 < found["runtime_high_s"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "hello\n",
        "step 1/9\nstep 2/9\n",
        "step 1/9 eta 00:10:00\nstep 2/9 eta 00:09:00\n",
        "Epoch 1/9 took 00:10:00\nEpoch 2/9 took 00:08:00\n",
    ],
)
def test_a_log_without_timed_progress_gives_nulls_and_says_why(tmp_path, text):
    found = from_log(tmp_path, text)
    assert found["runtime_s"] is None
    assert found["missing"]


def test_a_log_that_cannot_be_read_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(standing, "MOST_LOG_BYTES", 10)
    for path, message in ((tmp_path / "absent", "No such file"), (tmp_path, "directory")):
        with pytest.raises(InputError, match=message):
            standing.forecast_log(path)
    with pytest.raises(InputError, match="larger than the limit"):
        from_log(tmp_path, "x" * 11)
