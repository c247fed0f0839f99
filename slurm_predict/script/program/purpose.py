"""Telling a training from preparation and evaluation."""

import os
import re

from slurm_predict.script.knowledge import SIGNS
from slurm_predict.script.program.choice import Chooser
from slurm_predict.script.program.facts import CONFIG, FLAG, FORCED, Invocation
from slurm_predict.script.program.reach import SKIPPED, SURE
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.text import known, tokens

_SHORT_INLINE = 400  # characters of `python -c` that are taken to run in no time


class Purpose:
    """Weighs what a program's source, name and settings suggest. A step answers "" when it cannot tell."""

    def __init__(self, choose: Chooser) -> None:
        self.choose, self.call, self.uses = choose, choose.call, choose.uses
        self.names, self.label = choose.vocabulary.names, _label(choose.call.name)
        operands = choose.gathered.arguments.operands
        self.verbs = tokens(" ".join(arg.text for arg in operands[:2] if arg.text.isalpha()))
        words = tokens(self.label)
        training_word = (words | self.verbs) & self.names["training"]
        self.says_training = bool(training_word or re.search("(?i)train(?!ed)", self.label))
        self.says_other = bool(words & self.names["other_work"] or re.search(SIGNS["converts"], self.label))
        # The highest rank at which an unambiguous name states the training's length.
        lengths = map(choose.by_name, ("epochs", "steps", "passes", "length_samples"))
        self.length_rank = max((length.rank for length in lengths if length and not length.weak), default=0)
        self.has_length = self.length_rank >= CONFIG  # a flag or a file gives the epochs or the steps
        self.learns = self._is_given(("trains", "learning_rate"), (FLAG,))

    def kind(self) -> str:
        """A kind of `Finding`, "unlikely" for work with no sign either way, or "" if it takes no time."""
        if self.verbs & self.names["other_work"] and not self.verbs & self.names["training"]:
            return "work"
        uses, source = self.uses, self.call.source
        reached = {uses.reach(spot) for spot in uses.learning} if uses else set()
        kind = self._as_asked(is_reached=SURE in reached)
        if kind != "work" and reached and max(reached) == SKIPPED:
            kind = self._without_its_training(is_all_seen=reached == {SKIPPED}) or kind
        if uses and not kind:
            kind = self._by_its_source(uses)
        if not kind and source and not source.path:
            return self._of_inline(source.text)
        return kind or self._by_its_name() or self._by_its_settings()

    def _is_given(self, roles: tuple[str, ...], ranks: tuple[int, ...]) -> bool:
        """Whether a setting for one of the roles has one of the ranks."""
        return any(choice and choice.rank in ranks for choice in map(self.choose.by_name, roles))

    def _by_its_source(self, uses: Uses) -> str:
        if not (self.says_training or self.learns) and uses.only_evaluates():
            return "hidden" if self.length_rank == FLAG and not self.says_other else "work"
        is_plausible = self.says_training or not self.says_other or uses.phases
        return "training" if any(map(uses.may_run, uses.learning)) and is_plausible else ""

    def _by_its_name(self) -> str:
        """Judge a program whose name, or whose framework, speaks against a training."""
        choose, names = self.choose, self.names
        rules = choose.vocabulary.rules
        evaluates = "evaluates_unless_given_data" in rules and choose.named["only_evaluates"]
        if evaluates and not (self.has_length or self.learns or choose.gathered.floor):
            return "work"
        words = re.split("[^a-z]+", self.label.lower())
        # `train_and_test` leads with training, but `prepare_train` and `train_test_split` do not.
        telling = [word for word in words if word in names["training"] or word in names["other_work"]]
        leads = telling and telling[0] in names["training"] and names["preparation"].isdisjoint(telling)
        if not self.says_other or leads:
            return ""
        # `plot_training` only mentions a training, unlike `prepare_and_train`.
        only_mentions = words[0] in names["preparation"] and "and" not in words[1:]
        if self.says_training and self.has_length and not only_mentions:
            return "training"
        return "hidden" if self.has_length and self.learns else "work"

    def _by_its_settings(self) -> str:
        choose, words = self.choose, self.names["training"]
        if holds_commands(self.call) and not (self.has_length or choose("batch")):
            return "hidden"
        if self.call.gives_value and not self.says_training:
            return "work"
        is_only_a_fit = tokens(self.label) & words == {"fit"}  # it may fit a curve, not a network
        if (self.says_training and not is_only_a_fit) or self.has_length or self.learns:
            return "training"
        if epochs := choose("epochs"):
            return "likely" if epochs.weak else "training"
        if self.says_training or (choose("steps") and choose("batch")):
            return "likely"
        if self.uses:
            return "hidden" if any(tokens(use) & words for use in self.uses.code.program.uses) else "unlikely"
        return "hidden" if self.call.is_python or choose("batch") else "unlikely"

    def _without_its_training(self, is_all_seen: bool) -> str:
        """Judge a run that seems to skip its training, which is believed only if other work was asked for."""
        facts = self.choose.gathered.arguments.facts
        asked = [fact.key[-1] for fact in facts if fact.value is True]
        asked += [fact.value for fact in facts if isinstance(fact.value, str) and fact.value.isidentifier()]
        is_turned_off = self._is_given(("mode", "trains"), (CONFIG, FLAG, FORCED))
        if is_turned_off or tokens(" ".join(asked)) & {*self.names["other_work"], "only"}:
            return "work"
        return "hidden" if is_all_seen else ""

    def _of_inline(self, text: str) -> str:
        """Judge source that stands in the script itself. A short piece without loops takes no time."""
        if len(text) < _SHORT_INLINE and not re.search(r"\b(?:for|while|sleep|train\w*|main)\b|^\0", text):
            return ""
        return "work" if self.uses and "train" not in text else "hidden"

    def _as_asked(self, is_reached: bool) -> str:
        """Answer "work" if the settings ask for something other than a training, and "hidden" if they may."""
        choose, uses, names = self.choose, self.uses, self.names
        mode, trains, resumes = map(choose.by_name, ("mode", "trains", "resumes"))
        words = tokens(mode.value) if mode and mode.value and mode.rank >= CONFIG else frozenset()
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
        if uses and (has_a_do_flag or lacks_do_train):
            return "work" if "do_train" in uses.code.program.uses else ""
        if not flags or (has_a_do_flag and self.says_training and self.has_length):
            return ""
        # `--test` may mean "only test" or "test afterwards". A length on the command line suggests the
        # second, but one in a file does not, since a run that only tests reads the same file.
        if uses and is_reached and flags[0] in uses.code.program.uses:
            return "" if self.has_length else "hidden"
        if has_a_do_flag or not self.has_length or (resumes and resumes.rank == FLAG):
            return "work"
        return "" if self.length_rank == FLAG else "hidden"


def holds_commands(call: Invocation) -> bool:
    """Whether this is a script or an agent that cannot be read, and may run any number of programs."""
    return not call.is_python and (call.name.endswith(".sh") or not known(call.name) or call.name == "wandb")


def _label(name: str) -> str:
    """The telling part of a program's name: `tools/train.py` and `pkg.train.main` both train."""
    parts = re.sub(r"\.(py|sh)$", "", os.path.basename(name)).split(".")
    needs_two_parts = parts[-1].endswith("main") or "/" in name
    return ".".join(parts[-2:]) if needs_two_parts else parts[-1]
