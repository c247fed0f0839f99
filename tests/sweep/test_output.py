import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.sweep.points import SweepTrial, Timing
from slurm_predict.sweep.workload_output import WorkloadOutput

TIMING = Timing(warmup_steps=2, warmup_s=1, measure_steps=3, measure_s=2)


def watch(*lines, **settings):
    watcher = WorkloadOutput(SweepTrial("w", "n", 8, **settings), TIMING, started=1000)
    for line in lines:
        watcher.feed(f"{line}\n".encode(), now=2000)
    return watcher


def step(number, time, more=""):
    return f"SPREDICT_PROGRESS step={number} time={time} {more}"


def test_start_up_is_kept_apart_from_steady_steps():
    watcher = watch(
        "SPREDICT_ABOUT prepare_s=3 gpu='Tesla V100'",
        step(1, 1020, "data_wait_s=4"),
        step(2, 1025, "data_wait_s=5"),
        step(4, 1026, "data_wait_s=5.1"),
        step(6, 1028, "data_wait_s=5.4"),
    )
    steady = watcher.steady()
    assert watcher.has_enough
    assert (steady.start, steady.end, steady.steps, steady.step_time_s) == (1025, 1028, 4, 0.75)
    assert steady.startup_s == 25 - 3 - 2 * 0.75
    assert steady.data_wait_s == pytest.approx(0.1)
    assert steady.step_time_sd_s == pytest.approx(0.125**0.5)
    assert watcher.about["gpu"] == "Tesla V100"


@pytest.mark.parametrize("last", [step(4, 1100), step(90, 1026)])
def test_enough_needs_both_the_steps_and_the_seconds(last):
    assert not watch(step(1, 1020), step(2, 1025), last).has_enough


def test_the_warm_up_outlasts_the_loaders_store_of_batches():
    lines = [step(number, 1000 + number) for number in range(1, 12)]
    assert watch(*lines, loader_workers=4).steady().start == 1008


def test_samples_stand_for_steps_and_repeated_reports_count_once():
    lines = [f"[rank] SPREDICT_PROGRESS samples={16 * n} time={1000 + 2 * n}" for n in (1, 1, 2, 2, 1, 5)]
    steady = watch(*lines, gpus_per_node=2).steady()
    assert (steady.steps, steady.step_time_s, steady.data_wait_s) == (3, 2, None)


def test_a_time_from_another_clock_is_replaced_by_the_arrival():
    watcher = watch()
    for number in range(1, 5):
        watcher.feed(f"{step(number, number / 100)}\r".encode(), now=1000 + 3 * number)
    assert watcher.steady().step_time_s == 3


def test_a_short_program_is_measured_on_its_later_half():
    assert watch(*(step(n, 1001 + n / 8) for n in range(1, 6))).steady().steps == 2
    assert watch(step(1, 1001)).steady() is None


@pytest.mark.parametrize(
    "line",
    [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 GiB",
        "RuntimeError: cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes",
        "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: failed to allocate",
        "MemoryError",
    ],
)
def test_frameworks_words_for_memory_are_known(line):
    assert watch(line, "goodbye").memory_error() == line


def test_the_reason_is_the_last_exception():
    watcher = watch("Traceback", "[rank1]: ValueError: no such layer", "Warning: leaked a semaphore")
    assert (watcher.last_words(), watcher.memory_error()) == ("[rank1]: ValueError: no such layer", None)


WORDS = ["SPREDICT_PROGRESS ", "SPREDICT_ABOUT ", "\n", "step=1 ", "step=7 ", "time=1001 ", "time=1e9 ", "'",
         "samples=3 ", "data_wait_s=9 ", "prepare_s=nan ", "prepare_s=1e99 ", "\udcff"]  # fmt: skip


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=12).map("".join), max_size=8))
def test_any_output_gives_possible_figures_or_none(pieces):
    watcher = watch()
    for number, piece in enumerate(pieces):
        watcher.feed(piece.encode(errors="surrogateescape"), now=1001 + number)
    if steady := watcher.steady():
        assert steady.startup_s >= 0
        assert 0 <= (steady.data_wait_s or 0) <= steady.step_time_s > 0
