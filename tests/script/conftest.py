from textwrap import dedent

import pytest

from slurm_predict.script.command_line import load_submission
from slurm_predict.script.reader import FAULT, read_job
from slurm_predict.script.summary import summary


@pytest.fixture
def read(tmp_path):
    """Reads `job.sh`, which is `body` under a shebang, in a folder that also holds `files`."""

    def read(body, files=None, *, options=(), args=(), env=None, hints=(), site_dir=None, open_files=True):
        for name, text in {"job.sh": "#!/bin/bash\n" + dedent(body).lstrip("\n"), **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(
                text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode()
            )
        words = [*options, "job.sh", *args]
        submission = load_submission(words, cwd=tmp_path, env=env or {}, hints=hints, read_stdin=bytes)
        job = read_job(submission, site_dir=site_dir, open_files=open_files)
        assert FAULT not in str(job.notes)
        return job

    return read


@pytest.fixture
def expect(read):
    """`wanted` is a part of `inspect --json`, as NAME=VALUE words in which `?` is unknown."""

    def expect(wanted, *args, **options):
        job = read(*args, **options)
        found = {name: "?" if value is None else str(value) for name, value in summary(job).items()}
        wanted = dict(word.split("=", 1) for word in wanted.replace("batch=", "batch_per_gpu=").split())
        assert {name: found[name] for name in wanted} == wanted, job.notes
        return job

    return expect
