"""A job's signature: the family of its program, and a value or a digest for all that may bear on its time.

Seeds, learning rates and names of outputs are left out. Only numbers are kept as they are.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path

from slurm_predict.digests import code_digest, data_bytes, digest, file_text
from slurm_predict.records.estimate import Target
from slurm_predict.records.job import Command, Job, Task, Training
from slurm_predict.runs.run_record import SIZE_OF, UNREADABLE, Observation, Signature, Stage
from slurm_predict.runs.setting_values import as_number, in_arguments, in_configuration, in_source
from slurm_predict.script.environment import ARRAY_INDEX, set_by_export
from slurm_predict.script.knowledge import DATA, IRRELEVANT, OUTPUT, load_knowledge
from slurm_predict.script.text import known

RUNS = "runs of the program"  # a setting, where there are several and the stages do not count them
MOST_PATHS = 64  # of data, looked at for one job
MOST_TASKS = 16  # of an array, which stand for the others
_CODE = (".py", ".sh", ".bash", ".R", ".r", ".jl", ".m", ".pl", ".lua", ".ipynb")
_CONFIGURATION = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".gin")
_RUNS_A_PICKLE = ("submitit.core._submit",)
_UNPACKS = ("tar", "unzip")
_SETS_UP = ("module", "ml", "conda", "mamba", "micromamba", "spack")
_READS_VARIABLE = re.compile(  # a name in capitals counts if a variable of that name is set
    r"""(?:(?:environ(?:\.get)?[\[(]|getenv\()\s*["']|oc\.env:|["'](?=[A-Z][A-Z\d_]+["']))(\w+)"""
)
_NAMES_A_FILE = re.compile(r"""["']([\w./-]{1,200}\.[a-z]\w{0,7})["']""")
_AMBIENT = re.compile(r"SLURM_\w*|SPREDICT_\w*|\w*PATH|HOME|USER|PWD|OLDPWD|TMPDIR|HOSTNAME|CUDA_\w*|\w*RANK")

_latest: list[tuple[Job, dict[int | None, tuple[Signature, Task]]]] = []  # every node type asks about one job


def signatures(job: Job) -> dict[int | None, tuple[Signature, Task]]:
    """One for each task of an array whose work may differ from the others', by its index."""
    for asked, found in _latest[:]:
        if asked is job:
            return found
    tasks = {next(iter(task.array_ids), None): task for task in job.tasks[:MOST_TASKS]}
    tasks |= {index: task for index, task in job.sampled_tasks.items() if index not in tasks}
    first_index, first = next(iter(tasks.items()))
    signing = _Signing(job, first, first_index)
    found = {first_index: (signing.signature(), first)}
    if ARRAY_INDEX in signing.variables_read and len(tasks) == 1:
        stride = len(first.array_ids) // MOST_TASKS + 1
        tasks |= dict.fromkeys(first.array_ids[::stride], first)
    for index, task in tasks.items():
        if index not in found:
            found[index] = _Signing(job, task, index).signature(found[first_index][0].family), task
    if all(signature.settings == found[first_index][0].settings for signature, _ in found.values()):
        found = dict(list(found.items())[: len(job.tasks)])
    _latest[:] = [(job, found)]
    return found


def observe(job: Job, target: Target) -> Observation:
    """To be stored with whatever is measured of the job, or of its first task, on that target."""
    signature, _ = next(iter(signatures(job).values()))
    node_types = (target.node_type.name,) if target.node_type else ()
    return Observation(signature, target.gpu, target.gpus, target.nodes, cpus_of(job, target), node_types)


def cpus_of(job: Job, target: Target) -> int:
    whole_node = target.node_type if job.request.options.get("exclusive") == "" else None
    return job.request.cpus or (whole_node.cpus if whole_node else 1)


def job_name(job: Job) -> str:
    """As Slurm names it."""
    path, options = job.submission.script_path, job.request.options
    unnamed = "wrap" if "wrap" in options else "sbatch"
    return options.get("job-name") or (os.path.basename(path) if path else unnamed)


def stage_of(training: Training) -> Stage:
    return Stage(**{field.name: getattr(training, field.name) for field in fields(Stage)})


def plain_name(name: str) -> str:
    """`--trainer.max-epochs`, `max_epochs` and `MAX_EPOCHS` are one setting."""
    return name.strip("-+\"'").rpartition(".")[2].lower().replace("-", "_")


class _Signing:
    def __init__(self, job: Job, task: Task, index: int | None) -> None:
        self._job, self._task, self._index = job, task, index
        self._kind_of = load_knowledge(job.site_dir).kind_of
        self._cwd = job.submission.cwd / job.request.options.get("chdir", "")
        self._settings: dict[str, str] = {}
        self._code: dict[str, str] = {}
        self._shapes: dict[str, str] = {}
        self._data: dict[str, Path] = {}
        self._sizes: dict[str, str] = {}
        self._outputs: list[str] = []
        self._files_read: set[str] = set()
        self._aliases: dict[str, str] = {}
        self.variables_read: set[str] = set()

    def signature(self, family: str | None = None) -> Signature:
        trainings = sorted(self._task.trainings, key=lambda training: not training.certain)
        programs = [command for command in self._task.commands if command.is_program]
        main = [c for c in programs if trainings and c.origin == trainings[0].origin] or programs[:1]
        name = main[0].words[0] if main else ""
        is_opaque = name in _RUNS_A_PICKLE

        # A later layer overrides an earlier one: constants, configuration, variables, arguments.
        files = [file for training in trainings for file in training.files]
        program = trainings[0].program if trainings else None
        own = [command for command in programs if command.words[0] == name]
        self._read_program(program or self._path(name, own), files, own)
        if not is_opaque:
            self._put("", self._variables(own))
            self._put("", self._arguments(own))
        elif own:
            self._put("", _of_hydra(Path(self._path(own[0].words[-1], own))))
        self._put_other_commands(name)

        if family is None:
            place = program if program and os.path.isabs(program) else (os.fspath(self._cwd), name)
            # One launcher runs all of a workflow's rules, and all pickles.
            rule = [self._settings.get(name) for name in ("snakefile", "allowed_rules")]
            family = digest(place, job_name(self._job) if is_opaque or not name else "", rule)
        return Signature(
            family,
            self._settings | self._sizes,
            tuple(map(stage_of, self._task.trainings or (Training(),))),
            self._code,
            self._shapes,
            {digest(name): data_bytes(path) for name, path in list(self._data.items())[:MOST_PATHS]},
            outputs=digest(self._outputs) if all(map(known, self._outputs)) else "",
            is_opaque=is_opaque,
        )

    def _path(self, word: str, commands: list[Command]) -> str:
        cwd = commands[0].cwd if commands and known(commands[0].cwd) else self._cwd
        return os.path.normpath(os.path.join(cwd, word)) if word and known(word) else ""

    def _read_program(self, program: str, files: list[str], commands: list[Command]) -> None:
        """The program and its configuration give settings. Its other modules give only digests."""
        words = (word.rpartition("=")[2] for command in commands for word in command.words[1:])
        named = [self._path(word, commands) for word in words if word.endswith((*_CODE, *_CONFIGURATION))]
        script = os.path.normpath(self._job.submission.cwd / (self._job.submission.script_path or ""))
        paths = [path for path in dict.fromkeys((program, *files, *named)) if path != script]
        configured, rests = [], []
        for path in filter(os.path.isfile, paths):
            text = file_text(Path(path))
            self.variables_read.update(_READS_VARIABLE.findall(text))
            if path.endswith(".py") and (path == program or path in named):
                found = in_source(text)
                self._aliases |= found.aliases
                self._shapes[path] = found.rest
            elif path.endswith(_CONFIGURATION):
                found = in_configuration(text)
            elif path == program or path.endswith(_CODE):
                self._code[path] = code_digest(path)
                continue
            else:  # a list from which the script takes values
                rests.append(code_digest(path))
                continue
            if path.endswith(".py"):
                self._code[path] = code_digest(path)
            if path == program:
                self._put("", found.values)
                for file in _NAMES_A_FILE.findall(text)[:MOST_PATHS]:
                    self._note_size(os.path.basename(file), self._path(file, commands))
            else:
                configured += found.values
                rests.append(found.rest)
                self._files_read.add(path)
        self._put("", configured)
        if rests:
            self._settings["the rest of its configuration"] = digest(sorted(rests))

    def _variables(self, commands: list[Command]) -> Iterable[tuple[str, str]]:
        """Those that the script exports, and those that the program's source asks for."""
        exported = set_by_export(self._job.request.options.get("export", ""))
        given, wanted = {**self._job.submission.env, **exported}, self.variables_read | exported.keys()
        variables = {name: given[name] for name in sorted(wanted) if name in given}
        for command in commands:
            variables |= {name: text for name, text in command.variables if known(text) or name in wanted}
        values = [(name, text) for name, text in variables.items() if not _AMBIENT.fullmatch(name)]
        if ARRAY_INDEX in self.variables_read and self._index is not None:
            values.append(("array task", f"task {self._index}"))
        return values

    def _arguments(self, commands: list[Command]) -> Iterable[tuple[str, str]]:
        """Of a program that runs several times, a setting that varies has all its values."""
        values: dict[str, list[str]] = defaultdict(list)
        for command in commands:
            given = dict(in_arguments(command.words[1:]))
            if command.input:
                given["standard input"] = command.input.strip()
            for name, text in given.items():
                if (path := self._path(text, [command])) not in self._files_read:
                    values[self._aliases.get(name, name)].append(text)
                if self._kind_of(name) is None:
                    self._note_size(name.strip("-"), path)
        return [(name, " ".join(dict.fromkeys(texts))) for name, texts in values.items()]

    def _put_other_commands(self, main: str) -> None:
        others: dict[str, list[Command]] = defaultdict(list)
        set_up = []
        for command in self._task.commands:
            name = os.path.basename(command.words[0])
            if name in _SETS_UP:
                set_up.append(command.words)
            elif command.takes_time and command.words[0] != main and known(name):
                others[name].append(command)
        if set_up:
            self._settings["its modules and environment"] = digest(set_up)
        for name, commands in others.items():
            self._settings[f"runs of {name}"] = str(len(commands))
            # What is copied or unpacked has a new name each time, and seldom takes long.
            if commands[0].is_program or name in ("sleep", "make"):
                self._put(f"{name} ", self._arguments(commands))
            elif name in _UNPACKS:
                for word in commands[0].words[1:]:
                    self._note_size(f"the archive of {name}", self._path(word, commands))
            path = self._path("Makefile" if name == "make" else commands[0].words[0], commands)
            if os.path.isfile(path):
                self._code[path] = code_digest(path)
        runs = sum(command.words[0] == main for command in self._task.commands)
        is_counted = len(self._task.trainings) > 1 or any(each.repeats for each in self._task.trainings)
        if runs > 1 and not is_counted:
            self._settings[RUNS] = str(runs)

    def _note_size(self, name: str, path: str) -> None:
        """A file that a program is given, or that its source names, may be its input."""
        is_text_of_the_program = path.endswith((*_CODE, *_CONFIGURATION))
        if not is_text_of_the_program and len(self._sizes) < MOST_PATHS and os.path.isfile(path):
            self._sizes[f"{SIZE_OF}{name}"] = str(data_bytes(Path(path)))

    def _put(self, prefix: str, values: Iterable[tuple[str, str]]) -> None:
        """A name that comes again within one layer is numbered."""
        counts: dict[str, int] = defaultdict(int)
        for written, text in values:
            kind, is_number = self._kind_of(written), as_number(text) is not None
            if kind == OUTPUT and not is_number:  # `--out 512` is a size
                self._outputs.append(text)
            elif kind == DATA and not is_number and known(Path(text).name):  # as in `$TMPDIR/cifar`
                if self._cwd / text != self._cwd:  # the job's own folder grows with every log
                    self._data[text] = self._cwd / text
            elif kind != IRRELEVANT:
                name = prefix + plain_name(written)
                counts[name] += 1
                if counts[name] == 1 and f"{name} 2" in self._settings:
                    # An earlier layer has several of this name, and which one is overridden is not known.
                    self._settings.setdefault(f"{name} 1", self._settings[name])
                numbered = name if counts[name] == 1 else f"{name} {counts[name]}"
                self._settings[numbered] = _stored(text)


def _of_hydra(log_folder: Path) -> list[tuple[str, str]]:
    """Before Hydra's launcher submits a pickle, it writes the configuration and its overrides beside it."""
    text = file_text(log_folder.parent.parent / "multirun.yaml")
    overrides = re.search(r"(?m)^    task:\n((?:    - .*\n)*)", text)
    values = dict(in_configuration(re.sub(r"(?m)^hydra:\n(?: .*\n|\n)*", "", text)).values)
    given = in_arguments(re.findall(r"- (.*)", overrides[1]) if overrides else [])
    return list((values | {plain_name(name): value for name, value in given}).items())


def _stored(text: str) -> str:
    if not known(text):
        return UNREADABLE
    if (number := as_number(text)) is not None:
        return f"{number:.12g}"
    return text.lower() if text.lower() in ("true", "false", "none") else f"#{digest(text)}"


def same_settings(one: Training, other: Training, site_dir: Path | None) -> bool:
    """Whether two commands differ at most in seeds, output folders and the like."""
    kind_of = load_knowledge(site_dir).kind_of

    def telling(training: Training) -> Mapping[str, str]:
        given = in_arguments([word or "" for word in training.arguments])
        return {name: text for name, text in given if kind_of(name) not in (IRRELEVANT, OUTPUT)}

    return (one.program, one.files, telling(one)) == (other.program, other.files, telling(other))
