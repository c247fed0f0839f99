import os
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from slurm_predict.errors import InputError, SlurmError, SpredictError
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.cache import cached
from slurm_predict.site.places import Places
from slurm_predict.textfiles import parse_toml, printable

NOTE = Format("note")


@dataclass(frozen=True)
class Note:
    words: tuple[str, ...]
    weight: float | None = None


def test_a_record_reads_back(tmp_path):
    note = Note(("a\udcff", "b"), float("inf"))
    NOTE.write(tmp_path / "n", note)
    assert NOTE.read_record(tmp_path / "n", Note) == note


def test_fields_of_a_later_release_are_skipped(tmp_path):
    NOTE.write(tmp_path / "n", {"words": [], "colour": "red"})
    assert NOTE.read_record(tmp_path / "n", Note) == Note(())


def test_a_newer_version_is_refused(tmp_path):
    Format("note", version=2).write(tmp_path / "n", {})
    with pytest.raises(InputError, match="newer spredict"):
        NOTE.read(tmp_path / "n")


def test_every_truncation_is_noticed(tmp_path):
    NOTE.write(tmp_path / "n", Note(("a",), 10.25))
    whole = (tmp_path / "n").read_bytes()
    for length in range(len(whole)):
        (tmp_path / "n").write_bytes(whole[:length])
        with pytest.raises(InputError, match="damaged"):
            NOTE.read(tmp_path / "n")


def test_fifty_writers_never_show_a_partial_file(tmp_path):
    def write_and_read(number):
        NOTE.write(tmp_path / "new" / "n", [number] * 5000)
        return len(set(NOTE.read(tmp_path / "new" / "n")))

    with ThreadPoolExecutor(50) as pool:
        assert set(pool.map(write_and_read, range(50))) == {1}
    assert os.listdir(tmp_path / "new") == ["n"]


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    NOTE.write(tmp_path / "n", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SpredictError, match="No space left"):
        NOTE.write(tmp_path / "n", "new")
    assert (NOTE.read(tmp_path / "n"), os.listdir(tmp_path)) == ("old", ["n"])


@pytest.mark.parametrize("umask", [0o000, 0o077])
def test_permissions_do_not_depend_on_the_umask(tmp_path, umask):
    before = os.umask(umask)
    try:
        NOTE.write(tmp_path / "public" / "n", 1)
        Format("note", private=True).write(tmp_path / "own" / "n", 1)
    finally:
        os.umask(before)
    modes = [
        stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("public", "public/n", "own", "own/n")
    ]
    assert modes == [0o755, 0o644, 0o700, 0o600]


def test_the_cache_expires_and_belongs_to_one_cluster(tmp_path, monkeypatch):
    places, count = Places(*[tmp_path] * 4), iter(range(9))

    def ask(now):
        return cached(places, "n", int, lambda: next(count), now, keep_s=300)

    assert [ask(0), ask(299), ask(300), ask(10)] == [0, 0, 1, 2]
    monkeypatch.setenv("SLURM_CONF", "/another/slurm.conf")
    assert ask(10) == 3


def test_a_failure_is_cached_briefly(tmp_path):
    places, calls = Places(*[tmp_path] * 4), []

    def fail():
        calls.append(1)
        raise SlurmError("down")

    for now in (0, 5, 30):
        with pytest.raises(SlurmError, match="down"):
            cached(places, "n", int, fail, now, keep_s=300)
    assert len(calls) == 2


def test_a_slow_query_takes_the_answer_that_another_process_got_meanwhile(tmp_path):
    places = Places(*[tmp_path] * 4)

    def overtaken():
        cached(places, "n", int, lambda: 7, now=101, keep_s=300)
        raise SlurmError("too slow")

    assert cached(places, "n", int, overtaken, now=100, keep_s=300) == 7
    assert cached(places, "n", int, lambda: 8, now=102, keep_s=300) == 7


@pytest.mark.parametrize(
    ("line", "remedy"),
    [("a =\u00a01", "no-break"), ("a = \u201cb\u201d", "straight quotes"), ("a = fill", "in quotes")],
)
def test_a_slip_in_toml_is_named(line, remedy):
    with pytest.raises(InputError, match=remedy):
        parse_toml(line, "site.toml")


def test_control_characters_are_spelt_out():
    assert printable("a\x1b[2J\r\u202eé\n") == "a\\x1b[2J\\r\\u202eé\n"
