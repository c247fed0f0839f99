"""The options in a script's #SBATCH, #PBS and #BSUB lines, as sbatch's own opt.c and xlate.c read them."""

import re
from collections.abc import Iterator

from slurm_predict.errors import InputError
from slurm_predict.records.job import Origin
from slurm_predict.resources import shipped_table, shipped_words
from slurm_predict.script import limits
from slurm_predict.script.command_line import SBATCH, Option, OptionTable, OptionWord, refusal

_SPACE = " \t\n\v\f\r"
_SEPARATOR = re.compile(r"\s*(?:hetjob|packjob)(?=\s|$)", re.ASCII | re.IGNORECASE)
_PLAIN_LINE = re.compile(r"[\w =:,./%@+-]*", re.ASCII)
_OTHER_LINES_SEARCHED = 100  # sbatch looks for #PBS and #BSUB lines past this many commands

_PBS_RESOURCE = (
    r"(?P<name>accelerator|arch|cput|file|host|mem|naccelerators|nice|nodes|opsys|other|pcput|pmem|proc"
    r"|pvmem|software|vmem|walltime)=(?P<value>[^,]*)|(?P<chunk>(?i:mpiprocs|ncpus|select))=(?P<count>[^:]*)"
)


def script_text(script: bytes, name: str) -> str:
    """Decodes the script, or raises InputError for one that sbatch would refuse."""
    if len(script) > limits.SCRIPT_BYTES:
        raise InputError(f"larger than the limit of {limits.SCRIPT_BYTES >> 20} MiB", name)
    if not script.strip():
        raise refusal("the script is empty", Origin(name))
    if not script.startswith(b"#!"):
        marked = script.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"))
        remedy = "; save it as UTF-8 without a byte order mark" if marked else ""
        raise refusal(f"the first line must start with #!, as in #!/bin/bash{remedy}", Origin(name, 1))
    for mark, cause in ((b"\0", "a NUL character"), (b"\r\n", "DOS line breaks; convert it with dos2unix")):
        if mark in script:
            line = script.count(b"\n", 0, script.index(mark)) + 1
            raise refusal(f"the script has {cause}", Origin(name, line))
    return script.decode(errors="surrogateescape")


def sbatch_directives(text: str, name: str) -> list[list[Option]]:
    """The options of each component. An option's value may stand on the next line."""
    parts: list[list[OptionWord]] = [[]]
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith(("#SBATCH", "#SLURM")):
            rest = line.removeprefix("#SBATCH" if line.startswith("#SBATCH") else "#SLURM")
            if separator := _SEPARATOR.match(rest):
                parts.append([])
                rest = rest[separator.end() :]
            parts[-1] += _words(rest, Origin(name, number))
        elif line.strip(_SPACE)[:1] not in ("", "#"):
            break
    return [list(SBATCH.read(words)) for words in parts]


def _words(line: str, origin: Origin) -> Iterator[OptionWord]:
    if _PLAIN_LINE.fullmatch(line):
        yield from (OptionWord(word, origin) for word in line.split())
        return
    word, quote, escaped, started = "", "", False, False
    for char in line + " ":
        if not quote and (char in _SPACE or (char == "#" and not escaped)):
            if word:
                yield OptionWord(word, origin)
            if char == "#" or (started and not word):  # sbatch takes an empty word for the line's end
                return
            word, escaped, started = "", False, False
            continue
        started = True
        if escaped:
            word, escaped = word + char, False
        elif char == "\\":
            escaped = True
        elif char == quote or (not quote and char in "'\""):
            quote = "" if quote else char
        else:
            word += char
    if quote:
        raise refusal(f"unmatched {quote}", origin)


def foreign_directives(text: str, name: str) -> list[Option]:
    """#BSUB lines or, if there are none, #PBS lines, in sbatch's words. They override #SBATCH."""
    for mark, options in shipped_words("slurm.toml", "foreign_options").items():
        lines = list(_marked_lines(text, mark)) if mark in text else []
        if lines:
            words = [word for number, line in lines for word in _words(line, Origin(name, number))]
            words = [word._replace(text="-c") if word.text == "-cwd" else word for word in words]
            return [
                Option(slurm_name, value, option.origin)
                for option in OptionTable(options).read(words)
                for slurm_name, value in _translated(option)
            ]
    return []


def _marked_lines(text: str, mark: str) -> Iterator[tuple[int, str]]:
    others = 0
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith(mark):
            yield number, line[len(mark) :]
        if not line.startswith("#"):
            others += 1
        if others > _OTHER_LINES_SEARCHED:
            return


def _translated(option: Option) -> Iterator[tuple[str, str]]:
    name, value, origin = option
    in_slurm = shipped_table("slurm.toml")["foreign_names"]
    if name in in_slurm:
        yield in_slurm[name], value
    elif name == "resource_list":
        yield from _pbs_resources(value)
    elif name == "hostname":
        yield "nodelist", value.replace(" ", ",")
    elif name == "memory_limit":
        yield "mem-per-cpu", f"{value}K" if value[-1:].isdigit() else value
    elif name == "ntasks":
        yield "ntasks", value.rpartition(",")[2]
    elif name == "attributes" and value.lower().startswith("depend="):
        yield "dependency", value.partition("=")[2]
    elif name.startswith("-") and name != "-w":
        raise refusal(f"it has no translation of the option {name}", origin)


def _pbs_resources(text: str) -> Iterator[tuple[str, str]]:
    found = {
        (m["name"] or m["chunk"].lower()): m["value"] or m["count"] or ""
        for m in re.finditer(_PBS_RESOURCE, text)
    }
    in_slurm = shipped_table("slurm.toml")["pbs_resources"]
    for name, value in found.items():
        if name in in_slurm:
            yield in_slurm[name], value
        elif name == "mem":
            yield "mem", value.rstrip("bB")
        elif name == "nodes":
            yield from _pbs_nodes(value)
    cpus, ranks = (_count(found.get(name, "")) for name in ("ncpus", "mpiprocs"))
    if "select" in found and cpus > ranks > 0:
        yield "cpus-per-task", str(cpus // ranks)
    if gpus := _count(found.get("naccelerators", "")):
        yield "gres", f"gpu:{gpus}"
    elif found.get("accelerator", "").lower() == "true":
        yield "gres", "gpu:1"


def _pbs_nodes(text: str) -> Iterator[tuple[str, str]]:
    parts = re.split("[+:]", text)
    nodes = sum(map(_count, parts))
    per_node = sum(_count(part[4:]) for part in parts if part.startswith("ppn="))
    yield from (("gpus-per-node", part[5:]) for part in parts if part.startswith("gpus="))
    if nodes:
        yield "nodes", str(nodes)
    if per_node:
        yield "ntasks", str(per_node * max(nodes, 1))
    if hosts := [part for part in parts if part[:1].isalpha() and not part.startswith(("ppn=", "gpus="))]:
        yield "nodelist", ",".join(hosts)


def _count(text: str) -> int:
    digits = re.match("[0-9]{1,9}", text)
    return int(digits[0]) if digits else 0
