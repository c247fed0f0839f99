"""Telling a training from preparation and evaluation."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from slurm_predict.script.program.choice import Chooser
from slurm_predict.script.program.facts import CONFIG, FLAG, FORCED, tokens
from slurm_predict.script.program.invocation import Invocation
from slurm_predict.script.program.reach import SKIPPED, SURE
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.text import known

_SHORT_INLINE = 400  # characters of `python -c` that are taken to run in no time
_CONVERTS = re.compile(r"(?:_to_|2)(?:fp\d+|hf|gguf|onnx|safetensors|csv|jsonl?|parquet|lmdb|hdf5|h5|coco)$")
_LENGTHS = ("epochs", "steps", "passes", "length_samples")


class _Signs(NamedTuple):
    """What a program's name and settings suggest about its purpose."""

    label: str  # the telling part of its name
    says_training: bool  # its name or subcommand has a word such as "train"
    says_other: bool  # its name has a word such as "eval" or "prepare"
    has_length: bool  # a flag or a file gives the epochs or the steps
    learns: bool  # a flag turns training on, or gives a learning rate


def purpose(call: Invocation, choose: Chooser, uses: Uses | None) -> str:
    """Decide what kind of work a program does.

    The answer is a kind of `Finding` ("training", "likely", "hidden" or "work"), or "unlikely" for work
    that shows no sign either way, or "" for a program that takes no time. The helpers below answer ""
    when they cannot tell.
    """
    names, label = choose.vocabulary.names, _label(call.name)
    verbs = tokens(" ".join(arg.text for arg in choose.gathered.arguments.operands[:2] if arg.text.isalpha()))
    if verbs & names["other_work"] and not verbs & names["training"]:
        return "work"
    signs = _Signs(
        label,
        says_training=bool(
            (tokens(label) | verbs) & names["training"] or re.search("(?i)train(?!ed)", label)
        ),
        says_other=bool(tokens(label) & names["other_work"] or _CONVERTS.search(label)),
        has_length=_length_rank(choose) >= CONFIG,
        learns=_is_given(choose, ("trains", "learning_rate"), (FLAG,)),
    )
    reached = {uses.reach(spot) for spot in uses.learning} if uses else set()
    kind = _as_asked(choose, uses, signs.says_training and signs.has_length, SURE in reached)
    if kind != "work" and reached and max(reached) == SKIPPED:
        kind = _without_its_training(choose, is_all_seen=reached == {SKIPPED}) or kind
    if uses and not kind:
        kind = _by_its_source(choose, uses, signs)
    if kind:
        return kind
    if call.source and not call.source.path:
        return _of_inline(call.source.text, uses)
    return _by_its_name(choose, signs) or _by_its_settings(call, choose, uses, signs)


def _is_given(choose: Chooser, roles: tuple[str, ...], ranks: tuple[int, ...]) -> bool:
    """Whether a setting for one of the roles has one of the ranks."""
    return any(choice and choice.rank in ranks for choice in map(choose.by_name, roles))


def _length_rank(choose: Chooser) -> int:
    """The highest rank at which an unambiguous name states the training's length."""
    lengths = map(choose.by_name, _LENGTHS)
    return max((length.rank for length in lengths if length and not length.weak), default=0)


def _by_its_source(choose: Chooser, uses: Uses, signs: _Signs) -> str:
    if not (signs.says_training or signs.learns) and uses.only_evaluates():
        return "hidden" if _length_rank(choose) == FLAG and not signs.says_other else "work"
    trains = uses.trains() and (signs.says_training or not signs.says_other or uses.phases)
    return "training" if trains else ""


def _by_its_name(choose: Chooser, signs: _Signs) -> str:
    """Judge a program whose name, or whose framework, speaks against a training."""
    names, rules = choose.vocabulary.names, choose.vocabulary.rules
    evaluates = "evaluates_unless_given_data" in rules and choose.named["only_evaluates"]
    if evaluates and not (signs.has_length or signs.learns or choose.gathered.floor):
        return "work"
    if not signs.says_other or _leads_with_training(signs.label, names):
        return ""
    if signs.says_training and signs.has_length and not _is_about_training(signs.label, names):
        return "training"
    return "hidden" if signs.has_length and signs.learns else "work"


def _by_its_settings(call: Invocation, choose: Chooser, uses: Uses | None, signs: _Signs) -> str:
    words = choose.vocabulary.names["training"]
    if holds_commands(call) and not (signs.has_length or choose("batch")):
        return "hidden"
    if call.gives_value and not signs.says_training:
        return "work"
    is_only_a_fit = tokens(signs.label) & words == {"fit"}  # it may fit a curve, not a network
    if (signs.says_training and not is_only_a_fit) or signs.has_length or signs.learns:
        return "training"
    if epochs := choose("epochs"):
        return "likely" if epochs.weak else "training"
    if signs.says_training or (choose("steps") and choose("batch")):
        return "likely"
    if uses:
        return "hidden" if any(tokens(use) & words for use in uses.code.program.uses) else "unlikely"
    return "hidden" if call.is_python or choose("batch") else "unlikely"


def _without_its_training(choose: Chooser, is_all_seen: bool) -> str:
    """Judge a run that seems to skip its training. That is believed only if it was asked for other work."""
    asked = []
    for fact in choose.gathered.arguments.facts:
        if fact.value is True:
            asked.append(fact.key[-1])
        elif isinstance(fact.value, str) and fact.value.isidentifier():
            asked.append(fact.value)
    is_turned_off = _is_given(choose, ("mode", "trains"), (CONFIG, FLAG, FORCED))
    if is_turned_off or tokens(" ".join(asked)) & {*choose.vocabulary.names["other_work"], "only"}:
        return "work"
    return "hidden" if is_all_seen else ""


def holds_commands(call: Invocation) -> bool:
    """Whether this is a script or an agent that cannot be read, and may run any number of programs."""
    return not call.is_python and (call.name.endswith(".sh") or not known(call.name) or call.name == "wandb")


def _leads_with_training(label: str, names: Mapping[str, frozenset[str]]) -> bool:
    """True of the name `train_and_test`, but not of `prepare_train` or `train_test_split`."""
    telling = names["training"] | names["other_work"]
    words = [word for word in re.split("[^a-z]+", label.lower()) if word in telling]
    return bool(words) and words[0] in names["training"] and not names["preparation"].intersection(words)


def _is_about_training(label: str, names: Mapping[str, frozenset[str]]) -> bool:
    """Whether a name only mentions training, as `plot_training` does and `prepare_and_train` does not."""
    first, *rest = re.split("[^a-z]+", label.lower())
    return first in names["preparation"] and "and" not in rest


def _label(name: str) -> str:
    """The telling part of a program's name: `tools/train.py` and `pkg.train.main` both train."""
    parts = re.sub(r"\.(py|sh)$", "", os.path.basename(name)).split(".")
    needs_two_parts = parts[-1].endswith("main") or "/" in name
    return ".".join(parts[-2:]) if needs_two_parts else parts[-1]


def _of_inline(text: str, uses: Uses | None) -> str:
    """Judge source that stands in the script itself. A short piece without loops takes no time."""
    if len(text) < _SHORT_INLINE and not re.search(r"\b(?:for|while|sleep|train\w*|main)\b|^\0", text):
        return ""
    return "work" if uses and "train" not in text else "hidden"


def _as_asked(choose: Chooser, uses: Uses | None, looks_like_training: bool, is_reached: bool) -> str:
    """Answer "work" if the settings ask for something other than a training, and "hidden" if they may."""
    mode, trains, resumes = (choose.by_name(role) for role in ("mode", "trains", "resumes"))
    if mode and mode.value and mode.rank >= CONFIG:
        words, names = tokens(mode.value), choose.vocabulary.names
        if words & (names["other_work"] | names["training"]):
            return "" if words & names["training"] else "work"
    if trains and trains.rank >= CONFIG and trains.value is not None:
        return "" if trains.value else "work"
    for fact, weak in choose.named["only_evaluates"]:
        if not weak and fact.rank >= CONFIG and choose.vocabulary.meaning("only_evaluates", fact) is True:
            return "work"
    flags = [f.key[-1] for f, _ in choose.named["only_evaluates"] if f.value is True and f.rank == FLAG]
    # Hugging Face's examples take flags such as --do_eval, and train only if they are given --do_train.
    has_a_do_flag = bool(flags) and flags[0].startswith("do_")
    lacks_do_train = trains is not None and trains.name == "do_train" and trains.value is False
    if has_a_do_flag or (uses and lacks_do_train):
        heeds_do_train = "do_train" in uses.code.program.uses if uses else not looks_like_training
        return "work" if heeds_do_train else ""
    if not flags:
        return ""
    # `--test` may mean "only test" or "test afterwards". A length on the command line suggests the second,
    # but one in a file does not, since a run that only tests reads the same file.
    length = _length_rank(choose)
    if uses and is_reached and flags[0] in uses.code.program.uses:
        return "" if length >= CONFIG else "hidden"
    if length < CONFIG or (resumes and resumes.rank == FLAG):
        return "work"
    return "" if length == FLAG else "hidden"
