"""Reads a program's arguments by its own declarations, or by common conventions if there are none."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script.files import Files
from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.program.facts import FLAG, Fact, key_of
from slurm_predict.script.program.formats import ENDINGS, PLAIN_ENDINGS, ending_of
from slurm_predict.script.text import UNKNOWN, Arg, Place, typed

_OVERRIDE = re.compile(r"(\+{0,2}|~)([A-Za-z_][\w.@/-]*)=(.*)", re.DOTALL)
_PAIRED_KEY = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+")
Override = tuple[str, str, Origin]  # one of Hydra's: the name with any + or ~, the value, and its place
_PACKED = r"""(?:^|[\s,;{])["']?([A-Za-z_][\w.]*)(?:=|["']:\s*)(\[[^][]*\]|[^\s,;{}]+)"""


class Declared(NamedTuple):
    """An option of argparse, click or the like. Without `flags` it is positional."""

    name: str
    flags: tuple[str, ...]
    default: Any
    origin: Origin
    const: tuple[Any, ...] = ()  # for a switch, the one value that it stores
    help: str = ""
    is_bool: bool = False  # argparse's type=bool, for which any text is true
    takes_many: bool = False


class Arguments(NamedTuple):
    facts: list[Fact]
    operands: list[Arg]
    overrides: list[Override]
    open_ended: bool  # one word is unknown, and may hold any flag
    overridable: bool = False  # that word follows some settings, and would override them


def _is_flag(text: str) -> bool:
    return len(text) > 1 and text[0] == "-" and not (text[1].isdigit() or text[1] == ".")


def _declaration(flag: str, declared: Sequence[Declared]) -> Declared | None:
    """Find the option that a flag stands for. A long flag may be abbreviated, as argparse allows."""
    if exact := [option for option in declared if flag in option.flags]:
        return exact[0]
    if not flag.startswith("--"):
        return None
    longer = {option.name: option for option in declared if any(f.startswith(flag) for f in option.flags)}
    return longer.popitem()[1] if len(longer) == 1 else None


def with_files(args: Sequence[Arg], files: Files) -> Iterator[Arg]:
    """Replace argparse's `@FILE` and absl's `--flagfile FILE` with the arguments in that file."""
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
                    place, names_a_file = Place(document.at(number)), word.startswith(("@", "--flagfile"))
                    yield from _any_arguments(place) if names_a_file else [Arg(word, place)]
        else:
            yield from _any_arguments(arg.place)


def _any_arguments(place: Place) -> list[Arg]:
    """Stands for arguments that cannot be read. The `--` keeps a flag before it from taking a value."""
    return [Arg("--", place), Arg(UNKNOWN, place)]


def _unpacked(args: Sequence[Arg]) -> Iterator[Arg]:
    """Rewrite the settings that follow `--opts` and similar flags as one NAME=VALUE word each."""
    rest = list(reversed(args))
    while rest:
        arg = rest.pop()
        flag, equals, text = arg.text.partition("=")
        if flag.replace("_", "-") not in FIXED["introducers"]:
            yield arg
            continue
        if equals:
            rest.append(Arg(text, arg.place))
        starts_a_pair = len(rest) > 1 and _is_entry(rest[-1], rest[-2])
        if rest and re.fullmatch(r"[\w./~-]*", rest[-1].text) and not starts_a_pair:
            yield Arg(flag, arg.place)  # an ordinary flag after all, which may name a file
            continue
        while rest and not _is_flag(rest[-1].text):
            text, place = word = rest.pop()
            if rest and _is_entry(word, rest[-1]):
                yield Arg(f"{text}={rest.pop().text}", place)
            elif text.count("{") > 1 and "=" not in text:  # nested JSON may set anything
                yield from _any_arguments(place)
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
            if text != "--":
                found.facts.extend(_flag(arg, rest, declared))
        elif (match := _OVERRIDE.fullmatch(text)) or text.startswith("~"):
            sign, name, value = match.groups() if match else ("~", text[1:], "")
            origin = place.of(text)
            found.overrides.append((sign + name, value, origin))
            found.facts.append(Fact(key_of(name), None if sign == "~" else typed(value), origin, FLAG))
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
    """Tell a pair of yacs, such as `SOLVER.MAX_ITER 900`, from a file's name followed by a number."""
    if not _PAIRED_KEY.fullmatch(text) or _is_flag(following):
        return False
    last = text.rpartition(".")[2]
    return text.isupper() or len(last) > 5 or "_" in last


def _flag(arg: Arg, rest: list[Arg], declared: Sequence[Declared]) -> list[Fact]:
    """Read one flag, and pop its values from `rest`, which holds the remaining words last first."""
    flag, equals, text = arg.text.partition("=")
    option = _declaration(flag, declared)
    is_short = flag[1:2] not in ("-", "")
    if option is None and is_short and (flag[2:].isdigit() or _declaration(flag[:2], declared)):
        flag, equals, text = flag[:2], "=", arg.text[2:]  # as in `-b32`
        option = _declaration(flag, declared)
    name, place = flag.lstrip("-"), arg.place
    value: Any = typed(text)
    if option and option.const and not equals:
        value = option.const[0]
    elif not equals and rest and not _is_flag(rest[-1].text) and not _starts_overrides(rest[-1].text):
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
    """Whether the next word is one more value of a flag whose first value is `first`."""
    if option and option.takes_many:
        return not _is_flag(following) and not _starts_overrides(following) and following != UNKNOWN
    return type(first) in (int, float) and type(typed(following)) in (int, float)


def _starts_overrides(following: str) -> bool:
    """Whether a word begins an override. In `--amp a.b=1` and `--amp A.B 1` the flag has no value."""
    is_file = following.lower().endswith((*ENDINGS, *PLAIN_ENDINGS))
    is_pair = following.isupper() and bool(_PAIRED_KEY.fullmatch(following)) and not is_file
    return is_pair or bool(_OVERRIDE.fullmatch(following) and "/" not in following.partition("=")[0])
