"""NAME=VALUE in all its forms, and the builtins that set variables."""

import re
from collections.abc import Sequence

from slurm_predict.script.shell.expand import Expander
from slurm_predict.script.shell.lexer import Part, Parts, Word
from slurm_predict.script.shell.state import UNKNOWABLE, UNKNOWN_ARG, UNSET, Variable, elements
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg, known

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^=]*\])?\+?=", re.ASCII)
DECLARERS = {"export": "x", "declare": "", "typeset": "", "local": "", "readonly": "r"}
_LETTER = "getopts letter"  # its place in a word such as -vb8, under a name that no script can use


def _halves(parts: Parts) -> tuple[Parts, Parts]:
    """Before and after the first bare `=`."""
    for at, part in enumerate(parts):
        if part.kind == "text" and not part.quoted and "=" in part.text:
            before, _, after = part.text.partition("=")
            value = [Part("text", after, False)] * bool(after)
            return (*parts[:at], Part("text", before, False)), (*value, *parts[at + 1 :])
    return parts, ()


def assign(word: Word, words: Expander, value: Arg | None = None) -> None:
    """`value` is the right-hand side, if that was expanded already."""
    before, after = _halves(word.parts)
    words.place = word.place
    target = words.text(before)
    if word.items is None:
        _assign_text(target, value or words.whole(word, after), words)
    else:
        _assign_array(target, word.items, words)


def _assign_text(target: str, value: Arg, words: Expander) -> None:
    appends, target = target.endswith("+"), target.removesuffix("+")
    old = words.text_of(target) if appends else ""
    if "i" in words.state.get(target.partition("[")[0]).flags:
        number = words.arithmetic.value(f"{old or 0}+({value.text or 0})")
        words.assign_to(target, SOMETHING if number is None else str(number))
    else:
        words.assign_to(target, Arg(old + value.text, value.place))


def _assign_array(target: str, items: Sequence[Word], words: Expander) -> None:
    name = target.removesuffix("+")
    old = words.state.get(name)
    values = dict(old.values) if target != name else {}
    words.uncounted = target != name and not old.counted
    words.budget.spend(len(values) // 64)
    index = 1 + max((key for key in values if isinstance(key, int)), default=-1)
    for item in items:
        before, after = _halves(item.parts)
        if item.raw.startswith("[") and before != item.parts and before[-1].text.endswith("]"):
            key = words.key(name, words.text(before)[1:-1])
            words.uncounted |= key is None
            values[key or 0] = UNKNOWN_ARG if key is None else words.whole(item, after)
            index = key + 1 if isinstance(key, int) else index
            continue
        for arg in words.fields([item]):
            words.uncounted |= is_glob(item)
            values[index], index = UNKNOWN_ARG if is_glob(item) else arg, index + 1
    flags = old.flags + "a" * ("a" not in old.flags.lower())
    words.state.variables[name] = Variable(values, flags, not words.uncounted)


def is_glob(word: Word) -> bool:
    return any(p.kind == "text" and not p.quoted and ("*" in p.text or "?" in p.text) for p in word.parts)


def declare(command: str, operands: Sequence[Word], words: Expander) -> None:
    flags = DECLARERS[command]
    # All values are expanded before any is assigned.
    values = [words.whole(w, _halves(w.parts)[1]) if ASSIGNMENT.match(w.raw) else None for w in operands]
    for word, value in zip(operands, values, strict=True):
        if value and (match := ASSIGNMENT.match(word.raw)):
            _declare(command, match[1], flags, words)
            assign(word, words, value)
            if "r" in flags:
                variable = words.state.get(match[1])
                words.state.variables[match[1]] = variable._replace(flags=variable.flags + "r")
            if "n" in flags:  # a reference, through which the other may be set
                words.state.variables |= dict.fromkeys((match[1], value.text), UNKNOWABLE)
            continue
        for text, place in words.fields([word]):
            target, equals, rest = text.partition("=")
            if text.startswith(("-", "+")):
                unexports = text == "+x" or (command, text) == ("export", "-n")
                flags += "X" if unexports else text[1:] * text.startswith("-")
            elif not known(target):
                words.state.doubt_all()
            elif "f" in flags:
                words.state.exported_functions |= {text}
            else:
                _declare(command, target.partition("[")[0], flags, words)
                if equals:
                    _assign_text(target, Arg(rest, place), words)


def _declare(command: str, name: str, flags: str, words: Expander) -> None:
    state = words.state
    is_local = command in ("local", "declare", "typeset") and "g" not in flags
    if is_local and state.shadowed and name not in state.shadowed[-1]:
        state.shadowed[-1][name] = state.variables.get(name)
        state.variables[name] = UNSET._replace(flags="x" * ("x" in state.get(name).flags))
    old = state.get(name)
    added = "".join(flag for flag in "xiaAlu" if flag in flags and flag not in old.flags)
    flags = (old.flags + added).replace("x", "" if "X" in flags else "x")
    state.variables[name] = (UNSET if "A" in added else old)._replace(flags=flags)


def unset(args: Sequence[str], words: Expander) -> bool:
    for text in args:
        name, _, subscript = text.removesuffix("]").partition("[")
        old, key = words.state.get(name), words.key(name, subscript)
        if "-f" in args:
            words.state.functions.pop(name, None)
        elif subscript:
            kept = {k: value for k, value in old.values.items() if k != key}
            words.state.variables[name] = UNKNOWABLE if key is None else old._replace(values=kept)
        elif name.isidentifier():
            words.state.variables[name] = UNSET
    return True


def set_(args: Sequence[Arg], words: Expander) -> bool:
    for at, (text, _) in enumerate(args):
        if text == "--" or not (text.startswith(("-", "+")) or (at and args[at - 1].text.endswith("o"))):
            words.state.put_list("@", args[at + (text == "--") :], not words.uncounted)
            break
        if text == "allexport" or (text[0] in "-+" and "a" in text):
            words.state.export_all = args[at - (text == "allexport")].text.startswith("-")
    return True


def shopt(args: Sequence[Arg], words: Expander) -> None:
    texts = {arg.text for arg in args}
    if "nocasematch" in texts and texts & {"-s", "-u"}:
        words.state.ignores_case = "-s" in texts


def shift(args: Sequence[str], words: Expander) -> bool | None:
    old, count = words.state.get("@"), words.arithmetic.value(args[0] if args else "1")
    if count is None or not old.counted:
        words.state.put_list("@", [UNKNOWN_ARG], counted=False)
        return None
    words.budget.spend(len(old.values) // 64)
    if fits := 0 <= count <= len(old.values):
        words.state.put_list("@", elements(old)[count:])
    return fits


def read(args: Sequence[str], words: Expander) -> bool | None:
    options, names, rest = {}, [], list(reversed(args))
    while rest:
        text = rest.pop()
        if text.startswith("-") and text[-1] in "adnNptu":
            options[text[-1]] = rest.pop() if rest else ""
        elif not text.startswith("-"):
            names.append(text)
    source = words.state.input or UNKNOWN_ARG
    line, found, left = source.text.partition(options.get("d", "\n")[:1] or "\x04")
    words.budget.spend(len(source.text) // 256)
    is_known = (known(line) or options.get("d") == "") and not options.keys() & set("nNu")
    words.state.input = Arg(left, source.place) if is_known else UNKNOWN_ARG
    fields = [text for text, kept in words.separated(line) if text or kept] if is_known else []
    if "a" in options:
        words.state.put_list(
            options["a"], [Arg(t, source.place) for t in fields] if is_known else [UNKNOWN_ARG], is_known
        )
    names = names or ["REPLY"]
    if len(fields) > len(names):  # the last name takes the rest of the line
        for text in fields[: len(names)]:
            start = line.find(text)
            line, tail = line[start + len(text) :], line[start:]
        fields[len(names) - 1 :] = [tail.strip()]
    for at, name in enumerate(names):
        words.assign_to(name, Arg("".join(fields[at : at + 1]) if is_known else UNKNOWN, source.place))
    return bool(found) if is_known else None


def getopts(args: Sequence[str], words: Expander) -> bool | None:
    if len(args) < 2:
        return False
    given = words.state.get("@")
    index = words.arithmetic.value(words.text_of("OPTIND") or "1") or 1
    text, *rest = elements(given)[index - 1 : index + 1] or [Arg("", words.place)]
    at = words.arithmetic.value(words.text_of(_LETTER) or "1")
    letter, tail = text.text[at or 1 :][:1], text.text[at or 1 :][1:]
    takes_value = f"{letter}:" in args[0]
    if not given.counted or not at or not known(text.text[: at + 1]):
        for name in (args[1], "OPTARG", "OPTIND"):
            words.assign_to(name, UNKNOWN)
        return None
    if not text.text.startswith("-") or text.text in ("-", "--"):
        words.assign_to("OPTIND", str(index + (text.text == "--")))
        return False
    separate, has_more = takes_value and not tail and bool(rest), bool(tail) and not takes_value
    words.state.put(_LETTER, Arg(str(at + 1 if has_more else 1), text.place))
    words.assign_to(args[1], letter if letter in args[0] else "?")
    words.assign_to("OPTARG", rest[0] if separate else Arg(tail * takes_value, text.place))
    words.assign_to("OPTIND", str(index + (not has_more) + separate))
    return True
