"""Adding up what several processes saw."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.measure.usage import NO_GPUS, Gpu, Metering, Progress, Span, Track, thinned
from slurm_predict.watch.metered import summarise
from slurm_predict.watch.other_nodes import OtherNodes
from slurm_predict.watch.wording import metered_lines


def saw(start, end, *uuids, node="n1", invocation="a", pieces=4, **more):
    """GPUs that draw 100 W."""
    width = (end - start) / pieces
    spans = tuple(Span(start + n * width, start + (n + 1) * width, 100 * width) for n in range(pieces))
    tracks = tuple(Track(node, Gpu(uuid, "V100"), "NVML energy counter", spans) for uuid in uuids)
    return Metering(invocation, node, "0", start, end, True, tracks=tracks, **more)


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(1, 20), st.integers(1, 5)), min_size=1, max_size=6))
def test_a_second_that_any_number_of_ranks_saw_counts_once(ranks):
    metered = summarise([saw(start, start + length, "A", pieces=pieces) for start, length, pieces in ranks])
    seconds = {second for start, length, _ in ranks for second in range(start, start + length)}
    assert metered.usage.gpu_energy_j == pytest.approx(100 * len(seconds))


@given(st.lists(st.integers(1, 100), min_size=1, max_size=60), st.integers(2, 10))
def test_thinning_keeps_energy_and_peaks(lengths, most):
    spans = [Span(sum(lengths[:n]), sum(lengths[: n + 1]), n, temperature_c=s) for n, s in enumerate(lengths)]
    few = thinned(spans, most)
    assert len(few) <= most
    assert sum(span.energy_j for span in few) == sum(range(len(lengths)))
    assert max(span.temperature_c for span in few) == max(lengths)


def test_the_wait_between_slices_is_no_part_of_the_run():
    metered = summarise([saw(100, 200, "A"), saw(900, 1000, "B", node="n2", invocation="b")])
    assert (metered.usage.elapsed_s, metered.usage.gpu_energy_j, metered.usage.gpu_power_w) == (
        200,
        20_000,
        100,
    )
    assert [usage.gpu_power_w for _, usage in metered.timeline(3)] == [
        pytest.approx(100 / 3),
        None,
        pytest.approx(100 / 3),
    ]


def test_a_watcher_counts_only_while_the_command_runs():
    metered = summarise([saw(10, 20, "A"), saw(0, 40, "B", node="n2", ran_command=False)])
    assert (metered.usage.gpu_energy_j, list(metered.nodes)) == (2000, ["n1", "n2"])


def test_a_rank_without_a_gpu_spoils_nothing_but_a_node_without_a_driver_does():
    ranks = [saw(1, 11, "A"), saw(1, 11, not_measured={"gpu": NO_GPUS})]
    assert summarise(ranks).usage.gpu_energy_j == 1000
    partial = summarise([*ranks, saw(1, 11, node="n2", not_measured={"gpu": "no driver"})])
    assert (partial.usage.gpu_energy_j, partial.nodes["n1"].gpu_energy_j) == (None, 1000)
    assert "GPU energy: not measured on n2: no driver" in metered_lines(partial)


def test_throughput_leaves_out_the_start_up_where_it_can():
    lines = Progress(samples=10, time=61), Progress(samples=410, time=101)
    assert summarise([saw(1, 101, progress=lines)]).rate("samples") == 10
    one_line = summarise([replace(saw(1, 101), progress=lines[1:])])
    assert (one_line.rate("samples"), one_line.rate("tokens")) == (4.1, None)


@pytest.mark.parametrize(
    ("version", "reason"), [("21.08.8", "needs Slurm 22.05"), ("24.11.5", "srun: error: no")]
)
def test_nodes_that_cannot_be_reached_give_the_reason(box, version, reason):
    script = f'#!/bin/sh\n[ "$1" = --version ] && echo slurm {version} && exit\necho srun: error: no >&2\n'
    box.write("srun", script).chmod(0o755)
    others = OtherNodes({"PATH": str(box.work), "SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "2"}, ["true"])
    others.stop()
    assert reason in others.problem
