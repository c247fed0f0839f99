"""The socket and the process that reads scripts."""

import os
import pwd
import signal
import socket
from contextlib import closing, suppress
from pathlib import Path

import pytest

from slurm_predict.errors import InputError, SpredictError
from slurm_predict.service import protocol
from slurm_predict.service.chores import Chores, Overdue, interrupted_after
from slurm_predict.service.script_reader import ScriptReader
from slurm_predict.site.atomic_files import unique_name
from tests.service.support import ME, READER, request, script, write_settings
from tests.support.cluster import wait_for


@pytest.fixture
def reader(box):
    box.become_ordinary()  # skips if that user cannot run this Python
    with closing(ScriptReader(pwd.getpwnam(READER), box.site)) as reader:
        yield reader
    assert not reader.alive


def workers(reader):
    def parent(path):
        try:
            return int(path.read_text().rpartition(")")[2].split()[1])
        except OSError:
            return None

    return [int(p.parent.name) for p in Path("/proc").glob("[0-9]*/stat") if parent(p) == reader._process.pid]


def test_scripts_are_read_as_another_user_by_workers_that_are_replaced(reader):
    job = reader.read(request(script(123), time_limit=5), 60)
    assert (job.tasks[0].trainings[0].steps, job.request.time_limit_s, job.request.gpu_type) == (
        123,
        300,
        "v100",
    )
    assert job.submission.script == script(123).encode()
    with pytest.raises(InputError, match="line 2"):
        reader.read(request(script(1, "#SPREDICT epochs=many")), 60)

    first = wait_for(lambda: len(found := workers(reader)) == 3 and found, "the workers")
    for pid in first:
        status = Path(f"/proc/{pid}/status").read_text()
        assert f"Uid:{f'{chr(9)}{pwd.getpwnam(READER).pw_uid}' * 4}" in status
        os.kill(pid, signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        reader.read(request(script(1)), 0.05)
    for pid in first:
        os.kill(pid, signal.SIGKILL)
    # A worker that has not yet noticed its signal could still take the next request with it.
    wait_for(lambda: not set(first) & set(workers(reader)), "the killed workers to go")
    job = reader.read(request(script(2), user_id=7), 60)
    assert job.tasks[0].trainings[0].steps == 2  # not the late answer


def test_one_user_cannot_occupy_every_worker(reader):
    stopped = wait_for(lambda: len(found := workers(reader)) == 3 and found, "the workers")
    try:
        for pid in stopped:
            os.kill(pid, signal.SIGSTOP)
        with pytest.raises(TimeoutError, match="timed out"):
            reader.read(request(script(1)), 0.05)
        with pytest.raises(TimeoutError, match="still being read"):
            reader.read(request(script(2)), 60)
    finally:
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
    assert reader.read(request(script(3), user_id=7), 60).tasks[0].trainings[0].steps == 3

    def is_served_again():
        with suppress(TimeoutError):
            return reader.read(request(script(4)), 60).tasks[0].trainings[0].steps == 4

    wait_for(is_served_again, "the late script")


def test_work_that_overruns_is_interrupted():
    def work_for_ever():
        with interrupted_after(0.01):
            while True:
                with suppress(OSError, SpredictError):
                    signal.pause()

    with pytest.raises(Overdue):
        work_for_ever()
    with interrupted_after(60):
        pass
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_a_request_larger_than_the_sockets_buffer_is_read(reader):
    large = {f"env.V{number}": "x" * 90_000 for number in range(10)}
    assert reader.read(request(script(7), **large), 60).tasks[0].trainings[0].steps == 7


def test_the_reader_follows_a_change_of_the_sites_words(reader, box):
    for word in ("turns", "burns"):
        box.write(box.site / "frameworks.toml", f"[words]\nepochs = '{word}'\n")
        job = reader.read(request(f"#!/bin/bash\npython train.py --{word} 7 --batch-size 8\n"), 60)
        assert job.tasks[0].trainings[0].epochs == 7


@pytest.mark.parametrize("data", [b"", b"GET / HTTP/1.1\n", b"spredict/1 99999999\n", b"spredict/1 9\na=b\0"])
def test_only_a_whole_message_is_accepted(data):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(data)
        theirs.shutdown(socket.SHUT_WR)
        with pytest.raises(ValueError, match="message"):
            protocol.receive(ours)


def test_a_plugin_that_gave_up_is_noticed():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert protocol.from_slurm(ours)
        assert not protocol.abandoned(ours)
        theirs.close()
        assert protocol.abandoned(ours)


def test_the_socket_is_private_and_taken_over_only_from_a_dead_service(box):
    path, me = box.root / "run" / "service.sock", pwd.getpwnam(ME)
    with protocol.listen(path, me):
        assert path.stat().st_mode & 0o777 == 0o600
        with pytest.raises(SpredictError, match="running already"):
            protocol.listen(path, me)
    protocol.listen(path, me).close()
    with pytest.raises(SpredictError, match="not a socket"):
        protocol.listen(box.write("precious", "text"), me)
    path.parent.chmod(0o1777)
    with pytest.raises(SpredictError, match="anyone could replace"):
        protocol.listen(path, me)


def test_a_service_that_cannot_start_says_why(box):
    write_settings(box, box.root / "service.sock", slurm_user="no-such-user")
    assert "no user 'no-such-user'; set slurm_user" in box.refused("serve")
    write_settings(box, box.root / "service.sock", slurm_user="root")
    box.become_ordinary()
    assert "start `spredict serve` as root" in box.refused("serve")


def test_a_fault_is_logged_once_and_quotes_no_script(caplog):
    chores = Chores()
    for _ in range(2):
        assert not chores.attempt("count", lambda: int("secret"))
    assert [record.message for record in caplog.records] == list(chores.faults)
    assert "ValueError" in caplog.text
    assert "secret" not in caplog.text
    assert chores.attempt("count", lambda: 1)
    assert chores.faults == ()


def test_a_fault_whose_words_hold_a_new_name_each_time_is_logged_once(caplog, box):
    chores = Chores()
    for _ in range(3):
        chores.attempt("save", (box.root / "absent" / f"{unique_name()}.json").touch)
    assert len(caplog.records) == 1
