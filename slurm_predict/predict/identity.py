"""When two submissions are the same program.

Seeds, output folders, learning rates and the like do not count, nor do the settings that
`scaling` can allow for. Edited code and other data leave it the same program, but are noticed.
Any other difference in arguments or configuration makes another program, since it could
change the runtime without bound.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from slurm_predict.predict.fingerprints import data_bytes, digest, file_text
from slurm_predict.predict.setting_names import DATA, kind_of
from slurm_predict.records.job import Job, Training
from slurm_predict.records.runs import Identity

MOST_PATHS = 64  # looked up for one job, of each kind
_SCALED = ("epochs", "steps", "batch_per_gpu", "grad_accum", "loader_workers")
_CODE = (".py", ".sh", ".bash", ".R", ".r", ".jl", ".m", ".pl", ".lua", ".ipynb")
_CONFIGURATION = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".gin")
_UNKNOWN = "\0"
_WORD = re.compile(r"""\n|(?:[^\s"';|&<>#]|(?<=\S)#|"[^"]*"|'[^']*')+|#.*|\d?[<>]+&?|\S""")
_PAIR = re.compile(r"""([\w.+-]+)["']?[ \t]*[=:][ \t]*("[^"\n]*"|'[^'\n]*'|[^\s,{}()\[\]]+)""")
_CHATTER = ("echo", "printf", "mkdir", "date", "hostname", "pwd")
_SETS_UP = ("module", "ml", "conda", "mamba", "micromamba", "source", ".", "spack", "export")
_AMBIENT = re.compile(r"SLURM_\w*|SPREDICT_\w*|\w*PATH|HOME|USER|PWD|OLDPWD|TMPDIR|HOSTNAME|CUDA_\w*")

_latest: list[tuple[Job, Identity]] = []  # every source and node type asks about the same job


def identify(job: Job) -> Identity:
    for asked, identity in _latest[:]:
        if asked is job:
            return identity
    identity = _Reading(job).identity()
    _latest[:] = [(job, identity)]
    return identity


class _Reading:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._cwd = job.submission.cwd / job.request.options.get("chdir", "")
        self._trainings = [training for task in job.tasks for training in task.trainings]
        self._data: dict[str, Path] = {}  # by the name as written
        self._maybe_data: set[Path] = set()
        self._texts: dict[str, str] = {}
        self._unknown_words = False

    def identity(self) -> Identity:
        job = self._job
        tasks = sorted({digest(*map(self._training, task.trainings)) for task in job.tasks})
        exported = self._reduced(job.request.options.get("export", "ALL").split(","), self._trainings)
        code = [text for path, text in sorted(self._texts.items()) if path.endswith(_CODE)]
        commands = self._commands()
        indexed = (
            "SLURM_ARRAY_TASK_ID" in str(commands) and job.request.options.get("array", "").split("%")[0]
        )
        if not all(task.trainings for task in job.tasks) or not all(t.program for t in self._trainings):
            named, settings = self._named_files(commands)
            key = digest(tasks, os.fspath(self._cwd), commands, self._inputs(commands), exported, settings)
            code += [named, str(indexed)]
        elif self._unknown_words or any(task.other_work or not task.complete for task in job.tasks):
            # The script decides things that were not understood, and so may what it is given.
            key = digest(tasks, self._inputs(commands) if self._unknown_words else None)
            code.append(digest(commands, self._inputs(commands), exported, indexed))
        else:
            key = digest(tasks, None)
            code.append(digest([words for words in commands if words[0] in _SETS_UP]))
        data = {digest(name): data_bytes(path) for name, path in islice(self._data.items(), MOST_PATHS)}
        sizes = {digest(str(path)): data_bytes(path) for path in sorted(self._maybe_data)[:MOST_PATHS]}
        return Identity(key, digest(code), data, {name: n for name, n in sizes.items() if n is not None})

    def _training(self, training: Training) -> tuple[object, ...]:
        cwd = self._cwd / (training.cwd or "")
        words = self._reduced([_UNKNOWN if w is None else w for w in training.arguments], [training], cwd)
        self._unknown_words |= any(_UNKNOWN in word for word in words)
        if training.dataset and not self._data:
            self._data[training.dataset] = cwd / training.dataset
        for path in (training.program or "", *training.files):
            if path not in self._texts and os.path.isabs(path) and not self._is_the_script(path):
                self._texts[path] = self._file(Path(path), cwd)
        settings = [self._texts.get(path) for path in training.files if not path.endswith(_CODE)]
        facts = (
            training.workload,
            training.precision,
            training.optimizer,
            training.seq_len,
            training.input_size,
        )
        return training.program, _in_any_order(words), settings, facts, training.model_parallel

    def _is_the_script(self, path: str) -> bool:
        submission = self._job.submission
        return path == os.path.normpath(submission.cwd / (submission.script_path or ""))

    def _file(self, path: Path, cwd: Path) -> str:
        """A digest of the text without comments, empty lines and the values that do not count."""
        is_code = path.name.endswith(_CODE)

        def masked(pair: re.Match[str]) -> str:
            value = pair[2].strip("\"'")
            if is_code and value == pair[2] and _number(value) is None:
                return pair[0]
            if is_code and kind_of(pair[1]) == DATA:
                self._maybe_data.add(cwd / value)
                return pair[0]
            return "" if self._is_spare(pair[1], value, self._trainings, cwd) else pair[0]

        text = file_text(path)
        if is_code:
            # Most of a program's lines set nothing, so only two cheap kinds are searched for settings.
            for name in re.findall(
                r"""(?i)["']([\w./-]*(?:data|\.(?:csv|npy|npz|h5|txt))[\w./-]*)["']""", text
            ):
                self._maybe_data.add(cwd / name)
        lines = (line.rstrip() for line in text.split("\n") if not line.lstrip().startswith("#"))
        kept = (line if is_code and line[:1].isspace() else _PAIR.sub(masked, line) for line in lines)
        return digest([line for line in kept if line.strip(" \t,\"'")])

    def _is_spare(self, name: str, value: str, trainings: Sequence[Training], cwd: Path) -> bool:
        """Whether a setting is left out of the key. One that names data is noted as that."""
        kind, request = kind_of(name), self._job.request
        if kind == DATA:
            if (
                _UNKNOWN in value
                or "$" in value
                or _number(value) is not None
                or value.endswith(_CONFIGURATION)
            ):
                return False
            self._data[value] = cwd / value
        elif kind == "gpus":
            nodes, gpus = request.nodes or 1, request.gpus or 0
            return _number(value) in (gpus, nodes, gpus / nodes)
        elif kind == "batch_per_gpu":  # perhaps as the batch of all GPUs together
            size = _number(value) or 0.5
            return any(t.batch_per_gpu and size % t.batch_per_gpu == 0 for t in trainings)
        elif kind in _SCALED:
            return _number(value) is not None and any(getattr(t, kind) == _number(value) for t in trainings)
        return kind is not None

    def _reduced(
        self, words: Sequence[str], trainings: Sequence[Training], cwd: Path | None = None
    ) -> list[str]:
        """The words that count, with each flag joined to its value."""
        kept = []
        for name, value in _settings(words):
            if name and value and self._is_spare(name, value.strip("\"'"), trainings, cwd or self._cwd):
                continue
            field = _sole_source(value, words, trainings)
            kept.append(f"{name}={field or value}" if name else field or value)
        return kept

    def _commands(self) -> list[list[str]]:
        """The script's lines as words, without comments, messages and the names of its output."""
        text = self._job.submission.script.decode(errors="replace").replace("\\\n", " ")
        commands: list[list[str]] = [[]]
        words = iter(_WORD.findall(text))
        for word in words:
            if word in ("\n", ";", "|", "&"):
                commands.append([])
            elif word.strip("12&") in (">", ">>"):
                next(words, None)
            elif not word.startswith("#"):
                commands[-1].append(word)
        # What is echoed into a pipe or a file may be the next command's input.
        telling = [words for words in commands if words and (words[0] not in _CHATTER or _feeds(words, text))]
        return [reduced for words in telling if (reduced := self._reduced(words, self._trainings))]

    def _inputs(self, commands: list[list[str]]) -> tuple[object, ...]:
        """The script's arguments and variables, as far as what is left of it uses them."""
        submission, text = self._job.submission, str(commands)
        used = set(re.findall(r"\$\{?(\d|[@*]|\w+)", text))
        if used & {"@", "*"} or re.search(r"\b(shift|getopts|argv|argparse)\b", text):
            arguments = self._reduced(submission.script_args, self._trainings)
        else:
            given = [word for at, word in enumerate(submission.script_args, 1) if str(at) in used]
            arguments = self._reduced(given, self._trainings)
        names = sorted(name for name in used if name in submission.env and not _AMBIENT.fullmatch(name))
        return arguments, self._reduced([f"{name}={submission.env[name]}" for name in names], self._trainings)

    def _named_files(self, commands: list[list[str]]) -> tuple[str, list[str]]:
        """Digests of the code and of the configuration that a job without a known training names."""
        words = [word for command in commands for word in command] + list(self._job.submission.script_args)
        names = (word.rpartition("=")[2].strip("\"'") for word in words)
        paths = [
            self._cwd / name for name in dict.fromkeys(names) if re.fullmatch(r"[\w./+-]*[./][\w+-]+", name)
        ]
        code, settings = [], []
        for path in filter(os.path.isfile, paths[:MOST_PATHS]):
            if path.name.endswith(_CONFIGURATION):
                settings.append(self._file(path, self._cwd))
            elif path.name.endswith(_CODE):
                code.append(self._file(path, self._cwd))
            elif os.access(path, os.X_OK):
                code.append(digest(file_text(path)))
            else:
                self._maybe_data.add(path)
        return digest(code), settings


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None


def _settings(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Name and value, of `--name value`, `name=value` and, without a name, of any other word."""
    at = 0
    while at < len(words):
        word, following = words[at], words[at + 1 : at + 2]
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"[\w.+-]+", name):
            yield name, value
        elif _is_flag(word) and following and not _is_flag(following[0]) and "=" not in following[0]:
            yield word, following[0]
            at += 1
        else:
            yield "", word
        at += 1


def _is_flag(word: str) -> bool:
    return word.startswith("-") and _number(word) is None


def _sole_source(value: str, words: Sequence[str], trainings: Iterable[Training]) -> str | None:
    """The setting that must have been read from this word, under a name that we do not know."""
    if (number := _number(value)) is None or sum(word.rpartition("=")[2] == value for word in words) != 1:
        return None
    for training in trainings:
        for name in _SCALED:
            origin = training.origins.get(name)
            if getattr(training, name) == number and not (origin and origin.place.endswith(".py")):
                return f"<{name}>"
    return None


def _in_any_order(words: list[str]) -> list[str]:
    """Flags may be reordered, unless one is repeated and so overrides itself."""
    names = [word.partition("=")[0] for word in words]
    if len(set(names)) < len(names):
        return words
    return [word for word in words if not word.startswith("-")] + sorted(
        w for w in words if w.startswith("-")
    )


def _feeds(words: list[str], script: str) -> bool:
    return words[0] in ("echo", "printf") and bool(re.search(re.escape(words[-1]) + r"[ \t]*[|>]", script))
