"""When two submissions are the same program.

Seeds, output folders, learning rates and the like do not count, nor do the settings that
`scaling` can allow for. Edited code and other data leave it the same program, but are noticed.
Any other difference in arguments or configuration makes another program, since it could
change the runtime without bound.
"""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from slurm_predict.records.job import Job, Training
from slurm_predict.runs.checkpoints import checkpoints
from slurm_predict.runs.fingerprints import data_bytes, digest, file_text
from slurm_predict.runs.run_record import Identity
from slurm_predict.runs.words import as_number, in_any_order, settings_in
from slurm_predict.script.environment import ARRAY_INDEX
from slurm_predict.script.knowledge import DATA, OUTPUT, load_knowledge
from slurm_predict.script.written import written_commands

MOST_PATHS = 64  # looked up for one job, of each kind
_MOST_SETTINGS_CHARACTERS = 1 << 16  # a longer configuration is compared as it stands
_SCALED = ("epochs", "steps", "batch_per_gpu", "grad_accum", "loader_workers")
_CODE = (".py", ".sh", ".bash", ".R", ".r", ".jl", ".m", ".pl", ".lua", ".ipynb")
_CONFIGURATION = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".gin")
_MOST_OUTPUTS = 8
_RESUMES_FROM = re.compile("resume|ckpt|restore|load|continue")
_UNKNOWN, _BLANK = "\0", "_scaled_"
_PAIR = re.compile(r"""(?<![\w.+-])([\w.+-]+)["']?[ \t]*[=:][ \t]*("[^"\n]*"|'[^'\n]*'|[^\s,{}()\[\]]+)""")
_READS_VARIABLE = re.compile(
    r"""(?:(?:environ(?:\.get)?[\[(]|getenv\()\s*["']|oc\.env:"""
    r"""|["'](?=[A-Z][A-Z\d_]+["'])|^(?=\w+ *\?=))(\w+)""",
    re.MULTILINE,
)
_MAY_CUT_SHORT = re.compile(
    r"(?i)(?<!\.)debug|fast_dev_run|limit_\w+_batches|overfit|smoke|dry_?run|subset|\[ *: *\d{2,} *\]"
    r"|\bbreak\b|\.(?:head|take|select)\(|nrows"
)
_DATA = (
    ".csv",
    ".tsv",
    ".txt",
    ".lst",
    ".jsonl",
    ".parquet",
    ".npy",
    ".npz",
    ".h5",
    ".tar",
    ".gz",
    ".tgz",
    ".zip",
)
_WRITTEN = re.compile(  # by the job, so no data
    "(?i)(log|result|metric|out|output|score|loss|losses|hist|history|pred|prediction)s?(?![a-z])"
)
_MADE = (".pt", ".pkl", ".bin", ".json")  # often a cache or a state, of which only the presence counts
_NAMES_MADE = re.compile(r"""["']([\w./-]{1,200}\.(?:pt|pkl|bin|json))["']""")
_NAMES_DATA = re.compile(r"""["']([\w./-]{0,200}(?:[Dd]ata|\.(?:csv|npy|npz|h5|txt))[\w./-]{0,200})["']""")
_LISTS_A_FOLDER = re.compile(r"""(?:listdir|scandir|walk|glob|ImageFolder)\(["']([\w./-]{1,200})["'*]""")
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
        self._read_variables: set[str] = set()
        self._kind_of = cache(load_knowledge(job.site_dir).kind_of)
        self._unknown_words = False
        self._outputs: set[str] = set()
        self._made: set[Path] = set()
        self._cuts: set[str] = set()

    def identity(self) -> Identity:
        job = self._job
        tasks = sorted({digest(*map(self._training, task.trainings)) for task in job.tasks})
        exported = self._reduced(job.request.options.get("export", "ALL").split(","), self._trainings)
        code = [text for path, text in sorted(self._texts.items()) if path.endswith(_CODE)]
        commands = self._commands()
        if any("make" in words for words in commands):
            code.append(self._file(self._cwd / "Makefile", self._cwd))
        variables = self._variables_read(commands, exported)
        recognised = all(training.program and training.certain for training in self._trainings)
        if not recognised or not all(task.trainings for task in job.tasks):
            named, settings = self._named_files(commands)
            given = self._inputs(commands), exported, variables
            key = digest(tasks, os.fspath(self._cwd), commands, given, settings)
            code.append(named)
        elif self._unknown_words or any(task.other_work or not task.complete for task in job.tasks):
            # The script decides things that were not understood, and so may what it is given.
            key = digest(tasks, variables, self._inputs(commands) if self._unknown_words else None)
            code.append(digest(commands, self._inputs(commands), exported))
        else:
            key = digest(tasks, variables, None)
            code.append(digest([words for words in commands if words[0] in _SETS_UP]))
        data = {digest(name): data_bytes(path) for name, path in islice(self._data.items(), MOST_PATHS)}
        inputs = sorted(path for path in self._maybe_data if not _WRITTEN.match(path.name))
        sizes = {digest(str(path)): data_bytes(path) for path in inputs[:MOST_PATHS]}
        files = {digest(str(path)): 1 for path in sorted(self._made)[:MOST_PATHS] if os.path.exists(path)}
        files |= {name: n for name, n in sizes.items() if n is not None}
        is_indexed = ARRAY_INDEX in str(commands) or ARRAY_INDEX in self._read_variables
        array = job.request.options.get("array", "").split("%")[0] * is_indexed
        return Identity(
            key, digest(code), data, files, self._checkpoints(), digest(sorted(self._cuts)), array
        )

    def _checkpoints(self) -> str:
        asked = [training for training in self._trainings if training.resumes]
        unasked = any(training.resumes_unasked for training in self._trainings)
        if not asked and (not unasked or "resumes" in self._job.hints):
            return ""
        given = (pair for training in asked for pair in settings_in([w or "" for w in training.arguments]))
        named = self._outputs | {value for name, value in given if value and _RESUMES_FROM.search(name)}
        cwd = self._cwd / next((training.cwd for training in self._trainings if training.cwd), "")
        found = checkpoints(cwd, sorted(named)[:_MOST_OUTPUTS])
        after = self._job.request.options.get("dependency")  # an earlier job may yet leave one
        return digest(found, after) if found or after else ""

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
        # The script's own text stands for the words of what only may be a training.
        return (
            training.program,
            in_any_order(words) if training.certain else None,
            settings,
            facts,
            training.model_parallel,
        )

    def _is_the_script(self, path: str) -> bool:
        submission = self._job.submission
        return path == os.path.normpath(submission.cwd / (submission.script_path or ""))

    def _file(self, path: Path, cwd: Path) -> str:
        """A digest of the text without comments, empty lines and the values that do not count."""
        is_code = path.name.endswith(_CODE)

        def masked(pair: re.Match[str]) -> str:
            value = pair[2].strip("\"'")
            if is_code and value == pair[2] != _BLANK and as_number(value) is None:
                return pair[0]
            if is_code and self._kind_of(pair[1]) == DATA:
                self._maybe_data.add(cwd / value)
                return pair[0]
            if self._kind_of(pair[1]) in overridden:
                return ""
            return "" if self._is_spare(pair[1], value, self._trainings, cwd) else pair[0]

        text = self._blanked(file_text(path), path)
        overridden = () if is_code else self._overridden(text[:_MOST_SETTINGS_CHARACTERS])
        self._read_variables.update(_READS_VARIABLE.findall(text))
        if is_code:
            self._made.update(cwd / name for name in _NAMES_MADE.findall(text))
            folders = [name for name in _LISTS_A_FOLDER.findall(text) if name.strip("./")]
            self._maybe_data.update(cwd / name for name in (*_NAMES_DATA.findall(text), *folders))
        elif len(text) > _MOST_SETTINGS_CHARACTERS:
            return digest(text)
        lines = [line.rstrip() for line in text.split("\n") if not line.lstrip().startswith("#")]
        if is_code:
            self._cuts.update(line.strip() for line in lines if _MAY_CUT_SHORT.search(line))
        # A program's settings are its unindented assignments.
        kept = (line if is_code and line[:1].isspace() else _PAIR.sub(masked, line) for line in lines)
        return digest([line for line in kept if line.strip(" \t,\"'")])

    def _overridden(self, text: str) -> list[str]:
        """The settings that a configuration states once, and the script or its arguments state again."""
        kinds = [self._kind_of(pair[1]) for pair in _PAIR.finditer(text)]
        stated = {
            name
            for training in self._trainings
            for name, origin in training.origins.items()
            if not origin.place.endswith((".py", *_CONFIGURATION))
        }
        return [name for name in _SCALED if name in stated and kinds.count(name) == 1]

    def _is_spare(self, name: str, value: str, trainings: Sequence[Training], cwd: Path) -> bool:
        """Whether a setting is left out of the key. One that names data is noted as that."""
        kind, request = self._kind_of(name), self._job.request
        if value == _BLANK and kind in _SCALED:
            return True
        if kind == DATA:
            if (
                _UNKNOWN in value
                or "$" in value
                or as_number(value) is not None
                or value.endswith(_CONFIGURATION)
            ):
                return False
            self._data[value] = cwd / value
        elif kind == OUTPUT:  # `--out 512` is a size
            if as_number(value) is None and "$" not in value:
                self._outputs.add(value)
            return as_number(value) is None
        elif kind == "gpus":
            nodes, gpus = request.nodes or 1, request.gpus or 0
            return as_number(value) in (gpus, nodes, gpus / nodes)
        elif kind == "batch_per_gpu":  # perhaps as the batch of all GPUs together
            return any(as_number(value) in _batches(t, request.gpus) for t in trainings)
        elif kind in _SCALED:
            return as_number(value) is not None and any(
                getattr(t, kind) == as_number(value) for t in trainings
            )
        return kind is not None

    def _reduced(
        self,
        words: Sequence[str],
        trainings: Sequence[Training],
        cwd: Path | None = None,
        *,
        guess: bool = True,
    ) -> list[str]:
        """The words that count, with each flag joined to its value. See `_sole_source` for `guess`."""
        kept = []
        for name, value in settings_in(words):
            if name and value and self._is_spare(name, value.strip("\"'"), trainings, cwd or self._cwd):
                continue
            if value.endswith((*_DATA, *_MADE)):
                (self._maybe_data if value.endswith(_DATA) else self._made).add((cwd or self._cwd) / value)
            field = _sole_source(value, words, trainings) if guess else None
            kept.append(f"{name}={field or value}" if name else field or value)
        return kept

    def _commands(self) -> list[list[str]]:
        submission = self._job.submission
        path = submission.cwd / (submission.script_path or "")
        commands = written_commands(
            submission, lambda text: self._blanked(text, path) if submission.script_path else text
        )
        lines = (self._reduced(words, self._trainings, guess=False) for words in commands)
        return [words for words in lines if words]

    def _blanked(self, text: str, path: Path) -> str:
        """Without the numbers that the reader took from this file for a setting that can be scaled."""
        lines = text.split("\n")
        read = {
            (origin.line, getattr(training, name))
            for training in self._trainings
            for name in _SCALED
            if (origin := training.origins.get(name)) and os.path.basename(origin.place) == path.name
        }
        for line, value in read:
            if line and value and line <= len(lines):
                blanked, count = re.subn(rf"(?<![\w.$-]){value:.12g}(?![\w.])", _BLANK, lines[line - 1])
                lines[line - 1] = blanked if count == 1 else lines[line - 1]
        return "\n".join(lines)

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

    def _variables_read(self, commands: list[list[str]], exported: list[str]) -> tuple[object, ...]:
        """Where the variables that the program itself reads are set."""
        names = sorted(name for name in self._read_variables if not _AMBIENT.fullmatch(name))
        words = [word for words in (*commands, exported) for word in words if word.partition("=")[0] in names]
        return words, self._inputs([words, [f"${name}" for name in names]])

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


def _batches(training: Training, gpus: int | None) -> set[float]:
    if not (batch := training.batch_per_gpu):
        return set()
    replicas = (training.gpus or gpus or 1) / training.model_parallel
    return {batch * n * passes for n in (1, replicas) for passes in (1, training.grad_accum or 1)}


def _sole_source(value: str, words: Sequence[str], trainings: Iterable[Training]) -> str | None:
    """The setting that must have been read from this word, under a name that we do not know."""
    if (number := as_number(value)) is None or sum(word.rpartition("=")[2] == value for word in words) != 1:
        return None
    for training in trainings:
        for name in _SCALED:
            origin = training.origins.get(name)
            if getattr(training, name) == number and not (origin and origin.place.endswith(".py")):
                return f"<{name}>"
    return None
