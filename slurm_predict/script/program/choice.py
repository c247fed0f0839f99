"""One value for each role, out of all the candidates. Candidates that disagree give none."""

import ast
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script.findings import candidate
from slurm_predict.script.program.expressions import plain
from slurm_predict.script.program.facts import (
    CONFIG,
    CONSTANT,
    DEFAULT,
    FLAG,
    LIBRARY,
    LITERAL,
    Fact,
    is_known,
    tokens,
)
from slurm_predict.script.program.gather import Gathered
from slurm_predict.script.program.meanings import Vocabulary
from slurm_predict.script.program.screen import Screen
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.text import UNKNOWN

_NAMES = ("workload", "optimizer", "dataset")  # which the source turns into objects of other names


class Choice(NamedTuple):
    """`value` is None if the setting is stated but not known."""

    value: Any
    origin: Origin
    rank: int
    name: str = ""
    rivals: tuple[str, ...] = ()
    weak: bool = False


Settings = dict[str, Choice | None]


def value_of(choice: Choice | None, otherwise: int | None = None) -> int | None:
    return choice.value if choice else otherwise


def divided(choice: Choice, *divisors: int | None) -> Choice:
    if choice.value is None or None in divisors:
        return choice._replace(value=None)
    share, rest = divmod(choice.value, math.prod(filter(None, divisors)))
    return choice._replace(value=None if rest else share)


def agreed(choices: Sequence[Choice]) -> Choice | None:
    if not choices:
        return None
    distinct = {str(choice.value).lower(): choice for choice in reversed(choices)}
    if len(distinct) == 1:
        return choices[0]
    shown = (text for c in reversed(distinct.values()) for text in c.rivals or [candidate(c.value, c.origin)])
    return choices[0]._replace(value=None, rivals=tuple(dict.fromkeys(shown)))


def highest(choices: Iterable[Choice | None]) -> Choice | None:
    found = [choice for choice in choices if choice]
    best = max((choice.rank for choice in found), default=0)
    return agreed([choice for choice in found if choice.rank == best])


class Chooser:
    def __init__(self, gathered: Gathered, vocabulary: Vocabulary, library_defaults: Sequence[Fact]) -> None:
        self.gathered, self.vocabulary = gathered, vocabulary
        self.named: dict[str, list[tuple[Fact, bool]]] = defaultdict(list)
        self.used: dict[str, list[Fact]] = defaultdict(list)
        self.screen = Screen(gathered, vocabulary)
        for fact in (*gathered.facts, *library_defaults):
            if (found := vocabulary.role(fact)) and (meant := self.screen.by_its_words(fact, *found)):
                self.named[found[0]].append((meant, found[1]))
        if "resumes_with_its_settings" in vocabulary.rules and self.by_name("resumes"):
            for role in list(self.named):
                self._drop_library_default(role)

    def add_uses(self, uses: Uses) -> None:
        for role, facts in self.named.items() if uses.learning else ():
            facts[:] = [
                (fact, weak) for fact, weak in facts if not self.screen.is_idle(fact, role, weak, uses)
            ]
        self.used |= {role: list(facts) for role, facts in uses.values.items()}
        for fact in uses.keywords:
            if (found := self.vocabulary.role(fact._replace(rank=CONFIG))) and not (
                found[1] and not is_known(fact.value)
            ):
                self.used[found[0]].append(fact)
                self._drop_library_default(found[0])
        for role in list(self.named) if uses.spread else ():
            self._drop_library_default(role)

    def _is_well_known(self, name: str | None) -> bool:
        return name is not None and ("/" in name or self.vocabulary.is_of_a_family(name))

    def _drop_library_default(self, role: str) -> None:
        self.named[role] = [(fact, weak) for fact, weak in self.named[role] if fact.rank != LIBRARY]

    def _choice(self, role: str, fact: Fact, weak: bool = False) -> Choice | None:
        stated = fact if isinstance(fact.value, str) else fact._replace(value=plain(fact.value))
        value = self.vocabulary.meaning(role, stated, weak)
        name = fact.key[-1] if fact.key else ""
        return (
            None
            if value is None
            else Choice(None if value == UNKNOWN else value, fact.origin, fact.rank, name, weak=weak)
        )

    def by_name(self, role: str) -> Choice | None:
        if not self.named.get(role):
            return None
        facts = [(fact, weak) for fact, weak in self.named.get(role, ()) if fact.rank >= self.gathered.floor]
        if len(facts) == 1:
            return self._choice(role, *facts[0])
        top: dict[str, int] = defaultdict(int)
        for fact, _ in facts:  # `--max_steps -1` unsets what a file set
            top[fact.key[-1]] = max(top[fact.key[-1]], fact.rank)
        found = [
            (c, f) for f, weak in facts if f.rank == top[f.key[-1]] and (c := self._choice(role, f, weak))
        ]
        best = max(
            (
                (choice.rank, not choice.weak)
                for choice, _ in found
                if not choice.weak or role == "workload" or choice.rank >= FLAG
            ),
            default=None,
        )
        best = best or max(((choice.rank, False) for choice, _ in found), default=None)
        # In `--batch-size 8 -b 16` the short flag may be the same option, given again.
        again = [(c, f) for c, f in found if c.rank == FLAG and type(c.value) is int][-1:]
        found = [(choice, fact) for choice, fact in found if (choice.rank, not choice.weak) == best]
        found += [
            (choice, fact) for choice, fact in again if len(choice.name) == 1 and not self.gathered.declared
        ]
        found = [(c, fact) for c, fact in found if not c.name.endswith("type")] or found  # a name says more
        of_training = [
            (c, fact) for c, fact in found if tokens(" ".join(fact.key)) & {"train", "training", "trainer"}
        ]
        return agreed([choice for choice, _ in of_training or found])

    def _after_assignments(self, role: str, choice: Choice) -> Choice | None:
        """The source may change a setting after reading it."""
        code = self.gathered.code
        stores = code.stores("args", choice.name) if code and choice.name and choice.value is not None else []
        if code and choice.rank >= CONFIG and not stores:
            # A constant that a file overrides may be changed again by a later line.
            later = code.program.main.bindings.get(choice.name, [])[1:]
            if any(isinstance(b.value, ast.BinOp) and code.runs(b) is not False for b in later):
                return choice._replace(value=None)
        if not code or not stores:
            return choice
        before = Fact((choice.name,), choice.value, choice.origin, choice.rank)
        after = [self._choice(role, fact) for fact in code.assigned(stores, lambda: [before])]
        return agreed([changed._replace(rank=choice.rank, name=choice.name) for changed in after if changed])

    def __call__(self, role: str, trust_names: bool = False) -> Choice | None:
        if not self.named.get(role) and not self.used.get(role):
            return None
        named = self.by_name(role)
        if trust_names:
            return named or agreed([c for f in self.used.get(role, ()) if (c := self._choice(role, f))])
        named = named and self._after_assignments(role, named)
        used = [choice for fact in self.used.get(role, ()) if (choice := self._choice(role, fact))]
        if (
            role == "workload" and not named
        ):  # with no setting to vouch for it, it may be any part of the model
            used = [c if self._is_well_known(c.value) else c._replace(value=None) for c in used]
        if (
            self.gathered.floor
        ):  # a default may yet be overridden, but a number or a constant in the call may not
            used = [
                choice
                for choice in used
                if choice.rank in (LITERAL, CONSTANT) or choice.rank >= self.gathered.floor
            ]
        known = [choice for choice in used if choice.value is not None]
        if (
            named is None
            or not used
            or (
                role in _NAMES
                and named.rank > CONSTANT
                and not named.weak
                and not self.screen.is_unused(named.name)
            )
        ):
            return named or agreed(used)
        if any(c.value is None and c.rank >= DEFAULT and c.origin == named.origin for c in used):
            return named._replace(value=None)  # it goes into a sum that cannot be followed
        others = [choice for choice in known if str(choice.value).lower() != str(named.value).lower()]
        is_the_main_one = len(others) < len(known) and named.rank > CONSTANT
        if not others or (is_the_main_one and all(choice.rank <= CONSTANT for choice in others)):
            return named
        is_overridden = (
            named.rank <= CONSTANT
            or (named.weak and role in ("epochs", "steps"))
            or self.screen.is_unused(named.name)
            or all(c.rank >= named.rank for c in others)
        )
        return agreed(used if is_overridden else [named, *used])
