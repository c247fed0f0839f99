import gzip
import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.errors import InputError
from slurm_predict.records.accounted_job import AccountedJob, join_slices
from slurm_predict.slurm import sacct_dump
from slurm_predict.slurm.sacct import read_slices
from tests.support.accounting import DAY, EPOCH, HEADER, HOUR, job, sacct_line, sacct_text

ROW = {
    "JobID": "7", "User": "ada", "JobName": "train", "Submit": "2025-01-01T00:00:00",
    "Start": "2025-01-01T00:01:00", "End": "2025-01-01T01:01:00", "Elapsed": "01:00:00",
    "Timelimit": "1-00:00:00", "State": "COMPLETED",
}  # fmt: skip
JOBS = [job(1), job(2, EPOCH + 5, name="tune", gpus=2), job(3, EPOCH + 9, state="TIMEOUT", energy_j=5e6)]


def table(*rows, delimiter="|"):
    return "\n".join(delimiter.join(cells) for cells in (rows[0], *(row.values() for row in rows))) + "\n"


def read(text):
    bad = []
    return [row for _, row in read_slices(text.split("\n"), "log", bad.append)], [str(error) for error in bad]


def one(**changes):
    [found], bad = read(table({name: cell for name, cell in (ROW | changes).items() if cell is not None}))
    assert bad == []
    return found


def read_file(tmp_path, data):
    (path := tmp_path / "log").write_bytes(data)
    bad = []
    return [row for part in sacct_dump.read_dump(path, bad.append) for row in part], bad


def test_a_plain_row():
    assert one() == AccountedJob(
        "7", "COMPLETED", "ada", "", "train", "", EPOCH, EPOCH + 60, EPOCH + 3660, HOUR, DAY
    )


@pytest.mark.parametrize("delimiter", ["|", "|#", ";", "\t", ",", "\x1f", "^|^", "XX", " ", "¦"])
@pytest.mark.parametrize("order", [list(ROW), list(ROW)[::-1], sorted(ROW)])
def test_any_delimiter_and_order(delimiter, order):
    assert read(table({name: ROW[name] for name in order}, delimiter=delimiter)) == ([one()], [])


@pytest.mark.parametrize(
    ("changes", "field", "value"),
    [
        ({"Timelimit": "Partition_Limit"}, "time_limit_s", None),
        ({"Timelimit": "UNLIMITED"}, "time_limit_s", math.inf),
        ({"Timelimit": "125-00:00:00"}, "time_limit_s", 125 * DAY),
        ({"Timelimit": None, "TimelimitRaw": "90"}, "time_limit_s", 5400),
        ({"Elapsed": None, "ElapsedRaw": "90"}, "elapsed_s", 90),
        ({"Elapsed": "05:30"}, "elapsed_s", 330),
        ({"Elapsed": None}, "elapsed_s", HOUR),
        ({"End": None}, "end", EPOCH + 3660),
        ({"Submit": str(EPOCH)}, "submit", EPOCH),
        ({"Submit": "2025-01-01 02:00:00+02:00"}, "submit", EPOCH),
        ({"State": "CANCELLED by 1001", "Start": "None"}, "state", "CANCELLED"),
        ({"State": "RUNNING", "End": "Unknown"}, "finished", False),
        ({"JobID": "28+1"}, "job_id", "28+1"),
        ({"ConsumedEnergyRaw": "0"}, "energy_j", None),
        ({"ConsumedEnergyRaw": "18446744073709551614"}, "energy_j", None),
        ({"ConsumedEnergy": "1.50M"}, "energy_j", 1.5e6),
        ({"ReqMem": "3000Mc", "ReqCPUS": "4"}, "memory_mib", 12000),
        ({"ReqMem": "64Gn", "NNodes": "2"}, "memory_mib", 131072),
        ({"ReqTRES": "cpu=4,mem=60T"}, "memory_mib", 60 << 20),
        ({"ReqMem": "0?"}, "memory_mib", None),
        ({"ReqNodes": "0.00K"}, "nodes", None),
        ({"NCPUS": "2K"}, "cpus", 2048),
        ({"ReqTRES": "cpu=3", "AllocTRES": "cpu=64"}, "cpus", 3),
    ],
)
def test_spellings(changes, field, value):
    assert getattr(one(**changes), field) == value


@pytest.mark.parametrize(
    ("changes", "gpus", "kind"),
    [
        ({"AllocTRES": "cpu=8,gres/gpu:a100=2,gres/gpu=2"}, 2, "a100"),
        ({"AllocTRES": "gres/gpu:a100=2,gres/gpu:v100=1"}, 3, None),
        ({"AllocTRES": "gres/gpu=4,gres/gpumem=80G,gres/gpuutil=97"}, 4, None),
        ({"AllocTRES": "", "ReqTRES": "gres/gpu:1g.10gb=1"}, 1, "1g.10gb"),
        ({"AllocGRES": "gpu:volta:8", "NNodes": "2"}, 16, "volta"),
        ({"AllocGRES": "gpu:2"}, 2, None),
        ({"AllocTRES": "cpu=8"}, 0, None),
        ({}, None, None),
    ],
)
def test_gpus(changes, gpus, kind):
    found = one(**changes)
    assert (found.gpus, found.gpu_type) == (gpus, kind)


def test_steps_are_passed_over():
    ids = ["7.batch", "7", "7.0", "8_1.extern", "9+0.interactive"]
    assert read(table(*(ROW | {"JobID": job_id} for job_id in ids))) == ([one()], [])


def test_a_row_of_several_array_tasks():
    found, _ = read(table(ROW | {"JobID": "31_[1-5:2,9%2]"}))
    assert [task.job_id for task in found] == ["31_1", "31_3", "31_5", "31_9"]


@given(
    name=st.text("a1| \n", max_size=12).map(lambda text: f"n{text}n"),
    line=st.text("a1| \n-", max_size=20),
    first=st.booleans(),
)
def test_delimiters_and_line_breaks_in_free_text(name, line, first):
    cells = [*(ROW | {"JobName": name}).items()]
    cells.insert(4 if first else 8, ("SubmitLine", line))
    found, bad = read(table(dict(cells), dict(cells) | {"JobID": "8", "JobName": "next", "SubmitLine": ""}))
    assert [(row.job_id, row.user, row.name, row.elapsed_s) for row in found] == [
        ("7", "ada", name, HOUR),
        ("8", "ada", "next", HOUR),
    ]
    assert bad == []


def test_line_breaks_in_the_last_column():
    row = ROW | {"SubmitLine": "sbatch --wrap a | b\n  c || d\n\ne"}
    found, bad = read(table(row, row | {"JobID": "8"}))
    assert ([row.job_id for row in found], bad) == (["7", "8"], [])


def test_empty_cells_do_not_hide_where_the_delimiters_are():
    row = {name: cell for name, cell in ROW.items() if name != "Timelimit"}
    row |= {"SubmitLine": "a ||", "Suspended": "00:00:00", "Timelimit": "30:00", "UID": "0", "WorkDir": "/"}
    assert [found.time_limit_s for found in read(table(row))[0]] == [1800]


def test_a_row_that_could_belong_to_two_users_is_bad():
    row = {"JobID": "7", "JobName": "a", "User": "ada", "Comment": "b|c"}
    row |= {name: cell for name, cell in ROW.items() if name not in row}
    found, bad = read(table(row, row | {"Comment": "see b | c"}))
    assert ([row.user for row in found], len(bad)) == (["ada"], 1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"Elapsed": "-01:00:00"}, "Elapsed '-01:00:00' is not a duration"),
        ({"Elapsed": "49710-06:28:15"}, "longer than any job runs"),
        ({"End": "2024-12-30T00:00:00"}, "is before Start"),
        ({"Submit": "01/02/2025 10:00"}, "Submit '01/02/2025 10:00' is not a time"),
        ({"Submit": "2025-02-30T00:00:00"}, "is not a time"),
        ({"Submit": "Unknown", "Start": "None"}, "neither a Submit nor a Start"),
        ({"State": "COMPL"}, "not one of Slurm's job states"),
        ({"JobID": "x7"}, "not a job's id"),
        ({"JobID": "7_[1-999999999]"}, "1 to 100,000 tasks"),
        ({"State": "COMPLETED|more"}, "10 fields"),
    ],
)
def test_a_bad_row_is_named_and_ends_nothing(changes, cause):
    found, [bad] = read(table(ROW, ROW | changes, ROW | {"JobID": "9"}))
    assert [row.job_id for row in found] == ["7", "9"]
    assert bad.startswith("log, line 3: ")
    assert cause in bad


def test_cut_rows_do_not_swallow_their_neighbours():
    first, second, third = map(sacct_line, JOBS)
    found, bad = read(
        "\n".join([HEADER, first[:13], second, "sacct: error: lost", first[:40], third, third[:50]])
    )
    assert found == JOBS[1:]
    assert [text.split(":")[0] for text in bad] == [f"log, line {number}" for number in (2, 4, 5, 7)]


def quoted(text, delimiter):
    return "".join(
        delimiter.join(f'"{cell}"' for cell in line.split("|")) + "\n" for line in text.splitlines()
    )


SAVED = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "code page in a title": lambda text: b"Jobs of Z\xfcrich\n" + text.encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "title and empty rows": lambda text: (
        "Jobs of May\n\n" + text.replace("\n", "\n\n||||||||||||\n")
    ).encode(),
    "lower case": lambda text: text.lower().replace("t0", "T0").encode(),
    "trailing delimiter": lambda text: text.replace("\n", "|\n").encode(),
    "no last line end": lambda text: text.strip().encode(),
    "spaces": lambda text: text.replace("|", " | ").encode(),
    "spaces in the header": lambda text: text.replace("|", " | ", 12).encode(),
    "bare commas": lambda text: text.replace("|", ",").encode(),
    "spreadsheet commas": lambda text: quoted(text, ",").encode(),
    "spreadsheet semicolons": lambda text: quoted(text, ";").encode(),
    "two dumps": lambda text: (sacct_text(JOBS[:1]) + sacct_text(JOBS[1:]).replace("|", ";")).encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(tmp_path, way):
    assert read_file(tmp_path, SAVED[way](sacct_text(JOBS))) == (JOBS, [])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
@pytest.mark.parametrize("start", ["", "\n"])
def test_utf16_is_refused_with_the_remedy(tmp_path, start, encoding):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_file(tmp_path, (start + sacct_text(JOBS)).encode(encoding))


def test_invalid_utf8_spoils_only_its_character(tmp_path):
    found, bad = read_file(tmp_path, sacct_text(JOBS).encode().replace(b"tune", b"t\xffne"))
    assert ([row.name for row in found], bad) == (["train", "t\ufffdne", "train"], [])


def test_a_cut_gzip_file_gives_the_rows_that_are_whole(tmp_path):
    jobs = [job(number, EPOCH + number * 77) for number in range(3000)]
    packed = gzip.compress(sacct_text(jobs).encode())
    found, [bad] = read_file(tmp_path, packed[: len(packed) // 2])
    assert 500 < len(found) < 3000
    assert found == jobs[: len(found)]
    assert "cut short" in bad.cause


def test_an_overlong_line_is_one_bad_row(tmp_path, monkeypatch):
    monkeypatch.setattr(sacct_dump, "MOST_LINE_CHARS", 500)
    found, [bad] = read_file(tmp_path, sacct_text([JOBS[0], job(9, name="x" * 2000), JOBS[1]]).encode())
    assert (found, bad.line) == (JOBS[:2], 3)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no header line"),
        (sacct_line(JOBS[0]).encode(), "no header line"),
        (b"JobID|User|State\n1|ada|COMPLETED\n", "no column Submit or Start, nor Elapsed"),
        (b"JobID           JobName      State \n------------ ---------- ---------- \n", "fixed width"),
        ((HEADER + "\nx|y" * 2000).encode(), "every row before it is bad too"),
        (b"\x7fELF\0\0", "not a text file"),
        (b"\xfd7zXZ\0", "packed with xz"),
        (b"\x1f\x8b\x08", "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_sacct_table_is_refused(tmp_path, data, cause):
    with pytest.raises(InputError, match=cause):
        read_file(tmp_path, data)


@given(
    st.lists(
        st.tuples(st.integers(0, 500), st.integers(0, 9), st.text('|\n"-:9T.\0 ', max_size=4)), max_size=6
    )
)
def test_damage_never_crashes_the_reader(edits):
    text = sacct_text(JOBS)
    for at, length, new in edits:
        text = text[:at] + new + text[at + length :]
    with suppress(InputError):
        assert all(row.elapsed_s >= 0 for row in read(text)[0] if row.finished)


def test_the_slices_of_a_requeued_job_are_summed():
    first = job(5, state="REQUEUED", energy_j=100)
    last = job(5, first.end, elapsed_s=600, energy_j=20)
    [whole] = join_slices([last, first, first])
    assert (whole.state, whole.elapsed_s, whole.energy_j, whole.slices) == ("COMPLETED", 4200, 120, 2)
    assert (whole.submit, whole.start, whole.end) == (first.submit, first.start, last.end)
    assert not join_slices([first])[0].finished
    assert join_slices([first, job(5, first.end)])[0].energy_j is None


def test_a_reused_id_is_another_job():
    assert len(join_slices([job(5), job(5, EPOCH + 90 * DAY), job(5, EPOCH + 60, user="bob")])) == 3


def test_a_job_seen_waiting_and_then_ended_is_one_slice():
    waiting = AccountedJob("5", "PENDING", "ada", submit=EPOCH, elapsed_s=0)
    assert join_slices([waiting, job(5)]) == join_slices([job(5), waiting]) == [job(5)]
