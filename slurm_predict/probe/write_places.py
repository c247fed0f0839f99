"""Where a job may want to write. A place that is missed here is read-only in the probe, never exposed."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from slurm_predict.records.job import Job
from slurm_predict.script.written import absolute_paths

MOST_PLACES, MOST_FILE_BYTES = 256, 1 << 20
_SYSTEM = re.compile(r"/(s?bin|boot|dev|etc|lib\w*|proc|run|sys|usr)(/|$)")


def places(job: Job, cwd: Path, env: Mapping[str, str]) -> tuple[str, ...]:
    home = Path(env.get("HOME", "/"))
    usual = [str(cwd), str(home), "/tmp", "/var/tmp", "/dev/shm", f"/run/user/{os.getuid()}"]
    paths = [path for text in _texts(job, env) for path in absolute_paths(text, env)]
    named = [path for path in paths if not _SYSTEM.match(path)]
    linked = map(os.path.realpath, (*_links(cwd, 2), *_links(home, 1), *_links(home / ".cache", 1)))
    own = [f"{place}/{env['USER']}" for place in named if "USER" in env and place.count("/") <= 2]
    return tuple(dict.fromkeys([*usual, *linked, *named, *own, str(cwd.parent)]))[:MOST_PLACES]


def _texts(job: Job, env: Mapping[str, str]) -> Iterator[str]:
    yield from (*job.hints.values(), *job.submission.script_args, *job.request.options.values(), *job.paths)
    trainings = [training for task in job.tasks[:1] for training in task.trainings]
    for training in trainings:
        yield from filter(None, (training.cwd, *training.arguments))
    yield from (text for name, text in env.items() if ":" not in text and not name.startswith(("_", "BASH")))
    for file in dict.fromkeys(file for training in trainings for file in training.files):
        with suppress(OSError), open(file, errors="replace") as text:
            yield text.read(MOST_FILE_BYTES)


def _links(folder: Path, depth: int) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, 200):
            if entry.is_symlink():
                yield entry.path
            elif depth > 1 and entry.is_dir():
                yield from _links(Path(entry), depth - 1)
