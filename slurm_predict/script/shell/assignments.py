"""NAME=VALUE in all its forms, and the builtins that set variables."""

import itertools
import re
from collections.abc import Sequence

from slurm_predict.script.shell.expand import Expander
from slurm_predict.script.shell.lexer import Part, Parts, Word
from slurm_predict.script.shell.state import UNKNOWABLE, UNKNOWN_ARG, UNSET, State, Variable, elements
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg, known

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^=]*\])?\+?=", re.ASCII)
# The builtins that declare variables, each with the flag that it implies.
DECLARERS = {"export": "x", "declare": "", "typeset": "", "local": "", "readonly": "r"}
_OPTIONS = {"a": "allexport", "e": "errexit", "f": "noglob"}
# This variable holds the position of getopts inside a word such as -vb8. No script can use its name.
_LETTER = "getopts letter"


def _halves(parts: Parts) -> tuple[Parts, Parts]:
    """Split a word at its first unquoted `=`."""
    for at, part in enumerate(parts):
        if part.kind == "text" and not part.quoted and "=" in part.text:
            before, _, after = part.text.partition("=")
            value = [Part("text", after, False)] if after else []
            return (*parts[:at], Part("text", before, False)), (*value, *parts[at + 1 :])
    return parts, ()


def assign(word: Word, words: Expander, value: Arg | None = None) -> None:
    """Carry out NAME=VALUE or NAME=(...). Pass `value` if the right-hand side was expanded already."""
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
    appends, name = target.endswith("+"), target.removesuffix("+")
    old = words.state.get(name)
    values = dict(old.values) if appends else {}
    words.uncounted = appends and not old.counted
    words.unordered = appends and "?" in old.flags
    words.budget.spend(len(values) // 64)
    index = 1 + max((key for key in values if isinstance(key, int)), default=-1)
    for item in items:
        before, after = _halves(item.parts)
        has_subscript = item.raw.startswith("[") and before != item.parts and before[-1].text.endswith("]")
        if not has_subscript:
            for arg in words.names(item):
                values[index] = arg
                index += 1
        elif (key := words.key(name, words.text(before)[1:-1])) is None:
            words.uncounted = True
            values[0] = UNKNOWN_ARG
        else:
            values[key or 0] = words.whole(item, after)
            if isinstance(key, int):
                index = key + 1
    flags = old.flags.replace("?", "")
    if "a" not in flags.lower():
        flags += "a"
    if words.unordered and "A" not in flags:
        flags += "?"
    words.state.variables[name] = Variable(values, flags, not words.uncounted)


def declare(command: str, operands: Sequence[Word], words: Expander) -> None:
    """Run `declare`, `export`, `local`, `readonly` or `typeset`."""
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
            if text == "+x" or (command, text) == ("export", "-n"):
                flags += "X"  # our own flag, which takes the export away
            elif text.startswith("-"):
                flags += text[1:]
            elif text.startswith("+"):
                continue
            elif not known(target):
                words.state.doubt_all()
            elif "f" in flags:
                words.state.exported_functions |= {text}
            else:
                _declare(command, target.partition("[")[0], flags, words)
                if equals:
                    _assign_text(target, Arg(rest, place), words)


def _refer(name: str, target: str, is_local: bool, state: State) -> None:
    """Carry out `local -n`. The target's value moves to the reference until the function returns."""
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
        state.variables[name] = UNSET._replace(flags="x") if "x" in state.get(name).flags else UNSET
    old = state.get(name)
    added = "".join(flag for flag in "xiaAlu" if flag in flags and flag not in old.flags)
    kept = old.flags + added
    if "X" in flags:
        kept = kept.replace("x", "")
    variable = UNSET if "A" in added else old
    state.variables[name] = variable._replace(flags=kept)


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
    """Apply the options that `texts` begins with, as `set` and bash do. Returns how many words they took."""
    at = 0
    while at < len(texts) and (text := texts[at]).startswith(("-", "+")) and text != "--":
        names = [] if text.startswith("--") else [_OPTIONS[letter] for letter in text if letter in _OPTIONS]
        at += 1
        if text[1:2] != "-" and "o" in text.lower():  # as in `-o pipefail`
            names += texts[at : at + 1]
            at += 1
        elif text in ("--rcfile", "--init-file"):
            at += 1
        for name in names:
            state.switch(name, text[0] == "-")
    return at


def set_(args: Sequence[Arg], words: Expander) -> None:
    taken = set_options([arg.text for arg in args], words.state)
    if rest := args[taken:]:
        parameters = rest[1:] if rest[0].text == "--" else rest
        words.state.put_list("@", parameters, not words.uncounted)


def shopt(args: Sequence[Arg], words: Expander) -> None:
    if args and args[0].text.startswith(("-s", "-u")):
        for arg in args[1:]:
            words.state.switch(arg.text, args[0].text.startswith("-s"))


def descriptor(number: str) -> str:
    """The variable that holds what is left to read from a file descriptor. No script can use its name."""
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
    """Run `read`: take one line of input and share its fields among the named variables."""
    options, names = _read_options(args)
    other = descriptor(options["u"]) if options.get("u", "0") != "0" else ""
    source = (words.state.get(other).values.get(0) if other else words.state.input) or UNKNOWN_ARG
    delimiter = options.get("d", "\n")[:1] or "\x04"  # `-d ''` reads to the end
    line, found, left = source.text.partition(delimiter)
    words.budget.spend(len(source.text) // 256)
    counts_characters = "n" in options or "N" in options
    is_known = (known(line) or options.get("d") == "") and not counts_characters
    remains = Arg(left, source.place) if is_known else UNKNOWN_ARG
    if other:
        words.state.put(other, remains)
    else:
        words.state.input = remains
    if not is_known:
        if "a" in options:
            words.state.put_list(options["a"], [UNKNOWN_ARG], counted=False)
        for name in names or ["REPLY"]:
            words.assign_to(name, Arg(UNKNOWN, source.place))
        return None
    if not any(text.startswith("-") and "r" in text for text in args):
        line = re.sub(r"\\(\W)", lambda match: UNKNOWN if match[1].isspace() else match[1], line)
    fields = [text for text, kept in words.separated(line) if text or kept]
    if "a" in options:
        words.state.put_list(options["a"], [Arg(text, source.place) for text in fields])
    if not names:
        names, fields = ["REPLY"], [line]
    if len(fields) > len(names):  # the last variable takes the rest of the line
        for text in fields[: len(names) - 1]:
            line = line[line.find(text) + len(text) :]
        fields[len(names) - 1 :] = [line[line.find(fields[len(names) - 1]) :].strip()]
    for name, text in itertools.zip_longest(names, fields, fillvalue=""):
        words.assign_to(name, Arg(text, source.place))
    return bool(found)


def _read_options(args: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The options of `read` that take a value, by their letter, and the names of its variables."""
    options, names, rest = {}, [], iter(args)
    for text in rest:
        if not text.startswith("-"):
            names.append(text)
        elif text[-1] in "adnNptu":
            options[text[-1]] = next(rest, "")
    return options, names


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
    arg, *following = elements(given)[index - 1 : index + 1] or [Arg("", words.place)]
    at = words.arithmetic.value(words.text_of(_LETTER) or "1")
    letters, variable = args[:2]
    if not given.counted or not at or not known(arg.text[: at + 1]):
        for name in (variable, "OPTARG", "OPTIND"):
            words.assign_to(name, UNKNOWN)
        return None
    if not arg.text.startswith("-") or arg.text in ("-", "--"):
        words.assign_to("OPTIND", str(index + 1 if arg.text == "--" else index))
        return False
    unread = arg.text[at:]
    letter, tail = unread[:1], unread[1:]
    takes_value = f"{letter}:" in letters
    value, next_index, next_letter = Arg("", arg.place), index + 1, 1
    if takes_value and tail:  # as in `-b8`
        value = Arg(tail, arg.place)
    elif takes_value and following:  # as in `-b 8`
        value, next_index = following[0], index + 2
    elif tail:  # more options follow in the same word
        next_index, next_letter = index, at + 1
    words.state.put(_LETTER, Arg(str(next_letter), arg.place))
    words.assign_to(variable, letter if letter in letters else "?")
    words.assign_to("OPTARG", value)
    words.assign_to("OPTIND", str(next_index))
    return True
