"""Chooses one value for each role, such as epochs or batch size. Candidates that disagree give none."""

import ast
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script.findings import candidate
from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.program.facts import CONFIG, CONSTANT, DEFAULT, FLAG, LIBRARY, LITERAL, Fact
from slurm_predict.script.program.gather import Gathered
from slurm_predict.script.program.meanings import Vocabulary
from slurm_predict.script.program.possible_values import plain
from slurm_predict.script.program.screen import Screen
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.text import UNKNOWN, known, tokens

_NAMES = ("workload", "optimizer", "dataset")  # the source turns these into objects with other names


class Choice(NamedTuple):
    """The value chosen for a role. `value` is None if the setting is stated but not known."""

    value: Any
    origin: Origin
    rank: int
    name: str = ""
    rivals: tuple[str, ...] = ()  # the candidates that disagreed, as shown to the user
    weak: bool = False  # its name is ambiguous, as `-e` and `--steps` are


Settings = dict[str, Choice | None]


def value_of(choice: Choice | None, otherwise: int | None = None) -> int | None:
    return choice.value if choice else otherwise


def divided(choice: Choice, *divisors: int | None) -> Choice:
    """Divide the value. It becomes unknown if a divisor is unknown or there is a remainder."""
    if choice.value is None or None in divisors:
        return choice._replace(value=None)
    share, rest = divmod(choice.value, math.prod(filter(None, divisors)))
    return choice._replace(value=None if rest else share)


def agreed(choices: Sequence[Choice]) -> Choice | None:
    """The first choice if all have the same value, or else an unknown one that lists them as rivals."""
    if not choices:
        return None
    distinct = {str(choice.value).lower(): choice for choice in reversed(choices)}
    if len(distinct) == 1:
        return choices[0]
    shown: list[str] = []
    for choice in reversed(distinct.values()):
        shown += choice.rivals or [candidate(choice.value, choice.origin)]
    return choices[0]._replace(value=None, rivals=tuple(dict.fromkeys(shown)))


def highest(choices: Iterable[Choice | None]) -> Choice | None:
    found = [choice for choice in choices if choice]
    best = max((choice.rank for choice in found), default=0)
    return agreed([choice for choice in found if choice.rank == best])


class Chooser:
    """Called with a role, it weighs the settings `named` for it against the values `used` by the source."""

    def __init__(self, gathered: Gathered, vocabulary: Vocabulary, library_defaults: Sequence[Fact]) -> None:
        self.gathered, self.vocabulary, self.call = gathered, vocabulary, gathered.call
        self.uses: Uses | None = None  # stays None if the source cannot be read
        self.named: dict[str, list[tuple[Fact, bool]]] = defaultdict(list)
        self.used: dict[str, list[Fact]] = defaultdict(list)
        self.screen = Screen(gathered, vocabulary)
        for fact in (*gathered.facts, *library_defaults):
            if found := vocabulary.role(fact):
                role, weak = found
                if checked := self.screen.checked_against_help(fact, role, weak):
                    self.named[role].append((checked, weak))
        if "resumes_with_its_settings" in vocabulary.rules and self.by_name("resumes"):
            self._drop_library_defaults(*self.named)

    def add_uses(self, uses: Uses) -> None:
        """Take in what the source does with its settings, and drop those that have no effect."""
        self.uses = uses
        if uses.learning:
            for role, facts in self.named.items():
                facts[:] = [(f, weak) for f, weak in facts if not self.screen.is_idle(f, role, weak, uses)]
        self.used |= {role: list(facts) for role, facts in uses.values.items()}
        for fact in uses.keywords:
            if found := self.vocabulary.role(fact._replace(rank=CONFIG)):
                role, weak = found
                if not weak or known(fact.value):
                    self.used[role].append(fact)
                    self._drop_library_defaults(role)
        if uses.spread:
            self._drop_library_defaults(*self.named)

    def _is_well_known(self, name: str | None) -> bool:
        return name is not None and ("/" in name or self.vocabulary.is_of_a_family(name))

    def _drop_library_defaults(self, *roles: str) -> None:
        for role in roles:
            self.named[role] = [(fact, weak) for fact, weak in self.named[role] if fact.rank != LIBRARY]

    def _choice(self, role: str, fact: Fact, weak: bool = False) -> Choice | None:
        stated = fact if isinstance(fact.value, str) else fact._replace(value=plain(fact.value))
        value = self.vocabulary.meaning(role, stated, weak)
        if value is None:
            return None
        name = fact.key[-1] if fact.key else ""
        return Choice(None if value == UNKNOWN else value, fact.origin, fact.rank, name, weak=weak)

    def by_name(self, role: str) -> Choice | None:
        """Choose among the settings whose names give them this role, however the source uses them."""
        if not self.named.get(role):
            return None
        facts = [(fact, weak) for fact, weak in self.named[role] if fact.rank >= self.gathered.floor]
        if len(facts) == 1:
            return self._choice(role, *facts[0])
        # Each name counts only at its highest rank, so that `--max_steps -1` unsets what a file set.
        top_rank: dict[str, int] = defaultdict(int)
        for fact, _ in facts:
            top_rank[fact.key[-1]] = max(top_rank[fact.key[-1]], fact.rank)
        found: list[tuple[Choice, Fact]] = []
        for fact, weak in facts:
            if fact.rank == top_rank[fact.key[-1]] and (choice := self._choice(role, fact, weak)):
                found.append((choice, fact))
        return agreed(self._strongest(role, found)) if found else None

    def _strongest(self, role: str, found: list[tuple[Choice, Fact]]) -> list[Choice]:
        """Keep the candidates of the highest rank and with the most telling names."""
        choices = [choice for choice, _ in found]
        credible = [c for c in choices if not c.weak or role == "workload" or c.rank >= FLAG]
        best = max(map(_strength, credible or choices))
        kept = [(choice, fact) for choice, fact in found if _strength(choice) == best]
        # In `--batch-size 8 -b 16` the short flag may be the same option, given again.
        flags = [(c, fact) for c, fact in found if c.rank == FLAG and type(c.value) is int]
        if flags and len(flags[-1][0].name) == 1 and not self.gathered.declared:
            kept.append(flags[-1])
        # `model_name` says more than `model_type`, and `train.epochs` more than `epochs`.
        kept = [(choice, fact) for choice, fact in kept if not choice.name.endswith("type")] or kept
        sections = set(FIXED["training_sections"])
        of_training = [choice for choice, fact in kept if tokens(" ".join(fact.key)) & sections]
        return of_training or [choice for choice, _ in kept]

    def _after_assignments(self, role: str, choice: Choice) -> Choice | None:
        """Apply the changes that the source makes to a setting after reading it."""
        code = self.gathered.code
        if code is None:
            return choice
        stores = code.stores("args", choice.name) if choice.name and choice.value is not None else []
        if stores:
            before = Fact((choice.name,), choice.value, choice.origin, choice.rank)
            after = [self._choice(role, fact) for fact in code.assigned(stores, lambda: [before])]
            return agreed([new._replace(rank=choice.rank, name=choice.name) for new in after if new])
        if choice.rank >= CONFIG:
            # A constant that a file overrides may be changed again by a later line.
            later = code.program.main.bindings.get(choice.name, [])[1:]
            if any(isinstance(b.value, ast.BinOp) and code.runs(b) is not False for b in later):
                return choice._replace(value=None)
        return choice

    def __call__(self, role: str, trust_names: bool = False) -> Choice | None:
        if not self.named.get(role) and not self.used.get(role):
            return None
        named = self.by_name(role)
        if trust_names:
            return named or agreed(self._by_use(role))
        if named:
            named = self._after_assignments(role, named)
        used = self._by_use(role)
        if role == "workload" and not named:
            # With no setting to vouch for it, an unfamiliar name may be any part of the model.
            used = [c if self._is_well_known(c.value) else c._replace(value=None) for c in used]
        # Something unread may override a default, but not a number or a constant in the call itself.
        used = [c for c in used if c.rank in (LITERAL, CONSTANT) or c.rank >= self.gathered.floor]
        if named and used:
            return self._reconciled(role, named, used)
        return named or agreed(used)

    def _by_use(self, role: str) -> list[Choice]:
        choices = (self._choice(role, fact) for fact in self.used.get(role, ()))
        return [choice for choice in choices if choice]

    def _reconciled(self, role: str, named: Choice, used: list[Choice]) -> Choice | None:
        """Decide between a named setting and the values that the source is seen to use in its role."""
        is_firm = named.rank > CONSTANT and not named.weak
        if role in _NAMES and is_firm and not self.screen.is_unused(named.name):
            return named
        if any(c.value is None and c.rank >= DEFAULT and c.origin == named.origin for c in used):
            return named._replace(value=None)  # it goes into a calculation that cannot be followed
        clear = [choice for choice in used if choice.value is not None]
        others = [choice for choice in clear if str(choice.value).lower() != str(named.value).lower()]
        is_the_main_one = len(others) < len(clear) and named.rank > CONSTANT
        if not others or (is_the_main_one and all(choice.rank <= CONSTANT for choice in others)):
            return named
        is_overridden = (
            named.rank <= CONSTANT
            or (named.weak and role in ("epochs", "steps"))
            or self.screen.is_unused(named.name)
            or all(choice.rank >= named.rank for choice in others)
        )
        return agreed(used if is_overridden else [named, *used])


def _strength(choice: Choice) -> tuple[int, bool]:
    return choice.rank, not choice.weak
