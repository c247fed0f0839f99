"""A program's arguments, read by its own declarations where they are known and by custom where not."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script.files import Files
from slurm_predict.script.program.facts import FLAG, Fact, key_of, typed
from slurm_predict.script.program.formats import ENDINGS, PLAIN_ENDINGS, ending_of
from slurm_predict.script.text import UNKNOWN, Arg, Place

_OVERRIDE = re.compile(r"(\+{0,2}|~)([A-Za-z_][\w.@/-]*)=(.*)", re.DOTALL)
_PAIRED_KEY = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+")
_INTRODUCERS = ("--opts", "--set", "--options", "--cfg-options", "--override", "--overrides", "--hparams")
_PACKED = r"""(?:^|[\s,;{])["']?([A-Za-z_][\w.]*)(?:=|["']:\s*)(\[[^][]*\]|[^\s,;{}]+)"""


class Declared(NamedTuple):
    """An option of argparse, click or the like. Without `flags` it is positional."""

    name: str
    flags: tuple[str, ...]
    default: Any
    origin: Origin
    const: tuple[Any, ...] = ()  # what it stores, if it takes no value
    help: str = ""
    is_bool: bool = False  # argparse's type=bool, for which any text is true
    takes_many: bool = False


class Arguments(NamedTuple):
    facts: list[Fact]
    operands: list[Arg]
    overrides: list[tuple[str, str, Origin]]  # Hydra's, as written, with their + or ~
    open_ended: bool  # an unknown word may hold any flag
    overridable: bool = False  # it comes after some of the others, and so would win


def _is_flag(text: str) -> bool:
    return len(text) > 1 and text[0] == "-" and not (text[1].isdigit() or text[1] == ".")


def _declaration(flag: str, declared: Sequence[Declared]) -> Declared | None:
    if exact := [option for option in declared if flag in option.flags]:
        return exact[0]
    longer = {o.name: o for o in declared if flag[:2] == "--" and any(f.startswith(flag) for f in o.flags)}
    return longer.popitem()[1] if len(longer) == 1 else None


def with_files(args: Sequence[Arg], files: Files) -> Iterator[Arg]:
    """argparse reads more arguments from `@FILE`, and absl from `--flagfile FILE`."""
    rest = iter(args)
    for arg in rest:
        name = arg.text[1:] if arg.text.startswith("@") else None
        if arg.text.partition("=")[0] == "--flagfile":
            name = arg.text.partition("=")[2] or next(rest, arg).text
        if name is None:
            yield arg
        elif document := files.read(name):
            files.consult(name)
            files.disk.budget.spend(len(document.text) // 8)
            for number, line in enumerate(document.text.split("\n"), 1):
                for word in line.partition("#")[0].split():
                    is_nested = word.startswith(("@", "--flagfile"))
                    yield from (
                        Arg(w, Place(document.at(number)))
                        for w in (("--", UNKNOWN) if is_nested else (word,))
                    )
        else:
            yield from (Arg("--", arg.place), Arg(UNKNOWN, arg.place))


def _unpacked(args: Sequence[Arg]) -> Iterator[Arg]:
    """What follows `--opts` and its like, as one NAME=VALUE to a word."""
    rest = list(reversed(args))
    while rest:
        arg = rest.pop()
        flag, equals, text = arg.text.partition("=")
        if flag.replace("_", "-") not in _INTRODUCERS:
            yield arg
            continue
        rest += [Arg(text, arg.place)] * bool(equals)
        if rest and re.fullmatch(r"[\w./~-]*", rest[-1].text) and not (rest[1:] and _is_entry(*rest[:-3:-1])):
            yield Arg(flag, arg.place)  # an ordinary flag after all, which may name a file
            continue
        while rest and not _is_flag(rest[-1].text):
            text, place = word = rest.pop()
            if rest and _is_entry(word, rest[-1]):
                yield Arg(f"{text}={rest.pop().text}", place)
            elif text.count("{") > 1 and "=" not in text:  # nested JSON may set anything
                yield from (Arg("--", place), Arg(UNKNOWN, place))
            else:
                pairs = [Arg(f"{name}={value}", place) for name, value in re.findall(_PACKED, text[:10_000])]
                yield from pairs if len(pairs) > 1 or text[:1] == "{" else [word]


def _is_entry(name: Arg, value: Arg) -> bool:
    is_name = re.fullmatch(r"[A-Za-z_][\w.]*", name.text) and not ending_of(name.text)
    return bool(is_name) and not _is_flag(value.text)


def read_arguments(args: Sequence[Arg], declared: Sequence[Declared]) -> Arguments:
    found = Arguments([], [], [], False)
    rest = list(_unpacked(args))[::-1]
    positional = [option for option in reversed(declared) if not option.flags]
    while rest:
        text, place = arg = rest.pop()
        if _is_flag(text):
            found.facts.extend(_flag(arg, rest, declared) if text != "--" else ())
        elif (match := _OVERRIDE.fullmatch(text)) or text.startswith("~"):
            sign, name, value = match.groups() if match else ("~", text[1:], "")
            found.overrides.append((sign + name, value, place.of(text)))
            found.facts.append(
                Fact(key_of(name), None if sign == "~" else typed(value), place.of(text), FLAG)
            )
        elif rest and _is_paired(text, rest[-1].text):
            found.facts.append(Fact(key_of(text), typed(rest.pop().text), place.of(text), FLAG))
        elif text == "resume":  # Ultralytics takes a bare word for a switch
            found.facts.append(Fact((text,), True, place.of(text), FLAG))
        elif positional:
            found.facts.append(Fact(key_of(positional.pop().name), typed(text), place.of(text), FLAG))
            found.operands.append(arg)
        elif text == UNKNOWN:
            found = found._replace(open_ended=True, overridable=bool(found.facts))
        else:
            found.operands.append(arg)
    return found


def _is_paired(text: str, following: str) -> bool:
    """yacs takes `SOLVER.MAX_ITER 900`, which must be told from a file and a count."""
    if not _PAIRED_KEY.fullmatch(text) or _is_flag(following):
        return False
    return text.isupper() or len(text.rpartition(".")[2]) > 5 or "_" in text.rpartition(".")[2]


def _flag(arg: Arg, rest: list[Arg], declared: Sequence[Declared]) -> list[Fact]:
    flag, equals, text = arg.text.partition("=")
    option = _declaration(flag, declared)
    if (
        option is None
        and flag[1:2] not in ("-", "")
        and (flag[2:].isdigit() or _declaration(flag[:2], declared))
    ):
        flag, equals, text = flag[:2], "=", arg.text[2:]
        option = _declaration(flag, declared)
    name, place = flag.lstrip("-"), arg.place
    value: Any = typed(text)
    if option and option.const and not equals:
        value = option.const[0]
    elif (
        not equals and rest and not _is_flag(following := rest[-1].text) and not _starts_overrides(following)
    ):
        text, place = rest.pop()
        values = [typed(text)]
        while rest and _is_another(values[0], rest[-1].text, option):
            values.append(typed(rest.pop().text))
        value = values if len(values) > 1 else values[0]
    elif not equals:
        value = True
    if option and option.is_bool and UNKNOWN not in text:
        value = bool(text)
    names = [option.name, max(option.flags, key=len).lstrip("-")] if option else [name]
    if option and option.const:
        names = names[:1]
    if value is True and not option and name.startswith(("no-", "no_")):
        names, value = [name[3:]], False
    origin = place.of(f"{flag} ", f"{flag}=", text or flag)
    return [Fact(key, value, origin, FLAG) for key in dict.fromkeys(map(key_of, names))]


def _is_another(first: object, following: str, option: Declared | None) -> bool:
    if option and option.takes_many:
        return not _is_flag(following) and not _starts_overrides(following) and following != UNKNOWN
    return type(first) in (int, float) and type(typed(following)) in (int, float)


def _starts_overrides(following: str) -> bool:
    """In `--amp a.b=1` and `--amp A.B 1` the flag has no value."""
    is_file = following.lower().endswith((*ENDINGS, *PLAIN_ENDINGS))
    is_pair = following.isupper() and bool(_PAIRED_KEY.fullmatch(following)) and not is_file
    return is_pair or bool(_OVERRIDE.fullmatch(following) and "/" not in following.partition("=")[0])
