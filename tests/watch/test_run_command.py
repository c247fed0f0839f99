"""`spredict run` on one machine: the command must not notice it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import wait_for

COUNT_SIGNALS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGUSR2})
print("ready", flush=True)
while signal.sigwait({signal.SIGUSR1, signal.SIGUSR2}) == signal.SIGUSR1:
    print("got", flush=True)
"""


def start(box, *argv, **options):
    return box.start(
        "spredict", "run", "--", *argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    )


def test_energy_throughput_and_the_stored_record(box, nvml, rapl):
    ours, _, also_ours = nvml.add(3, energy_mj=None)
    rapl.draw(100)
    script = """now=$(date +%s)
        echo "INFO SPREDICT_PROGRESS step=1 samples=32 tokens=100 time=$((now - 10))"
        sleep 0.3; printf "SPREDICT_PROGRESS step=11 samples=352 tokens=1100 time=$now"; exit 3"""
    done = box.run(
        "run", "--output", "usage.json", "sh", "-c", script, env={"CUDA_VISIBLE_DEVICES": "0,2"}, check=False
    )
    usage = json.loads((box.work / "usage.json").read_text())
    assert (done.returncode, usage["exit_status"], usage["energy_scope"]) == (3, 3, "gpu+cpu")
    assert [gpu["uuid"] for gpu in usage["gpus"]] == [ours.uuid, also_ours.uuid]
    assert usage["gpu_power_w"] == pytest.approx(400, rel=0.01)
    assert "400 W on average (integrated NVML power)" in done.stderr
    assert "2 x Tesla V100-SXM2-32GB, 90% busy, memory controller 40% busy, up to 8,192 MiB" in done.stderr
    assert "throughput: 32 samples/s, 100 tokens/s, 1 steps/s" in done.stderr
    assert (box.state / "runs").stat().st_mode & 0o777 == 0o700
    assert list((box.state / "runs" / "meterings" / usage["job_id"]).glob("*/0.json"))


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"init": "hang"}, "GPU energy: not measured: the NVIDIA driver does not answer"),
        ({"temperature_c": "crash"}, "GPU energy: not measured: the NVIDIA driver crashed"),
    ],
)
def test_a_broken_driver_costs_the_command_nothing(box, nvml, fault, said):
    nvml.add(**fault)
    command = 'ulimit -c unlimited; exec spredict run sh -c "echo ran; exit 3"'
    done = box.command("sh", "-c", command, check=False)
    assert (done.returncode, done.stdout, said in done.stderr) == (3, "ran\n", True)
    assert not list(box.work.glob("core*"))


def test_bytes_input_and_order_pass_through(box):
    data = bytes(range(256)) * 2000
    script = "cat; for n in 1 2 3; do echo out$n; echo err$n >&2; done"
    with open(box.work / "log", "wb") as log:
        process = box.start("spredict", "run", "--json", "sh", "-c", script, stdin=-1, stdout=log, stderr=log)
        process.communicate(data)
    expected = data + b"out1\nerr1\nout2\nerr2\nout3\nerr3\n"
    logged = (box.work / "log").read_bytes()
    assert logged.startswith(expected)
    summary = json.loads(logged[len(expected) :])
    assert summary["energy_j"] is summary["samples_per_s"] is None
    assert summary["not_measured"].keys() == {"gpu", "cpu"}


def test_a_terminal_stays_a_terminal(box):
    outer, inner = os.openpty()
    box.start("spredict", "run", "sh", "-c", "[ -t 1 ] && echo terminal", stdout=inner, stderr=-3).wait()
    assert os.read(outer, 100) == b"terminal\r\n"
    for descriptor in (outer, inner):
        os.close(descriptor)


def test_each_signal_arrives_once_whether_sent_to_us_or_to_the_group(box):
    with start(box, sys.executable, "-c", COUNT_SIGNALS, start_new_session=True) as process:
        assert process.stdout.readline() == b"ready\n"
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        wait_for(lambda: len(children.read_text().split()) == 2, "the witness")
        for send in (os.kill, os.killpg):
            send(process.pid, signal.SIGUSR1)
            assert process.stdout.readline() == b"got\n"
        process.send_signal(signal.SIGUSR2)
        assert process.stdout.read() == b""
    assert process.returncode == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_death_by_a_signal_is_passed_on(box, number):
    reset = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start(box, "sh", "-c", "echo ready; exec sleep 600", **reset) as process:
        process.stdout.readline()
        command = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0]
        process.send_signal(number)
        _, said = process.communicate()
    assert process.returncode == -number
    assert (b"time:" in said) == (number != signal.SIGKILL)

    def ended():
        try:
            return ") Z " in Path(f"/proc/{command}/stat").read_text()
        except OSError:
            return True

    wait_for(ended, "the command to end")


def test_a_closed_pipe_ends_the_command_as_it_would_without_us(box):
    with start(box, "yes") as process:
        process.stdout.read(10)
        process.stdout.close()
        assert process.wait() == -signal.SIGPIPE


def test_a_process_left_behind_neither_holds_us_nor_loses_its_output(box):
    with start(box, "sh", "-c", "exec 3<&0; (read word <&3; echo $word) &", stdin=subprocess.PIPE) as process:
        assert process.wait() == 0
        assert process.communicate(b"late\n")[0] == b"late\n"


def test_other_descriptors_are_inherited_and_a_script_needs_no_first_line(box):
    box.write("bare", "echo through >&7\n").chmod(0o755)
    box.command("sh", "-c", "spredict run ./bare 7>seven")
    assert (box.work / "seven").read_text() == "through\n"
    assert box.command("sh", "-c", "spredict run sh -c 'exit 4' >&- 2>&-", check=False).returncode == 4


def test_a_command_that_cannot_start_has_the_shells_status(box):
    box.write("plain", "")
    for name, status in (("no-such-command", 127), ("./plain", 126)):
        done = box.run("run", name, check=False)
        assert (done.returncode, done.stderr.count("\n")) == (status, 1)
        assert f"cannot run {name}" in done.stderr


def test_the_command_runs_though_nothing_can_be_stored(box):
    box.write(box.state.parent, "a file, not a folder")
    done = box.run("run", "echo", "ran")
    assert done.stdout == "ran\n"
    assert "nothing is stored" in done.stderr
    assert "time: " in done.stderr
