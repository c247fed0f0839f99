"""Common commands that are no training: whether they take time, what they print, and what they change."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from itertools import pairwise

from slurm_predict.records.job import Origin
from slurm_predict.resources import shipped_words
from slurm_predict.script import limits
from slurm_predict.script.files import Document, is_pattern, lies_in
from slurm_predict.script.findings import Call
from slurm_predict.script.knowledge import FILE, FIXED, SIGNS, Knowledge
from slurm_predict.script.launchers import is_python
from slurm_predict.script.shell.evaluator import Shell
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg, known, shown

SPOOLED = f"/{SOMETHING}/slurm_script"  # $0: Slurm runs its own copy of the script
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".env")
_TEXTS = (".py", ".sh", *_SETTINGS)
_LISTS = (".txt", ".csv", ".tsv")


class Tools:
    """Called with a command, it evaluates a common tool and returns True, or else returns False."""

    def __init__(self, knowledge: Knowledge, script: Document) -> None:
        self.quick, self.slow = knowledge.commands["quick"], knowledge.commands["slow"]
        self.script = script

    def __call__(self, shell: Shell, args: list[Arg], origin: Origin) -> bool:
        name, texts = os.path.basename(args[0].text), [arg.text for arg in args[1:]]
        full = f"{name}.{texts[0] if texts else ''}"
        is_known = name in _CHANGERS and (name != "perl" or _edits_in_place(texts))
        is_listed = not (self.quick.isdisjoint((name, full)) and self.slow.isdisjoint((name, full)))
        only_informs = texts in (["--version"], ["--help"])
        if full in ("wandb.agent", "ray.job") or not (is_listed or is_known or only_informs):
            return False
        is_slow = full not in self.quick and (full in self.slow or name in self.slow)
        kind = ""
        is_short_sleep = name == "sleep" and re.fullmatch(r"(?:[0-9]|10)(?:\.\d*)?s?", "".join(texts))
        if is_slow and not is_short_sleep:
            kind = "hidden" if _may_train(shell, name, texts) else "work"
            shell.find(kind, origin)
        shell.trace.append(Call((args[0].text, *texts), origin, shell.state.cwd, kind))
        if self._requeues(name, texts):
            shell.find("requeue", origin)
        if name in _CHANGERS:
            _CHANGERS[name](shell, name, texts)
        shell.print(_output(shell, name, texts))
        shell.succeed(True if name in FIXED["succeed"] else None)
        if name == "scancel" and re.fullmatch(SIGNS["ends_the_job"], shell.raw):
            shell.state.flow = ("exit", 1)
        return True

    def _requeues(self, name: str, texts: Sequence[str]) -> bool:
        if name == "scontrol":
            return any(text.startswith("requeue") for text in texts)
        return name == "sbatch" and any(map(self._is_this_script, texts))

    def _is_this_script(self, text: str) -> bool:
        # Since $0 is only a copy, many a script asks `scontrol show job` for its path.
        if text == UNKNOWN and "Command" in self.script.text:
            return True
        return text == SPOOLED or os.path.basename(text) == os.path.basename(self.script.path)


def _output(shell: Shell, name: str, texts: Sequence[str]) -> str:
    if name == "which" and texts:
        return f"/{SOMETHING}/{texts[-1]}\n"
    if name == "scontrol" and re.fullmatch(SIGNS["lists_the_nodes"], shell.raw):
        count = shell.state.inherited("SLURM_JOB_NUM_NODES") or ""
        if count.isdigit() and int(count) <= limits.LOOP_TURNS:
            return f"{SOMETHING}\n" * int(count)
    return shell.picked(texts) if name in FIXED["filters"] else UNKNOWN


def _may_train(shell: Shell, name: str, texts: Sequence[str]) -> bool:
    if name == "make":
        rules = shell.files.read("Makefile") if list(texts) in ([], ["all"]) else None
        return "train" in (rules.text if rules else " ".join(texts))
    return name == "find" and any(map(is_python, texts))


def _forget(shell: Shell, name: str) -> None:
    """Notes that the contents of a file, a folder or the files of a pattern are no longer known."""
    pattern, written = shell.files.located(name), shell.state.written
    shell.budget.spend(len(written) // 2 + len(shell.state.stale) // 64)
    written |= {path: None for path in written if lies_in(path, pattern)}
    if pattern.endswith(_TEXTS) and not is_pattern(pattern):
        written[pattern] = None
    elif known(pattern):
        shell.state.stale |= {pattern}


def operands_in(texts: Sequence[str]) -> list[str]:
    return [text for text in texts if text[:1] not in ("-", "")]


def value_in(texts: Sequence[str], *options: str) -> str | None:
    words = [word for text in texts for word in (text.split("=", 1) if text.startswith("--") else [text])]
    return next((value for option, value in pairwise(words) if option in options), None)


def _remove(shell: Shell, name: str, texts: Sequence[str]) -> None:
    for operand in operands_in(texts):
        launch, path = shell.state.launch, shell.files.path(operand)
        kept = tuple(mount for mount in launch.mounts if not lies_in(mount[0], path))
        shell.state.launch = launch._replace(mounts=kept)  # removing a staged copy leaves its source as it is
        _forget(shell, operand)


def _edits_in_place(texts: Sequence[str]) -> bool:
    return any(re.match(r"-[a-zA-Z0-9]*?i|--in", text) for text in texts)


def _edit(shell: Shell, name: str, texts: Sequence[str]) -> None:
    if not _edits_in_place(texts):
        return
    is_program = {at + 1 for at, text in enumerate(texts) if re.fullmatch(r"-\w*e|--expression", text)}
    operands = [text for at, text in enumerate(texts) if at not in is_program and not text.startswith("-")]
    if not is_program:  # without -e, the first operand is the program
        operands = operands[1:]
    for file in operands or [UNKNOWN]:  # without a file, xargs is taken to supply one
        files = shell.files
        if known(file) or files.located(file) in files.written or shown(file).startswith("?/"):
            _forget(shell, file)
        else:
            _forget(shell, "." if shown(file) == "?" else shown(file).replace("?", "*"))


def _find(shell: Shell, name: str, texts: Sequence[str]) -> None:
    if {"sed", "perl", "yq", "patch"} & {*texts}:
        _forget(shell, texts[0] if texts[0][:1] != "-" else ".")


def sources_and_target(command: str, texts: Sequence[str]) -> tuple[list[str], str]:
    """The operands of cp, mv, ln or rsync."""
    folder = value_in(texts, "-t", "--target-directory") if command != "rsync" else None
    values = {value for option, value in pairwise(texts) if option in ("--exclude", "--include", "-e")}
    operands = [text for text in operands_in(texts) if text != folder and text not in values]
    *sources, target = [*operands, folder] if folder else operands or [""]
    return sources, target


def _copy(shell: Shell, name: str, texts: Sequence[str]) -> None:
    sources, target = sources_and_target(name, texts)
    keeping_option = r"-[a-zA-Z]*[nu][a-zA-Z]*|--(?:no-cl|upd|ignore-ex).*"
    may_keep = name != "ln" and any(re.fullmatch(keeping_option, text) for text in texts)
    is_link = name == "ln" and any(re.fullmatch(r"-[a-qs-z]*s[a-qs-z]*|--symbolic", text) for text in texts)
    for source in sources:
        files = shell.files
        is_named = target.endswith((*_TEXTS, *_LISTS)) or stat.S_ISREG(files.mode(target))
        copy = target if is_named else os.path.join(target, os.path.basename(source.rstrip("/")))
        start = os.path.dirname(files.path(copy)) if is_link else None
        if source.endswith(_TEXTS) and "*" not in source:
            is_kept = may_keep and files.mode(copy)
            shell.state.written[files.located(copy)] = None if is_kept else files.read(source, start)
        elif source.endswith((".", "*")) or (name == "rsync" and source.endswith("/")):
            _copy_contents(shell, source.removesuffix("*") or ".", target)
        elif files.mode(copy) or "*" in source:
            _forget(shell, copy)
        elif stat.S_ISDIR(files.mode(source)):  # code is often staged on the node's disk and run from there
            folder = files.located(source)
            shell.state.mount([(files.path(os.path.join(target, os.path.basename(folder))), folder)])
            if name != "rsync" and known(os.path.basename(target) or UNKNOWN) and not files.mode(target):
                shell.state.mount([(files.path(target), folder)])


def _copy_contents(shell: Shell, source: str, target: str) -> None:
    files = shell.files
    names = files.names(source) if stat.S_ISDIR(files.mode(source)) else None
    if names is not None and not files.mode(target):
        shell.state.mount([(files.path(target), files.located(source))])
    elif names is not None:
        replaced = [os.path.join(target, name) for name in {*names} & {*files.names(target)}]
        for name in replaced if len(replaced) <= limits.FILES else [target]:
            _forget(shell, name)
    elif re.search(SIGNS["holds_code"], os.path.basename(source.rstrip("/."))):
        _forget(shell, target)


def _download(shell: Shell, name: str, texts: Sequence[str]) -> None:
    named = value_in(texts, "-O" if name == "wget" else "-o", "--output", "--output-document")
    remote = [re.split("[:/]", text)[-1] for text in texts if ":" in text]
    last = texts[-1] if texts and ":" not in texts[-1] and remote else "."
    for file in [named] if named else [last, *(os.path.join(last, each) for each in remote)]:
        if file.endswith((*_TEXTS, *_LISTS)):
            _forget(shell, file)


def _unpack(shell: Shell, name: str, texts: Sequence[str]) -> None:
    extracts = name == "unzip" or any(re.fullmatch(r"-?[a-z]*x[a-z]*|--extract", text) for text in texts[:2])
    archives = (os.path.basename(text) for text in texts if re.search(r"\.(?:tar|tgz|zip)\b", text))
    if extracts and any(re.search(SIGNS["holds_code"], archive) for archive in archives):
        _forget(shell, value_in(texts, "-C", "--directory", "-d") or ".")


def _patch(shell: Shell, name: str, texts: Sequence[str], folder: str = "") -> None:
    """Forgets the files that a patch names, or the whole folder if the patch cannot be read."""
    folder = folder or value_in(texts, "-d", "--directory") or "."
    diffs = [shell.contents(text).text for text in texts if text.endswith((".patch", ".diff"))]
    diffs = diffs or [shell.state.input.text if shell.state.input else UNKNOWN]
    paths = re.findall(r"(?m)^(?:\+\+\+|---) (\S+)", "\n".join(diffs)) if all(map(known, diffs)) else []
    tails = {path.split("/", stripped)[-1] for path in paths for stripped in range(path.count("/") + 1)}
    for file in {*tails, *(text for text in texts if text.endswith(_TEXTS))} - {"/dev/null"} or {"."}:
        _forget(shell, os.path.join(folder, file))


def _version_control(shell: Shell, name: str, texts: Sequence[str]) -> None:
    at = 0
    while at < len(texts) and texts[at].startswith("-"):
        at += 2 if texts[at] in ("-C", "-c", "--git-dir", "--work-tree") else 1
    command, *rest = texts[at:] or [""]
    folder, operands = shell.files.path(value_in(texts[:at], "-C", "--work-tree") or "."), operands_in(rest)
    only_names_a_branch = {"-b", "-B", "-c", "-C"} & {*rest} and len(operands) == 1
    may_rewrite = not known(command) or command in FIXED["rewrites_the_tree"]
    if not may_rewrite or only_names_a_branch or {*rest} & {*FIXED["leaves_the_tree"]}:
        return
    if command == "reset" and not {"--hard", "--merge", "--keep"} & {*rest}:
        return
    if command == "checkout" and "--" in rest[:-1]:
        for path in rest[rest.index("--") + 1 :]:
            _forget(shell, os.path.join(folder, path if known(path) else "."))
        return
    root = folder
    while root != os.path.dirname(root) and not shell.disk.mode(shell.files.located(f".{name}", root)):
        root = os.path.dirname(root)
    root = folder if root == os.path.dirname(root) else root
    if command == "apply":
        _patch(shell, name, rest, root)
    else:
        _forget(shell, root)
        origin = shell.words.place.origin
        shell.note(f"{origin}: {name} {shown(command)} may change {shown(root)}, which is not read after it")


_CHANGERS: dict[str, Callable[[Shell, str, Sequence[str]], None]] = {
    "rm": _remove,
    "find": _find,
    "patch": _patch,
    **dict.fromkeys(("sed", "yq", "perl"), _edit),
    **dict.fromkeys(("cp", "mv", "ln", "rsync"), _copy),
    **dict.fromkeys(("wget", "curl", "scp", "aws", "gsutil", "rclone"), _download),
    **dict.fromkeys(("tar", "unzip"), _unpack),
    **dict.fromkeys(("git", "hg", "svn"), _version_control),
}


def forget_outputs(shell: Shell, name: str, source: Document | None, texts: Sequence[str]) -> None:
    """A program that does not train may write settings, so an older file of that name says nothing."""
    code = source.text if source and not source.path else ""
    for ending, signs in shipped_words(FILE, "fixed_dumpers").items():
        if source and source.path and any(sign in source.text for sign in signs):
            for file in re.findall(r"""["']([\w./-]{1,200})["']""", source.text):
                if file.endswith(ending):
                    _forget(shell, file)
    makes_settings = re.search(SIGNS["edits_settings"], os.path.basename(name))
    edits = makes_settings or re.search(r"dump|write|save", code)
    words = re.split(r"""[\s='"(),]+""", " ".join(["", code, *texts]))
    for before, word in pairwise(words):
        is_output = re.fullmatch(SIGNS["output_flag"], before)
        if word.endswith((".sh", *_SETTINGS, *_LISTS)) and (edits or is_output):
            _forget(shell, word)
        elif word and (is_output or makes_settings) and stat.S_ISDIR(shell.files.mode(word)):
            is_working_folder = shell.files.path(word) == shell.state.cwd
            if makes_settings or not is_working_folder:
                for ending in _SETTINGS:
                    _forget(shell, f"{word}/*{ending}")
