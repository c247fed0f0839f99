import errno
import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from slurm_predict.errors import InputError, SlurmError, SpredictError
from slurm_predict.history import archive
from slurm_predict.history.archive import HistoryWriter, history_folder, imported_until, load_jobs, segments
from slurm_predict.history.importing import import_dumps, import_live
from slurm_predict.learn.backtesting import read_log
from slurm_predict.slurm.accounting import ended_slices, jobs_by_id
from tests.support.accounting import DAY, EPOCH, HOUR, habits, job, sacct_text
from tests.support.cluster import wait_for

JOBS = list(habits(100))
SAMPLES = Path(__file__).parent.parent / "samples"


@pytest.fixture
def dump(box):
    return box.write("jobs.sacct", sacct_text(JOBS))


def test_the_command_counts_and_names_what_it_skips(box, places):
    running = job(900, state="RUNNING", end=None)
    box.write("log", sacct_text([*JOBS[:3], running]) + "901|\x1b[2Jcut\n")
    done = box.run("import", "sacct", "log")
    assert done.stdout == "Added 3 jobs (1 not ended yet, 1 bad row skipped). Next: spredict train\n"
    assert "log, line 6" in done.stderr
    again = box.json("import", "sacct", "--json", "-", stdin=sacct_text(JOBS[:5]))
    assert (again["read"], again["added"]) == (5, 2)
    assert load_jobs(places) == JOBS[:5]


def test_importing_twice_adds_nothing_in_any_time_zone(places, dump, zone):
    assert import_dumps(places, [dump, dump]).added == 100
    files = segments(places)
    zone("IST-5:30")
    assert import_dumps(places, [dump]).added == 0
    assert segments(places) == files


def without(column, text):
    rows = [line.split("|") for line in text.splitlines()]
    at = rows[0].index(column)
    return "".join("|".join(row[:at] + row[at + 1 :]) + "\n" for row in rows)


@pytest.mark.parametrize("column", ["Timelimit", "User", "JobName", "ReqTRES"])
def test_a_fuller_dump_fills_in_known_jobs_and_a_thinner_one_takes_nothing(box, places, dump, column):
    thin = box.write("thin", without(column, sacct_text(JOBS[:60])))
    import_dumps(places, [thin])
    assert box.run("import", "sacct", dump).stdout.startswith(
        "Added 40 jobs (60 already known, 60 of them filled in)."
    )
    again = import_dumps(places, [thin])
    assert (again.added, again.filled_in, load_jobs(places)) == (0, 0, JOBS)


@pytest.mark.parametrize("column", ["Submit", "Start", "End"])
def test_a_dump_without_one_of_the_times_doubles_no_job(box, places, dump, column):
    assert import_dumps(places, [box.write("thin", without(column, sacct_text(JOBS))), dump]).added == 100
    assert [found.elapsed_s for found in load_jobs(places)] == [found.elapsed_s for found in JOBS]


@pytest.mark.parametrize("order", [1, -1])
def test_raw_ids_double_no_task_and_hide_no_job_that_ran_alike(box, places, order):
    jobs = [job("7_0"), job("7_1"), job(9), job("10+0", EPOCH + 5), job("10+1", EPOCH + 5)]
    raw = [replace(found, job_id=str(number)) for found, number in zip(jobs, (8, 7, 9, 10, 11), strict=True)]
    texts = [sacct_text(jobs), sacct_text([*raw, job(12)]).replace("JobID", "JobIDRaw")]
    dumps = [box.write(f"{at}.sacct", text) for at, text in enumerate(texts)][::order]
    assert import_dumps(places, dumps * 2).added == len(load_jobs(places)) == 6


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("segment_rows", [2, 20_000])
def test_files_that_join_dumps_by_both_ids_double_no_task(box, places, monkeypatch, order, segment_rows):
    monkeypatch.setattr(archive, "SEGMENT_ROWS", segment_rows)
    tasks = [job(f"7_{at}", elapsed_s=HOUR + at) for at in range(5)]
    raw = [replace(task, job_id=str(number)) for task, number in zip(tasks, (8, 9, 10, 11, 7), strict=True)]

    def joined(name, by_id, by_raw_id, order):
        texts = [sacct_text(by_id), sacct_text(by_raw_id).replace("JobID", "JobIDRaw")]
        return box.write(name, "".join(texts[::order]))

    first, second = joined("a", tasks[:3], raw[1:4], order), joined("b", tasks, raw, -order)
    assert [import_dumps(places, [dump]).added for dump in (first, second, first, second)] == [4, 1, 0, 0]
    for jobs in (load_jobs(places), read_log(second, lambda *_: None)[0]):
        assert sorted(found.elapsed_s for found in jobs) == [task.elapsed_s for task in tasks]


def test_another_users_job_is_not_taken_for_a_task(places):
    HistoryWriter(places).add([job("7_0")])
    assert HistoryWriter(places).add([job(8, user="bob")]) == 1


def test_history_is_private(places, dump):
    import_dumps(places, [dump])
    folder = history_folder(places)
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}


def test_slices_of_two_imports_make_one_job(places):
    first = job(5, state="REQUEUED")
    HistoryWriter(places).add([first])
    assert load_jobs(places) == []
    HistoryWriter(places).add([job(5, first.end)])
    assert [(found.elapsed_s, found.slices) for found in load_jobs(places)] == [(2 * HOUR, 2)]


def test_a_period_or_the_latest_jobs_can_be_loaded(places, dump, monkeypatch):
    monkeypatch.setattr(archive, "SEGMENT_ROWS", 10)
    import_dumps(places, [dump])
    assert load_jobs(places, JOBS[60].end) == [found for found in JOBS if found.end >= JOBS[60].end]
    assert load_jobs(places, most=25) == JOBS[-25:]


@pytest.mark.parametrize("text", ["some notes\n", sacct_text(JOBS).replace("T", " at ")])
def test_a_refused_import_stores_nothing(box, places, text):
    with pytest.raises(InputError, match="other"):
        import_dumps(places, [box.write("other", text)])
    assert segments(places) == []


def test_every_file_is_looked_at_before_any_is_stored(box, places, dump):
    with pytest.raises(InputError, match="absent: No such file"):
        import_dumps(places, [dump, box.work / "absent"])
    assert segments(places) == []


def test_a_damaged_file_hides_no_other_and_an_import_makes_up_for_it(places, dump, monkeypatch):
    monkeypatch.setattr(archive, "SEGMENT_ROWS", 50)
    import_dumps(places, [dump])
    os.truncate(segments(places)[0].path, 700)
    damage = []
    assert load_jobs(places, on_damage=damage.append) == JOBS[50:]
    assert "damaged" in str(damage[0])
    again = import_dumps(places, [dump])
    assert (again.added, len(again.problems), load_jobs(places)) == (50, 1, JOBS)


def test_a_full_disk_loses_nothing(places, dump, monkeypatch):
    monkeypatch.setattr(archive, "SEGMENT_ROWS", 30)
    room = iter(range(2))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SpredictError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        import_dumps(places, [dump])
    assert load_jobs(places) == JOBS[:60]
    assert len(os.listdir(history_folder(places))) == 2
    assert import_dumps(places, [dump]).added == 40


@pytest.mark.parametrize("call", ["os.fsync", "pathlib.Path.unlink"])
def test_kill_9_while_writing_or_merging_loses_nothing(box, places, dump, call):
    # Twenty small files are written and then merged; the 44th removal is that of one that was merged.
    program = f"""if True:
        import itertools, os, pathlib, sys
        from slurm_predict.cli.main import main
        from slurm_predict.history import archive
        archive.SEGMENT_ROWS, real, calls = 5, {call}, itertools.count(1)
        last = 3 if real is os.fsync else 44
        {call} = lambda *a, **k: os.kill(os.getpid(), 9) if next(calls) == last else real(*a, **k)
        main()"""
    done = box.command(sys.executable, "-c", program, "import", "sacct", dump, check=False)
    assert done.returncode == -signal.SIGKILL
    assert load_jobs(places, on_damage=pytest.fail) == (JOBS[:10] if call == "os.fsync" else JOBS)
    import_dumps(places, [dump])
    assert load_jobs(places) == JOBS


def test_fifty_importers_at_once(box, places):
    """Their dumps overlap, and they merge each other's files while a reader looks on."""
    dumps = [box.write(f"{at}.sacct", sacct_text(JOBS[2 * at : 2 * at + 5])) for at in range(50)]

    def import_and_read(at):
        import_dumps(places, [dumps[at]])
        return set(JOBS[2 * at : 2 * at + 5]) <= set(load_jobs(places, on_damage=pytest.fail))

    with ThreadPoolExecutor(50) as pool:
        assert all(pool.map(import_and_read, range(50)))
    assert load_jobs(places) == JOBS
    import_dumps(places, dumps[:1])
    assert len(segments(places)) < 16


def test_the_first_format_still_opens(places):
    shutil.copytree(SAMPLES / "history-v1", places.data, dirs_exist_ok=True)
    assert load_jobs(places) == [
        job(1, energy_j=5e5),
        job("2_1", EPOCH + 9, gpus=2, time_limit_s=float("inf")),
    ]
    assert imported_until(places) == EPOCH + DAY


class Accounting:
    """Stands in for sacct."""

    def __init__(self, widest_s=DAY, down_from=float("inf")):
        self.windows, self.widest_s, self.down_from = [], widest_s, down_from

    def __call__(self, start, end, **_):
        if end - start > self.widest_s:
            raise SlurmError("sacct: error: Too wide of a date range in query")
        if end > self.down_from:
            raise SlurmError("sacct: error: Connection refused")
        self.windows.append((start, end))
        return [found for found in JOBS if start <= found.end <= end]


def test_live_accounting_is_read_in_windows_and_only_once(places):
    first, second = Accounting(), Accounting()
    assert import_live(places, EPOCH - DAY, ask=first).added == sum(
        found.end <= EPOCH - DAY for found in JOBS
    )
    import_live(places, EPOCH, ask=second)
    assert (len(first.windows), second.windows[0][0], len(second.windows)) == (180, EPOCH - 30 * HOUR, 2)
    assert load_jobs(places) == JOBS


@pytest.mark.parametrize("widest_s", [7 * HOUR, 60])
def test_windows_shrink_to_what_the_site_allows(places, widest_s):
    assert import_live(places, EPOCH, EPOCH - 3 * DAY, ask=Accounting(widest_s=widest_s)).added == 100
    assert len(segments(places)) <= 6


def test_an_interrupted_import_resumes(places):
    with pytest.raises(SlurmError, match="refused"):
        import_live(places, EPOCH, EPOCH - 3 * DAY, ask=Accounting(down_from=EPOCH - DAY))
    assert imported_until(places) == EPOCH - DAY
    import_live(places, EPOCH, ask=Accounting())
    assert load_jobs(places) == JOBS


def test_a_later_since_leaves_no_gap(places):
    import_live(places, EPOCH - 2 * DAY, EPOCH - 3 * DAY, ask=Accounting())
    import_live(places, EPOCH, EPOCH - HOUR, ask=Accounting())
    import_live(places, EPOCH, ask=Accounting())
    assert load_jobs(places) == JOBS


def test_real_accounting(box, places, cluster, zone):
    zone("EST5")
    since = time.time() - 5
    forged = f"a|b\n{sacct_text([job(77)]).splitlines()[1]}\nc"

    def submit(*options, script="true"):
        return cluster.run("sbatch", "--parsable", "-o", "/dev/null", *options, "--wrap", script).strip()

    named = submit("-J", forged, "--gres=gpu:a100:2", "-c", "3", "--mem=2G", "-t", "90")
    array, held = submit("-a", "1-2"), submit("-H", "-a", "1-5:2")
    requeued = submit(
        script='[ -n "$SLURM_RESTART_COUNT" ] || { sleep 1; scontrol requeue $SLURM_JOB_ID; sleep 99; }'
    )

    wait_for(lambda: any(found.slices == 2 for found in jobs_by_id([requeued], since=since)), "the requeue")
    cluster.run("scancel", requeued)

    def all_ended():
        found = {found.job_id: found for found in jobs_by_id([named, array, held, requeued], since=since)}
        return sum(found.finished for found in found.values()) == 4 and len(found) == 7 and found

    jobs = wait_for(all_ended, "the jobs to end")
    first = jobs[named]
    assert (first.name, first.gpus, first.gpu_type, first.cpus, first.memory_mib) == (
        forged,
        2,
        "a100",
        3,
        2048,
    )
    assert (first.user, first.time_limit_s, first.energy_j) == (box.user, 5400, None)
    assert since <= first.submit <= first.end <= time.time()
    assert [jobs[f"{held}_{task}"].state for task in (1, 3, 5)] == ["PENDING"] * 3
    assert (jobs[requeued].slices, jobs[requeued].state) == (2, "CANCELLED")
    assert jobs[requeued].elapsed_s >= 1
    assert ended_slices(since - DAY, since - HOUR) == []

    box.run("import", "sacct", "--since", time.strftime("%F", time.gmtime(since - DAY)))
    assert {first, jobs[f"{array}_1"], jobs[f"{array}_2"]} <= set(load_jobs(places))
    ids = ",".join([array, requeued])
    dump = cluster.run("sacct", "-P", "-D", "-j", ids, "-o", "ALL")
    result = import_dumps(places, [box.write("all.sacct", dump)])
    # A window leaves out the slice that was cancelled before it could start; all else is known.
    assert (result.problems, result.read, result.added) == ([], 4, 1)
    assert jobs[requeued] in load_jobs(places)
