"""NAME=VALUE in all its forms, and the builtins that set variables."""

import re
from collections.abc import Sequence

from slurm_predict.script.shell.expand import Expander
from slurm_predict.script.shell.lexer import Part, Parts, Word
from slurm_predict.script.shell.state import UNKNOWABLE, UNKNOWN_ARG, UNSET, State, Variable, elements
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg, known

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^=]*\])?\+?=", re.ASCII)
DECLARERS = {"export": "x", "declare": "", "typeset": "", "local": "", "readonly": "r"}
_OPTIONS = {"a": "allexport", "e": "errexit", "f": "noglob"}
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
    words.unordered = target != name and "?" in old.flags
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
        for arg in words.names(item):
            values[index], index = arg, index + 1
    flags = old.flags.replace("?", "") + "a" * ("a" not in old.flags.lower())
    flags += "?" * (words.unordered and "A" not in flags)
    words.state.variables[name] = Variable(values, flags, not words.uncounted)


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
            if "n" in flags:
                _refer(match[1], value.text, "g" not in flags, words.state)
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


def _refer(name: str, target: str, is_local: bool, state: State) -> None:
    """Until the function returns, the value is kept under the reference's name alone."""
    is_followed = is_local and state.shadowed and target.isidentifier() and target != name
    state.variables[name] = state.get(target) if is_followed else UNKNOWABLE
    state.variables[target] = UNKNOWABLE
    if is_followed:
        state.references += ((len(state.shadowed), name, target),)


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


def set_options(texts: Sequence[str], state: State) -> int:
    """Those at the start of `texts`, as `set` and bash itself take them. Returns how many words they are."""
    at = 0
    while at < len(texts) and (text := texts[at]).startswith(("-", "+")) and text != "--":
        names = [] if text.startswith("--") else [_OPTIONS[letter] for letter in text if letter in _OPTIONS]
        takes_name = text[1:2] != "-" and "o" in text.lower()
        for name in (*names, *texts[at + 1 : at + 1 + takes_name]):
            state.switch(name, text[0] == "-")
        at += 1 + (takes_name or text in ("--rcfile", "--init-file"))
    return at


def set_(args: Sequence[Arg], words: Expander) -> None:
    if rest := args[set_options([arg.text for arg in args], words.state) :]:
        words.state.put_list("@", rest[rest[0].text == "--" :], not words.uncounted)


def shopt(args: Sequence[Arg], words: Expander) -> None:
    for arg in args[1:] if args and args[0].text[:2] in ("-s", "-u") else ():
        words.state.switch(arg.text, args[0].text[1] == "s")


def descriptor(number: str) -> str:
    """The variable that holds what is left to read from it, under a name that no script can use."""
    return f"descriptor {number}"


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
    other = descriptor(options["u"]) if options.get("u", "0") != "0" else ""
    source = (words.state.get(other).values.get(0) if other else words.state.input) or UNKNOWN_ARG
    line, found, left = source.text.partition(options.get("d", "\n")[:1] or "\x04")
    words.budget.spend(len(source.text) // 256)
    is_known = (known(line) or options.get("d") == "") and not options.keys() & set("nN")
    remains = Arg(left, source.place) if is_known else UNKNOWN_ARG
    if other:
        words.state.put(other, remains)
    else:
        words.state.input = remains
    if is_known and not any(text.startswith("-") and "r" in text for text in args):
        line = re.sub(r"\\(\W)", lambda match: UNKNOWN if match[1].isspace() else match[1], line)
    fields = [text for text, kept in words.separated(line) if text or kept] if is_known else []
    if "a" in options:
        words.state.put_list(
            options["a"], [Arg(t, source.place) for t in fields] if is_known else [UNKNOWN_ARG], is_known
        )
    if not names:
        names, fields = ["REPLY"], [line]
    if len(fields) > len(names):  # the last name takes the rest of the line
        for text in fields[: len(names)]:
            start = line.find(text)
            line, tail = line[start + len(text) :], line[start:]
        fields[len(names) - 1 :] = [tail.strip()]
    for at, name in enumerate(names):
        words.assign_to(name, Arg("".join(fields[at : at + 1]) if is_known else UNKNOWN, source.place))
    return bool(found) if is_known else None


def mapfile(args: Sequence[str], words: Expander) -> bool:
    source = words.state.input or UNKNOWN_ARG
    name = args[-1] if args and args[-1].isidentifier() else "MAPFILE"
    is_known = known(source.text.replace(SOMETHING, "")) and {*args} <= {"-t", name}
    lines = re.findall(r".*\n|.+", source.text) if is_known else [UNKNOWN]
    words.budget.spend(len(lines) // 4)
    lines = [line.removesuffix("\n") for line in lines] if "-t" in args else lines
    words.state.put_list(name, [Arg(line, source.place) for line in lines], is_known)
    return True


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
