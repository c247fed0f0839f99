"""What common commands do to the files that a training will read."""

import itertools
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence

from slurm_predict.script import limits
from slurm_predict.script.files import Document, Files, is_pattern, lies_in
from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.shell.evaluator import Shell
from slurm_predict.script.text import UNKNOWN, known, shown

_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".env")
_TEXTS = (".py", ".sh", *_SETTINGS)
_LISTS = (".txt", ".csv", ".tsv")
OUTPUT_FLAG = r"-o|--?(?:out|save|dest|dst|write)[\w-]*"
_EDITS_SETTINGS = r"(?:make|gen|create|write|update|edit|modify|patch|set)[a-z]*[_-]?(?:conf|cfg|ya?ml)"
_DUMPERS = {  # how Python source shows that it may write the files that it names
    (".yaml", ".yml"): ("yaml.dump", "yaml.safe_dump", "OmegaConf.save", ".write_text("),
    (".json",): ("json.dump(", ".write_text("),
}
_HOLDS_CODE = r"(?i)(?<![a-z])(?:code|src|source|repo|conf|cfg)"  # any other archive is taken for data


def forget(shell: Shell, name: str) -> None:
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
    return next((value for option, value in itertools.pairwise(words) if option in options), None)


def _remove(shell: Shell, name: str, texts: Sequence[str]) -> None:
    for operand in operands_in(texts):
        launch, path = shell.state.launch, shell.files.path(operand)
        kept = tuple(mount for mount in launch.mounts if not lies_in(mount[0], path))
        shell.state.launch = launch._replace(mounts=kept)  # removing a staged copy leaves its source as it is
        forget(shell, operand)


def edits_in_place(texts: Sequence[str]) -> bool:
    return any(re.match(r"-[a-zA-Z0-9]*?i|--in", text) for text in texts)


def _edit(shell: Shell, name: str, texts: Sequence[str]) -> None:
    if not edits_in_place(texts):
        return
    is_program = {at + 1 for at, text in enumerate(texts) if re.fullmatch(r"-\w*e|--expression", text)}
    operands = [text for at, text in enumerate(texts) if at not in is_program and not text.startswith("-")]
    if not is_program:  # without -e, the first operand is the program
        operands = operands[1:]
    for file in operands or [UNKNOWN]:  # without a file, xargs is taken to supply one
        files = shell.files
        if known(file) or files.located(file) in files.written or shown(file).startswith("?/"):
            forget(shell, file)
        else:
            forget(shell, "." if shown(file) == "?" else shown(file).replace("?", "*"))


def _find(shell: Shell, name: str, texts: Sequence[str]) -> None:
    if {"sed", "perl", "yq", "patch"} & {*texts}:
        forget(shell, texts[0] if texts[0][:1] != "-" else ".")


def _copy(shell: Shell, name: str, texts: Sequence[str]) -> None:
    folder = value_in(texts, "-t", "--target-directory") if name != "rsync" else None
    values = {
        value for option, value in itertools.pairwise(texts) if option in ("--exclude", "--include", "-e")
    }
    operands = [text for text in operands_in(texts) if text != folder and text not in values]
    *sources, target = [*operands, folder] if folder else operands or [""]
    may_keep = name != "ln" and any(
        re.fullmatch(r"-[a-zA-Z]*[nu][a-zA-Z]*|--(?:no-cl|upd|ignore-ex).*", t) for t in texts
    )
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
            forget(shell, copy)
        else:
            shell.state.mount(_copied_folder(files, source, target, name))


def _copy_contents(shell: Shell, source: str, target: str) -> None:
    files = shell.files
    names = files.names(source) if stat.S_ISDIR(files.mode(source)) else None
    if names is not None and not files.mode(target):
        shell.state.mount([(files.path(target), files.located(source))])
    elif names is not None:
        replaced = [os.path.join(target, name) for name in {*names} & {*files.names(target)}]
        for name in replaced if len(replaced) <= limits.FILES else [target]:
            forget(shell, name)
    elif re.search(_HOLDS_CODE, os.path.basename(source.rstrip("/."))):
        forget(shell, target)


def _copied_folder(files: Files, source: str, target: str, command: str) -> Iterator[tuple[str, str]]:
    """Code is often staged on the node's own disk and run from there."""
    folder = files.located(source)
    if stat.S_ISDIR(files.mode(source)):
        yield files.path(os.path.join(target, os.path.basename(folder))), folder
        if command != "rsync" and known(os.path.basename(target) or UNKNOWN) and not files.mode(target):
            yield files.path(target), folder


def _download(shell: Shell, name: str, texts: Sequence[str]) -> None:
    named = value_in(texts, "-O" if name == "wget" else "-o", "--output", "--output-document")
    remote = [re.split("[:/]", text)[-1] for text in texts if ":" in text]
    last = texts[-1] if texts and ":" not in texts[-1] and remote else "."
    for file in [named] if named else [last, *(os.path.join(last, each) for each in remote)]:
        if file.endswith((*_TEXTS, *_LISTS)):
            forget(shell, file)


def _unpack(shell: Shell, name: str, texts: Sequence[str]) -> None:
    extracts = name == "unzip" or any(re.fullmatch(r"-?[a-z]*x[a-z]*|--extract", text) for text in texts[:2])
    archives = (os.path.basename(text) for text in texts if re.search(r"\.(?:tar|tgz|zip)\b", text))
    if extracts and any(re.search(_HOLDS_CODE, archive) for archive in archives):
        forget(shell, value_in(texts, "-C", "--directory", "-d") or ".")


def _patch(shell: Shell, name: str, texts: Sequence[str], folder: str = "") -> None:
    """Forgets the files that a patch names, or the whole folder if the patch cannot be read."""
    folder = folder or value_in(texts, "-d", "--directory") or "."
    diffs = [shell.contents(text).text for text in texts if text.endswith((".patch", ".diff"))]
    diffs = diffs or [shell.state.input.text if shell.state.input else UNKNOWN]
    paths = re.findall(r"(?m)^(?:\+\+\+|---) (\S+)", "\n".join(diffs)) if all(map(known, diffs)) else []
    tails = {path.split("/", stripped)[-1] for path in paths for stripped in range(path.count("/") + 1)}
    for file in {*tails, *(text for text in texts if text.endswith(_TEXTS))} - {"/dev/null"} or {"."}:
        forget(shell, os.path.join(folder, file))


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
            forget(shell, os.path.join(folder, path if known(path) else "."))
        return
    root = folder
    while root != os.path.dirname(root) and not shell.disk.mode(shell.files.located(f".{name}", root)):
        root = os.path.dirname(root)
    root = folder if root == os.path.dirname(root) else root
    if command == "apply":
        _patch(shell, name, rest, root)
    else:
        forget(shell, root)
        origin = shell.words.place.origin
        shell.note(f"{origin}: {name} {shown(command)} may change {shown(root)}, which is not read after it")


CHANGERS: dict[str, Callable[[Shell, str, Sequence[str]], None]] = {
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
    for endings, signs in _DUMPERS.items():
        if source and source.path and any(sign in source.text for sign in signs):
            for file in re.findall(r"""["']([\w./-]{1,200})["']""", source.text):
                if file.endswith(endings):
                    forget(shell, file)
    makes_settings = re.search(_EDITS_SETTINGS, os.path.basename(name))
    edits = makes_settings or re.search(r"dump|write|save", code)
    words = re.split(r"""[\s='"(),]+""", " ".join(["", code, *texts]))
    for before, word in itertools.pairwise(words):
        is_output = re.fullmatch(OUTPUT_FLAG, before)
        if word.endswith((".sh", *_SETTINGS, *_LISTS)) and (edits or is_output):
            forget(shell, word)
        elif word and (is_output or makes_settings) and stat.S_ISDIR(shell.files.mode(word)):
            is_working_folder = shell.files.path(word) == shell.state.cwd
            if makes_settings or not is_working_folder:
                for ending in _SETTINGS:
                    forget(shell, f"{word}/*{ending}")
