"""Telling a training from preparation and evaluation."""

import os
import re
from collections.abc import Mapping

from slurm_predict.script.program.choice import Chooser
from slurm_predict.script.program.facts import CONFIG, FLAG, tokens
from slurm_predict.script.program.invocation import Invocation
from slurm_predict.script.program.reach import SKIPPED, SURE
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.text import known

_SHORT_INLINE = 400  # characters of `python -c` that are taken to run in no time
_LENGTHS = ("epochs", "steps", "passes", "length_samples")


def purpose(call: Invocation, choose: Chooser, uses: Uses | None) -> str:
    """training, hidden (it may be one), unlikely, work (it is none), or nothing for what takes no time."""
    names, label = choose.vocabulary.names, _label(call.name)
    verbs = tokens(" ".join(arg.text for arg in choose.gathered.arguments.operands[:2] if arg.text.isalpha()))
    says_training = bool((tokens(label) | verbs) & names["training"] or re.search("(?i)train(?!ed)", label))
    says_other = bool(tokens(label) & names["other_work"])
    has_length = any((c := choose.by_name(role)) and c.rank >= CONFIG and not c.weak for role in _LENGTHS)
    if verbs & names["other_work"] and not verbs & names["training"]:
        return "work"
    reached = sorted(map(uses.reach, uses.learning)) if uses else []
    kind = _as_asked(choose, uses, says_training and has_length, SURE in reached)
    if kind != "work" and reached and reached[-1] == SKIPPED:
        kind = _without_its_training(choose, reached[0] == SKIPPED) or kind
    if kind:
        return kind
    if uses and not says_training and uses.only_evaluates():
        return "work"
    if uses and uses.trains() and (says_training or not says_other or uses.phases):
        return "training"
    if call.source and not call.source.path:
        return _of_inline(call.source.text, uses)
    learns = any((c := choose.by_name(role)) and c.rank == FLAG for role in ("trains", "learning_rate"))
    if says_other and not _leads_with_training(label, names):
        return "training" if says_training and has_length else "hidden" if has_length and learns else "work"
    if holds_commands(call) and not (has_length or choose("batch")):
        return "hidden"
    if call.gives_value and not says_training:
        return "work"
    if says_training or has_length or learns or choose("epochs") or (choose("steps") and choose("batch")):
        return "training"
    if uses:
        return (
            "hidden" if any(tokens(use) & names["training"] for use in uses.code.program.uses) else "unlikely"
        )
    return "hidden" if call.is_python or choose("batch") else "unlikely"


def _without_its_training(choose: Chooser, is_all_seen: bool) -> str:
    """The source skips its training. That is believed if the command asks for something else."""
    given = choose.gathered.arguments.facts
    asked = " ".join(f.key[-1] if f.value is True else f.value for f in given if _is_a_request(f.value))
    is_turned_off = any((c := choose.by_name(role)) and c.rank >= CONFIG for role in ("mode", "trains"))
    is_other_work = is_turned_off or tokens(asked) & {*choose.vocabulary.names["other_work"], "only"}
    return "work" if is_other_work else "hidden" if is_all_seen else ""


def _is_a_request(value: object) -> bool:
    return value is True or (isinstance(value, str) and value.isidentifier())


def holds_commands(call: Invocation) -> bool:
    """It cannot be read, and may run any number of programs."""
    return not call.is_python and (call.name.endswith(".sh") or not known(call.name) or call.name == "wandb")


def _leads_with_training(label: str, names: Mapping[str, frozenset[str]]) -> bool:
    """`train_and_test` does; `prepare_train` and `train_test_split` do not."""
    words = [
        word for word in re.split("[^a-z]+", label.lower()) if word in names["training"] | names["other_work"]
    ]
    return bool(words) and words[0] in names["training"] and not names["preparation"].intersection(words)


def _label(name: str) -> str:
    """The telling part of a program's name: `tools/train.py` and `pkg.train.main` both train."""
    parts = re.sub(r"\.(py|sh)$", "", os.path.basename(name)).split(".")
    return ".".join(parts[-2:] if parts[-1].endswith("main") or "/" in name else parts[-1:])


def _of_inline(text: str, uses: Uses | None) -> str:
    if len(text) < _SHORT_INLINE and not re.search(r"\b(?:for|while|sleep|train\w*|main)\b|^\0", text):
        return ""
    return "work" if uses and "train" not in text else "hidden"


def _as_asked(choose: Chooser, uses: Uses | None, looks_like_training: bool, is_reached: bool) -> str:
    """work or hidden, if the settings ask for something other than a training, or may do."""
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
    is_hugging_faces = bool(flags) and flags[0].startswith("do_")  # whose examples train only with --do_train
    if is_hugging_faces or (uses and trains and trains.name == "do_train" and trains.value is False):
        return "work" * ("do_train" in uses.code.program.uses if uses else not looks_like_training)
    if not flags:
        return ""
    # `--test` may mean "only" or "afterwards". A length in a file tells nothing: both runs read that file.
    length = max((c.rank for role in _LENGTHS if (c := choose.by_name(role)) and not c.weak), default=0)
    if uses and is_reached and flags[0] in uses.code.program.uses:
        return "" if length >= CONFIG else "hidden"
    if length < CONFIG or (resumes and resumes.rank == FLAG):
        return "work"
    return "" if length == FLAG else "hidden"
