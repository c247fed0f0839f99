"""Reading always ends, says why it stopped, and runs nothing."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.errors import InputError
from slurm_predict.records.job import Submission
from slurm_predict.script import limits
from slurm_predict.script.reader import FAULT, read_job
from slurm_predict.script.summary import summary

CONFIG = "python train.py --config c.yaml"
ALIASES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{x: *a{n}, y: *a{n}}}\n" for n in range(40))
TOO_MUCH = {
    "recursion": ("f() { f; }; f", {}, "levels"),
    "sourced cycle": ("source a.sh", {"a.sh": "source a.sh"}, "a.sh runs itself in a cycle"),
    "inherited cycle": (CONFIG, {"c.yaml": "_base_: d.yaml", "d.yaml": "_base_: c.yaml"}, "cycle"),
    "long loop": ("for ((i = 0; ; i++)); do :; done", {}, "turns of one loop"),
    "loops in loops": ("for a in {1..999}; do for b in {1..999}; do :; done; done", {}, "steps"),
    "range": ("echo {1..999999999999}", {}, "words from one expansion"),
    "braces": ("echo " + "{a,b}" * 30, {}, "words from one expansion|steps"),
    "doubling": ("A=x; for a in {1..99}; do A=$A$A; done", {}, "characters"),
    "nested substitutions": ("echo " + "$(" * 999, {}, "levels"),
    "nested commands": ("if a; then " * 999 + "b; " + "fi; " * 999, {}, "levels"),
    "nested arithmetic": ("A=A; echo $((A))", {}, "levels"),
    "nested YAML": (CONFIG, {"c.yaml": "a: " + "[" * 100_000}, "levels|depth"),
    "YAML aliases": (CONFIG, {"c.yaml": ALIASES}, "steps"),
    "YAML that holds itself": (CONFIG, {"c.yaml": "a: &a {b: *a}"}, "levels"),
    "large file": ("source a.sh", {"a.sh": "#" * (limits.FILE_BYTES + 1)}, "a.sh was not read: more than"),
    "many files": (
        "for f in *.env; do . $f; done",
        {f"{n}.env": "" for n in range(201)},
        "more than 200 files",
    ),
    "binary file": ("source a.sh", {"a.sh": b"\x7fELF\0\0"}, "binary"),
    "device": ("source /dev/zero", {}, "not a regular file"),
    "nested Python": (
        "python train.py",
        {"train.py": "x = " + "-" * 99_999 + "1"},
        "not valid in this Python",
    ),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_reading_stops_with_a_reason_and_keeps_the_request(read, name):
    script, files, reason = TOO_MUCH[name]
    job = read(f"#SBATCH -t 5\n{script}\n", files)
    assert any(word in note for note in job.notes for word in reason.split("|")), job.notes
    assert job.request.time_limit_s == 300


def test_a_limit_in_the_search_for_a_requeue_loses_nothing(expect):
    script = "python train.py --epochs 3 || { f() { f; }; f; }\nsbatch other.sh\n"
    assert expect("trainings=1 epochs=3", script).notes == ()


def test_a_fifo_is_not_opened(expect, tmp_path):
    os.mkfifo(tmp_path / "c.yaml")
    assert "c.yaml was not read: it is not a regular file" in expect("batch=8", f"{CONFIG} -b 8\n").notes


def test_a_fault_of_our_own_keeps_the_request(monkeypatch):
    monkeypatch.setattr("slurm_predict.script.commands.Commands.__call__", lambda *args: 1 / 0)
    job = read_text("#SBATCH -t 5\npython train.py")
    assert job.notes == (f"reading stopped at job.sh:3: {FAULT} (ZeroDivisionError)",)
    assert (job.request.time_limit_s, job.tasks[0].complete) == (300, False)


def test_nothing_is_run(read, tmp_path):
    read("touch a; X=$(touch b); `touch c`; echo > d; eval touch e; cat <(touch f); bash -c 'touch g'\n")
    assert os.listdir(tmp_path) == ["job.sh"]


def test_without_files_none_is_opened_or_looked_at(read, expect, tmp_path, monkeypatch):
    script = "[ -f a.sh ] && . a.sh; for c in *.yaml; do python train.py --config $c -b 8 -e ${E:-1}; done\n"
    submission = read(script, {"a.sh": "E=2", "c.yaml": "steps: 9", "train.py": ""}).submission
    touched = []
    for name in ("stat", "lstat", "open", "scandir", "listdir", "readlink", "access"):
        real = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda path, *a, real=real, **k: touched.append(path) or real(path, *a, **k)
        )
    found = summary(read_job(submission, site_dir=None, open_files=False))
    assert not [
        path
        for path in touched
        if not str(path).startswith((sys.prefix, str(Path(limits.__file__).parents[2])))
    ]
    assert [found[key] for key in ("batch_per_gpu", "epochs", "steps", "trainings")] == [8, None, None, None]


WORDS = r"""
if then else fi for in do done while case esac function { } ( ) (( )) [[ ]] [ ] ; ;; & && || | ! < > <<E <<< E
$ ${ $( $(( ` ' " \ # = += A A= A=( $A ${A[@]} ${A:- {1..3} * 0 -1 08 x.py train.py -c -m -- -= ²
python srun bash torchrun eval source cd read set shift local export unset printf seq trap exec
--epochs --config #SBATCH #PBS #SPREDICT -t
"""
PIECES = st.sampled_from([*WORDS.split(), "\n", "\n", " ", "\udcff", "\x01"])


def read_text(text):
    script = b"#!/bin/bash\n" + text.encode(errors="surrogateescape")
    return read_job(Submission((), "job.sh", (), script, Path("/"), {}), site_dir=None, open_files=False)


@given(
    st.lists(st.tuples(PIECES, st.sampled_from(["", " "])).map("".join), max_size=40).map("".join) | st.text()
)
def test_any_text_is_read_or_refused(text):
    try:
        assert FAULT not in str(read_text(text).notes)
    except InputError as error:
        assert "job.sh" in str(error)


@given(
    st.integers(1, 10**6), st.sampled_from(["--seed $RANDOM", '--out "$(date)/x"', "--tag `id`", "$(more)"])
)
def test_one_unknown_word_spoils_nothing_else(epochs, unknown):
    assert summary(read_text(f"python train.py {unknown} --epochs {epochs} {unknown}"))["epochs"] == epochs


@given(st.lists(st.integers(0, 4), min_size=1, max_size=3))
def test_nested_loops_multiply(counts):
    text, total = "python train.py", 1
    for at, count in enumerate(counts):
        text, total = f"for v{at} in $(seq {count}); do {text}; done", total * count
    assert summary(read_text(text))["trainings"] == (total or None)
